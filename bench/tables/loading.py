"""Times wn_read_table against pandas.read_csv on generated tables, each in a fresh process."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = 100
CHUNK_ROWS = 10_000
PANDAS = """
import resource, sys, time, pandas
peak = lambda: 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
start = time.perf_counter()
table = pandas.read_csv(sys.argv[1])
print(time.perf_counter() - start, peak() - before, len(table), table.iloc[:, -1].mean())
"""


def write_table(path: Path, chunks: int) -> float:
    """Repeats one chunk of random rows, and returns the mean of the last column."""
    noise = random.Random(1)
    chunk, total = bytearray(), 0.0  # lean, because a child's peak starts from its parent's
    for _ in range(CHUNK_ROWS):
        row = [f"{noise.gauss(0, 10):.5f}" for _ in range(COLUMNS)]
        chunk += ",".join(row).encode() + b"\n"
        total += float(row[-1])
    with path.open("wb") as file:
        file.write(",".join(f"x{k}" for k in range(COLUMNS)).encode() + b"\n")
        file.writelines([chunk] * chunks)
    return total / CHUNK_ROWS


def measure(name: str, command: list[str], rows: int, mean: float) -> None:
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, peak, found_rows, found_mean = map(float, output.split())
    if found_rows != rows or abs(found_mean - mean) > 1e-6:
        sys.exit(f"{name} read {found_rows} rows with mean {found_mean}, not {rows} with {mean}")
    share = peak / (4 * rows * COLUMNS)
    print(f"| {rows:,} | {name} | {seconds:.3f} | {peak / 1e6:.0f} | {share:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the load_table of a build with WARPNET_BENCH")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--gpu", action="store_true", help="also load onto the GPU")
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    setups = [("cpu", 1), ("cpu", cores)] + [("cuda", cores)] * options.gpu
    print("| Rows | Reader | Seconds | Peak host memory, MB | Times the float32 arrays |")
    print("|---:|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for chunks in (max(1, rows // CHUNK_ROWS) for rows in options.rows):
            rows, mean = chunks * CHUNK_ROWS, write_table(path, chunks)
            for device, threads in setups:
                command = [options.program, str(path), device, str(threads)]
                measure(f"warpnet, {device}, threads: {threads}", command, rows, mean)
            measure("pandas.read_csv", [sys.executable, "-c", PANDAS, str(path)], rows, mean)


if __name__ == "__main__":
    main()
