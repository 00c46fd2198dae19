"""Draws a comparison: its returns over training, and its scores over all envs."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.files import Json
from . import figures
from .figures import GUIDE, Size


def entry_styles(rows: list[Json]) -> dict[str, Json]:
    labels = {}
    for entry in dict.fromkeys(row["entry"] for row in rows):
        own = [row for row in rows if row["entry"] == entry]
        labels[entry] = entry + (" (from demonstrations)" if own[0]["uses_demos"] else "")
        if failed := sum(row["seeds_failed"] for row in own):
            labels[entry] += f" ({failed} of {sum(x['seeds_planned'] for x in own)} runs failed)"
    styles = figures.styles_of(labels)
    for row in rows:
        if row["uses_demos"]:
            styles[row["entry"]]["linestyle"] = (0, (2, 1.5))
    return styles


def seeds_caption(rows: list[Json]) -> str:
    counts = sorted({row["seeds"] for row in rows if row["seeds"]})
    if counts in ([], [1]):
        return "Each line is one seed."
    seeds = f"{counts[0]} seeds" if len(counts) == 1 else "the seeds that finished"
    return f"Lines: interquartile mean of {seeds}. Bands: its 95% interval."


def draw_returns(axes: Axes, rows: list[Json], against: str, styles: dict[str, Json]) -> None:
    """The panel of one env."""
    for row in rows:
        style = styles[row["entry"]]
        if curve := row["curve"]:
            x, y = curve[against], curve["return"]
            figures.draw_line(axes, x, y, curve["band"], style, among=len(rows))
        elif row["iqm"] is not None and against == "steps":  # a clone takes no env steps
            axes.axhline(row["iqm"], **style).set(marker="", zorder=1)
        elif row["iqm"] is not None:
            axes.plot(row["train_seconds"], row["iqm"], **style)[0].set_markersize(8)
    if rows[0]["threshold"] is not None:
        axes.axhline(rows[0]["threshold"], **GUIDE)
    axes.set_title(rows[0]["env_id"])
    axes.set_ylabel("evaluation return")
    figures.fit_to_lines(axes)
    if against == "steps":
        figures.count_axis(axes, "env steps")
    else:  # speeds differ manyfold
        axes.set_xlabel("training seconds (median, log scale)")
        if any((row["train_seconds"] or 0) > 0 for row in rows):
            figures.log_axis(axes)


@figures.look()
def returns_figure(rows: list[Json], against: str, size: Size | None) -> Figure:
    """For each env, the return against steps, against seconds, or against both side by side."""
    env_ids = list(dict.fromkeys(row["env_id"] for row in rows))
    clocks = ["steps", "seconds"] if against == "both" else [against]
    places = [(env_id, clock) for env_id in env_ids for clock in clocks]
    columns = 2 if against == "both" or len(places) == 4 else min(3, len(places))
    natural = (min(9.0, 1.5 + 4 * columns), 2.9 * math.ceil(len(places) / columns))
    styles = entry_styles(rows)
    legend = list(styles.values())
    if any(row["threshold"] is not None for row in rows):
        legend.append(GUIDE | {"label": "reward threshold"})
    figure = figures.new_figure(natural, size, legend, seeds_caption(rows))
    panels = figures.grid(figure, len(places), columns)
    for axes, (env_id, clock) in zip(panels, places, strict=True):
        draw_returns(axes, [row for row in rows if row["env_id"] == env_id], clock, styles)
    return figure


def curve_rows(rows: list[Json]) -> list[Json]:
    """The points of that figure, for a CSV file."""
    points = []
    for row in rows:
        if curve := row["curve"]:
            band = curve["band"] or [[None] * len(curve["steps"])] * 2
            for i, step in enumerate(curve["steps"]):
                point = {"env_id": row["env_id"], "entry": row["entry"], "seeds": row["seeds"]}
                point |= {"step": int(step), "seconds": curve["seconds"][i]}
                point |= {"return": curve["return"][i], "low": band[0][i], "high": band[1][i]}
                points.append(point)
    return points


def profile(scores: dict[str, list[float]], bars: np.ndarray) -> np.ndarray:
    """The share of runs that score above each bar, with every env weighing the same."""
    return np.mean([np.greater.outer(runs, bars).mean(axis=0) for runs in scores.values()], axis=0)


def shortened(name: str) -> str:
    return name if len(name) < 30 else f"{name[:13]}…{name[-15:]}"


@figures.look()
def overall_figure(summary: Json, size: Size | None) -> Figure:
    """Each entry's overall score with its interval, and its performance profile."""
    rows = [row for row in summary["aggregate"] if row["scores"]]
    styles = entry_styles(summary["entries"])
    legend = [*(styles[row["entry"]] for row in rows), GUIDE | {"label": "reference"}]
    caption = "Points: interquartile mean of the runs' scores. Bars: its 95% interval."
    figure = figures.new_figure((9, max(3, 1 + 0.2 * len(rows))), size, legend, caption)
    left, right = figure.subplots(1, 2)
    scores = np.concatenate([runs for row in rows for runs in row["scores"].values()])
    ends = [min(0, scores.min()) - 0.05, max(1, scores.max()) + 0.05]
    for place, row in enumerate(rows):
        style = styles[row["entry"]]
        if row["interval"]:
            left.hlines(place, *row["interval"], color=style["color"], alpha=0.35, linewidth=7)
        left.plot(row["iqm"], place, **style | {"markersize": 7})
        bars = np.unique([*ends, *np.concatenate(list(row["scores"].values()))])
        marks = (0.02 * (place % 7), 0.2)
        right.step(bars, profile(row["scores"], bars), where="post", markevery=marks, **style)
    left.set_yticks(range(len(rows)), [shortened(row["entry"]) for row in rows])
    left.set_ylim(len(rows) - 0.5, -0.5)
    envs = len(rows[0]["scores"])
    left.set_title(f"Overall score on {envs} envs" if envs > 1 else "Score on one env")
    right.set_title("Performance profile")
    right.set_ylabel("share of runs above this score")
    for axes in (left, right):
        axes.set_xlabel("score (0: random play, 1: reference)")
        axes.axvline(1, **GUIDE)
    return figure
