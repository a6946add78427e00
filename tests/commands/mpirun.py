"""mlp_mnist_mpi as a user runs it. tests/mpi/CMakeLists.txt sets up the environment."""

import json
import os

from harness import BUILD, EXAMPLES, Case, main

MPIRUN = os.environ.get("MPIEXEC", "mpirun")
FLAGS = ["--device", "cpu", "--data", "data/mnist", "--hidden", "16", "--epochs", "2"]
PROGRAM = [EXAMPLES / "mlp_mnist_mpi", *FLAGS]


class Ranks(Case):
    def test_three_ranks_speak_once_and_learn_what_one_process_does(self) -> None:
        self.write_digits()
        alone = self.report(EXAMPLES / "mlp_mnist", *FLAGS)
        done = self.call(MPIRUN, "-n", 3, *PROGRAM, "--json", "--save", "net.safetensors")
        self.assertEqual(done.stdout.count("test accuracy"), 1)
        self.assertEqual(done.stderr.count("epoch 2/2"), 1)
        together = json.loads(done.stdout.split("\n")[-2])
        self.assertEqual((together["ranks"], together["transport"]), (3, "mpi"))
        self.assertAlmostEqual(together["test_loss"], alone["test_loss"], places=4)
        saved = self.report(
            EXAMPLES / "mlp_mnist", *FLAGS, "--load", "net.safetensors", "--epochs", 0
        )
        self.assertAlmostEqual(saved["test_loss"], together["test_loss"], places=6)

    def test_a_file_that_one_rank_lacks_ends_all_and_saves_nothing(self) -> None:
        self.write_digits()
        first = [*PROGRAM, "--json", "--save", "net.safetensors"]
        done = self.call(
            MPIRUN, "-n", 1, *first, ":", "-n", 1, *PROGRAM, "--data", "elsewhere", status=1
        )
        self.assertRegex(done.stderr, "wn_fit: rank 1: wn_read_mnist: .*elsewhere")
        self.assertFalse((self.folder / "net.safetensors").exists())

    def test_only_the_first_rank_draws(self) -> None:
        self.write_digits()
        first = [*PROGRAM, "--plot", "0.svg", "--mistakes", "0.png"]
        second = [*PROGRAM, "--plot", "1.svg", "--mistakes", "1.png"]
        self.call(MPIRUN, "-n", 1, *first, ":", "-n", 1, *second)
        self.assertEqual(sorted(p.name for p in self.folder.glob("*.*")), ["0.png", "0.svg"])

    def test_the_manuals_program_runs(self) -> None:
        self.call("cmake", "--build", BUILD, "--target", "doc_mpi_1")
        self.write_digits()
        self.call(MPIRUN, "-n", 2, BUILD / "tests" / "docs" / "doc_mpi_1")
        self.assertTrue((self.folder / "mnist.safetensors").exists())


if __name__ == "__main__":
    main()
