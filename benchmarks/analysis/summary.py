"""Reads a comparison's folder into the numbers of summary.json."""

import json
from itertools import combinations, groupby
from pathlib import Path

import numpy as np

from ..base import script as _contract
from ..base.cli import UsageError, require
from ..base.files import FORMAT_VERSION, Json
from ..running.execute import read_outcome
from .aggregate import aggregate, returns_of
from .caveats import caveats
from .stats import chance_better, interval, iqm, median_or_none, verdict


def read_plan(out: Path) -> Json:
    try:
        plan = json.loads((out / "plan.json").read_text())
        version = plan["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{out} is not a folder that compare wrote: {error}") from error
    require(version <= FORMAT_VERSION, f"{out} has the newer format_version {version}: update")
    return plan


def read_run(folder: Path, threshold: float | None) -> tuple[Json, np.ndarray]:
    """A run's figures, and its evaluations as rows of step, seconds and return."""
    run: Json = dict(read_outcome(folder))
    if run["status"] != "finished":
        return run, np.empty((0, 3))
    try:
        final = _contract.read_result(folder / "run")
        rows = _contract.evaluations((folder / "run" / "metrics.jsonl").read_text().splitlines())
        points = [(row["step"], row["seconds"], row["eval_return"]) for row in rows]
    except (OSError, ValueError, KeyError, TypeError) as error:
        return {"status": "failed", "reason": f"unreadable files: {error!r}"}, np.empty((0, 3))
    if not np.isfinite(final[2]):
        return {"status": "failed", "reason": f"its return is {final[2]}"}, np.empty((0, 3))
    solved = [
        point for point in [*points, final] if threshold is not None and point[2] >= threshold
    ]
    run |= {"return": final[2], "steps": final[0], "train_seconds": round(final[1], 2)}
    run["steps_to_threshold"], run["seconds_to_threshold"] = (
        solved[0][:2] if solved else (None, None)
    )
    earlier = [point for point in points if point[0] < final[0]]
    return run, np.array([*earlier, final])


def curve(logs: list[np.ndarray], grid: np.ndarray) -> Json:
    """Evaluations of any number and spacing, interpolated onto one grid of steps."""
    # A point is drawn only if every run's first evaluation is less than one grid step away.
    grid = grid[(grid + grid[0] > max(log[0, 0] for log in logs)) | (grid == grid[-1])]
    seconds, returns = (
        np.stack([np.interp(grid, log[:, 0], log[:, column]) for log in logs], axis=1)
        for column in (1, 2)
    )
    # Runs overshoot the budget. The curve ends on their final returns, which the table shows.
    seconds[-1] = [log[-1, 1] for log in logs]
    returns[-1] = [log[-1, 2] for log in logs]
    return {
        "steps": grid.tolist(),
        "seconds": np.median(seconds, axis=1).round(2).tolist(),
        "return": iqm(returns).tolist(),
        "band": interval(iqm, returns),
    }


def summarize_entry(out: Path, planned: list[Json], plan: Json) -> Json:
    first, threshold = planned[0], plan["thresholds"][planned[0]["env_id"]]
    read = [read_run(out / run["folder"], threshold) for run in planned]
    runs = [{"seed": job["seed"]} | run for job, (run, _) in zip(planned, read, strict=True)]
    done = [run for run in runs if run["status"] == "finished"]
    returns = [run["return"] for run in done]
    row = {name: first[name] for name in ("env_id", "entry", "uses_demos")}
    row |= {"threshold": threshold, "seeds": len(done), "seeds_planned": len(runs)}
    row["iqm"] = float(iqm(returns)) if done else None
    row["interval"] = interval(iqm, returns)
    judged = done and threshold is not None
    row["solved_share"] = float(np.mean([x >= threshold for x in returns])) if judged else None
    for name in ("steps_to_threshold", "seconds_to_threshold", "train_seconds"):
        row[name] = median_or_none([run[name] for run in done])
    if first["uses_demos"]:  # its steps count rows of data, not env steps
        row["steps_to_threshold"] = None
    grid = np.linspace(0, plan["total_timesteps"], plan["evaluations"] + 1)[1:].round()
    logs = [log for _, log in read if len(log)]
    row["curve"] = curve(logs, grid) if logs and not first["uses_demos"] else None
    return row | {"runs": runs}


def summarize(out: Path) -> Json:
    plan = read_plan(out)
    grouped = groupby(plan["runs"], key=lambda run: (run["env_id"], run["entry"]))
    groups = [list(runs) for _, runs in grouped]
    rows = [summarize_entry(out, runs, plan) for runs in groups]
    pairs = []
    for a, b in combinations([row for row in rows if row["seeds"]], 2):
        if a["env_id"] == b["env_id"]:
            x, y = map(returns_of, (a, b))
            pair = {"env_id": a["env_id"], "entry": a["entry"], "other": b["entry"]}
            pairs.append(
                pair | {"probability": float(chance_better(x, y)), "verdict": verdict(x, y)}
            )
    inputs = ("runs", "thresholds", "random", "references")
    settings = {name: value for name, value in plan.items() if name not in inputs}
    overall = aggregate(rows, plan) if len(plan["thresholds"]) > 1 else {}
    found = {"entries": rows, "pairs": pairs, "caveats": caveats(out, rows, groups, plan)}
    return settings | found | overall
