"""Turns a comparison's folder into the numbers of summary.json."""

import math
from itertools import groupby
from pathlib import Path

import numpy as np

from ..base.files import Json
from ..base.folders import FAILURES, Log, read_job, read_plan
from . import caveats, scores
from .stats import interval, iqm, median_or_none
from .verdicts import judge

PLAN_ONLY = ("runs", "thresholds", "random", "references", "inherits")


def read_run(out: Path, job: Json, threshold: float | None) -> Json:
    """A run's figures. One that finished has its evaluations: rows of step, seconds and return."""
    run = {"seed": job["seed"], "folder": job["folder"]}
    if "changed" in job:
        reason = f"{job['changed']} changed after the command began"
        return run | {"status": "unfinished", "reason": reason}
    run |= read_job(out / job["folder"])
    if run["status"] == "finished":
        final = [run["steps"], run["train_seconds"], run["return"]]
        logged = Log.read(out / job["folder"] / "run").points("step", "seconds", "eval_return")
        solved = (x[:2] for x in [*logged, final] if threshold is not None and x[2] >= threshold)
        run["steps_to_threshold"], run["seconds_to_threshold"] = next(solved, (None, None))
        earlier = [x for x in logged if x[0] < run["steps"] and math.isfinite(x[2])]
        run["evaluations"] = np.array([*earlier, final])
    return run


def ranked_returns(runs: list[Json]) -> list[float]:
    """The returns of the runs that came to an end, with -inf for each that failed."""
    return [
        run.get("return", -math.inf) for run in runs if run["status"] in ("finished", *FAILURES)
    ]


def curve(logs: list[np.ndarray], plan: Json) -> Json:
    """Evaluations of any number and spacing, interpolated onto one grid of steps."""
    grid = np.linspace(0, plan["total_timesteps"], plan["evaluations"] + 1)[1:].round()
    # A point is drawn only if every run's first evaluation is less than one grid step away.
    grid = grid[(grid + grid[0] > max(log[0, 0] for log in logs)) | (grid == grid[-1])]
    # Runs overshoot the budget. The curve ends on their final returns, which the table shows.
    steps = [*grid[:-1], np.inf]
    seconds = np.stack([np.interp(steps, log[:, 0], log[:, 1]) for log in logs], axis=1)
    returns = np.stack([np.interp(steps, log[:, 0], log[:, 2]) for log in logs], axis=1)
    clocks = {"steps": grid.tolist(), "seconds": np.median(seconds, axis=1).tolist()}
    return clocks | {"return": iqm(returns).tolist(), "band": interval(returns)}


def summarize_entry(out: Path, jobs: list[Json], plan: Json) -> Json:
    """The row of one entry on one env. A failed run ranks last, and never solves."""
    row = {name: jobs[0][name] for name in ("env_id", "entry", "uses_demos")}
    threshold = plan["thresholds"][row["env_id"]]
    runs = [read_run(out, job, threshold) for job in jobs]
    ended = [run for run in runs if run["status"] in ("finished", *FAILURES)]
    done = [run for run in runs if run["status"] == "finished"]
    logs = [run.pop("evaluations") for run in done]
    returns = ranked_returns(runs)
    mean = float(iqm(returns)) if done else -math.inf
    solved = [x >= threshold for x in returns if threshold is not None]
    speeds = [run["steps"] / run["train_seconds"] for run in done if run["train_seconds"] > 0]
    row |= {
        "threshold": threshold,
        "seeds": len(done),
        "seeds_failed": len(ended) - len(done),
        "seeds_planned": len(runs),
        "iqm": mean if math.isfinite(mean) else None,
        "interval": interval(returns),
        "solved_share": sum(solved) / len(solved) if solved else None,
        "steps_to_threshold": median_or_none([x.get("steps_to_threshold") for x in ended]),
        "seconds_to_threshold": median_or_none([x.get("seconds_to_threshold") for x in ended]),
        "train_seconds": median_or_none([x["train_seconds"] for x in done]),
        "steps_per_second": median_or_none(speeds),
        "chosen": caveats.chosen_values(out, jobs),
        "curve": curve(logs, plan) if logs else None,
        "runs": runs,
    }
    if row["uses_demos"]:  # its steps count rows of data, and not env steps
        row["steps_to_threshold"] = row["steps_per_second"] = row["curve"] = None
    return row


def summarize(out: Path) -> Json:
    plan = read_plan(out)
    groups = groupby(plan["runs"], key=lambda job: (job["env_id"], job["entry"]))
    rows = [summarize_entry(out, list(jobs), plan) for _, jobs in groups]
    tasks = caveats.tasks_of(out, rows, plan)
    summary = {name: value for name, value in plan.items() if name not in PLAN_ONLY}
    summary["entries"] = rows
    summary["caveats"] = [*caveats.of_envs(tasks), *caveats.of_runs(out, rows, plan)]

    # An entry that finished nothing anywhere is only listed, and so takes no env from the others.
    ran = {row["entry"] for row in rows if row["seeds"]}
    returns: dict[str, Json] = {env_id: {} for env_id in plan["thresholds"]}
    for row in rows:
        if row["entry"] in ran:
            returns[row["env_id"]][row["entry"]] = ranked_returns(row["runs"])
    tables = [{env_id: env} for env_id, env in returns.items()]
    if len(returns) > 1:
        summary |= scores.over_envs(rows, returns, plan)
        scored = [scale["env_id"] for scale in summary["scales"] if not scale["left_out"]]
        tables.append({env_id: returns[env_id] for env_id in scored})
    pairs = judge(tables, lambda env, a, b: not caveats.differences(tasks[env], a, b))
    if len(returns) > 1:
        summary["aggregate_pairs"] = pairs.pop()
    on_each = zip(returns, pairs, strict=True)
    summary["pairs"] = [{"env_id": env_id} | pair for env_id, here in on_each for pair in here]
    return summary
