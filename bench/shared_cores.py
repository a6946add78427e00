#!/usr/bin/env python3
"""Times CPU training steps on some cores: alone, two runs at once, and beside a busy process on
each core. Then small steps, recorded and op by op, on one thread and on all; one thread is timed
twice, to show the noise. Run it on an otherwise idle machine."""

import argparse
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

WORKLOADS = {"tiny": "--hidden 128 --batch 64", "default": "--hidden 512,256 --batch 128"}
SMALL = {
    f"784-{hidden}-10/{batch} {engine}": f"--hidden {hidden} --batch {batch} --engine {engine}"
    for hidden, batch in ((16, 1), (16, 16), (128, 8), (32, 64))
    for engine in ("recorded", "eager")
}
ROWS = 12_800


def write_noise(folder: Path) -> None:
    """Files like MNIST's, of random pixels."""
    for part, rows in ("train", ROWS), ("t10k", 10):
        images = struct.pack(">4i", 0x803, rows, 28, 28) + random.Random(1).randbytes(784 * rows)
        labels = struct.pack(">2i", 0x801, rows) + bytes(row % 10 for row in range(rows))
        (folder / f"{part}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(labels)


def start(cores: list[int], *words: object) -> subprocess.Popen[str]:
    """Starts a program on these cores, with the default number of threads."""
    os.sched_setaffinity(0, cores)  # which it inherits
    return subprocess.Popen(
        list(map(str, words)),
        env={name: value for name, value in os.environ.items() if not name.startswith("OMP_")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def step_time(
    program: Path, data: str, workload: str, cores: list[int], runs: int = 1, hogs: int = 0
) -> float:
    """Microseconds a step in the second epoch, of the slowest of several runs at once."""
    flags = ["--device", "cpu", "--json", "--data", data, "--epochs", 2, "--lr", 0.001]
    flags += workload.split()
    busy = [start([core], sys.executable, "-Sc", "while True: pass") for core in cores[:hogs]]
    try:
        started = [start(cores, program.resolve(), *flags) for _ in range(runs)]
        outputs = [run.communicate()[0] for run in started]
    finally:
        for hog in busy:
            hog.kill()
            hog.wait()
    if any(run.returncode for run in started):
        raise SystemExit("".join(outputs))
    return max(json.loads(output.splitlines()[-1])["us_per_step"] for output in outputs)


def compare(name: str, cases: dict[str, Callable[[], float]], repeats: int) -> None:
    """The cases take turns. Prints each one's median, and its ratio to the first."""
    turns = [[case() for case in cases.values()] for _ in range(repeats)]
    times = [median(column) for column in zip(*turns, strict=True)]
    cells = (f"{c} {t:.1f} us ({t / times[0]:.2f}x)" for c, t in zip(cases, times, strict=True))
    print(f"{name}: {', '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="mlp_mnist")
    parser.add_argument("--older", type=Path, help="another build's mlp_mnist, to run alone")
    parser.add_argument("--cores", type=int, default=2, help="how many; default: 2")
    parser.add_argument("--repeats", type=int, default=3, help="default: 3")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: options.cores]
    with tempfile.TemporaryDirectory() as data:
        write_noise(Path(data))
        for name, workload in (WORKLOADS | SMALL).items():
            run = partial(step_time, options.program, data, workload)
            cases: dict[str, Callable[[], float]]
            if name in SMALL:
                one = partial(step_time, options.program, data, f"{workload} --threads 1", cores)
                cases = {"one thread": one, "all": partial(run, cores), "one again": one}
            else:
                cases = {
                    "alone": partial(run, cores),
                    "two runs": partial(run, cores, runs=2),
                    "busy cores": partial(run, cores, hogs=len(cores)),
                }
                if options.older:
                    cases["older"] = partial(step_time, options.older, data, workload, cores)
            compare(name, cases, options.repeats)


if __name__ == "__main__":
    main()
