"""Turns a comparison's folder into the numbers of summary.json."""

import math
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from ..base.files import Json
from ..base.folders import FAILURES, Log, read_job, read_plan
from . import caveats, scores
from .stats import interval, iqm, median_or_none
from .verdicts import judge


@dataclass
class Run:
    figures: Json  # as in summary.json
    evaluations: np.ndarray  # rows of step, seconds and return, which end on the final one


def read_run(out: Path, planned: Json, threshold: float | None) -> Run:
    folder = out / planned["folder"]
    figures = {"seed": planned["seed"]} | read_job(folder)
    if "changed" in planned:
        reason = f"{planned['changed']} changed after the command began"
        figures = {"seed": planned["seed"], "status": "unfinished", "reason": reason}
    if figures["status"] != "finished":
        return Run(figures, np.empty((0, 3)))
    final = [figures["steps"], figures["train_seconds"], figures["return"]]
    logged = Log.read(folder / "run").points("step", "seconds", "eval_return")
    earlier = [x for x in logged if x[0] < figures["steps"] and math.isfinite(x[2])]
    solved = (x for x in [*logged, final] if threshold is not None and x[2] >= threshold)
    first = next(solved, (None, None))
    figures["steps_to_threshold"], figures["seconds_to_threshold"] = first[:2]
    return Run(figures, np.array([*earlier, final]))


def ranked_returns(runs: list[Json]) -> list[float]:
    """The returns of the runs that came to an end, with -inf for each that failed."""
    ended = [run for run in runs if run["status"] in ("finished", *FAILURES)]
    return [run.get("return", -math.inf) for run in ended]


def curve(logs: list[np.ndarray], plan: Json) -> Json:
    """Evaluations of any number and spacing, interpolated onto one grid of steps."""
    grid = np.linspace(0, plan["total_timesteps"], plan["evaluations"] + 1)[1:].round()
    # A point is drawn only if every run's first evaluation is less than one grid step away.
    grid = grid[(grid + grid[0] > max(log[0, 0] for log in logs)) | (grid == grid[-1])]
    seconds = np.stack([np.interp(grid, log[:, 0], log[:, 1]) for log in logs], axis=1)
    returns = np.stack([np.interp(grid, log[:, 0], log[:, 2]) for log in logs], axis=1)
    # Runs overshoot the budget. The curve ends on their final returns, which the table shows.
    seconds[-1] = [log[-1, 1] for log in logs]
    returns[-1] = [log[-1, 2] for log in logs]
    return {
        "steps": grid.tolist(),
        "seconds": np.median(seconds, axis=1).tolist(),
        "return": iqm(returns).tolist(),
        "band": interval(returns),
    }


def summarize_entry(out: Path, planned: list[Json], plan: Json) -> Json:
    """The row of one entry on one env. A failed run ranks last, and never solves."""
    row = {name: planned[0][name] for name in ("env_id", "entry", "uses_demos")}
    threshold = plan["thresholds"][row["env_id"]]
    runs = [read_run(out, job, threshold) for job in planned]
    figures = [run.figures for run in runs]
    done = [run for run in figures if run["status"] == "finished"]
    returns = ranked_returns(figures)
    failures = [None] * (len(returns) - len(done))
    mean = float(iqm(returns)) if done else -math.inf
    row |= {
        "threshold": threshold,
        "seeds": len(done),
        "seeds_failed": len(failures),
        "seeds_planned": len(runs),
        "iqm": mean if math.isfinite(mean) else None,
        "interval": interval(returns),
        "solved_share": None,
        "steps_to_threshold": median_or_none([x["steps_to_threshold"] for x in done] + failures),
        "seconds_to_threshold": median_or_none(
            [x["seconds_to_threshold"] for x in done] + failures
        ),
        "train_seconds": median_or_none([x["train_seconds"] for x in done]),
        "steps_per_second": median_or_none(
            [x["steps"] / x["train_seconds"] for x in done if x["train_seconds"] > 0]
        ),
        "chosen": caveats.chosen_values(out, planned),
        "curve": None,
        "runs": figures,
    }
    if returns and threshold is not None:
        row["solved_share"] = float(np.mean(np.greater_equal(returns, threshold)))
    if row["uses_demos"]:  # its steps count rows of data, and not env steps
        row["steps_to_threshold"] = row["steps_per_second"] = None
    elif done:
        row["curve"] = curve([run.evaluations for run in runs if len(run.evaluations)], plan)
    return row


def summarize(out: Path) -> Json:
    plan = read_plan(out)
    by_entry = groupby(plan["runs"], key=lambda run: (run["env_id"], run["entry"]))
    groups = [list(planned) for _, planned in by_entry]
    rows = [summarize_entry(out, planned, plan) for planned in groups]
    tasks = caveats.Tasks(out, rows, groups)
    inputs = ("runs", "thresholds", "random", "references", "inherits")
    summary = {name: value for name, value in plan.items() if name not in inputs}
    summary["entries"] = rows
    summary["caveats"] = tasks.lines() + caveats.of_runs(out, rows, groups, plan)

    # An entry that finished nothing anywhere is only listed, and so takes no env from the others.
    ran = {row["entry"] for row in rows if row["seeds"]}
    returns: dict[str, dict[str, list[float]]] = {env_id: {} for env_id in plan["thresholds"]}
    for row in rows:
        if row["entry"] in ran:
            returns[row["env_id"]][row["entry"]] = ranked_returns(row["runs"])
    scales = scores.scales_of(rows, returns, plan)
    scored = scores.scores_by_env(returns, scales) if len(returns) > 1 else {}

    tables = [{env_id: env} for env_id, env in returns.items()]
    if scored:
        tables.append({env_id: returns[env_id] for env_id in scored})
    pairs = judge(tables, tasks.alike)
    on_each = zip(returns, pairs, strict=False)
    summary["pairs"] = [{"env_id": env_id} | pair for env_id, here in on_each for pair in here]
    if len(returns) > 1:
        entries = dict.fromkeys(row["entry"] for row in rows)
        summary["aggregate"] = [scores.overall_row(entry, rows, scored) for entry in entries]
        summary["aggregate_pairs"] = pairs[-1] if scored else []
        summary["scales"] = scales
    return summary
