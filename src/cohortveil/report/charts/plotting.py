"""Lines and points as inline SVG.

Only numbers and fixed axis titles reach matplotlib. Users' names go in an HTML legend, where they
stay text, wrap on a phone and display in any script.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis as DrawnAxis

# Okabe and Ito's palette. Markers and dashes repeat the distinction for print and colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
_GUIDE_DASHES = {"--": "╌╌", ":": "┈┈"}
_GREY = "#667085"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "savefig.bbox": "standard",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#98a2b3",
    "axes.grid": True,
    "grid.color": "#eaecf0",
    "xtick.minor.size": 0,
    "ytick.minor.size": 0,
}

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    label: str
    points: Sequence[Point]
    colour: str
    marker: str = ""
    line: str = "-"
    spans: Sequence[tuple[float | None, float | None]] = ()
    """The interval of each point's height."""

    @property
    def symbol(self) -> str:
        return _MARKERS.get(self.marker) or _GUIDE_DASHES[self.line]


def pen(colour: int, shape: int | None = None) -> tuple[str, str]:
    """The colour and the marker of these numbers. By default they go together."""
    marker = list(_MARKERS)[(colour if shape is None else shape) % len(_MARKERS)]
    return _COLOURS[colour % len(_COLOURS)], marker


def guide(label: str, points: Sequence[Point], line: str = "--") -> Series:
    return Series(label, points, _GREY, line=line)


@dataclass(frozen=True)
class Axis:
    title: str
    log: bool = False
    percent: bool = False
    limits: tuple[float | None, float | None] = (None, None)


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    @property
    def legend(self) -> list[Series]:
        return [series for series in self.series if series.points and series.label]

    @property
    def has_data(self) -> bool:
        return any(series.points and series.marker for series in self.series)

    def svg(self) -> Markup:
        import matplotlib
        from matplotlib.figure import Figure

        with matplotlib.rc_context({**_STYLE, "svg.hashsalt": self.title}):
            figure = Figure(figsize=(4.2, 2.9))
            axes = figure.add_axes((0.165, 0.165, 0.79, 0.8))
            for series in self.series:
                _draw(axes, series)
            axes.set(xscale="log" if self.x.log else "linear", xlabel=self.x.title)
            axes.set(yscale="log" if self.y.log else "linear", ylabel=self.y.title)
            axes.set(xlim=self.x.limits, ylim=self.y.limits)
            _label_ticks(axes.xaxis, self.x)
            _label_ticks(axes.yaxis, self.y)
            text = io.StringIO()
            blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(text, format="svg", metadata=blank)
        drawing = text.getvalue()
        return Markup(drawing[drawing.index("<svg") :])


def _draw(axes: "Axes", series: Series) -> None:
    if not series.points:
        return
    xs, ys = zip(*series.points, strict=True)
    axes.plot(
        xs, ys, color=series.colour, marker=series.marker, linestyle=series.line,
        linewidth=1.4 if series.marker else 1, markersize=4 if series.line else 6,
        markevery=1 + len(xs) // 16,
    )  # fmt: skip
    for x, (low, high) in zip(xs, series.spans, strict=False):
        if low is not None and high is not None:
            axes.plot((x, x), (low, high), color=series.colour, linewidth=1, alpha=0.5)


def _label_ticks(drawn: "DrawnAxis", axis: Axis) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    low, high = drawn.get_view_interval()
    if axis.log:
        drawn.set_major_locator(LogLocator(subs=(1,) if high > 150 * low else (1, 2, 5)))
    else:
        drawn.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
    drawn.set_minor_locator(NullLocator())
    scale, suffix = (100, "%") if axis.percent else (1, "")
    drawn.set_major_formatter(lambda tick, _: f"{round(scale * tick, 6):z,.7g}{suffix}")
