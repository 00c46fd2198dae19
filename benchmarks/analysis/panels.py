"""Draws a panel for each logged number: of some runs, or over the seeds of a comparison."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from ..base.cli import require
from ..base.files import Json
from .logs import Log, keys_of, over_seeds
from .plot import LOOK, figure_with_legend, styles_of

FEW_POINTS = 30  # a curve with no more has each one marked


def chosen_keys(logs: list[Log], wanted: Sequence[str]) -> list[str]:
    logged = keys_of(logs)
    require(logged, "nothing has been logged yet")
    for key in wanted:
        require(key in logged, f"--keys {key} is not logged: choose from {', '.join(logged)}")
    return list(wanted or logged)


def panels(titles: list[str], styles: dict[str, Json], columns: int) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(titles) / columns)
    figure = figure_with_legend(0.3 + rows * (2.0 if columns > 3 else 2.7), styles)
    found = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for axes, title in zip(found, titles, strict=True):
        axes.set_title(title, loc="left", fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.2)
    return figure, found


def draw(axes: Axes, x: np.ndarray, y: np.ndarray, style: Json) -> None:
    every: Any = None if len(x) <= FEW_POINTS else len(x) // 5
    axes.plot(x, y, markevery=every, linewidth=1.2, **style)


def finish(axes: Axes, key: str, logs: list[Log]) -> None:
    values = np.concatenate([[], *(np.asarray(line.get_ydata()) for line in axes.lines)])
    values = values[np.isfinite(values)]
    if not values.size:
        axes.text(0.5, 0.5, "no value", transform=axes.transAxes, ha="center", color="grey")
    elif "return" not in key and key != "learning_rate" and 0 < 1000 * values.min() < values.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default needs math text, which is off
        axes.minorticks_off()
    axes.set_xlim(left=0)
    axes.set_xlabel(" or ".join(sorted({log.clock for log in logs if key in log.keys})))


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


@matplotlib.rc_context(LOOK)
def plot_runs(runs: dict[str, Log], wanted: Sequence[str], path: Path) -> None:
    logs = list(runs.values())
    keys = chosen_keys(logs, wanted)
    styles = styles_of([{"entry": label, "uses_demos": False} for label in runs])
    figure, found = panels(keys, styles, columns=4 if len(keys) > 6 else min(3, len(keys)))
    for axes, key in zip(found, keys, strict=True):
        for label, log in runs.items():
            x, y = log.series(key)
            draw(axes, x, y, styles[label])
        finish(axes, key, logs)
    save(figure, path)


@matplotlib.rc_context(LOOK)
def plot_over_seeds(
    rows: list[Json], logs: list[list[Log]], wanted: Sequence[str], path: Path
) -> None:
    """A panel for each env and number. logs holds the runs of each row of a summary."""
    everything = [log for runs in logs for log in runs]
    keys = chosen_keys(everything, wanted)
    places = [(env, key) for env in dict.fromkeys(row["env_id"] for row in rows) for key in keys]
    styles = styles_of(rows)
    titles = [f"{key} on {env_id}" for env_id, key in places]
    figure, found = panels(titles, styles, columns=min(3, len(keys)))
    for axes, (env_id, key) in zip(found, places, strict=True):
        for row, runs in zip(rows, logs, strict=True):
            if row["env_id"] == env_id and (curve := over_seeds(runs, key)):
                style = styles[row["entry"]]
                draw(axes, curve["x"], curve["y"], style)
                if curve["band"]:
                    axes.fill_between(
                        curve["x"], *curve["band"], color=style["color"], alpha=0.12, lw=0
                    )
        finish(axes, key, everything)
    figure.supylabel("IQM over seeds, 95% band", fontsize="medium")
    save(figure, path)
