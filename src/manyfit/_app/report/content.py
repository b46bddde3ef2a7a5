"""What a section of the page is made of, and how its numbers and figures are written."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from manyfit.plot._canvas import GREY, INK, NothingToDraw, axes

LARGE, SMALL = (5.0, 3.6), (3.6, 2.5)  # inches: legible in a wide page's column and on a phone
_STYLE = {
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "manyfit",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9.5,
    "date.converter": "concise",
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
}


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    draw: Callable[[Axes], object]
    size: tuple[float, float] = LARGE

    def address(self) -> str | None:
        """The figure as an SVG image in a data address, or None if it does not apply."""
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure, out = Figure(figsize=self.size, layout="constrained"), io.BytesIO()
            try:
                self.draw(axes(figure.subplots()))
            except NothingToDraw:
                return None
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(out, format="svg", dpi=200, metadata=metadata)
        return "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()


@dataclass(frozen=True)
class Section:
    """The parts appear in this order. Those that are empty are left out."""

    question: str
    answer: str
    shares: dict[str, float] = field(default_factory=dict)  # drawn as bars
    points: Sequence[str] = ()
    tables: Sequence[Sequence[Sequence[str]]] = ()  # the first row of each is its header
    panels: Sequence[Picture] = ()  # small, with one caption for all: `method`
    pictures: Sequence[Picture] = ()
    method: str = ""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}" if value else "0"


def percent(share: float) -> str:
    """A size, without its sign, to as many digits as matter."""
    size = 100 * abs(share)
    if 0 < size < 0.05:
        return "under 0.1%"
    return f"{size:,.0f}%" if size == 0 or 9.95 <= size < 99.5 or size >= 100 else f"{size:.1f}%"


def direction(share: float) -> str:
    if not np.isfinite(share):
        return "higher"
    return f"{percent(share)} {'lower' if share < 0 else 'higher'}" if share else "the same"


def listed(words: Iterable[str], last: str = "and") -> str:
    *first, final = words
    return f"{', '.join(first)} {last} {final}" if first else final
