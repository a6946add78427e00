"""scripts/run and data/fetch, in a copy of the tree. The mirror is a server of the test's own, and
cmake, apt-get and mlp_mnist are stand-ins that print their arguments."""

import functools
import gzip
import http.server
import shutil
import threading
from pathlib import Path

from harness import ROOT, Case, main

FIRST = "train-images-idx3-ubyte.gz"
FASHION = "/usr/share/datasets/fashion-mnist"


class Scripts(Case):
    def setUp(self) -> None:
        super().setUp()
        shutil.copytree(ROOT / "scripts", self.folder / "scripts")
        self.data = self.folder / "data" / "mnist"
        self.data.parent.mkdir()
        shutil.copy(ROOT / "data" / "fetch", self.data.parent)
        self.mirror = self.folder / "mirror"
        self.mirror.mkdir()
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=self.mirror)
        self.server = http.server.HTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        self.environment = {
            "PATH": f"{self.folder / 'bin'}:{self.environment['PATH']}",
            "WARPNET_MIRROR": f"http://127.0.0.1:{self.server.server_port}/",
        }
        for name in "bin/cmake", "bin/apt-get", "build/examples/mlp_mnist":
            self.stand_in(name, f'echo {Path(name).name} "$@"')
        self.stand_in("bin/sudo", 'exec "$@"')
        self.stand_in("bin/nvcc", "echo Cuda compilation tools, release 12.4, V12.4.131")
        self.stand_in(
            "bin/dpkg-query",
            'case "$4" in libjansson-dev|dataset-*) exit 1;; esac\necho install ok installed',
        )

    def stand_in(self, name: str, body: str) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def test_missing_packages_are_announced_and_then_installed(self) -> None:
        done = self.call("scripts/run", "--data", "mine", "--epochs", 1)
        self.assertRegex(
            done.stderr, r"(?s)apt-get: libjansson-dev\n.*install [^\n]* libjansson-dev"
        )
        self.assertIn("-DWARPNET_CUDA=ON", done.stderr)
        self.assertEqual(done.stdout, "mlp_mnist --data mine --epochs 1\n")

    def test_without_a_toolkit_the_build_is_for_the_cpu(self) -> None:
        for nvcc in "exit 127", "echo Cuda compilation tools, release 11.5, V11.5.119":
            self.stand_in("bin/nvcc", nvcc)
            said = self.call("scripts/run", "--help").stderr
            self.assertIn("-DWARPNET_CUDA=OFF", said)
            self.assertIn("install the CUDA toolkit", said)

    def test_data_at_hand_comes_before_a_download(self) -> None:
        self.data.mkdir()
        (self.data / FIRST).touch()
        self.assertEqual(self.call("scripts/run").stdout, f"mlp_mnist --data {self.data}\n")
        self.environment["WARPNET_DATA"] = "elsewhere"
        self.assertEqual(self.call("scripts/run").stdout, "mlp_mnist --data elsewhere\n")

    def test_the_download_is_checked_and_done_once(self) -> None:
        for archive in self.public_data("mnist").iterdir():
            (self.mirror / archive.name).symlink_to(archive)
        self.assertEqual(self.call("scripts/run").stdout, f"mlp_mnist --data {self.data}\n")
        self.assertEqual(sum(path.stat().st_size for path in self.data.iterdir()), 54950048)
        self.assertEqual(self.call("data/fetch").stderr, "")

    def test_a_wrong_download_leaves_nothing(self) -> None:
        other = gzip.compress(bytes(1000))
        for content, why in (other, "sum differs"), (other[:-9], "gzip"), (b"<html>", "gzip"):
            (self.mirror / FIRST).write_bytes(content)
            self.assertIn(why, self.call("data/fetch", status=1).stderr)
            self.assertEqual(list(self.data.iterdir()), [])

    def test_a_failed_download_falls_back_to_fashion_mnist(self) -> None:
        done = self.call("scripts/run", "--json")
        self.assertEqual(done.stdout, f"mlp_mnist --data {FASHION} --json\n")
        for words in "404", "apt-get: dataset-fashion-mnist", "Fashion-MNIST, not MNIST":
            self.assertIn(words, done.stderr)


if __name__ == "__main__":
    main()
