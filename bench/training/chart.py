"""The README's chart: a bar for each speed-up, on a logarithmic axis that starts from a tie."""

import math
from html import escape
from typing import NamedTuple

WIDTH, NAMES, LENGTH, ROW = 900, 330, 380, 17
WON, LOST, GRID = "#1a7f37", "#cf222e", "#d0d7de"


class Bar(NamedTuple):
    name: str
    ratio: float
    text: str


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def chart(heading: str, groups: dict[str, list[Bar]]) -> str:
    groups = {name: bars for name, bars in groups.items() if bars}
    ratios = [bar.ratio for bars in groups.values() for bar in bars]
    low, high = math.log(min(*ratios, 0.8)), math.log(max(*ratios, 2))

    def x_of(ratio: float) -> float:
        return NAMES + LENGTH * (math.log(ratio) - low) / (high - low)

    parts, y = [text(12, 22, heading, 'font-weight="bold" font-size="14"')], 36
    for name, bars in groups.items():
        y += ROW + 8
        parts.append(text(12, y, name, 'font-weight="bold"'))
        for bar in bars:
            y += ROW
            left, right = sorted((x_of(1), x_of(bar.ratio)))
            colour = WON if bar.ratio >= 1 else LOST
            parts += [
                text(NAMES - 8, y, bar.name, 'text-anchor="end"'),
                f'<path d="M{left:.1f} {y - 11}H{right:.1f}v13H{left:.1f}z" fill="{colour}"/>',
                text(right + 6, y, bar.text),
            ]
    grid = []
    for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100):
        if low <= math.log(tick) <= high:
            stroke = "#57606a" if tick == 1 else GRID
            grid.append(f'<path d="M{x_of(tick):.1f} 50V{y + 6}" stroke="{stroke}"/>')
            grid.append(text(x_of(tick), 45, f"{tick}x", 'text-anchor="middle" fill="#57606a"'))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 14}" font-size="12" '
        'font-family="sans-serif">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(grid + parts)
        + "\n</svg>\n"
    )
