"""Draws a search: each trial's value against its number, and against each flag."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from ..base.files import Json
from .figures import COLOURS, GUIDE, log_scale, panels

STYLES: dict[str, Json] = {
    "defaults": {"color": "black", "marker": "s", "markersize": 5},
    "completed": {"color": COLOURS[0], "marker": "o"},
    "best": {"color": COLOURS[5], "marker": "*", "markersize": 12},
    "pruned": {"color": "grey", "marker": "|", "markersize": 7},
    "failed": {"color": COLOURS[1], "marker": "x", "markersize": 5},
}


def trials_figure(trials: list[Json], distributions: Mapping[str, Any], measure: str) -> Figure:
    """A trial has a number, a kind, a value and params. The distributions are Optuna's."""
    kinds = [kind for kind in STYLES if any(trial["kind"] == kind for trial in trials)]
    legend = [STYLES[kind] | {"label": kind, "linestyle": ""} for kind in kinds]
    if (level := trials[0]["value"]) is not None:
        legend.append(GUIDE | {"label": f"the defaults' {measure}"})
    caption = "Each mark is a trial. Those without a value lie along the foot of each panel."
    figure = panels(1 + len(distributions), legend, caption)
    figure.axes[0].locator_params("x", integer=True)
    for axes, flag in zip(figure.axes, ["", *distributions], strict=True):
        axes.sharey(figure.axes[0])
        axes.set(xlabel=f"--{flag}" if flag else "trial", ylabel=measure, xmargin=0.1, ymargin=0.15)
        if choices := getattr(distributions.get(flag), "choices", ()):
            axes.set_xticks(range(len(choices)), choices)
            axes.set_xlim(-0.4, len(choices) - 0.6)
        for trial in trials:
            x = trial["params"].get(flag) if flag else trial["number"]
            if x is None:
                continue
            x = choices.index(x) if choices else x
            if trial["value"] is None:
                axes.plot(x, 0.04, transform=axes.get_xaxis_transform(), **STYLES[trial["kind"]])
            else:
                axes.plot(x, trial["value"], **STYLES[trial["kind"]])
        if level is not None:
            axes.axhline(level, **GUIDE)
        if getattr(distributions.get(flag), "log", False):
            axes.set_xlim(distributions[flag].low / 1.3, distributions[flag].high * 1.3)
            log_scale(axes)
    return figure
