"""Draws a terminal's screen as SVG.

    tmux capture-pane -p -e | python3 docs/top_picture.py >docs/top.svg
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape

CELL_WIDTH, CELL_HEIGHT, MARGIN = 8, 18, 12
PAPER, INK, DIM = "#14171c", "#d8dee6", "#8a94a0"
COLOURS = {31: "#ff6b6b", 32: "#5fd787", 33: "#e5c07b", 36: "#5fc8d7"}
BARS = "▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class Pen:
    colour: str | None = None
    bold: bool = False
    dim: bool = False
    inverse: bool = False

    def after(self, code: int) -> "Pen":
        if code in COLOURS or code == 39:
            return replace(self, colour=COLOURS.get(code))
        return {0: Pen(), 1: replace(self, bold=True), 2: replace(self, dim=True),
                7: replace(self, inverse=True)}.get(code, self)


def runs(screen: str) -> Iterator[tuple[int, int, str, Pen]]:
    """Each stretch of one style, with its row and column. Every character is taken to be one cell wide."""
    pen = Pen()
    for row, line in enumerate(screen.splitlines()):
        column = 0
        for codes, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", line):
            if text:
                yield row, column, text, pen
                column += len(text)
            else:
                for code in codes.split(";"):
                    pen = pen.after(int(code or 0))


def shapes(row: int, column: int, text: str, pen: Pen) -> Iterator[str]:
    """Each word is placed by itself and bars are rectangles, so that columns line up in any font."""
    left, top = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
    ink = pen.colour or (DIM if pen.dim else INK)
    if pen.inverse:
        yield (f'<rect x="{left}" y="{top}" width="{len(text) * CELL_WIDTH}" height="{CELL_HEIGHT}" '
               f'fill="{ink}"/>')
        ink = PAPER
    for word in re.finditer(f"[{BARS}]|[^ {BARS}]+", text):
        x = left + word.start() * CELL_WIDTH
        if word[0] in BARS:
            height = 2 * (BARS.index(word[0]) + 1)
            yield (f'<rect x="{x}" y="{top + CELL_HEIGHT - 1 - height}" width="{CELL_WIDTH - 1}" '
                   f'height="{height}" fill="{ink}"/>')
        else:
            weight = ' font-weight="bold"' if pen.bold else ""
            yield (f'<text x="{x}" y="{top + CELL_HEIGHT - 5}" textLength="{len(word[0]) * CELL_WIDTH}" '
                   f'fill="{ink}"{weight}>{escape(word[0])}</text>')


def main() -> None:
    screen = list(runs(sys.stdin.buffer.read().decode()))
    if not screen:
        sys.exit("the screen is empty; pipe `tmux capture-pane -p -e` in")
    width = 2 * MARGIN + CELL_WIDTH * max(column + len(text) for _, column, text, _ in screen)
    height = 2 * MARGIN + CELL_HEIGHT * (screen[-1][0] + 1)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
          f'height="{height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="13.3">')
    print(f'<title>verbstat top</title>\n<rect width="100%" height="100%" rx="8" fill="{PAPER}"/>')
    for run in screen:
        sys.stdout.writelines(f"{shape}\n" for shape in shapes(*run))
    print("</svg>")


if __name__ == "__main__":
    main()
