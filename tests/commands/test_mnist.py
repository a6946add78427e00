"""mlp_mnist's augmentation, validation split and pictures."""

import struct
import zlib
from xml.etree import ElementTree

from harness import EXAMPLES, Case, main

SVG = "{http://www.w3.org/2000/svg}"


class Mnist(Case):
    def setUp(self) -> None:
        super().setUp()
        self.data = self.write_digits()
        self.mnist = EXAMPLES / "mlp_mnist", "--data", self.data, "--hidden", 16, "--batch", 10

    def test_each_augmentation_is_another_run_and_repeats(self) -> None:
        losses = [
            self.report(*self.mnist, "--epochs", 2, "--augment", kind)["test_loss"]
            for kind in ("none", "affine", "elastic", "elastic")
        ]
        self.assertEqual(len(set(losses)), 3)
        self.assertEqual(losses[2], losses[3])

    def test_a_convolutional_network_learns_and_loads_whole_or_as_weights(self) -> None:
        report = self.report(*self.mnist, "--conv", "4,6", "--lr", 0.02, "--save", "model")
        self.assertGreater(report["test_accuracy"], 0.9)
        for flags in (), ("--conv", "4,6"):
            loaded = self.report(*self.mnist, *flags, "--load", "model", "--epochs", 0)
            self.assertEqual(loaded["test_loss"], report["test_loss"])
        self.assertIn(
            "does not fit", self.report(*self.mnist, "--conv", "2,2,2", status=1)["error"]
        )

    def test_each_training_flag_changes_the_run(self) -> None:
        flags = "--seed 0", "--warmup 9", "--weight-decay 0.01", "--label-smoothing 0.1"
        losses = [
            self.report(*self.mnist, "--epochs", 1, "--optimizer", name, *flag.split())["test_loss"]
            for name in ("sgd", "adamw")
            for flag in flags
        ]
        self.assertEqual(len(set(losses)), 8)
        words = *self.mnist, "--epochs", 1, "--optimizer", "adamw", "--lr", 0.001
        self.assertEqual(self.report(*words)["test_loss"], losses[4])

    def test_held_out_images_are_not_trained_on_and_the_test_set_is_not_read(self) -> None:
        labels = self.data / "train-labels-idx1-ubyte"
        wrong = bytes((row + 1) % 10 for row in range(200))
        labels.write_bytes(labels.read_bytes()[:-200] + wrong)
        (self.data / "t10k-images-idx3-ubyte").unlink()
        report = self.report(*self.mnist, "--holdout", 200, "--export-c", "net.h")
        self.assertIn("MODEL_HEIGHT 28", (self.folder / "net.h").read_text())
        self.assertEqual(report["validation_accuracy"], 0)
        self.assertNotIn("test_accuracy", report)
        self.assertIn("no image", self.report(*self.mnist, "--holdout", 300, status=2)["error"])

    def test_the_plot_has_a_point_an_epoch_and_the_final_figures(self) -> None:
        for epochs in 1, 7:
            report = self.report(*self.mnist, "--epochs", epochs, "--plot", "curves.svg")
            svg = ElementTree.parse(self.folder / "curves.svg").getroot()
            lines = [p.attrib["d"] for p in svg.iter(f"{SVG}path") if p.get("fill") == "none"]
            self.assertEqual(len(lines), 4)
            heights = [float(part.split()[1].removesuffix("h0")) for part in lines[0].split("L")]
            self.assertEqual(len(heights), epochs)
            self.assertEqual(min(heights), heights[0])  # the loss falls, and y points down
            labels = [text.text for text in svg.iter(f"{SVG}text")]
            self.assertIn(f"test {report['test_loss']:.3g}", labels)
            self.assertIn(f"test {100 * (1 - report['test_accuracy']):.2f}%", labels)
            self.assertNotRegex(ElementTree.tostring(svg, "unicode"), r"nan|inf")

    def sheet_size(self) -> tuple[int, int]:
        png = (self.folder / "wrong.png").read_bytes()
        self.assertEqual(png[:8], b"\x89PNG\r\n\x1a\n")
        width, height = struct.unpack(">2i", png[16:24])
        rows = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
        self.assertEqual(len(rows), (width + 1) * height)
        return width, height

    def test_the_sheet_has_room_for_each_mistake(self) -> None:
        report = self.report(*self.mnist, "--save", "model", "--mistakes", "wrong.png")
        self.assertEqual(report["test_accuracy"], 1)
        width, title = self.sheet_size()
        labels = self.data / "t10k-labels-idx1-ubyte"
        for wrong, rows in (1, 1), (10, 1), (11, 2):  # ten go in a row
            right = bytes(row % 10 for row in range(wrong, 300))
            changed = bytes((row + 1) % 10 for row in range(wrong))
            labels.write_bytes(labels.read_bytes()[:8] + changed + right)
            self.call(*self.mnist, "--load", "model", "--epochs", 0, "--mistakes", "wrong.png")
            self.assertEqual(self.sheet_size(), (width, title + 86 * rows))

    def test_a_picture_that_fails_is_reported_and_the_model_is_kept(self) -> None:
        for flag in "--plot", "--mistakes":
            words = *self.mnist, "--epochs", 1, "--save", flag[2:], flag
            self.assertIn("cannot write no/such", self.report(*words, "no/such", status=1)["error"])
            self.assertFalse((self.folder / flag[2:]).exists())  # it failed before any training
            report = self.report(*words, "/dev/full", status=1)
            self.assertIn("cannot write /dev/full", report["error"])
            self.assertTrue((self.folder / flag[2:]).exists())
        report = self.report(*self.mnist, "--epochs", 0, "--plot", "curves.svg", status=1)
        self.assertIn("no epoch was run", report["error"])


if __name__ == "__main__":
    main()
