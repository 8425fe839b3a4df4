"""Charts as inline SVG, in colours that suit a light page and a dark one. The page's style colours their text.

In each function, ``x`` and ``y`` are the titles of the axes.
"""

import io
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from feedmill.report.numbers import percentage, short
from feedmill.store.formats import Bounds

BLUE = "#3b82f6"
GREEN = "#22a565"
RED = "#e5534b"
_FAINT_GREY = "#88888850"

_STYLE: Any = {
    "svg.fonttype": "none",
    # A label such as $5 to $9 is not a formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.axisbelow": True,
    "axes.edgecolor": "#88888880",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#888888",
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "xtick.color": "#888888",
    "ytick.left": False,
}
_SIZE_IN_INCHES = (5.6, 2.6)
_NO_METADATA = {"Creator": None, "Date": None, "Format": None, "Type": None}

_BAR_WIDTH = 0.8
#: A chart with fewer bars leaves room for this many, or they would grow wide.
_MIN_BAR_PLACES = 6
_MAX_LABEL_CHARACTERS = 14
#: How many characters of labels fit across a chart.
_CHARACTERS_ACROSS = 64
#: Labels of up to this width, with their gap, are never slanted.
_MAX_UPRIGHT_WIDTH = 4
#: How many characters across a slanted label takes.
_SLANTED_WIDTH = 2
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}

_MAX_MARKED_POINTS = 30
#: A line whose highest point is more than this many times its lowest gets a logarithmic scale.
_LONG_TAIL_RATIO = 100

# matplotlib's style is global, and a server draws on several threads.
_drawing = threading.Lock()


def bars(labels: Sequence[str], values: Sequence[float], x: str, y: str, log: bool = False) -> Markup:
    """Draw one bar for each label, with ``log`` on a logarithmic scale."""

    def draw(axes: Axes) -> None:
        axes.bar(range(len(values)), values, color=BLUE, width=_BAR_WIDTH)
        _label_bars(axes, labels)
        if log:
            _use_logarithmic_scale(axes)

    return _svg(draw, x, y)


def stacked_bars(labels: Sequence[str], series: Mapping[str, tuple[Sequence[float], str]], x: str, y: str) -> Markup:
    """Draw named series on top of each other. Each is its values and its colour."""

    def draw(axes: Axes) -> None:
        heights = [0.0] * len(labels)
        for name, (values, colour) in series.items():
            axes.bar(range(len(labels)), values, bottom=heights, color=colour, width=_BAR_WIDTH, label=name)
            heights = [height + value for height, value in zip(heights, values, strict=True)]
        axes.set_ylim(0, max(1, *heights) * 1.05)
        axes.legend(ncols=len(series), loc="lower right", bbox_to_anchor=(1, 1), borderpad=0, handlelength=1)
        _label_bars(axes, labels)

    return _svg(draw, x, y)


def histogram(edges: Sequence[float], counts: Sequence[float], x: str, y: str) -> Markup:
    """Draw the counts of bins, which have one more edge than there are counts."""
    return _svg(lambda axes: axes.stairs(counts, edges, fill=True, color=BLUE), x, y)


def line(xs: Sequence[float], ys: Sequence[float], x: str, y: str) -> Markup:
    """Draw a line. Its scale starts at zero, so that noise does not look like change, unless it has a long tail."""

    def draw(axes: Axes) -> None:
        marker = "o" if len(xs) <= _MAX_MARKED_POINTS else ""
        axes.plot(xs, ys, color=BLUE, marker=marker, markersize=3)
        axes.fill_between(xs, ys, color=BLUE, alpha=0.2, linewidth=0)
        _use_short_numbers(axes.xaxis)
        axes.set_ylim(bottom=0)
        if min(ys) >= 1 and max(ys) > _LONG_TAIL_RATIO * min(ys):
            _use_logarithmic_scale(axes)

    return _svg(draw, x, y)


class JudgedPoint(NamedTuple):
    """A statistic of one version, and what it had to lie within."""

    label: str
    value: float
    limits: Bounds | None

    @property
    def is_beyond_limits(self) -> bool:
        return self.limits is not None and self.value not in self.limits


def points_within_limits(points: Sequence[JudgedPoint]) -> Markup:
    """Draw a line of values, each before a bar that spans its limits. One that lies beyond them is red."""
    values = [point.value for point in points]
    ends = [end for point in points if point.limits for end in (point.limits.low, point.limits.high) if end is not None]
    bottom = min(0, *values, *ends)
    top = max(*values, *ends)
    top += 0.05 * ((top - bottom) or 1)

    def draw(axes: Axes) -> None:
        for place, point in enumerate(points):
            if point.limits:
                low = bottom if point.limits.low is None else point.limits.low
                high = top if point.limits.high is None else point.limits.high
                axes.bar(place, high - low, bottom=low, color=_FAINT_GREY, width=_BAR_WIDTH)
        colours = [RED if point.is_beyond_limits else BLUE for point in points]
        axes.plot(values, color=BLUE)
        axes.scatter(range(len(points)), values, s=22, c=colours, zorder=3, clip_on=False)
        axes.set_ylim(bottom, top)
        axes.yaxis.set_major_locator(MaxNLocator(5))
        _label_bars(axes, [point.label for point in points])

    return _svg(draw, "", "")


def ring(part: float, whole: float) -> Markup:
    """Draw a part of a whole as a ring, with its percentage in the middle."""

    def draw(axes: Axes) -> None:
        axes.pie(
            [part, whole - part],
            colors=[BLUE, _FAINT_GREY],
            startangle=90,
            counterclock=False,
            wedgeprops={"width": 0.3},
        )
        axes.text(0, 0, percentage(part / whole), ha="center", va="center", size=18)

    return _svg(draw, "", "")


def _label_bars(axes: Axes, labels: Sequence[str]) -> None:
    """Label as many bars as there is room for, and centre them if they are few."""
    labels = [_shortened(label) for label in labels]
    places = max(_MIN_BAR_PLACES, len(labels))
    label_width = max(len(label) for label in labels) + 1
    style = {}
    if label_width > _MAX_UPRIGHT_WIDTH and places * label_width > _CHARACTERS_ACROSS:
        style = _SLANTED
        label_width = _SLANTED_WIDTH
    step = math.ceil(places * label_width / _CHARACTERS_ACROSS)
    axes.set_xticks(range(0, len(labels), step), labels[::step], **style)

    # Bars stand at 0, 1, 2 and so on. Beyond the outer ones is as much of a gap as between two.
    margin = 1 - _BAR_WIDTH / 2 + (places - len(labels)) / 2
    axes.set_xlim(-margin, len(labels) - 1 + margin)


def _shortened(label: str) -> str:
    if len(label) <= _MAX_LABEL_CHARACTERS:
        return label
    return f"{label[: _MAX_LABEL_CHARACTERS - 1]}…"


def _use_short_numbers(axis: Axis) -> None:
    axis.set_major_formatter(lambda value, _: short(value))


def _use_logarithmic_scale(axes: Axes) -> None:
    # It starts below 1, so that a count of 1 has a bar, and spans at least one power of ten.
    _, top = axes.get_ylim()
    axes.set_ylim(0.7, max(10, 1.5 * top))
    axes.set_yscale("log")
    _use_short_numbers(axes.yaxis)
    axes.yaxis.set_minor_locator(NullLocator())


def _svg(draw: Callable[[Axes], object], x: str, y: str) -> Markup:
    """Let a function draw on new axes, and return the ``svg`` element."""
    output = io.StringIO()
    with _drawing, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(_SIZE_IN_INCHES, layout="constrained")
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        _use_short_numbers(axes.yaxis)
        draw(axes)
        figure.savefig(output, format="svg", transparent=True, metadata=_NO_METADATA)
    document = output.getvalue()
    # matplotlib has escaped the labels. The prologue has no place inside HTML.
    return Markup(document[document.index("<svg") :])
