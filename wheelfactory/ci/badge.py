"""A status badge: the package's name, and one word."""

from html import escape

COLOURS = {"passing": "#2e7d32", "failing": "#c62828"}
LETTER, MARGIN = 6.6, 7  # Pixels, in an 11-pixel monospaced font.


def badge(package: str, passing: bool) -> str:
    word = "passing" if passing else "failing"
    left, right = (round(len(text) * LETTER) + 2 * MARGIN for text in (package, word))
    title = escape(f"{package}: {word}")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" '
        f'aria-label="{title}"><title>{title}</title>'
        f'<rect width="{left + right}" height="20" rx="3" fill="{COLOURS[word]}"/>'
        f'<path d="M{left} 0H3a3 3 0 0 0-3 3v14a3 3 0 0 0 3 3H{left}z" fill="#424242"/>'
        '<g fill="#fff" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="11">'
        f'<text x="{MARGIN}" y="14">{escape(package)}</text>'
        f'<text x="{left + MARGIN}" y="14">{word}</text></g></svg>\n'
    )
