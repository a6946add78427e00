"""examples/mlp_train and examples/mlp_predict: from a user's files to a model, and back."""

import csv
import io
import random
import signal
import subprocess

from harness import EXAMPLES, Case, main

TRAIN = EXAMPLES / "mlp_train"
PREDICT = EXAMPLES / "mlp_predict"


class MlpTrain(Case):
    def predict(self, *words: object) -> list[list[str]]:
        return list(csv.reader(io.StringIO(self.call(PREDICT, *words).stdout)))

    def write_points(self) -> None:
        noise = random.Random(1)
        with open(self.folder / "t.csv", "w", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["x", "z", "sum", "gap", 'side, "é"'])
            for _ in range(300):
                x, z = noise.uniform(-1, 1), noise.uniform(-1, 1)
                table.writerow([x, z, 100 + x + z, x - z, "=1+2" if x * z > 0 else 'a,"b"\nc'])

    def test_names_stay_text_and_each_row_gets_a_line(self) -> None:
        self.write_points()
        report = self.report(TRAIN, "t.csv", "--ignore", "sum,gap", "--save", "m")
        self.assertEqual((report["rows"], report["features"], report["classes"]), (300, 2, 2))
        self.assertGreater(report["validation_accuracy"], 0.9)
        (self.folder / "new.csv").write_text("z,x\n0.5,0.5\n,1\n0.5,-0.5\n")
        lines = self.predict("m", "new.csv", "new.csv")
        self.assertEqual(lines[0], ['side, "é"', "probability"])
        self.assertEqual([line[0] for line in lines[1:]], ["'=1+2", "", 'a,"b"\nc'] * 2)

    def test_several_targets_come_back_in_their_units(self) -> None:
        self.write_points()
        report = self.report(TRAIN, "t.csv", "--target", "sum,gap", "--ignore", 4, "--save", "m")
        self.assertEqual(report["classes"], 0)
        self.assertLess(report["validation_rmse"], 0.02)
        (self.folder / "new.csv").write_text("x,z\n0.5,0.25\n")
        header, line = self.predict("m", "new.csv")
        self.assertEqual(header, ["sum", "gap"])
        self.assertAlmostEqual(float(line[0]), 100.75, delta=0.05)
        self.assertAlmostEqual(float(line[1]), 0.25, delta=0.05)

    def test_ctrl_c_saves_and_the_run_resumes_to_the_same_bits(self) -> None:
        self.write_points()
        words = [str(TRAIN), "t.csv", "--hidden", "8", "--epochs", "1200", "--batch", "256"]
        self.call(*words, "--save", "whole")
        words += ["--checkpoint", "run", "--save", "resumed"]
        # The unread pipe holds the run back until the signal has come.
        with subprocess.Popen(
            words, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            assert process.stderr
            next(line for line in process.stderr if line.startswith(b"epoch"))
            process.send_signal(signal.SIGINT)
            process.communicate()
        self.assertEqual(process.returncode, 0)
        whole, resumed = self.folder / "whole", self.folder / "resumed"
        self.assertNotEqual(whole.read_bytes(), resumed.read_bytes())
        self.call(*words)
        self.assertEqual(whole.read_bytes(), resumed.read_bytes())

    def test_a_bad_output_is_refused_before_any_training(self) -> None:
        self.write_points()
        data = (self.folder / "t.csv").read_bytes()
        (self.folder / "link").symlink_to("t.csv")
        for status, message, *words in (
            (1, "cannot write nowhere/m: No such file", "--save", "nowhere/m"),
            (1, "cannot write .: Is a directory", "--save", "."),
            (1, "File name too long", "--save", "m" * 300),
            (1, "my-model", "--export-c", "m.h", "--prefix", "my-model"),
            (2, "--save would overwrite link", "--save", "link"),
            (2, "--save and --checkpoint both name ./m", "--save", "m", "--checkpoint", "./m"),
            (2, "--epochs takes a whole number from 1", "--epochs", "0"),
            (2, "--image-size is for images", "--image-size", "8"),
        ):
            errors = self.call(TRAIN, "t.csv", *words, status=status).stderr
            self.assertIn(message, errors)
            self.assertNotIn("epoch 1", errors)
        self.assertEqual((self.folder / "t.csv").read_bytes(), data)
        errors = self.call(EXAMPLES / "mlp_mnist", "--epochs", 0, "--save", "m", status=2).stderr
        self.assertIn("would write an untrained model", errors)

    def test_the_exported_header_compiles(self) -> None:
        self.write_points()
        self.call(TRAIN, "t.csv", "--epochs", 1, "--export-c", "net.h", "--prefix", "side")
        (self.folder / "use.c").write_text(
            '#include "net.h"\nint main(void) { (void)side_predict; }\n'
        )
        self.call(self.environment.get("CC", "cc"), "-std=c99", "-fsyntax-only", "use.c")

    def test_the_defaults_give_good_models(self) -> None:
        for name, target, place in ("iris.data", 4, 4), ("penguins.csv", "species", 0):
            path = self.public_data(f"tables/{name}")
            report = self.report(TRAIN, path, "--target", target, "--save", "m")
            self.assertGreaterEqual(report["validation_accuracy"], 0.9)
            truth = [row[place] for row in csv.reader(path.read_text().splitlines()) if row]
            names = [line[0] for line in self.predict("m", path)[1:]]
            self.assertEqual(len(names), len(truth) - (name == "penguins.csv"))
            right = sum(a == b for a, b in zip(names, truth[-len(names) :], strict=True))
            self.assertGreater(right, 0.96 * report["rows"])
        path = self.public_data("tables/housing.csv")
        report = self.report(TRAIN, path, "--target", "median_house_value", "--epochs", 10)
        self.assertLess(report["validation_rmse"], 58000)  # a line reaches 68,600

    def test_a_folder_of_images(self) -> None:
        for name, shade in ("dark", 10), ("dim", 60):
            (self.folder / "set" / name).mkdir(parents=True)
            for i in range(20):
                image = b"P5 2 2 255 " + bytes([shade + i, 0, 0, 70 - shade])
                (self.folder / "set" / name / f"{i}.pgm").write_bytes(image)
        report = self.report(TRAIN, "set", "--save", "m")
        self.assertEqual((report["rows"], report["features"], report["classes"]), (40, 4, 2))
        self.assertEqual(report["validation_accuracy"], 1)
        (self.folder / "light.pgm").write_bytes(b"P5 2 2 255 " + bytes([185, 255, 255, 245]))
        self.assertIn("--invert", self.call(PREDICT, "m", "light.pgm").stderr)
        self.assertEqual(self.predict("m", "light.pgm", "--invert")[1][:2], ["light.pgm", "dim"])
        self.call(TRAIN, "set", "--target", 0, status=2)

    def test_convolutions_find_a_bar_anywhere(self) -> None:
        noise = random.Random(1)
        for part, count in ("set", 40), ("test", 10):
            for name, step in ("across", 1), ("down", 12):
                (self.folder / part / name).mkdir(parents=True)
                for i in range(count):
                    pixels, start = bytearray(144), 12 * noise.randrange(8) + noise.randrange(8)
                    pixels[start : start + 4 * step : step] = b"\xff" * 4
                    (self.folder / part / name / f"{i}.pgm").write_bytes(b"P5 12 12 255 " + pixels)
        words = ["--conv", 8, "--hidden", 16, "--lr", 0.01, "--test", "test", "--folds", 2]
        report = self.report(TRAIN, "set", *words, "--save", "m")
        self.assertGreaterEqual(report["test_accuracy"], 0.9)
        self.assertEqual(report["cv_rows"], 80)
        self.assertEqual(self.predict("m", "set/down/0.pgm")[1][1], "down")

    def test_a_failure_leaves_the_saved_model_alone(self) -> None:
        self.write_points()
        (self.folder / "m").write_text("precious")
        report = self.report(TRAIN, "t.csv", "--target", "y", "--save", "m", status=1)
        self.assertIn('no column "y"', report["error"])
        self.assertEqual((self.folder / "m").read_text(), "precious")
        self.assertEqual(self.call(PREDICT, "m", "t.csv", status=1).stdout, "")


if __name__ == "__main__":
    main()
