"""Draws numbers over training: a comparison's returns, and whatever runs have logged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from ..base.cli import require
from ..base.files import Json
from ..base.folders import Log
from . import figures
from .stats import interval, iqm

COUNTERS = ("seconds", "sps", "episodes", "epoch")  # drawn only when they are asked for
SCHEDULES = ("learning_rate", "epsilon")
THRESHOLD = "reward threshold"
CLOCKS = {"steps": "env step", "seconds": "median training second"}  # of a comparison's returns


@dataclass
class Line:
    env_id: str  # empty unless it is of a comparison
    key: str
    clock: str
    label: str
    x: Any  # None for a level that spans the panel
    y: Any
    band: list | None = None

    def rows(self) -> Iterator[Json]:
        """Its points, for a CSV file."""
        names = {"env_id": self.env_id} if self.env_id else {}
        for x, y, *ends in zip(self.x, self.y, *self.band or (), strict=True):
            point = {"label": self.label, "key": self.key, self.clock: x, "value": y}
            yield names | point | dict(zip(("low", "high"), ends, strict=False))


def return_lines(rows: list[Json], against: str) -> Iterator[Line]:
    """Those of a summary's rows. A clone takes no env steps, so it is a level or a point."""
    for row in rows:
        for name in CLOCKS if against == "both" else [against]:
            panel = (row["env_id"], "evaluation return", CLOCKS[name])
            if curve := row["curve"]:
                yield Line(*panel, row["entry"], curve[name], curve["return"], curve["band"])
            else:
                x = None if name == "steps" else [row["train_seconds"]]
                yield Line(*panel, row["entry"], x, [] if row["iqm"] is None else [row["iqm"]])
            if row["threshold"] is not None and row["entry"] == rows[-1]["entry"]:
                yield Line(*panel, THRESHOLD, None, [row["threshold"]])


def chosen_keys(logs: Sequence[Log], wanted: Sequence[str]) -> list[str]:
    """Those that are wanted, or else returns first, then losses, and schedules last."""
    logged = list(dict.fromkeys(key for log in logs for key in log.keys))
    logged.sort(key=lambda x: (x != "eval_return", "return" not in x, "loss" not in x))
    logged.sort(key=lambda x: x in SCHEDULES)
    require(logged, "nothing has been logged yet")
    for key in wanted:
        require(key in logged, f"--keys {key} is not logged: choose from {', '.join(logged)}")
    return list(dict.fromkeys(wanted)) or [x for x in logged if x not in COUNTERS] or logged


def of_run(label: str, log: Log, key: str) -> Line:
    x, y = np.reshape(log.points(log.clock, key), (-1, 2)).T
    return Line("", key, log.clock, label, x, y)


def over_seeds(row: Json, logs: Sequence[Log], key: str) -> Line:
    """A number's interquartile mean and its band, over the steps that all of the runs cover."""
    series = (np.reshape(log.points(log.clock, key), (-1, 2)) for log in logs)
    runs = [run[np.isfinite(run[:, 1])].T for run in series if np.isfinite(run[:, 1]).any()]
    if not runs:
        return Line(row["env_id"], key, logs[0].clock, row["entry"], [], [])
    start, end = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
    grid = np.linspace(start, max(start, end), min(100, max(len(x) for x, _ in runs)))
    values = np.stack([np.interp(grid, *run) for run in runs], axis=1)
    band = interval(values)
    return Line(row["env_id"], key, logs[0].clock, row["entry"], grid, iqm(values), band)


def draw_panel(axes: Axes, lines: list[Line], styles: dict[str, Json]) -> None:
    key, clock = lines[0].key, lines[0].clock
    axes.set(title=lines[0].env_id, xlabel=f"{clock}s", ylabel=key)
    lines = [line for line in lines if len(line.y)]
    if [line.label for line in lines] == [THRESHOLD]:  # no run has finished
        lines = []
    for turn, line in enumerate(lines):
        style = styles[line.label]
        if line.x is None:
            axes.axhline(line.y[0], **style).set_marker("")
            continue
        every = 1 + len(line.x) // 12  # on long lines the markers take turns, so that all show
        axes.plot(line.x, line.y, markevery=(turn % every, every), **style)
        if line.band:  # all bands together must stay pale; one of a single point is a bar
            shade = {"color": style["color"], "alpha": min(0.15, 0.8 / len(lines))}
            axes.fill_between(line.x, *line.band, linewidth=5 * (len(line.x) == 1), **shade)

    values = np.concatenate([[], *(line.y for line in lines)])
    scale_values(axes, key, values[np.isfinite(values)])
    if clock == CLOCKS["seconds"] and 0 < 30 * axes.dataLim.x0 < axes.dataLim.x1:
        figures.log_scale(axes)
        return
    axes.set_xlim(left=0)
    if clock != CLOCKS["seconds"]:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def scale_values(axes: Axes, key: str, values: np.ndarray) -> None:
    """Set the y axis so that neither a spike nor a wide band flattens the lines."""
    small = np.quantile(values[values > 0], 0.1) if (values > 0).any() else np.inf
    if not values.size:
        axes.text(0.5, 0.5, "no value", transform=axes.transAxes, ha="center", color="grey")
    elif "return" not in key and values.min() >= 0 and values.max() > 1000 * small:
        least = 10 ** np.floor(np.log10(small))  # below this the scale is linear, so that 0 shows
        axes.set_yscale("symlog", linthresh=least)
        axes.set(ylim=(values.min() - least / 2, 2 * values.max()), ylabel=f"{key} (log scale)")
        axes.yaxis.set_major_formatter("{x:g}")
    elif spare := 0.25 * np.ptp(values):
        axes.set_ylim(*np.clip(axes.get_ylim(), values.min() - spare, values.max() + spare))


def lines_figure(
    lines: list[Line], styles: dict[str, Json], caption: str, size: figures.Size | None
) -> Figure:
    """A panel for each env, key and clock."""
    panels = defaultdict(list)
    for line in lines:
        panels[line.env_id, line.key, line.clock].append(line)
    styles = styles | {THRESHOLD: figures.GUIDE | {"label": THRESHOLD}}
    legend = [style for label, style in styles.items() if any(x.label == label for x in lines)]
    for_each_env = len({panel[1:] for panel in panels})
    columns = for_each_env if for_each_env in (2, 3) else 0
    figure = figures.panels(len(panels), legend, caption, size, columns)
    for axes, here in zip(figure.axes, panels.values(), strict=True):
        draw_panel(axes, here, styles)
    if len({axes.get_ylabel() for axes in figure.axes}) == 1:  # once in each row will do
        for axes in figure.axes:
            axes.yaxis.label.set_visible(axes.get_position().x0 == figure.axes[0].get_position().x0)
    figure.align_ylabels()
    return figure
