"""The look that all figures share: a style for each entry, a legend that explains, and saving."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from ..base.cli import require
from ..base.files import Json, output

Size = tuple[float, float]  # the width and height, in inches
# Okabe and Ito's colours, which stay apart for colour-blind readers. The least alike go first.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vPX*"
GUIDE: Json = {"color": "grey", "linestyle": ":", "linewidth": 1, "zorder": 0}
LOOK: Any = {
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # a user's names stay text
    "pdf.fonttype": 42,  # and text stays text, as publishers ask
    "svg.fonttype": "none",
}
LETTERS_PER_INCH = 16.5  # of the legend's font
LINE_INCHES = 0.17


def look() -> Any:
    """A decorator for each function that makes or saves a figure."""
    return matplotlib.rc_context(LOOK)


def styles_of(labels: Mapping[str, str]) -> dict[str, Json]:
    """A look for each entry, given its label. Whenever the colours run out, the dashes change."""
    styles = {}
    for index, (entry, label) in enumerate(labels.items()):
        lap, colour = divmod(index, len(COLOURS))
        styles[entry] = {
            "color": COLOURS[colour],
            "marker": MARKERS[index % len(MARKERS)],
            "markersize": 4,
            "linestyle": (0, (5, 1.5) + (1, 1.5) * (lap - 1)) if lap else "-",
            "label": label,
        }
    return styles


def new_figure(natural: Size, size: Size | None, styles: Sequence[Json], caption: str) -> Figure:
    """A figure with a caption and a legend at its foot, for which it grows unless it has a size."""
    width = (size or natural)[0]
    letters = int(width * LETTERS_PER_INCH)
    labels = [textwrap.fill(style["label"], max(10, letters - 10)) for style in styles]
    widest = max(len(line) for label in labels for line in label.splitlines() or [""])
    rows = math.ceil(len(labels) / max(1, letters // (widest + 8)))
    columns = math.ceil(len(labels) / rows)
    caption = textwrap.fill(caption, letters)
    lines = rows + "".join(labels).count("\n") + len(caption.splitlines())
    foot = 0.1 + lines * LINE_INCHES
    if size:
        require(size[1] >= foot + 1, f"--size needs a height of {foot + 1.05:.1f} for the legend")
    figure = Figure(figsize=size or (width, natural[1] + foot), layout="constrained")
    handles = [Line2D([], [], **style) for style in styles]
    legend = figure.legend(
        handles,
        labels,
        title=caption,
        loc="outside lower center",
        ncols=columns,
        columnspacing=1.2,
        handlelength=2.8,
        frameon=False,
    )
    legend.get_title().set(multialignment="center", color="0.25")
    return figure


def grid(figure: Figure, count: int, columns: int) -> list[Axes]:
    rows = math.ceil(count / columns)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def count_axis(axes: Axes, label: str) -> None:
    """Make the x axis one of steps or epochs."""
    axes.set_xlabel(label)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def log_axis(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")  # the default needs math text, which is off
    axes.minorticks_off()


def draw_line(axes: Axes, x: Any, y: Any, band: Any, style: Json, among: int) -> None:
    """One line among so many. Their markers take turns, so that equal lines all show."""
    every = max(1, len(x) // 5)
    axes.plot(x, y, markevery=(len(axes.lines) % every, every), **style)
    shade = min(0.15, 0.4 / among)  # all bands together must stay pale
    if band and len(x) > 1:
        axes.fill_between(x, *band, color=style["color"], alpha=shade, linewidth=0)
    elif band:
        axes.vlines(x, *band, color=style["color"], alpha=0.15, linewidth=5)


def fit_to_lines(axes: Axes) -> None:
    """Let no band of a few seeds flatten the lines: it may run off the panel."""
    values = np.concatenate([[], *(np.ravel(line.get_ydata()) for line in axes.lines)])
    values = values[np.isfinite(values)]
    if values.size > 1 and (spare := 0.25 * np.ptp(values)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, values.min() - spare), min(high, values.max() + spare))


@look()
def save(figure: Figure, paths: Sequence[Path], named: Path | None = None) -> None:
    for path in paths:
        with output(path, named=path == named) as draft:
            figure.savefig(draft, dpi=150)
