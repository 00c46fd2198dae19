"""Draws a summary's curves, its scores over all envs, and the trials of a search."""

import math
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from ..running.space import Choice, Range

# Okabe and Ito's colours, which stay apart for colour-blind readers. The least alike go first.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vP*X"
TRIAL_STYLES: dict[str, dict[str, Any]] = {
    label: {"label": label, "color": colour, "marker": marker, "markersize": size, "linestyle": ""}
    for label, colour, marker, size in [
        ("defaults", "black", "s", 6),
        ("completed", COLOURS[0], "o", 4),
        ("best", COLOURS[5], "*", 13),
        ("pruned", "grey", "|", 7),
        ("failed", COLOURS[1], "x", 6),
    ]
}
LOOK: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
LOOK |= {"pdf.fonttype": 42, "svg.fonttype": "none"}  # text stays text, as publishers ask


def styles_of(rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A look for each entry. Each time that the colours run out, the dashes change."""
    styles = {}
    clones = {row["entry"]: row["uses_demos"] for row in rows}
    for i, (entry, clone) in enumerate(clones.items()):
        lap, colour = divmod(i, len(COLOURS))
        dashes = (3 if clone else 7, 1.5) + (1, 1.5) * lap
        styles[entry] = {
            "color": COLOURS[colour],
            "marker": MARKERS[i % len(MARKERS)],
            "markersize": 4,
            "linestyle": (0, dashes) if clone or lap else "-",
            "label": textwrap.fill(entry + (" (from demonstrations)" if clone else ""), 90),
        }
    return styles


def figure_with_legend(height: float, styles: dict[str, dict[str, Any]]) -> Figure:
    """A figure with this many inches for its panels, and as many below as the legend needs."""
    labels = [style["label"] for style in styles.values()]
    widest = max(len(line) for label in labels for line in label.splitlines())
    columns = max(1, min(5, 120 // (10 + widest)))
    lines = math.ceil(sum(len(label.splitlines()) for label in labels) / columns)
    figure = Figure(figsize=(11, height + 0.22 * lines), layout="constrained")
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False, handlelength=4
    )
    return figure


def log_axis(axes: Axes, ticks_per_decade: tuple[int, ...]) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=ticks_per_decade))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def draw(axes: Axes, row: dict[str, Any], x: str, style: dict[str, Any]) -> None:
    if curve := row["curve"]:
        axes.plot(curve[x], curve["return"], **style)
        if curve["band"]:
            axes.fill_between(curve[x], *curve["band"], color=style["color"], alpha=0.12, lw=0)
    elif row["seeds"] and x == "steps":  # a clone takes no env steps
        axes.axhline(row["iqm"], color=style["color"], linestyle=style["linestyle"], zorder=1)
    elif row["seeds"]:
        axes.plot(row["train_seconds"], row["iqm"], **style)[0].set_markersize(11)


@matplotlib.rc_context(LOOK)
def plot(rows: list[dict[str, Any]], path: Path) -> None:
    """A row of two panels per env: return against steps, and against seconds."""
    env_ids = list(dict.fromkeys(row["env_id"] for row in rows))
    styles = styles_of(rows)
    figure = figure_with_legend(0.6 + 3.4 * len(env_ids), styles)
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
            log_axis(pair[1], (1, 2, 5))
        pair[0].set_title(env_id, loc="left")
        pair[0].set_ylabel("evaluation return (IQM, 95% band)")
        pair[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(path, dpi=100)


def profile(scores: dict[str, list[float]], bars: np.ndarray) -> np.ndarray:
    """The share of runs that score above each bar, with every env weighing the same."""
    return np.mean([np.greater.outer(runs, bars).mean(axis=0) for runs in scores.values()], axis=0)


@matplotlib.rc_context(LOOK)
def plot_aggregate(summary: dict[str, Any], path: Path) -> None:
    """Each entry's overall score with its interval, and its performance profile."""
    rows = [row for row in summary["aggregate"] if row["scores"]]
    styles = styles_of(summary["entries"])
    styles = {row["entry"]: styles[row["entry"]] for row in rows}
    figure = figure_with_legend(max(3.8, 1 + 0.25 * len(rows)), styles)
    left, right = figure.subplots(1, 2)
    scores = np.concatenate([runs for row in rows for runs in row["scores"].values()])
    bars = np.unique([*scores, min(0, scores.min()) - 0.05, max(1, scores.max()) + 0.05])
    for place, row in enumerate(rows):
        style = styles[row["entry"]]
        if row["interval"]:
            left.hlines(place, *row["interval"], color=style["color"], alpha=0.35, linewidth=9)
        left.plot(row["iqm"], place, **style | {"markersize": 8})
        right.step(bars, profile(row["scores"], bars), where="post", markevery=0.15, **style)
    names = [row["entry"] for row in rows]
    left.set_yticks(range(len(rows)), [x if len(x) < 30 else f"{x[:13]}…{x[-15:]}" for x in names])
    left.set_ylim(len(rows) - 0.5, -0.5)
    envs = list(rows[0]["scores"])
    where = f"{len(envs)} envs" if len(envs) > 1 else "one env"
    left.set_title(f"Overall score on {where} (IQM, 95% interval)", loc="left")
    right.set_title("Performance profiles", loc="left")
    right.set_ylabel("share of runs above this score")
    for axes in (left, right):
        axes.set_xlabel("score (0: random play, 1: the reference)")
        axes.axvline(1, color="grey", linestyle=":", zorder=0)
        axes.grid(alpha=0.2)
    figure.savefig(path, dpi=100)


def draw_trials(axes: Axes, trials: list[dict[str, Any]], places: list[float | None]) -> None:
    """Trials that have no value go in a strip below the others."""
    best = max((x for x in trials if x["value"] is not None), key=lambda x: x["value"])
    strip = axes.get_xaxis_transform()
    for trial, place in zip(trials, places, strict=True):
        if place is None:
            continue
        if trial["value"] is None:
            look = TRIAL_STYLES["pruned" if trial["pruned"] else "failed"]
            axes.plot(place, 0.04, transform=strip, **look)
        else:
            kind = "best" if trial is best else "completed" if trial["number"] else "defaults"
            axes.plot(place, trial["value"], **TRIAL_STYLES[kind])
    if trials[0]["value"] is not None:
        axes.axhline(trials[0]["value"], color="grey", linestyle=":", zorder=0)
    axes.margins(x=0.08, y=0.15)
    axes.grid(alpha=0.2)


@matplotlib.rc_context(LOOK)
def plot_trials(
    trials: list[dict[str, Any]], dimensions: list[Choice | Range], measure: str, path: Path
) -> None:
    """A search's values against the trial's number, and against each flag."""
    count = 1 + len(dimensions)
    rows = math.ceil(count / 3)
    figure = figure_with_legend(0.3 + 2.5 * rows, TRIAL_STYLES)
    first = figure.add_subplot(rows, min(3, count), 1, xlabel="trial", ylabel=measure)
    first.xaxis.set_major_locator(MaxNLocator(integer=True))
    draw_trials(first, trials, [trial["number"] for trial in trials])
    for index, dimension in enumerate(dimensions, 2):
        axes = figure.add_subplot(rows, min(3, count), index, sharey=first, xlabel=dimension.flag)
        places = [trial["params"].get(dimension.flag) for trial in trials]
        if isinstance(dimension, Choice):
            places = [x and dimension.options.index(x) for x in places]
            axes.set_xticks(range(len(dimension.options)), dimension.options)
        elif dimension.log:
            log_axis(axes, (1,) if dimension.high > 30 * dimension.low else (1, 2, 5))
        draw_trials(axes, trials, places)
    figure.savefig(path, dpi=100)
