"""The only reader of what runs and comparisons leave on disk.

A run's folder is what a script writes. A job's folder holds one as run/, with the harness's notes.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cli import UsageError, require
from .files import FORMAT_VERSION, Json, read_json

FAILURES = ("failed", "timed out")  # the statuses that count against an entry


def read_plan(out: Path) -> Json:
    try:
        plan = read_json(out / "plan.json")
        version = plan["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{out} is not a folder that compare wrote: {error}") from error
    require(version <= FORMAT_VERSION, f"{out} has the newer format_version {version}: update")
    return plan


def read_object(path: Path) -> Json:
    """The JSON object in a file, or an empty one if the file is missing or torn."""
    with suppress(OSError, ValueError, TypeError):
        return dict(read_json(path))
    return {}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


# --- A run's folder -------------------------------------------------------------------------------


def saved_flags(run: Path) -> Json:
    """The flags that the run really had, by their fields' names, if it saved them."""
    return read_object(run / "args.json")


def read_result(run: Path) -> Json:
    return read_object(run / "result.json")


def has_result(run: Path) -> bool:
    return (run / "result.json").exists()


def has_checkpoint(run: Path) -> bool:
    return (run / "checkpoint.pt").exists()


@dataclass
class Log:
    """The rows of a run's metrics.jsonl, whether the run is finished or still going."""

    rows: list[Json]

    @classmethod
    def read(cls, run: Path) -> "Log":
        rows = []
        with suppress(FileNotFoundError):
            for line in (run / "metrics.jsonl").read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # the last row may be half written
                    rows.append(dict(json.loads(line)))
        return cls(rows)

    @property
    def clock(self) -> str:
        """The key that the others are drawn against."""
        return "epoch" if self.rows and "step" not in self.rows[0] else "step"

    @property
    def keys(self) -> list[str]:
        """Those of its numbers, apart from the clock."""
        cells = (cell for row in self.rows for cell in row.items())
        keys = (key for key, value in cells if value is None or is_number(value))
        return [key for key in dict.fromkeys(keys) if key != self.clock]

    def points(self, *keys: str) -> list[list[float]]:
        """These numbers, from each row that has them all."""
        rows = ([row.get(key, "") for key in keys] for row in self.rows)
        return [row for row in rows if all(map(is_number, row))]


# --- A job's folder -------------------------------------------------------------------------------


def read_outcome(job: Path) -> Json:
    """A job's status (finished, failed, skipped, timed out or unfinished), and the reason."""
    outcome = read_object(job / "outcome.json") or {"status": "unfinished", "reason": ""}
    if outcome["status"] == "finished" and not has_result(job / "run"):
        return {"status": "unfinished", "reason": "result.json is missing"}
    return outcome


def seconds_spent(job: Path) -> float:
    """How long a job has been going, over all of its starts."""
    with suppress(OSError, ValueError):
        return float((job / "seconds.txt").read_text())
    return 0.0


def read_job(job: Path) -> Json:
    """A job's outcome, and if it finished its return, steps and training seconds."""
    outcome = read_outcome(job)
    if outcome["status"] != "finished":
        return outcome
    try:
        result = read_json(job / "run" / "result.json")
        figures = {
            "return": float(result["eval_return_mean"]),
            "steps": int(result["steps"]),
            "train_seconds": float(result["train_seconds"]),
            "eval_episodes_cut": int(result.get("eval_episodes_cut", 0)),
            "draws": bool(result.get("draws")),
        }
    except (ValueError, KeyError, TypeError) as error:
        return {"status": "failed", "reason": f"result.json is unreadable: {error!r}"}
    if not math.isfinite(figures["return"]):
        return {"status": "failed", "reason": f"its return is {figures['return']}"}
    return outcome | figures
