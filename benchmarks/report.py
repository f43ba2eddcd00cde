"""Write the rows into docs/performance.md, and their ratios into a chart."""

import math
import re
from html import escape
from pathlib import Path

from benchmarks.measure import Row

TABLE = re.compile(r"(?s)(?<=<!-- table -->\n).*?(?=<!-- end -->)")
LEFT, WIDTH, STEP = 480, 300, 24


def seconds(value: float | None) -> str:
    return "" if value is None else f"{value:,.{2 if value < 1 else 1 if value < 100 else 0}f} s"


def ratio(row: Row) -> float | None:
    return row.peer_seconds / row.our_seconds if row.peer_seconds else None


def table(rows: list[Row]) -> str:
    lines = [["Work", "Beside", "Its time", "Ours", "Ratio", "Target", "Met", "Note"], ["---"] * 8]
    for row in rows:
        times = [seconds(row.peer_seconds), seconds(row.our_seconds)]
        factor = f"{ratio(row):.2f}×" if ratio(row) else ""
        met = "yes" if row.met else "**no**"
        lines.append([row.work, row.peer, *times, factor, row.target, met, row.note])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def chart(rows: list[Row]) -> str:
    """Bars from the line of equal time, on a logarithmic scale."""
    ratios = [(row, each) for row in rows if (each := ratio(row))]
    scale = WIDTH / math.log(max([2, *(each for _, each in ratios)]))
    height = STEP * (len(ratios) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 120} {height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT + 50}" y="18" font-weight="bold">times faster (logarithmic)</text>',
    ]
    for number, (row, each) in enumerate(ratios, 2):
        y, length = STEP * number - 6, math.log(each) * scale
        name, colour = escape(f"{row.work} / {row.peer}"), "#2a7ab0" if row.met else "#c9622b"
        parts += [
            f'<text x="{LEFT}" y="{y}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT + 50 + min(0, length):.0f}" y="{y - 12}" height="16" '
            f'width="{max(1, abs(length)):.0f}" fill="{colour}"/>',
            f'<text x="{LEFT + 56 + max(0, length):.0f}" y="{y}">{each:.1f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def write(rows: list[Row], docs: Path) -> None:
    page = docs / "performance.md"
    page.write_text(TABLE.sub(lambda _: table(rows), page.read_text()))
    (docs / "images/performance.svg").write_text(chart(rows))
