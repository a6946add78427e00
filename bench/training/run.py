#!/usr/bin/env python3
"""Times warpnet's training step beside PyTorch's and JAX's, and rewrites the tables of
docs/performance.md and the README's chart. Needs a build with -DWARPNET_BENCH=ON. Each measurement
goes to stderr as a JSON line."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from report import Result, write_report
from workloads import CORNERS, drawn, named

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
NAMED = ["tiny", "default", "deep", "wide", "wide:bf16"]


def time_warpnet(build: Path, mnist: Path, label: str, way: str) -> Result:
    name, _, precision = label.partition(":")
    work = named(name)
    flags = {
        "--device": "cpu" if way == "cpu" else "cuda",
        "--mnist": mnist,
        "--hidden": ",".join(map(str, work.widths[1:-1])) or "none",
        "--outputs": work.widths[-1],
        "--batch": work.batch,
        "--rows": work.rows,
        "--precision": precision or "fp32",
        "--way": "fit" if way in ("cpu", "floats") else way,
    }
    command = [str(build / "bench/training/bench_training"), "--json"]
    command += [str(word) for pair in flags.items() for word in pair]
    command += {"own-step": ["--predict"], "floats": ["--floats"]}.get(way, [])
    return {"workload": label, "by": way, **json.loads(subprocess.check_output(command))}


def time_process(build: Path, mnist: Path) -> Result:
    """The two programs take turns, so that a slow spell of the machine falls on both."""
    commands: dict[str, list[Path | str]] = {
        "seconds": [build / "examples/mlp_mnist", "--device", "cuda", "--data", mnist],
        "empty_seconds": [build / "bench/training/bench_empty"],
    }
    times: dict[str, list[float]] = {key: [] for key in commands}
    for _ in range(5):
        for key, command in commands.items():
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
            times[key].append(time.perf_counter() - start)
    medians = {key: statistics.median(values) for key, values in times.items()}
    return {"workload": "process", "by": "fit", **medians}


def rival_command(mnist: Path, rival: str, *arguments: str) -> list[str]:
    return [sys.executable, str(HERE / "rivals.py"), rival, *arguments, "--mnist", str(mnist)]


def time_torch(mnist: Path, runs: list[tuple[str, str]]) -> Iterator[Result]:
    """PyTorch takes long to compile, so all runs do that at once. Each is then timed alone."""
    quiet = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    workers = [
        subprocess.Popen(rival_command(mnist, *run, "--wait"), stdin=pipe, stdout=pipe, env=quiet)
        for run in runs
    ]
    for worker in workers:
        if not worker.stdout or worker.stdout.readline() != b"ready\n":
            raise SystemExit(f"this failed: {worker.args!r}")
    for worker in workers:
        yield json.loads(worker.communicate(b"go\n")[0])  # it ends before the next starts


def time_alone(mnist: Path, rival: str, labels: list[str]) -> Iterator[Result]:
    with subprocess.Popen(rival_command(mnist, rival, *labels), stdout=subprocess.PIPE) as worker:
        yield from map(json.loads, worker.stdout or [])
    if worker.returncode:
        raise SystemExit(f"{rival} failed")


def measure_cpu(build: Path, mnist: Path) -> Iterator[Result]:
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))  # both obey it
    for label in NAMED[:2]:
        yield time_warpnet(build, mnist, label, "cpu")
    yield from time_alone(mnist, "torch-cpu", NAMED[:2])


def measure_gpu(build: Path, mnist: Path, labels: list[str]) -> Iterator[Result]:
    for label in labels:
        yield time_warpnet(build, mnist, label, "fit")
    for label in NAMED[:3]:
        yield time_warpnet(build, mnist, label, "floats")
        yield time_warpnet(build, mnist, label, "recorded-fit")
    yield time_warpnet(build, mnist, "default", "own-step")
    yield time_process(build, mnist)
    yield from time_alone(mnist, "jax-scan", labels)  # it times kernels as it compiles
    compiled = [("torch-compile-graph", label) for label in labels]
    yield from time_torch(mnist, [*compiled, ("torch-graph", "default")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--mnist", type=Path, default=os.getenv("WARPNET_DATA", "data/mnist"))
    parser.add_argument("--only", choices=["gpu", "cpu"])
    parser.add_argument("--shapes", type=int, default=8, help="how many to draw at random")
    parser.add_argument("--seed", type=int, default=0, help="of that draw")
    parser.add_argument(
        "--results", type=Path, help="measure nothing; read the JSON lines of a run"
    )
    args = parser.parse_args()
    if args.results:
        results = [json.loads(line) for line in args.results.read_text().splitlines()]
    else:
        results = []
        labels = NAMED + drawn(args.shapes, args.seed) + CORNERS
        on_gpu = measure_gpu(args.build, args.mnist, labels)
        on_cpu = measure_cpu(args.build, args.mnist)
        for result in {"gpu": on_gpu, "cpu": on_cpu}.get(args.only, chain(on_gpu, on_cpu)):
            print(json.dumps(result), file=sys.stderr, flush=True)
            results.append(result)
    write_report(results, ROOT)


if __name__ == "__main__":
    main()
