"""Draws a comparison's scores over all envs."""

import numpy as np
from matplotlib.figure import Figure

from ..base.files import Json
from .figures import GUIDE, Size, new_figure


def profile(scores: dict[str, list[float]], bars: np.ndarray) -> np.ndarray:
    """The share of runs that score above each bar, with every env weighing the same."""
    return np.mean([np.greater.outer(runs, bars).mean(axis=0) for runs in scores.values()], axis=0)


def overall_figure(rows: list[Json], styles: dict[str, Json], size: Size | None) -> Figure:
    """Each entry's overall score with its interval, and its performance profile."""
    legend = [*(styles[row["entry"]] for row in rows), GUIDE | {"label": "reference (1)"}]
    caption = "Points: interquartile mean of the runs' scores. Bars: its 95% interval."
    figure = new_figure((9, max(3, 1 + 0.2 * len(rows))), size, legend, caption)
    left, right = figure.subplots(1, 2)
    scores = [np.concatenate(list(row["scores"].values())) for row in rows]
    ends = [min(0, *map(min, scores)) - 0.05, max(1, *map(max, scores)) + 0.05]
    for place, row in enumerate(rows):
        style = styles[row["entry"]]
        if row["interval"]:
            left.hlines(place, *row["interval"], color=style["color"], alpha=0.35, linewidth=7)
        left.plot(row["iqm"], place, markersize=7, **style)
        bars = np.unique([*ends, *scores[place]])
        marks = slice(1, -1, 1 + len(bars) // 8)
        right.step(bars, profile(row["scores"], bars), where="post", markevery=marks, **style)
    names = [x if len(x) < 30 else f"{x[:13]}…{x[-15:]}" for x in (row["entry"] for row in rows)]
    left.set_yticks(range(len(rows)), names)
    envs = len(rows[0]["scores"])
    title = f"Overall score on {envs} envs" if envs > 1 else "Score on one env"
    left.set(title=title, ylim=(len(rows) - 0.5, -0.5))
    right.set(title="Performance profile", ylabel="share of runs\nabove this score")
    for axes in (left, right):
        axes.set_xlabel("score (0 is random play)")
        axes.axvline(1, **GUIDE)
    return figure
