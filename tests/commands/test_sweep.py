"""The example that tries many settings at once."""

from xml.etree import ElementTree

from harness import EXAMPLES, Case, main

SWEEP = EXAMPLES / "sweep"


class Sweep(Case):
    def test_it_finds_a_good_setting_and_draws_all(self) -> None:
        report = self.report(SWEEP, "--rates", 9, "--widths", 2, "--epochs", 6)
        self.assertEqual((report["models"], report["width"]), (18, 64))
        self.assertTrue(0.005 < report["lr"] < 0.5, report)
        self.assertLess(report["loss"], 0.05)  # the mean alone gives 0.26
        picture = ElementTree.parse(self.folder / "sweep.svg")
        fills = [cell.get("fill") for cell in picture.findall(".//{*}rect")]
        self.assertEqual(fills.count("#b2182b"), report["diverged"] + 1)  # and the legend's
        self.assertGreater(len(set(fills)), 10)

    def test_wrong_usage_is_named(self) -> None:
        self.assertIn("a million", self.call(SWEEP, "--rates", 100000, status=2).stderr)
        self.assertIn("cannot write", self.call(SWEEP, "--plot", "no/a.svg", status=1).stderr)


if __name__ == "__main__":
    main()
