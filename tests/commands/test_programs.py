"""The two programs that must run as written, and mlp_mnist."""

from harness import EXAMPLES, PROGRAMS, Case, main

MNIST = EXAMPLES / "mlp_mnist"


class Programs(Case):
    def test_a_loop_of_ones_own_finds_the_line(self) -> None:
        self.assertEqual(self.call(PROGRAMS / "own_loop").stdout, "y = 2.000 x + 1.000\n")

    def test_ten_lines_train_and_save(self) -> None:
        data = self.write_digits(rows=1000)
        self.call(PROGRAMS / "ten_lines")
        report = self.report(MNIST, "--data", data, "--load", "mnist.safetensors", "--epochs", 0)
        self.assertEqual(report["test_accuracy"], 1)

    def test_ten_lines_without_data_fail_and_keep_the_old_model(self) -> None:
        model = self.folder / "mnist.safetensors"
        model.write_text("good")
        self.assertIn("data/mnist", self.call(PROGRAMS / "ten_lines", status=1).stderr)
        self.assertEqual(model.read_text(), "good")

    def test_mlp_mnist_reports_and_repeats(self) -> None:
        words = MNIST, "--data", self.write_digits(), "--hidden", 16, "--batch", 10, "--epochs", 3
        first, again, other = (self.report(*words, "--seed", seed) for seed in (1, 1, 2))
        keys = {"device", "engine", "test_accuracy", "test_loss", "us_per_step", "train_seconds"}
        self.assertLessEqual(keys, first.keys())
        self.assertEqual(first["test_accuracy"], 1)
        self.assertEqual(first["test_loss"], again["test_loss"])
        self.assertNotEqual(first["test_loss"], other["test_loss"])

    def test_mlp_mnist_saves_nothing_after_it_diverges(self) -> None:
        words = "--data", self.write_digits(), "--hidden", 16, "--lr", 1e30, "--save", "model"
        self.assertIn("not finite", self.report(MNIST, *words, status=1)["error"])
        self.assertFalse((self.folder / "model").exists())


if __name__ == "__main__":
    main()
