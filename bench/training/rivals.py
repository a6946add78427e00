"""Times PyTorch or JAX on training workloads, and prints one JSON object for each.

A rival gets its best case: the data already on the GPU, a fresh shuffle each epoch, no host read
inside an epoch, and compilation and the first epoch outside the timed region.
"""

import argparse
import gzip
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from workloads import Workload, named

MOMENTUM = 0.9
EPOCHS = 5
JAX_PRODUCTS = {
    "fp32": "highest",
    "bf16": "default",
    "tf32x3": "TF32_TF32_F32_X3",  # float32 in pieces on the tensor cores, as warpnet has it
    "bf16x6": "BF16_BF16_F32_X6",
}

Split = tuple[np.ndarray, np.ndarray]
Trainer = tuple[Callable[[], None], Callable[[], float]]  # one epoch (blocking), test accuracy


def read_split(folder: Path, stem: str) -> Split:
    def payload(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = payload(f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    labels = payload(f"{stem}-labels-idx1-ubyte.gz", 8)
    return images.astype(np.float32) / 255, labels.astype(np.int64)


def torch_trainer(rival: str, precision: str, work: Workload, train: Split, test: Split) -> Trainer:
    import torch
    from torch import nn

    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
    device = "cpu" if rival == "torch-cpu" else "cuda"
    x, y, test_x, test_y = (torch.from_numpy(a).to(device) for a in (*train, *test))
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(work.widths):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    model = nn.Sequential(*layers[:-1]).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=work.rate, momentum=MOMENTUM, fused=True)

    def plain_loss(rows: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, precision == "bf16", cache_enabled=False):
            return nn.functional.cross_entropy(model(x[rows]), y[rows])

    loss_of: Callable[[torch.Tensor], torch.Tensor] = plain_loss
    if rival == "torch-compile-graph":
        torch.compiler.reset()
        loss_of = torch.compile(plain_loss, dynamic=False)

    steps = len(x) // work.batch
    order = torch.randperm(len(x), device=device)
    batches = order[: steps * work.batch].view(steps, work.batch)

    def run_steps(count: int) -> None:
        for step in range(count):
            optimizer.zero_grad(set_to_none=True)
            loss_of(batches[step]).backward()
            optimizer.step()

    graph = None
    if rival.endswith("graph"):  # the whole epoch as one CUDA graph
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            run_steps(3)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            run_steps(steps)

    def epoch() -> None:
        order.copy_(torch.randperm(len(x), device=device))
        if graph:
            graph.replay()
        else:
            run_steps(steps)  # naming it also keeps the graph's tensors alive
        getattr(torch, device).synchronize()

    return epoch, lambda: (model(test_x).argmax(1) == test_y).float().mean().item()


def jax_trainer(_rival: str, precision: str, work: Workload, train: Split, test: Split) -> Trainer:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp

    x, y = map(jnp.asarray, train)
    rng = np.random.default_rng(0)

    def uniform(fan_in: int, *shape: int) -> jax.Array:
        return jax.device_put((rng.uniform(-1, 1, shape) / fan_in**0.5).astype(np.float32))

    params = [(uniform(i, i, o), uniform(i, o)) for i, o in pairwise(work.widths)]
    operand = jnp.bfloat16 if precision == "bf16" else jnp.float32
    mode = JAX_PRODUCTS[precision]

    def logits(params: Any, h: jax.Array) -> jax.Array:
        for depth, (weight, bias) in enumerate(params):
            h = jax.nn.relu(h) if depth else h
            h = jnp.dot(h.astype(operand), weight.astype(operand), precision=mode)
            h += bias.astype(operand)
        return h.astype(jnp.float32)

    def loss_of(params: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
        log_p = jax.nn.log_softmax(logits(params, images))
        return -jnp.take_along_axis(log_p, labels[:, None], 1).mean()

    steps = len(x) // work.batch

    @jax.jit
    def run_epoch(state: Any, key: jax.Array, images: jax.Array, labels: jax.Array) -> Any:
        def step(state: Any, rows: jax.Array) -> Any:
            params, velocity = state
            gradient = jax.grad(loss_of)(params, images[rows], labels[rows])
            velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradient)
            return (jax.tree.map(lambda p, v: p - work.rate * v, params, velocity), velocity), None

        key, shuffle = jax.random.split(key)
        order = jax.random.permutation(shuffle, len(images))[: steps * work.batch]
        return jax.lax.scan(step, state, order.reshape(steps, -1), unroll=8)[0], key

    at_rest = jax.tree.map(lambda p: jax.device_put(np.zeros(p.shape, np.float32)), params)
    carried = [(params, at_rest), jax.random.key(0)]

    def epoch() -> None:
        carried[:] = jax.block_until_ready(run_epoch(*carried, x, y))

    def accuracy() -> float:  # on the host, which saves compiling another program
        h = test[0]
        for depth, (weight, bias) in enumerate(jax.device_get(carried[0][0])):
            h = (np.maximum(h, 0) if depth else h) @ weight + bias
        return float((h.argmax(1) == test[1]).mean())

    return epoch, accuracy


RIVALS = {
    "jax-scan": jax_trainer,
    "torch-compile-graph": torch_trainer,
    "torch-graph": torch_trainer,
    "torch-cpu": torch_trainer,
}


def seconds_of(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rival", choices=RIVALS)
    parser.add_argument("workloads", nargs="+", help="like tiny, 784-300-10/32 or wide:bf16")
    parser.add_argument("--mnist", type=Path, required=True)
    parser.add_argument("--wait", action="store_true", help="read a line before each timing")
    args = parser.parse_args()
    train, test = read_split(args.mnist, "train"), read_split(args.mnist, "t10k")
    for label in args.workloads:
        name, _, precision = label.partition(":")
        work = named(name)
        rows = train[0][: work.rows], train[1][: work.rows]
        epoch, accuracy = RIVALS[args.rival](args.rival, precision or "fp32", work, rows, test)
        epoch()
        if args.wait:
            print("ready", flush=True)
            sys.stdin.readline()
        median = statistics.median(seconds_of(epoch) for _ in range(EPOCHS - 1))
        us_per_step = 1e6 * median / (work.rows // work.batch)
        result = {"workload": label, "by": args.rival, "us_per_step": us_per_step}
        print(json.dumps(result | {"accuracy": accuracy()}), flush=True)


if __name__ == "__main__":
    main()
