"""Files of format version 1, which every later release must read. Never write them anew."""

import os
import shutil

from harness import EXAMPLES, PROGRAMS, ROOT, Case, main

FIXTURES = ROOT / "tests" / "fixtures"
ROWS = "größe,colour,day\n7.5,blue,2024-01-05\n7.5,green,2024-01-20\n8,pink,2024-01-01\n"
ANSWERS = "large,0.6242\nsmall,0.6507\nlarge,0.5758\n"
CALLER = r"""
#include <stdio.h>
#include "model.h"

static void predict(double size, const char *colour, int day)
{
    double row[] = {size, (double)model_category(1, colour), 1704067200 + 86400 * (day - 1)};
    float y[MODEL_OUTPUTS];
    long best = model_predict(row, y);
    printf("%s,%.4f\n", model_class_names[best], y[best]);
}

int main(void)
{
    predict(7.5, "blue", 5), predict(7.5, "green", 20), predict(8, "pink", 1);
    return model_category(1, "") != -1 || model_category(1, "NA") != -1;
}
"""


class KeptFiles(Case):
    def test_the_model_predicts_as_it_did(self) -> None:
        (self.folder / "rows.csv").write_text(ROWS, encoding="utf-8")
        done = self.call(EXAMPLES / "mlp_predict", FIXTURES / "model_v1.safetensors", "rows.csv")
        self.assertEqual(done.stdout, "kind,probability\n" + ANSWERS)

    def test_so_does_its_exported_header(self) -> None:
        self.call(PROGRAMS / "to_header", FIXTURES / "model_v1.safetensors", "model.h")
        (self.folder / "main.c").write_text(CALLER)
        self.call(os.environ.get("CC", "cc"), "-std=c99", "main.c", "-lm")
        self.assertEqual(self.call("./a.out").stdout, ANSWERS)

    def test_the_checkpoint_resumes_as_it_did(self) -> None:
        shutil.copyfile(FIXTURES / "checkpoint_v1.safetensors", self.folder / "checkpoint")
        *epochs, loss = self.call(PROGRAMS / "resumable", "checkpoint", "model", 12).stdout.split()
        self.assertEqual(epochs, ["11", "12"])
        self.assertAlmostEqual(float(loss), 0.848290738, delta=1e-4)

    def resume(self, table: str, *flags: str, status: int = 0) -> str:
        """Goes on with the checkpoint `kept`, and saves the model as `m`. Returns the messages."""
        (self.folder / "t.csv").write_text(table)
        words = "t.csv --hidden 4 --epochs 3 --checkpoint kept --save m".split()
        return self.call(EXAMPLES / "mlp_train", *words, *flags, status=status).stderr

    def test_a_checkpoint_that_trained_on_an_identifier_resumes_on_its_table_alone(self) -> None:
        shutil.copyfile(FIXTURES / "checkpoint_v1_identifier.safetensors", self.folder / "kept")
        for factor, status, note in (3, 1, "other columns, scaling"), (2, 0, "on column user_id"):
            rows = "".join(f"{7 * i % 41},{i % 9 / 4},{i % 9 * factor + 0.5}\n" for i in range(40))
            said = self.resume("user_id,x,y\n" + rows, "--task", "regression", status=status)
            self.assertIn(note, said)
        self.assertIn("resuming from kept", said)
        (self.folder / "new.csv").write_text("user_id,x\n0,1\n4000,1\n")
        _, first, second = self.call(EXAMPLES / "mlp_predict", "m", "new.csv").stdout.split()
        self.assertGreater(float(second), float(first) + 100)  # a finished run is as it was

    def test_one_that_took_codes_for_numbers_resumes_without_their_letters(self) -> None:
        shutil.copyfile(FIXTURES / "checkpoint_v1_codes.safetensors", self.folder / "kept")
        rows = "".join(
            f"{(10, 13, 21)[i % 3]}T,{i % 9 / 4},{2 + (i % 9 > 4)}D\n" for i in range(40)
        )
        table = "code,x,label\n" + rows
        self.assertIn("another run", self.resume(table, status=1))
        self.assertIn("resuming from kept", self.resume(table.replace("T", "").replace("D", "")))


if __name__ == "__main__":
    main()
