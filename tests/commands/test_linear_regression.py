"""examples/linear_regression, against known and certified results."""

import random
from typing import Any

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

    def fit(self, name: str, *flags: object) -> dict[str, Any]:
        report = self.report(PROGRAM, self.public_data(f"tables/{name}"), *flags)
        self.assertEqual(report["unsettled"], 0)
        return report

    def assert_digits(self, found: float, certified: float, digits: int) -> None:
        self.assertAlmostEqual(found / certified, 1, delta=0.5 * 10**-digits)

    def test_nist_certified_results(self) -> None:
        norris = self.fit("norris.csv", "--target", "y")
        self.assert_digits(norris["intercept"], -0.262323073774029, 3)
        self.assert_digits(norris["coefficients"]["x"], 1.00211681802045, 5)
        no_intercept = self.fit("noint1.csv", "--target", "y", "--no-intercept")
        self.assertEqual(no_intercept["intercept"], 0)
        self.assert_digits(no_intercept["coefficients"]["x"], 2.07438016528926, 5)
        self.assertAlmostEqual(no_intercept["r2"], 0.999365, places=5)
        longley = self.fit("longley.csv", "--target", 0)
        self.assertAlmostEqual(longley["r2"], 0.995479004577296, places=5)
        self.assert_digits(longley["coefficients"]["x6"], 1829.15146461355, 4)
        self.assert_digits(longley["intercept"], -3482258.63459582, 4)

    def test_large_means_without_an_intercept(self) -> None:
        report = self.fit("longley.csv", "--target", 0, "--no-intercept")
        self.assert_digits(report["coefficients"]["x1"], -52.99357014, 3)  # by numpy.linalg.lstsq
        self.assert_digits(report["coefficients"]["x6"], 48.41786562, 3)

    def test_public_tables(self) -> None:
        for name, flags, rows, dropped, r2 in (
            ("auto-mpg.data", "--target 0 --ignore 8", 392, 6, 0.821478),
            ("housing.csv", "--target median_house_value", 20433, 207, 0.646464),
            ("winequality-red.csv", "", 1599, 0, 0.360552),
        ):
            report = self.fit(name, *flags.split())
            self.assertEqual((report["rows"], report["rows_dropped"]), (rows, dropped))
            self.assertAlmostEqual(report["r2"], r2, places=5)
        self.assert_digits(report["coefficients"]["alcohol"], 0.276198, 5)

    def test_timestamps_categories_and_columns_that_add_nothing(self) -> None:
        noise = random.Random(1)
        lines = ['time,"a ""b""",constant,x,copy,y']
        for _ in range(200):
            time, kind, x = noise.randrange(100), noise.choice("pq"), noise.random()
            y = 0.5 * time + 3 * (kind == "q") + 2 * x
            lines.append(f"{1700000000 + time},{kind},7,{x},{x},{y}")
        (self.folder / "t.csv").write_text("\n".join(lines))
        report = self.report(PROGRAM, "t.csv")
        found = report["coefficients"]
        self.assertEqual(report["unsettled"], 2)  # x and its copy
        truth = {"time": 0.5, 'a "b"=p': 0, 'a "b"=q': 3, "constant": 0, "x": 1, "copy": 1}
        self.assertEqual(found.keys(), truth.keys())
        for name, value in truth.items():
            self.assertAlmostEqual(found[name], value, places=4)

    def test_nearly_dependent_columns_converge(self) -> None:
        rows = (f"{x},{x**2},{x**3},{5 + 40 * x - 3 * x**2 + x**3}\n" for x in range(20, 41))
        (self.folder / "t.csv").write_text("x,square,cube,y\n" + "".join(rows))
        found = self.report(PROGRAM, "t.csv")["coefficients"]
        for name, value in {"x": 40, "square": -3, "cube": 1}.items():
            self.assert_digits(found[name], value, 3)

    def test_coefficients_are_right_or_marked(self) -> None:
        noise = random.Random(1)
        for apart in 1e-2, 1e-4, 1e-6, 1e-8:
            lines = ["a,b,c,y"]
            for _ in range(30):
                a, c = noise.random(), noise.random()
                b = a + apart * noise.random()
                lines.append(f"{a},{b},{c},{a + 3 * b + c}")
            (self.folder / "t.csv").write_text("\n".join(lines))
            done = self.call(PROGRAM, "t.csv")
            rows = [line.split() for line in done.stdout.splitlines()[2:]]
            for (value, name, *mark), truth in zip(rows, (1, 3, 1), strict=True):
                self.assertTrue(mark or abs(float(value) / truth - 1) < 0.01, done.stdout)
                self.assertFalse(mark and (name == "c" or apart == 1e-2), done.stdout)
            self.assertEqual("warning" in done.stderr, "unsettled" in done.stdout)

    def test_messages_name_flags(self) -> None:
        (self.folder / "t.csv").write_text("x;y;z\n1,500;1;2\n2,500;2;5\n4,500;4;1\n")
        self.assertIn("set --decimal", self.call(PROGRAM, "t.csv", status=1).stderr)
        report = self.report(PROGRAM, "t.csv", "--decimal", "comma", "--ignore", "z")
        self.assertAlmostEqual(report["intercept"], -0.5, places=5)
        self.call(PROGRAM, "t.csv", "--decimal", "comma", "--target", "y,z", status=2)


if __name__ == "__main__":
    main()
