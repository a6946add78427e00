"""What is trained: ReLU networks on MNIST, with cross-entropy and SGD with momentum 0.9."""

import random
from dataclasses import dataclass
from itertools import pairwise

MNIST_ROWS = 60_000


@dataclass(frozen=True)
class Workload:
    widths: tuple[int, ...]
    batch: int
    rows: int = MNIST_ROWS

    @property
    def rate(self) -> float:
        return 0.05 * min(1, self.batch / 64)  # smaller batches diverge at the full rate

    @property
    def flops(self) -> int:
        return 6 * self.batch * sum(a * b for a, b in pairwise(self.widths))


NAMED = {
    "tiny": Workload((784, 128, 10), 64),
    "default": Workload((784, 512, 256, 10), 128),
    "deep": Workload((784, 256, 256, 256, 256, 256, 10), 256),
    "wide": Workload((784, 4096, 4096, 10), 4000),
}

# Corners of the range below: the least work, the most weights, many classes, and weights that just
# outgrow the L2 cache.
EIGHT_LAYERS = "784" + "-1024" * 7 + "-10"
CORNERS = ["784-10/1", f"{EIGHT_LAYERS}/1", f"{EIGHT_LAYERS}/9", "784-128-1000/512"]
CORNERS += ["784-1024-1024-1024-10/33"]


def named(name: str) -> Workload:
    """One of NAMED, or widths and a batch as in 784-300-10/32. An epoch of the latter has at most
    400 steps, since PyTorch needs minutes to capture a longer one as a graph."""
    if name in NAMED:
        return NAMED[name]
    widths, batch = name.split("/")
    rows = min(400, MNIST_ROWS // int(batch)) * int(batch)
    return Workload(tuple(map(int, widths.split("-"))), int(batch), rows)


def drawn(count: int, seed: int) -> list[str]:
    """Networks of 2 to 8 layers, widths up to 1,024, batches of 1 to 512 and at most 1 GFLOP a
    step. Every other batch is uniform in its logarithm, so that small ones occur."""
    draw = random.Random(seed)
    names: list[str] = []
    while len(names) < count:
        hidden = [draw.randint(1, 1024) for _ in range(draw.randint(1, 7))]
        batch = draw.randint(1, 512) if len(names) % 2 else round(512 ** draw.random())
        name = "-".join(map(str, [784, *hidden, 10])) + f"/{batch}"
        if named(name).flops <= 1e9:
            names.append(name)
    return names
