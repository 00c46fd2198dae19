"""Draws a search: each trial's value against its number, and against each flag."""

import math
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..base.files import Json
from . import figures
from .figures import COLOURS, GUIDE

STYLES: dict[str, Json] = {
    kind: {"label": kind, "color": colour, "marker": marker, "markersize": size, "linestyle": ""}
    for kind, colour, marker, size in [
        ("defaults", "black", "s", 5),
        ("completed", COLOURS[0], "o", 4),
        ("best", COLOURS[5], "*", 12),
        ("pruned", "grey", "|", 7),
        ("failed", COLOURS[1], "x", 5),
    ]
}


def draw(axes: Axes, trials: list[Json], places: list[float | None]) -> None:
    for trial, place in zip(trials, places, strict=True):
        if place is None:
            continue
        if trial["value"] is None:
            axes.plot(place, 0.04, transform=axes.get_xaxis_transform(), **STYLES[trial["kind"]])
        else:
            axes.plot(place, trial["value"], **STYLES[trial["kind"]])
    if trials[0]["value"] is not None:
        axes.axhline(trials[0]["value"], **GUIDE)
    known = [place for place in places if place is not None]
    axes.update_datalim([(place, 0) for place in known], updatey=False)
    axes.margins(x=0.08, y=0.15)


@figures.look()
def trials_figure(trials: list[Json], distributions: Mapping[str, Any], measure: str) -> Figure:
    """A trial has a number, a kind, a value and params. The distributions are Optuna's."""
    count = 1 + len(distributions)
    columns = 2 if count == 4 else min(3, count)
    kinds = {trial["kind"] for trial in trials}
    legend = [style for kind, style in STYLES.items() if kind in kinds]
    if trials[0]["value"] is not None:
        legend.append(GUIDE | {"label": f"the defaults' {measure}"})
    caption = "Each mark is a trial. Those without a value lie along the foot of each panel."
    figure = figures.new_figure((9, 0.2 + 2.3 * math.ceil(count / columns)), None, legend, caption)
    first, *others = figures.grid(figure, count, columns)
    first.set(xlabel="trial", ylabel=measure)
    first.xaxis.set_major_locator(MaxNLocator(integer=True))
    draw(first, trials, [trial["number"] for trial in trials])
    for axes, (flag, distribution) in zip(others, distributions.items(), strict=True):
        axes.sharey(first)
        axes.set(xlabel=f"--{flag}", ylabel=measure)
        places = [trial["params"].get(flag) for trial in trials]
        if options := getattr(distribution, "choices", None):
            places = [None if value is None else options.index(value) for value in places]
            axes.set_xticks(range(len(options)), options)
            axes.set_xlim(-0.4, len(options) - 0.6)
        draw(axes, trials, places)
        if getattr(distribution, "log", False):
            axes.set_xlim(distribution.low / 1.3, distribution.high * 1.3)
            figures.log_axis(axes)
    return figure
