"""The command line that the examples share: flags, JSON and exit status."""

import os

from harness import EXAMPLES, PROGRAMS, Case, main

ECHO = PROGRAMS / "echo_flags"


class Flags(Case):
    def test_every_kind_of_flag_arrives(self) -> None:
        words = "a --count 7 --rate=0.25 --loud --colour red --widths 5,6,7 --seed 9 --device cpu"
        self.assertEqual(
            self.report(ECHO, *words.split(), "--name", "-x", "--", "--b"),
            {
                "count": 7,
                "inverse_rate": 4,
                "loud": True,
                "name": "-x",
                "colour": 0,
                "seed": 9,
                "lists": {"widths": [5, 6, 7], "files": ["a", "--b"]},
                "device": "cpu",
            },
        )

    def test_any_text_and_any_number_make_valid_json(self) -> None:
        text = 'a "b" \\ \n\t\x01 é 数 😀'
        report = self.report(
            ECHO, b"caf\xe9 \xed\xa0", "--name", text, "--rate", 0, "--widths=none"
        )
        self.assertEqual(report["name"], text)
        self.assertEqual(report["lists"], {"widths": [], "files": ["caf\ufffd \ufffd\ufffd"]})
        self.assertIsNone(report["inverse_rate"])

    def test_wrong_usage_is_named(self) -> None:
        for words, why in {
            "": "an argument is missing",
            "a b c": '"c" is one argument too many',
            "a --epochs 3": "no flag --epochs",
            "a --count": "--count needs a value",
            "a --name --loud": "--name needs a value",
            "a --count 0": "whole number from 1",
            "a --count 2.5": 'not "2.5"',
            "a --count 99999999999": "whole number",
            "a --rate 0,5": "number from 0 to 1",
            "a --rate nan": "number from 0 to 1",
            "a --rate=": "number from 0 to 1",
            "a --loud=no": "takes no value",
            "a --colour re": "one of red|green",
            "a --widths 4,,5": "like 512,256",
            "a --widths " + "1," * 14 + "1": "up to 14 widths",
            "a --seed -1": "whole number from 0",
            "a --device gpu": "auto, cpu, cuda or cuda:N",
        }.items():
            with self.subTest(words):
                self.assertIn(why, self.report(ECHO, *words.split(), status=2)["error"])

    def test_a_failure_gives_status_1_and_its_cause(self) -> None:
        report = self.report(ECHO, "a", "--device", "cuda:999", status=1)
        self.assertIn("cannot use cuda:999", report["error"])

    def test_help_shows_the_defaults(self) -> None:
        text = self.call(ECHO, "--count", "wrong", "--help").stdout
        for default in "3", "0.5", "green", "8,4", "auto":
            self.assertIn(f"(default {default})", text)

    def test_every_example_has_the_common_flags(self) -> None:
        examples = [
            path for path in EXAMPLES.iterdir() if path.is_file() and os.access(path, os.X_OK)
        ]
        self.assertIn(EXAMPLES / "mlp_mnist", examples)
        for example in examples:
            with self.subTest(example.name):
                text = self.call(example, "--help").stdout
                for flag in "--device", "--seed", "--json":
                    self.assertIn(flag, text)
                self.assertIn("--wrong", self.report(example, "--wrong", status=2)["error"])


if __name__ == "__main__":
    main()
