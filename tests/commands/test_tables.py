"""Tables as people really have them, through linear_regression, mlp_train and mlp_predict."""

import csv
import gzip
import io
import math
import random
import struct
from typing import Any

from harness import EXAMPLES, ROOT, Case, main

LINE = EXAMPLES / "linear_regression"
TRAIN = EXAMPLES / "mlp_train"
PREDICT = EXAMPLES / "mlp_predict"
CASES = ROOT / "tests" / "fixtures" / "tables"


class Tables(Case):
    def predict(self, *words: object) -> list[list[str]]:
        return list(csv.reader(io.StringIO(self.call(PREDICT, "m", *words).stdout)))

    def write(self, name: str, text: str) -> str:
        (self.folder / name).write_text(text, encoding="utf-8")
        return name

    def write_classes(self, name: str, rows: int, seed: int) -> str:
        """A tenth of the rows are "yes", mostly those of a high x."""
        noise = random.Random(seed)
        lines = ["x,kind,answer"]
        for _ in range(rows):
            x = noise.gauss(0, 1)
            answer = "yes" if x + noise.gauss(0, 0.7) > 1.55 else "no"
            lines.append(f"{x},{noise.choice(['a', 'b', ''])},{answer}")
        return self.write(name, "\n".join(lines))

    def test_least_squares_of_awkward_columns(self) -> None:
        for name, flags, rows, r2 in (
            ("codes-as-numbers", [], 60, 0.995078),
            ("digit-led-categories", [], 60, 0.937206),
            ("year-month-dates", [], 60, 0.979563),
            ("na-is-a-category", ["--missing-values", ""], 60, 0.995725),
            ("sentinel-missing", ["--missing-values", "-200"], 54, 0.522106),
        ):
            with self.subTest(name):
                report = self.report(LINE, CASES / f"{name}.csv", *flags)
                self.assertEqual(report["rows"], rows)
                self.assertAlmostEqual(report["r2"], r2, places=6)
        report = self.report(LINE, CASES / "near-constant-column.csv")
        self.assertEqual((report["coefficients"]["k"], report["unsettled"]), (0, 0))
        self.assertAlmostEqual(report["coefficients"]["x"], 2.0023, places=4)
        self.assertAlmostEqual(report["intercept"], 0.982838, places=6)
        report = self.report(LINE, CASES / "no-intercept.csv", "--no-intercept")
        self.assertAlmostEqual(report["coefficients"]["a"], 1, places=4)
        self.assertAlmostEqual(report["coefficients"]["b"], 2, places=4)
        ones = self.write("t.csv", "one,x,y\n2,1,7.5\n2,2,10.5\n2,4,16.5\n")
        found = self.report(LINE, ones, "--no-intercept")["coefficients"]
        self.assertAlmostEqual(found["one"], 2.25, places=5)

    def test_least_squares_of_large_public_tables(self) -> None:
        for name, flags, rows, r2 in (
            ("bike_sharing.csv.gz", "--ignore casual,registered", 17379, 0.389010),
            ("adult.csv.gz", "--target 12", 30162, 0.196183),
        ):
            report = self.report(LINE, self.public_data(f"tables/{name}"), *flags.split())
            self.assertEqual(report["rows"], rows)
            self.assertAlmostEqual(report["r2"], r2, places=6)

    def test_least_squares_of_more_columns_than_rows(self) -> None:
        noise = random.Random(1)
        rows = [[noise.randrange(1000) / 10 for _ in range(20001)] for _ in range(10)]
        lines: list[list[Any]] = [[f"c{k}" for k in range(20001)], *rows]
        report = self.report(
            LINE, self.write("t.csv", "\n".join(",".join(map(str, line)) for line in lines))
        )
        weights = report["coefficients"].values()
        for *row, y in rows:
            found = report["intercept"] + sum(w * x for w, x in zip(weights, row, strict=True))
            self.assertAlmostEqual(found, y, places=3)
        self.assertEqual(report["unsettled"], 20000)

    def test_refusals_and_notes_name_the_cause(self) -> None:
        fann = self.write("f.train", "3 2 1\n0 1 \n1 \n1 1 \n0 \n0 0 \n0 \n")
        for path, status, words in (
            (CASES / "mixed-suffix.csv", 1, "it is in K and they are in M"),
            (CASES / "weka.arff", 1, "ARFF"),
            (CASES / "libsvm.txt", 1, "LIBSVM"),
            (fann, 1, "FANN"),
            (CASES / "two-digit-years.csv", 0, "00 to 68 for 2000 to 2068"),
            (CASES / "sparse-columns.csv", 0, "are filled, since dropping them"),
            (CASES / "na-is-a-category.csv", 0, "with --missing fill,"),
            (CASES / "constant-date.csv", 0, "(exported) never varies"),
        ):
            with self.subTest(words):
                self.assertIn(words, self.call(LINE, path, status=status).stderr)
        self.assertEqual(self.report(LINE, CASES / "sparse-columns.csv")["rows"], 60)

    def test_a_gzip_file_of_endless_blank_lines_is_refused(self) -> None:
        blanks = gzip.compress(b"\n" * 2**20)
        (self.folder / "t.gz").write_bytes(gzip.compress(b"x,y\n1,2\n2,5\n") + blanks * 10000)
        self.assertIn("over 64 MiB of blank lines", self.call(LINE, "t.gz", status=1).stderr)

    def test_a_constant_column_may_change_later(self) -> None:
        self.call(TRAIN, CASES / "constant-date.csv", "--save", "m")
        prices = {line[0] for line in self.predict(CASES / "constant-date.new.csv")[1:]}
        self.assertEqual(len(prices), 1)
        self.assertAlmostEqual(float(prices.pop()), 300000, delta=15000)

    def test_classes_keep_their_names(self) -> None:
        self.call(TRAIN, CASES / "class-name-cut.csv", "--save", "m")
        lines = self.predict(CASES / "class-name-cut.new.csv", "--class-only")
        self.assertEqual(lines, [["label"], ["2D"], ["3D"]])

    def test_filled_gaps_get_predictions(self) -> None:
        self.call(TRAIN, CASES / "no-prediction-for-gaps.csv", "--missing", "fill", "--save", "m")
        _, *lines = self.predict(CASES / "no-prediction-for-gaps.new.csv")
        self.assertEqual(len(lines), 2)
        for (value,) in lines:
            self.assertAlmostEqual(float(value), 2, delta=0.5)
        content = (self.folder / "m").read_bytes()
        self.assertIn(rb"\"version\":2", content[: 8 + struct.unpack_from("<Q", content)[0]])

    def test_control_characters_never_reach_the_terminal(self) -> None:
        rows = "".join(f"{i},{i % 2}\x1b[2Jz,{i % 3}.5\n" for i in range(12))
        table = self.write("t.csv", "x\x1b[2J,kind\x9b,y\x1b[2J\n" + rows)
        for status, *words in (
            (0, LINE, table),
            (1, LINE, table, "--target", "none"),
            (0, TRAIN, table, "--target", 1, "--epochs", 1, "--save", "m"),
            (0, PREDICT, "m", table, "--probabilities", "--keep", "1"),
        ):
            done = self.call(*words, status=int(str(status)))
            self.assertNotRegex(done.stdout + done.stderr, "[\x1b\x9b]")
            self.assertIn("\\x1b[2J", done.stdout + done.stderr)

    def test_columns_are_kept_and_probabilities_added(self) -> None:
        self.call(TRAIN, self.write_classes("t.csv", 200, 1), "--epochs", 5, "--save", "m")
        new = self.write("new.csv", 'x,note,kind,id\n3,"a, ""b""",a,007\n,NA,a,=1\n')
        header, first, second = self.predict(new, "--keep", "id,note,x", "--probabilities")
        self.assertEqual(header, ["id", "note", "x", "answer", "probability", "no", "yes"])
        self.assertEqual(first[:3], ["007", 'a, "b"', "3"])
        self.assertAlmostEqual(float(first[5]) + float(first[6]), 1, places=6)
        self.assertEqual(second, ["=1", "NA", "", "", "", "", ""])
        self.assertEqual(self.predict(new, "--missing", "fill")[2][0], "no")
        errors = self.call(PREDICT, "m", new, "--keep", "name", status=1).stderr
        self.assertIn('no column "name" to keep', errors)

    def assert_test_loss(self, report: dict[str, Any], name: str) -> None:
        """The saved model gives the log loss that was reported."""
        _, *lines = self.predict(name, "--keep", "answer", "--probabilities")
        logs = [math.log(float(yes if truth == "yes" else no)) for truth, _, _, no, yes in lines]
        self.assertAlmostEqual(report["test_log_loss"], -sum(logs) / len(logs), places=5)

    def test_the_best_epoch_is_kept_and_scored(self) -> None:
        words = [self.write_classes("t.csv", 150, 1), "--missing", "fill", "--lr", 0.02]
        words += ["--hidden", "32,32", "--test", self.write_classes("test.csv", 300, 2)]
        report = self.report(TRAIN, *words, "--save", "m")
        self.assert_test_loss(report, "test.csv")
        lines = [line for line in self.call(TRAIN, *words).stderr.splitlines() if " AUC " in line]
        losses = [float(line.split("validation loss")[1].split()[0]) for line in lines]
        self.assertLess(min(losses), losses[-1])
        self.assertEqual(losses[report["best_epoch"] - 1], min(losses))
        self.assertAlmostEqual(report["validation_log_loss"], min(losses), places=3)
        self.assertIn(
            "would overwrite", self.call(TRAIN, *words, "--save", "test.csv", status=2).stderr
        )

    def test_folds_and_balance(self) -> None:
        words = [self.write_classes("t.csv", 600, 1), "--ignore", "kind", "--hidden", 8]
        words += ["--epochs", 15, "--lr", 0.02, "--folds", 3]
        plain, balanced = self.report(TRAIN, *words), self.report(TRAIN, *words, "--balance")
        self.assertEqual((plain["cv_rows"], plain["cv_used_for_choosing"]), (600, False))
        self.assertGreater(plain["cv_auc"], 0.88)
        self.assertGreater(balanced["cv_recall"], plain["cv_recall"] + 0.2)
        self.call(TRAIN, *words, "--target", "x", "--balance", status=2)

    def test_a_search_saves_one_model(self) -> None:
        words = [self.write_classes("t.csv", 400, 1), "--search", "--settings", 3, "--folds", 2]
        words += ["--epochs", 8, "--test", self.write_classes("test.csv", 300, 2)]
        report = self.report(TRAIN, *words, "--save", "m")
        self.assertEqual((report["cv_rows"], report["cv_used_for_choosing"]), (400, True))
        self.assertGreater(report["test_auc"], 0.88)
        self.assert_test_loss(report, "test.csv")
        self.call(TRAIN, *words, "--hidden", 8, status=2)

    def test_public_tables_with_gaps(self) -> None:
        ames = self.report(TRAIN, self.public_data("tables/ames.csv.gz"), "--epochs", 1)
        self.assertEqual(ames["rows"], 1460)
        words = ["--target", "Survived", "--missing", "fill", "--epochs", 5, "--save", "m"]
        done = self.call(TRAIN, self.public_data("tables/titanic_train.csv"), *words)
        self.assertIn("(PassengerId) is named like an identifier", done.stderr)
        test = self.public_data("tables/titanic_test.csv")
        header, *lines = self.predict(test, "--keep", "PassengerId", "--class-only")
        self.assertEqual(header, ["PassengerId", "Survived"])
        self.assertEqual([int(line[0]) for line in lines], list(range(892, 1310)))
        self.assertEqual({line[1] for line in lines}, {"0", "1"})


if __name__ == "__main__":
    main()
