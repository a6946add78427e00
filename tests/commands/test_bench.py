"""The benchmark's report, from made-up measurements. Nothing is timed."""

import json
import shutil
import sys
from xml.etree import ElementTree

from harness import ROOT, Case, main

REPORT = ROOT / "bench" / "training" / "report.py"
DRAWN = "8-9-1/32/generated/256/5/plain"


def line(workload: str, by: str, us: float, **more: object) -> dict[str, object]:
    common = {"card": "Card", "loss": 0.5, "engine": "fused", "version": "1"}
    return common | {"workload": workload, "by": by, "us": us} | more


class Report(Case):
    def write(self, *lines: dict[str, object], status: int = 0) -> str:
        shutil.copy(ROOT / "docs" / "performance.md", self.folder)
        (self.folder / "results").write_text("".join(json.dumps(one) + "\n" for one in lines))
        done = self.call(sys.executable, "-B", REPORT, "results", "--docs", ".", status=status)
        return done.stderr + (self.folder / "performance.md").read_text()

    def test_the_fastest_mode_of_the_rival_counts_and_losses_are_shown(self) -> None:
        page = self.write(
            line("micro", "warpnet", 99),
            line("micro", "warpnet", 2),
            line("micro", "jax", 30, mode="fp32"),
            line("micro", "jax", 20, mode="tf32x3"),
            line("tinys", "warpnet", 10),
            line("tinys", "jax", 5, mode="fp32"),
            line("tinys", "jax", 1, mode="tf32x3", error="unsupported"),
            line(DRAWN, "warpnet", 4),
            line(DRAWN, "jax", 12, mode="fp32"),
            line("field:bf16", "warpnet", 17),
        )
        self.assertIn("batch 32 | fused | 2.0 (0.5) | 20.0 (0.5), tf32x3 | **10.0x** |", page)
        self.assertIn("| 10.0 (0.5) | 5.0 (0.5) | **0.50x** |", page)
        self.assertIn(
            "| 5 of 8-9-1, batch 32 | fused | 4.0 (0.5) | 12.0 (0.5) | **3.00x** † |", page
        )
        self.assertIn("| 17.0 (0.5) | 51.0 | **3.00x** |", page)
        chart = "".join(ElementTree.parse(self.folder / "speed.svg").getroot().itertext())
        for words in "on one Card", "10.0x: 2.0 against 20.0", "0.50x: 10.0 against 5.0":
            self.assertIn(words, chart)

    def test_tables_with_no_results_stay(self) -> None:
        self.assertEqual(self.write(), (ROOT / "docs" / "performance.md").read_text())

    def test_two_cards_are_not_compared(self) -> None:
        other = line("micro", "jax", 30, mode="fp32", card="Other")
        self.assertIn("needs one card", self.write(line("micro", "warpnet", 2), other, status=1))


if __name__ == "__main__":
    main()
