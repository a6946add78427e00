"""The manual's programs compile and run, and print what it says."""

import re
import shutil

from harness import BUILD, ROOT, Case, main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A block of code, and what it prints if a block headed "output" follows at once.
BLOCK = re.compile(r"\n```(c|cuda)\n(.*?)\n```(?:\s*```output\n(.*?)```)?", re.DOTALL)


class Docs(Case):
    def test_each_program_runs(self) -> None:
        self.call("cmake", "--build", BUILD, "--target", "doc_programs")
        self.write_digits(rows=1000)
        ran = 0
        for page in PAGES:
            for number, (language, code, output) in enumerate(BLOCK.findall(page.read_text()), 1):
                program = BUILD / "tests" / "docs" / f"doc_{page.stem}_{number}"
                if not re.search(r"<warpnet.h>.*int main\(", code, re.DOTALL):
                    continue
                if language == "cuda" and not shutil.which(program):  # a build without CUDA
                    continue
                with self.subTest(program.name):
                    printed = self.call(program).stdout
                    if output:
                        self.assertEqual(printed, output)
                    ran += 1
        self.assertGreaterEqual(ran, 6)


if __name__ == "__main__":
    main()
