"""Times JAX on workloads, and prints a line of JSON for each.

JAX gets its best case. An epoch is one compiled scan, with a fresh shuffle, on float32 data that is
already on the device. Several models are one vmap, each with its own weights and shuffle.
Compiling takes seconds, so many programs are compiled at once; each is then timed alone.
"""

import argparse
import json
import os
import statistics
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
from workloads import ADAM_RATE, EPOCHS, MOMENTUM, Workload, named, rows_of

MODES = {
    "fp32": "highest",
    "tf32x3": "TF32_TF32_F32_X3",  # float32 split for the tensor cores, as warpnet does it
    "bf16x6": "BF16_BF16_F32_X6",
    "bf16": "default",
}


@dataclass
class Job:
    label: str
    mode: str
    work: Workload
    data: tuple[jax.Array, jax.Array]


def first_weights(work: Workload, lead: tuple[int, ...]) -> list[tuple[np.ndarray, ...]]:
    rng = np.random.default_rng(0)

    def uniform(fan_in: int, *shape: int) -> np.ndarray:
        return (rng.random((*lead, *shape), np.float32) * 2 - 1) / np.float32(fan_in**0.5)

    widths = (512, *work.widths[1:]) if work.kind == "lenet" else work.widths
    layers: list[tuple[np.ndarray, ...]] = [
        (uniform(i, i, o), uniform(i, o)) for i, o in pairwise(widths)
    ]
    for depth, width in enumerate(work.widths[1:-1] if work.kind == "norm" else []):
        layers[depth] += (np.ones((*lead, width), np.float32), np.zeros((*lead, width), np.float32))
    channels = pairwise([1, 16, 32] if work.kind == "lenet" else [])
    return [*((uniform(25 * i, 5, 5, i, o), uniform(25 * i, o)) for i, o in channels), *layers]


def convolve(job: Job, filters: Any, rows: jax.Array) -> jax.Array:
    h, axes, window = rows.reshape(-1, 28, 28, 1), ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
    precision = "default" if job.mode == "bf16" else "highest"
    for weight, bias in filters:
        h = jax.lax.conv_general_dilated(
            h, weight, (1, 1), "VALID", dimension_numbers=axes, precision=precision
        )
        h = jax.lax.reduce_window(
            jax.nn.relu(h + bias), -jnp.inf, jax.lax.max, window, window, "VALID"
        )
    return h.reshape(len(h), -1)


def network(job: Job, layers: Any, h: jax.Array) -> jax.Array:
    operand = jnp.bfloat16 if job.mode == "bf16" else jnp.float32
    activate = jnp.tanh if job.work.kind == "pinn" else jax.nn.relu
    if job.work.kind == "lenet":
        h, layers = convolve(job, layers[:2], h), layers[2:]
    for depth, (weight, bias, *norm) in enumerate(layers):
        y = jnp.dot(h.astype(operand), weight.astype(operand), precision=MODES[job.mode])
        y += bias.astype(operand)
        if norm:
            y = (y - y.mean(-1, keepdims=True)) * jax.lax.rsqrt(y.var(-1, keepdims=True) + 1e-5)
            y = y * norm[0] + norm[1]
        if depth + 1 < len(layers):
            h = h + activate(y) if job.work.kind == "residual" and depth else activate(y)
    return y.astype(jnp.float32)


def burgers_residual(job: Job, layers: Any, points: jax.Array) -> jax.Array:
    """For u(x, t) = t (1 - x^2) net(x, t) - sin(pi x), by nested reverse mode."""

    def u(p: jax.Array) -> jax.Array:
        x, t = p[:, 0], p[:, 1]
        return t * (1 - x * x) * network(job, layers, p)[:, 0] - jnp.sin(jnp.pi * x)

    du = jax.grad(lambda p: u(p).sum())
    first, u_xx = du(points), jax.grad(lambda p: du(p)[:, 0].sum())(points)[:, 0]
    return first[:, 1] + u(points) * first[:, 0] - 0.01 / jnp.pi * u_xx


def loss_of(layers: Any, job: Job, x: jax.Array, y: jax.Array) -> jax.Array:
    if job.work.kind == "pinn":
        return (burgers_residual(job, layers, x) ** 2).mean()
    outputs = network(job, layers, x)
    if job.work.data == "mnist":
        return -jnp.take_along_axis(jax.nn.log_softmax(outputs), y[:, None], 1).mean()
    return ((outputs - y) ** 2).mean()


def update(work: Workload, carry: Any, gradient: Any) -> Any:
    """SGD with momentum on MNIST, else Adam."""
    layers, first, second, steps = carry
    each = jax.tree.map
    if work.kind == "clip":
        norm = jnp.sqrt(sum((g * g).sum() for g in jax.tree.leaves(gradient)))
        gradient = each(lambda g: g * jnp.minimum(1, 1 / (norm + 1e-6)), gradient)
    if work.data == "mnist":
        first = each(lambda m, g: MOMENTUM * m + g, first, gradient)
        return each(lambda w, m: w - work.sgd_rate * m, layers, first), first, second, steps
    first = each(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
    second = each(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
    rate, unbias = ADAM_RATE / (1 - 0.9 ** (steps + 1)), 1 - 0.999 ** (steps + 1)
    layers = each(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v / unbias) + 1e-8), layers, first, second
    )
    return layers, first, second, steps + 1


def compile_epoch(job: Job) -> tuple[Any, Any]:
    """The program, and its first state."""
    work = job.work

    def epoch(state: Any, x: jax.Array, y: jax.Array) -> Any:
        def step(carry: Any, rows: jax.Array) -> Any:
            loss, gradient = jax.value_and_grad(loss_of)(carry[0], job, x[rows], y[rows])
            return update(work, carry, gradient), loss

        key, shuffle = jax.random.split(state[1])
        order = jax.random.permutation(shuffle, work.rows)[: work.steps * work.batch]
        unroll = 8 if work.batch < 2000 else 4
        carry, losses = jax.lax.scan(step, state[0], order.reshape(work.steps, -1), unroll=unroll)
        return (carry, key), losses.mean()

    lead = (work.models,) * (work.models > 1)
    layers = first_weights(work, lead)
    zeros = jax.tree.map(np.zeros_like, layers)
    carry = (layers, zeros, None if work.data == "mnist" else zeros, np.zeros(lead, np.float32))
    keys = np.random.default_rng(0).integers(0, 2**32, (*lead, 2), np.uint32)
    state = jax.device_put((carry, keys))
    program = jax.jit(jax.vmap(epoch, (0, None, None)) if lead else epoch)
    return program.lower(state, *job.data).compile(), state


def measure(job: Job, compiled: Future[tuple[Any, Any]]) -> dict[str, Any]:
    seconds = []
    try:
        epoch, state = compiled.result()
        for _ in range(EPOCHS):
            start = time.perf_counter()
            state, losses = jax.block_until_ready(epoch(state, *job.data))
            seconds.append(time.perf_counter() - start)
    except Exception as error:  # such as a mode that this JAX lacks for this shape
        return {"error": str(error)[:200]}
    loss = float(np.asarray(losses).mean())
    us = 1e6 * statistics.median(seconds[1:]) / job.work.steps
    return {"us": us, "loss": loss if np.isfinite(loss) else None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", help="WORKLOAD@MODE, like deep@tf32x3 or wide:bf16@bf16")
    parser.add_argument("--mnist", type=Path, required=True)
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    who = {"by": "jax", "version": jax.__version__, "card": jax.devices()[0].device_kind}
    on_device: dict[tuple[object, ...], Any] = {}

    def job_of(text: str) -> Job:
        label, mode = text.split("@")
        work = named(label)
        key = work.data, work.rows, work.widths[0], work.widths[-1], work.kind == "pinn"
        if key not in on_device:
            on_device[key] = jax.device_put(rows_of(work, args.mnist))
        return Job(label, mode, work, on_device[key])

    with ThreadPoolExecutor(cores) as pool:
        for first in range(0, len(args.jobs), cores):
            wave = list(map(job_of, args.jobs[first : first + cores]))
            programs = [pool.submit(compile_epoch, job) for job in wave]
            wait(programs)
            for job, program in zip(wave, programs, strict=True):
                line = {"workload": job.label, "mode": job.mode} | who | measure(job, program)
                print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
