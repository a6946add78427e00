"""The programs of docs/languages.md give PyTorch's outputs."""

import re
import shutil
import sys

from harness import BUILD, ROOT, Case, main
from tools import need

PAGE = (ROOT / "docs" / "languages.md").read_text()


class Languages(Case):
    def setUp(self) -> None:
        super().setUp()
        if re.search(r"^WARPNET_SANITIZE:\w+=ON", (BUILD / "CMakeCache.txt").read_text(), re.M):
            self.skipTest("a sanitized library needs a sanitized program")
        model = ROOT / "tests" / "fixtures" / "pytorch" / "named-layers.safetensors"
        shutil.copyfile(model, self.folder / "model.safetensors")
        self.environment["LD_LIBRARY_PATH"] = str(BUILD)
        for language, name in ("python", "predict.py"), ("fortran", "predict.f90"):
            (code,) = re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)
            (self.folder / name).write_text(code)

    def assert_predicts(self, *command: str) -> list[str]:
        """Returns what is printed before the outputs. With no model, the program must fail."""
        words = self.call(*command).stdout.split()
        for word, expected in zip(words[-6:-3], (-1.9439, 4.2743, -7.0376), strict=True):
            self.assertAlmostEqual(float(word), expected, delta=1e-4)
        (self.folder / "model.safetensors").unlink()
        self.assertIn("model.safetensors", self.call(*command, status=1).stderr)
        return words[:-6]

    def test_python(self) -> None:
        (version,) = self.assert_predicts(sys.executable, "predict.py")
        self.assertIn(f'WN_VERSION "{version}"', (ROOT / "include/warpnet/base.h").read_text())

    def test_fortran(self) -> None:
        need(shutil.which("gfortran"), "gfortran")
        self.call("gfortran", "-std=f2008", "predict.f90", f"-L{BUILD}", "-lwarpnet")
        self.assertEqual(self.assert_predicts("./a.out"), [])


if __name__ == "__main__":
    main()
