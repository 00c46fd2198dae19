"""Draws a summary's curves."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#56B4E9", "#CC79A7", "#E69F00", "#009E73", "#D55E00", "#000000")
MARKERS = "osD^vP*X"


def draw(axes: Axes, row: dict[str, Any], x: str, style: dict[str, Any]) -> None:
    if curve := row["curve"]:
        axes.plot(curve[x], curve["return"], **style)
        if curve["band"]:
            axes.fill_between(curve[x], *curve["band"], color=style["color"], alpha=0.12, lw=0)
    elif row["seeds"] and x == "steps":  # a clone takes no env steps
        axes.axhline(row["iqm"], color=style["color"], linestyle="--", zorder=1)
    elif row["seeds"]:
        axes.plot(row["train_seconds"], row["iqm"], **style)[0].set_markersize(11)


@matplotlib.rc_context(
    {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
)
def plot(rows: list[dict[str, Any]], path: Path) -> None:
    """A row of two panels per env: return against steps, and against seconds."""
    env_ids = list(dict.fromkeys(row["env_id"] for row in rows))
    styles: dict[str, dict[str, Any]] = {}
    for row in rows:
        i, clone = len(styles), row["uses_demos"]
        style = {"color": COLOURS[i % 7], "marker": MARKERS[i % 8], "markersize": 4}
        label = row["entry"] + (" (from demonstrations)" if clone else "")
        styles.setdefault(
            row["entry"], style | {"linestyle": "--" if clone else "-", "label": label}
        )

    figure = Figure(figsize=(11, 0.9 + 3.4 * len(env_ids)), layout="constrained")
    panels = figure.subplots(len(env_ids), 2, sharey="row", squeeze=False)
    for env_id, pair in zip(env_ids, panels, strict=True):
        here = [row for row in rows if row["env_id"] == env_id]
        for axes, x, name in zip(
            pair, ("steps", "seconds"), ("env steps", "training seconds"), strict=True
        ):
            for row in here:
                draw(axes, row, x, styles[row["entry"]])
            if here[0]["threshold"] is not None:
                axes.axhline(here[0]["threshold"], color="grey", linestyle=":", zorder=0)
            axes.set_xlabel(name)
            axes.grid(alpha=0.2)
        pair[0].set_xlim(left=0)
        if any(row["seeds"] for row in here):  # speeds differ manyfold, so seconds go on a log axis
            pair[1].set_xscale("log")
            pair[1].xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            pair[1].xaxis.set_major_formatter("{x:g}")
            pair[1].minorticks_off()
        pair[0].set_title(env_id, loc="left")
        pair[0].set_ylabel("evaluation return (IQM, 95% band)")
        pair[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    handles = [Line2D([], [], **style) for style in styles.values()]
    columns = max(1, min(4, 130 // (8 + max(len(style["label"]) for style in styles.values()))))
    labels = [style["label"] for style in styles.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    figure.savefig(path, dpi=100)
