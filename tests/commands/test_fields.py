"""The examples whose networks are functions of coordinates: pinn and image_fit."""

import math
import struct

from harness import EXAMPLES, Case, main


class Fields(Case):
    def size_of(self, name: str) -> tuple[int, ...]:
        """The width and height of a PNG file."""
        return struct.unpack(">2i", (self.folder / name).read_bytes()[16:24])

    def test_pinn_learns_the_solution_from_the_equation(self) -> None:
        small = ["--hidden", "16,16,16", "--points", "128", "--lr", "0.02"]
        before = self.report(EXAMPLES / "pinn", *small, "--steps", 1)
        after = self.report(EXAMPLES / "pinn", *small, "--steps", 1200, "--picture", "u.png")
        self.assertGreater(before["relative_error"], 0.8)
        self.assertLess(after["relative_error"], 0.3)
        self.assertEqual(self.size_of("u.png"), (256, 200))

    def test_image_fit_learns_a_picture_and_writes_it(self) -> None:
        pixels = bytes(
            int(128 + 100 * math.sin(row / 3 + channel) * math.cos(column / 5))
            for row in range(24)
            for column in range(24)
            for channel in range(3)
        )
        (self.folder / "waves.ppm").write_bytes(b"P6 24 24 255\n" + pixels)
        small = ["--size", "24", "--hidden", "64,64", "--batch", "64", "--epochs", "150"]
        report = self.report(EXAMPLES / "image_fit", "waves.ppm", *small)
        self.assertGreater(report["psnr"], 30)
        self.assertEqual(self.size_of("fitted.png"), (24, 24))

    def test_image_fit_names_a_missing_photo(self) -> None:
        report = self.report(EXAMPLES / "image_fit", "absent.jpg", status=1)
        self.assertIn("absent.jpg", report["error"])


if __name__ == "__main__":
    main()
