"""The CPU time of one row through an exported C header, with no fast-math.

Usage: header.py BUILD...

Each BUILD is a build folder of warpnet, whose exporter is timed; name two to compare releases.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
CC = os.environ.get("CC", "cc")
NETWORKS = ("16, 64, 64, 1", "RELU"), ("16, 64, 64, 1", "TANH"), ("784, 512, 256, 10", "RELU")

EXPORTER = """#include <warpnet.h>
int main(void)
{
    wn_context *ctx = wn_open(&(wn_open_options){.device = "cpu"});
    wn_export_c(wn_mlp(ctx, WN_SHAPE(%s), WN_%s), "model.h", NULL);
    return wn_close(ctx);
}
"""

# The quickest of 15 rounds, each of 10 ms or more, over 64 random rows.
TIMER = r"""#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "model.h"
static float x[64][MODEL_INPUTS], y[MODEL_OUTPUTS];
static long (*volatile predict)(const float *, float *) = model_predict;
int main(void)
{
    for (int i = 0; i < 64 * MODEL_INPUTS; i++)
        x[i % 64][i / 64] = 2.0f * rand() / RAND_MAX - 1;
    double best = 1e30;
    for (int round = 0; round < 15; round++) {
        long rows = 0;
        clock_t start = clock(), spent;
        for (; (spent = clock() - start) < CLOCKS_PER_SEC / 100; rows += 256)
            for (int i = 0; i < 256; i++)
                predict(x[i % 64], y);
        best = fmin(best, 1e6 * spent / CLOCKS_PER_SEC / rows);
    }
    printf("%.2f", best);
}
"""


def microseconds(build: Path, widths: str, activation: str) -> str:
    with tempfile.TemporaryDirectory() as folder:

        def run(*words: str | Path) -> str:
            return subprocess.check_output(words, cwd=folder, text=True)

        Path(folder, "export.c").write_text(EXPORTER % (widths, activation))
        Path(folder, "time.c").write_text(TIMER)
        run(CC, f"-I{INCLUDE}", "export.c", f"-L{build}", "-lwarpnet", f"-Wl,-rpath,{build}")
        run("./a.out")
        run(CC, "-std=c99", "-O3", "-march=native", "time.c", "-lm")
        return run("./a.out")


def main(builds: list[Path]) -> None:
    print("microseconds a row:", *builds)
    for widths, activation in NETWORKS:
        times = [f"{microseconds(build, widths, activation):>10}" for build in builds]
        print(f"{widths.replace(', ', '-'):16}{activation.lower():6}", *times)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(word).resolve() for word in sys.argv[1:]])
