"""The look that all figures share: a style for each entry, a legend that explains, and saving."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from ..base.cli import require
from ..base.files import Json, output

Size = tuple[float, float]  # the width and height, in inches
# Okabe and Ito's colours, which stay apart for colour-blind readers. The least alike go first.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vPX*"
GUIDE: Json = {"color": "grey", "linestyle": ":", "linewidth": 1, "zorder": 0}
LETTERS_PER_INCH, LINE_INCHES = 16.5, 0.17  # of the legend's font

matplotlib.rc("font", size=9)
matplotlib.rc("axes", titlesize=9, titlelocation="left", grid=True, xmargin=0.07, ymargin=0.07)
matplotlib.rc("axes.spines", top=False, right=False)
matplotlib.rc("grid", alpha=0.25)
matplotlib.rc("lines", linewidth=1.3, markersize=4.5)
matplotlib.rc("figure.constrained_layout", use=True, w_pad=0.08, h_pad=0.06)
matplotlib.rc("legend", fontsize=8, title_fontsize=8, frameon=False, handlelength=2.8)
matplotlib.rc("savefig", dpi=150)
matplotlib.rc("text", parse_math=False)  # a user's names stay text
matplotlib.rc("pdf", fonttype=42)  # and text stays text, as publishers ask
matplotlib.rc("svg", fonttype="none")


def styles_of(labels: Iterable[str]) -> dict[str, Json]:
    """A look for each label. Whenever the colours run out, the dashes change."""
    styles = {}
    for index, label in enumerate(labels):
        lap, colour = divmod(index, len(COLOURS))
        dashes = (0, (5, 1.5) + (1, 1.5) * (lap - 1)) if lap else "-"
        hollow = {"marker": MARKERS[index % len(MARKERS)], "fillstyle": "none"}  # it hides no other
        styles[label] = {"label": label, "color": COLOURS[colour], "ls": dashes} | hollow
    return styles


def new_figure(natural: Size, size: Size | None, legend: Sequence[Json], caption: str) -> Figure:
    """A figure with a caption and a legend at its foot, for which it grows unless it has a size."""
    width = (size or natural)[0]
    letters = int(width * LETTERS_PER_INCH)
    labels = [textwrap.fill(style["label"], letters - 10) for style in legend]
    widest = max(len(line) for label in labels for line in label.split("\n"))
    in_one_row = sum(len(label) + 8 for label in labels) <= letters
    rows = 1 if in_one_row else math.ceil(len(labels) / max(1, letters // (widest + 8)))
    caption = textwrap.fill(caption, letters)
    foot = 0.1 + LINE_INCHES * (rows + 1 + "".join([*labels, caption]).count("\n"))
    if size:
        require(size[1] >= foot + 1, f"--size needs a height of {foot + 1.05:.1f} for the legend")
    figure = Figure(figsize=size or (width, natural[1] + foot))
    handles = [Line2D([], [], **style) for style in legend]
    layout: Json = {"ncols": math.ceil(len(labels) / rows), "columnspacing": 1.2}
    box = figure.legend(handles, labels, title=caption, loc="outside lower center", **layout)
    box.get_title().set(multialignment="center", color="0.25")
    return figure


def panels(
    count: int, legend: Sequence[Json], caption: str, size: Size | None = None, columns: int = 0
) -> Figure:
    """Such a figure, with a grid of so many panels."""
    columns = columns or (2 if count == 4 else min(3, count))
    rows = math.ceil(count / columns)
    figure = new_figure((min(9, 2 + 3.5 * columns), 0.6 + 2.1 * rows), size, legend, caption)
    for place in range(count):
        figure.add_subplot(rows, columns, place + 1)
    return figure


def log_scale(axes: Axes) -> None:
    """Make the x axis logarithmic, with few enough ticks that labels such as 0.0001 fit."""
    axes.set(xscale="log", xlabel=f"{axes.get_xlabel()} (log scale)")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")  # the default needs math text, which is off
    axes.xaxis.set_minor_formatter("")


def save(figure: Figure, paths: Sequence[Path]) -> None:
    for path in paths:
        with output(path) as draft:
            figure.savefig(draft)
