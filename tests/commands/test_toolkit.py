"""The examples gradcheck and surrogate."""

from harness import EXAMPLES, Case, main


class Toolkit(Case):
    def test_gradcheck_passes_right_gradients_and_catches_the_wrong_one(self) -> None:
        report = self.report(EXAMPLES / "gradcheck")
        self.assertLess(report["model_error"], 0.01)
        self.assertAlmostEqual(report["caught_error"], 0.05, delta=0.01)
        self.assertIn("the gradient of x", self.call(EXAMPLES / "gradcheck").stderr)

    def test_surrogate_learns_with_nothing_crossing_to_the_host(self) -> None:
        if not (EXAMPLES / "surrogate").exists():
            self.skipTest("this build has no CUDA")
        report = self.report(EXAMPLES / "surrogate", "--steps", 400)
        self.assertLess(report["range_error"], 2)
        self.assertEqual((report["host_bytes"], report["waits"]), (0, 0))


if __name__ == "__main__":
    main()
