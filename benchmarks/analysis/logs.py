"""Reads the logs of run folders, complete or minimal, finished or still going."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..base.files import Json
from .stats import interval, iqm

FIRST = ("eval_return", "episodic_return", "episodic_length")
LAST = ("learning_rate", "episodes", "sps", "seconds")
POINTS = 100  # on a curve over seeds


def read_object(text: bytes) -> Json:
    """Empty for a row that is torn, as the last one of a run that is going can be."""
    with suppress(ValueError):
        content = json.loads(text)
        return content if isinstance(content, dict) else {}
    return {}


def read_file(path: Path) -> Json:
    return read_object(path.read_bytes()) if path.is_file() else {}


@dataclass
class Log:
    folder: Path
    rows: list[Json]

    @classmethod
    def read(cls, folder: Path) -> "Log":
        lines = (folder / "metrics.jsonl").read_bytes().splitlines()
        return cls(folder, [row for row in map(read_object, lines) if row])

    @property
    def clock(self) -> str:
        """The key that the others are drawn against."""
        return "epoch" if self.rows and "step" not in self.rows[0] else "step"

    @property
    def keys(self) -> list[str]:
        cells = (cell for row in self.rows for cell in row.items())
        numbers = (key for key, value in cells if isinstance(value, int | float | None))
        return [key for key in dict.fromkeys(numbers) if key != self.clock]

    def series(self, key: str) -> np.ndarray:
        """The points [2, N] at which this number was logged."""
        pairs = [(row.get(self.clock), row.get(key)) for row in self.rows]
        points = [pair for pair in pairs if all(isinstance(x, int | float) for x in pair)]
        return np.array(points, float).reshape(-1, 2).T

    def result(self) -> Json:
        """The run's row of a table. One that has not finished has no return."""
        flags, result = (read_file(self.folder / name) for name in ("args.json", "result.json"))
        last = self.rows[-1] if self.rows else {}
        return {
            "algorithm": flags.get("algorithm"),
            "env_id": flags.get("env_id"),
            "seed": flags.get("seed"),
            "status": "finished" if result else "unfinished",
            "return": result.get("eval_return_mean"),
            "steps": result.get("steps", last.get("step")),
            "train_seconds": result.get("train_seconds", last.get("seconds")),
        }


def keys_of(logs: list[Log]) -> list[str]:
    """Every logged number: the returns first, and the clocks last."""
    keys = dict.fromkeys(key for log in logs for key in log.keys)
    return sorted(keys, key=lambda key: FIRST.index(key) - 3 if key in FIRST else key in LAST)


def over_seeds(logs: list[Log], key: str) -> dict[str, Any] | None:
    """A number's interquartile mean and 95% band, over the steps that all its runs cover."""
    runs = [points[:, np.isfinite(points[1])] for points in (log.series(key) for log in logs)]
    runs = [points for points in runs if points.size]
    if not runs:
        return None
    start, end = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
    count = min(POINTS, max(len(x) for x, _ in runs))
    grid = np.linspace(start, max(start, end), count)
    values = np.stack([np.interp(grid, *points) for points in runs], axis=1)
    return {"x": grid, "y": iqm(values), "band": interval(iqm, values)}
