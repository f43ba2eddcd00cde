"""Write the rows into docs/performance.md, and their ratios into a chart."""

import math
import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Row

TABLE = re.compile(r"(?s)(?<=<!-- table -->\n)(.*?)(?=<!-- end -->)")
HEADINGS = ("Work", "Beside", "Its time", "Ours", "Ratio", "Target", "Met", "Note")
LEFT, WIDTH, STEP = 480, 300, 24


def seconds(value: float | None) -> str:
    return "" if value is None else f"{value:,.{2 if value < 1 else 1 if value < 100 else 0}f} s"


class Cells(NamedTuple):
    work: str
    peer: str
    peer_time: str
    our_time: str
    ratio: str
    target: str
    met: str
    note: str


def cells(row: Row) -> Cells:
    times = seconds(row.peer_seconds), seconds(row.our_seconds)
    ratio = ""
    if row.peer_seconds and row.our_seconds:
        ratio = f"{row.peer_seconds / row.our_seconds:.2f}×"
    met = "yes" if row.met else "**no**"
    return Cells(row.work, row.peer, *times, ratio, row.target, met, row.note)


def table(rows: Iterable[Cells]) -> str:
    lines = [HEADINGS, ["---"] * len(HEADINGS), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(rows: Iterable[Cells]) -> str:
    """Bars from the line of equal time, on a logarithmic scale."""
    ratios = [(row, float(row.ratio.rstrip("×"))) for row in rows if row.ratio]
    scale = WIDTH / math.log(max([2, *(each for _, each in ratios)]))
    line = LEFT + 10 - scale * math.log(min([1, *(each for _, each in ratios)]))
    height = STEP * (len(ratios) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {line + WIDTH + 70:.0f} {height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{line:.0f}" y="18" font-weight="bold">times faster (logarithmic)</text>',
    ]
    for number, (row, each) in enumerate(ratios, 2):
        y, length = STEP * number - 6, math.log(each) * scale
        name = escape(f"{row.work} / {row.peer}")
        colour = "#2a7ab0" if row.met == "yes" else "#c9622b"
        parts += [
            f'<text x="{LEFT}" y="{y}" text-anchor="end">{name}</text>',
            f'<rect x="{line + min(0, length):.0f}" y="{y - 12}" height="16" '
            f'width="{max(1, abs(length)):.0f}" fill="{colour}"/>',
            f'<text x="{line + 6 + max(0, length):.0f}" y="{y}">{each:.1f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def write(rows: Iterable[Row], docs: Path) -> None:
    """Each row replaces the page's row of the same work and peer. The others stay."""
    page = docs / "performance.md"
    before, old_table, after = TABLE.split(page.read_text())
    old = [Cells(*line[2:-2].split(" | ")) for line in old_table.splitlines()[2:]]
    merged = {(row.work, row.peer): row for row in (*old, *map(cells, rows))}.values()
    page.write_text(before + table(merged) + after)
    (docs / "images/performance.svg").write_text(chart(merged))
