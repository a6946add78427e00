"""examples/linear_regression, against known and certified results."""

from harness import EXAMPLES, Case, main

PROGRAM = EXAMPLES / "linear_regression"


class LinearRegression(Case):
    def test_with_no_file_it_recovers_known_coefficients(self) -> None:
        report = self.report(PROGRAM)
        self.assertEqual((report["rows"], report["rows_dropped"]), (10000, 0))
        self.assertAlmostEqual(report["intercept"], 4, delta=0.005)
        for name, value in {"x0": 2, "x1": -3.5, "x2": 0.25}.items():
            self.assertAlmostEqual(report["coefficients"][name], value, delta=0.005)
        self.assertEqual(report, self.report(PROGRAM))
        self.assertNotEqual(report, self.report(PROGRAM, "--seed", 5))


if __name__ == "__main__":
    main()
