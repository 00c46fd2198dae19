"""Draws a panel for each logged number: of some runs, or over the seeds of a comparison."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.cli import require
from ..base.files import Json
from ..base.folders import Log
from . import figures
from .stats import interval, iqm

COUNTERS = ("seconds", "sps", "episodes", "epoch")  # drawn only when they are asked for
SCHEDULES = ("learning_rate", "epsilon")
POINTS = 100  # on a line over seeds


@dataclass
class Line:
    env_id: str  # empty unless it is of a comparison
    key: str
    label: str
    clock: str  # step or epoch
    x: np.ndarray
    y: np.ndarray
    band: list | None = None

    def rows(self) -> list[Json]:
        """Its points, for a CSV file."""
        names = ({"env_id": self.env_id} if self.env_id else {}) | {"label": self.label}
        rows = []
        for i, (x, y) in enumerate(zip(self.x.tolist(), self.y.tolist(), strict=True)):
            ends = {"low": self.band[0][i], "high": self.band[1][i]} if self.band else {}
            rows.append(names | {"key": self.key, self.clock: x, "value": y} | ends)
        return rows


def rank(key: str) -> tuple[bool, ...]:
    """Returns come first, then losses, and schedules last."""
    return key != "eval_return", "return" not in key, "loss" not in key, key in SCHEDULES


def chosen_keys(logs: Sequence[Log], wanted: Sequence[str]) -> list[str]:
    logged = sorted(dict.fromkeys(key for log in logs for key in log.keys), key=rank)
    require(logged, "nothing has been logged yet")
    for key in wanted:
        require(key in logged, f"--keys {key} is not logged: choose from {', '.join(logged)}")
    return list(dict.fromkeys(wanted)) or [x for x in logged if x not in COUNTERS] or logged


def series(log: Log, key: str) -> np.ndarray:
    """The clock and the values, as two rows."""
    return np.array(log.points(log.clock, key), float).reshape(-1, 2).T


def of_run(label: str, log: Log, key: str) -> Line:
    x, y = series(log, key)
    return Line("", key, label, log.clock, x, y)


def over_seeds(row: Json, logs: Sequence[Log], key: str) -> Line:
    """A number's interquartile mean and its band, over the steps that all of the runs cover."""
    line = Line(row["env_id"], key, row["entry"], "step", np.empty(0), np.empty(0))
    runs = [points[:, np.isfinite(points[1])] for points in (series(log, key) for log in logs)]
    runs = [points for points in runs if points.size]
    if runs:
        start, end = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
        line.x = np.linspace(start, max(start, end), min(POINTS, max(len(x) for x, _ in runs)))
        values = np.stack([np.interp(line.x, *points) for points in runs], axis=1)
        line.y, line.band, line.clock = iqm(values), interval(values), logs[0].clock
    return line


def draw_panel(axes: Axes, lines: list[Line], styles: dict[str, Json]) -> None:
    key = lines[0].key
    for line in lines:
        figures.draw_line(axes, line.x, line.y, line.band, styles[line.label], among=len(lines))
    values = np.concatenate([line.y for line in lines])
    values = values[np.isfinite(values)]
    if not values.size:
        axes.text(0.5, 0.5, "no value", transform=axes.transAxes, ha="center", color="grey")
    elif "return" not in key and key not in SCHEDULES and 0 < 1000 * values.min() < values.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default needs math text, which is off
        axes.minorticks_off()
    else:
        figures.fit_to_lines(axes)
    clocks = sorted({f"{line.clock}s" for line in lines if len(line.x)})
    figures.count_axis(axes, " or ".join(clocks))
    axes.set_title(lines[0].env_id)
    axes.set_ylabel(f"{key} (log scale)" if axes.get_yscale() == "log" else key)


@figures.look()
def panels_figure(
    lines: list[Line], styles: dict[str, Json], caption: str, size: figures.Size | None
) -> Figure:
    """A panel for each env and key."""
    panels: dict[tuple[str, str], list[Line]] = {}
    for line in lines:
        panels.setdefault((line.env_id, line.key), []).append(line)
    columns = 2 if len(panels) == 4 else 4 if len(panels) > 9 else min(3, len(panels))
    natural = (min(10.0, 1.5 + 3 * columns), 0.3 + 2.1 * math.ceil(len(panels) / columns))
    drawn = {line.label for line in lines if len(line.x)} or styles.keys()
    legend = [style for label, style in styles.items() if label in drawn]
    figure = figures.new_figure(natural, size, legend, caption)
    for axes, here in zip(figures.grid(figure, len(panels), columns), panels.values(), strict=True):
        draw_panel(axes, here, styles)
    return figure
