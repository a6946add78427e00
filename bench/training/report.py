"""Turns run.py's results into the tables and the chart of the docs."""

import re
from pathlib import Path
from typing import Any

from workloads import CORNERS, NAMED, named

Result = dict[str, Any]
Results = dict[tuple[str, str], Result]  # by workload, and by whom

HEADLINE = ["tiny", "default", "deep"]
BARS = {  # a name and a colour
    "fit": ("warpnet", "#1a7f37"),
    "jax-scan": ("JAX, one scan an epoch", "#6e7781"),
    "torch-compile-graph": ("torch.compile in a CUDA graph", "#afb8c1"),
}


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def timed(result: Result) -> str:
    return f"{result['us_per_step']:,.1f} ({result['accuracy']:.1%})"


def speed_up(results: Results, label: str) -> float:
    ours, *rivals = (results[label, by]["us_per_step"] for by in BARS)
    return float(min(rivals) / ours)


def network(label: str) -> str:
    work = named(label.partition(":")[0])
    return f"{'-'.join(map(str, work.widths))}, batch {work.batch}"


def steps_table(results: Results, labels: list[str]) -> str:
    def row(label: str) -> list[str]:
        title = f"`{label}`: " if label.partition(":")[0] in NAMED else ""
        cells = [results[label, by] for by in BARS]
        times = map(timed, cells)
        engine = results[label, "fit"]["engine"]
        return [title + network(label), engine, *times, f"**{speed_up(results, label):.2f}x**"]

    header = ["Network", "Engine", "warpnet", "JAX", "torch.compile", "Over the faster"]
    return table(header, [row(label) for label in labels])


def others_table(results: Results) -> str:
    def us(label: str, by: str, key: str = "us_per_step") -> str:
        return f"{results[label, by][key]:.1f} µs"

    process = results["process", "fit"]
    own, torch = (results["default", by]["us_per_step"] for by in ("own-step", "torch-graph"))
    rows = [[f"`{name}` on float32 inputs", us(name, "floats")] for name in HEADLINE]
    rows += [
        [f"`{name}` by `wn_fit` as a recording", us(name, "recorded-fit")] for name in HEADLINE
    ]
    rows += [
        ["`default` as your own recorded step", us("default", "own-step")],
        ["the same as PyTorch's CUDA graph", f"{torch:.1f} µs, {torch / own:.2f}x as long"],
        ["`default` on one row, host to host", us("default", "own-step", "us_per_prediction")],
        ["the same as a recording", us("default", "own-step", "us_per_recorded_prediction")],
        ["`mlp_mnist` with its defaults, from start to exit", f"{process['seconds']:.2f} s"],
        ["an empty CUDA program", f"{process['empty_seconds']:.2f} s"],
    ]
    return table(["What", "Time"], rows)


def chart(results: Results, card: str) -> str:
    left, length, row = 210, 480, 20
    longest = max(results[label, by]["us_per_step"] for label in HEADLINE for by in BARS)
    parts = [f'<text x="12" y="24" font-weight="bold">Microseconds a training step, {card}</text>']
    y = 36
    for label in HEADLINE:
        y += row
        title = f"{network(label)}: {speed_up(results, label):.1f}x"
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for by, (name, colour) in BARS.items():
            us = results[label, by]["us_per_step"]
            width = length * us / longest
            y += row
            parts += [
                f'<text x="{left - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{left}" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>',
                f'<text x="{left + width + 6:.1f}" y="{y}">{us:.1f}</text>',
            ]
        y += row // 2
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="750" height="{y + 6}" font-size="12" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def cpu_table(results: Results) -> str:
    def row(label: str) -> list[str]:
        cells = [results[label, by] for by in ("cpu", "torch-cpu")]
        ratio = cells[1]["us_per_step"] / cells[0]["us_per_step"]
        return [f"`{label}`", cells[0]["card"], *map(timed, cells), f"**{ratio:.2f}x**"]

    return table(["Network", "On", "warpnet", "PyTorch", "Speed-up"], list(map(row, HEADLINE[:2])))


def write_report(measured: list[Result], root: Path) -> None:
    """Prints the tables, and puts each between <!-- NAME --> and <!-- end --> in the page."""
    results = {(result["workload"], result["by"]): result for result in measured}
    blocks = {"cpu": cpu_table(results)} if ("tiny", "cpu") in results else {}
    if ("tiny", "fit") in results:
        labels = [label for label, by in results if by == "jax-scan"]
        card = results["tiny", "fit"]["card"]
        unit = f"Microseconds a step, and test accuracy after five epochs, on an {card}:\n\n"
        blocks["named"] = unit + steps_table(results, [name for name in labels if "/" not in name])
        drawn = [name for name in labels if "/" in name and name not in CORNERS]
        blocks["drawn"] = steps_table(results, drawn)
        blocks["corners"] = steps_table(results, CORNERS)
        blocks["others"] = others_table(results)
        (root / "docs/speed.svg").write_text(chart(results, card))
    print(*blocks.values(), sep="\n")
    page = root / "docs/performance.md"
    text = page.read_text()
    for name, block in blocks.items():
        start, end = f"<!-- {name} -->\n", "<!-- end -->"
        text = re.sub(f"(?s){start}.*?{end}", start + block + end, text)
    page.write_text(text)
