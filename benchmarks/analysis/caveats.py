"""Finds what makes a comparison unequal: runs with other budgets, and entries with other envs."""

import json
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..base.files import Json
from ..base.script import TASK_FLAGS, saved_flags
from ..running.execute import _seconds_spent

SLACK = 0.1  # the share of its budget by which a run may miss it, as it ends on a whole rollout


def budget_fault(folder: Path, run: Json, plan: Json) -> str:
    """How a learner's finished run departs from the comparison's budget, if it does."""
    budget = plan["total_timesteps"]
    own = saved_flags(folder / "run").get("total_timesteps", budget)
    if own != budget:
        return f"was resumed with a budget of {own:,} steps in place of {budget:,}"
    if abs(run["steps"] - budget) > SLACK * budget:
        return f"{'overran' if run['steps'] > budget else 'fell short of'} its {budget:,} steps"
    return ""


def time_fault(folder: Path, plan: Json) -> str:
    """A run that finished under an earlier command had that command's time limit."""
    limit = plan.get("time_limit")
    over = limit and _seconds_spent(folder) > (1 + SLACK) * limit + 1  # and a second to exit
    return f"had more time than the limit of {limit:g} s" if over else ""


def unequal_budgets(out: Path, row: Json, planned: list[Json], plan: Json) -> list[str]:
    faults = defaultdict(list)
    for job, run in zip(planned, row["runs"], strict=True):
        if run["status"] == "finished":
            folder = out / job["folder"]
            fault = "" if row["uses_demos"] else budget_fault(folder, run, plan)
            if fault := fault or time_fault(folder, plan):
                faults[fault].append(run)
    lines = []
    for fault, runs in faults.items():
        seeds = ", ".join(str(run["seed"]) for run in runs)
        steps = sorted(run["steps"] for run in runs)
        ends = " to ".join(dict.fromkeys(f"{x:,}" for x in (steps[0], steps[-1])))
        who = f"{row['entry']} on {row['env_id']}, seed {seeds}"
        lines.append(f"Off budget: {who}, {fault}, and ended at step {ends}.")
    return lines


def plain(word: str) -> Any:
    """A flag's value, so that 1e3 equals 1000, and the order of keys does not count."""
    with suppress(ValueError):
        return json.loads(word)
    return word


def task_of(out: Path, job: Json) -> Json:
    """The settings of a run's env. Its own record also shows those from a policy or a default."""
    given = {flag.replace("_", "-"): word for flag, word in pairwise(job.get("flags", ()))}
    saved = saved_flags(out / job["folder"] / "run")
    return {
        flag: saved.get(flag.replace("-", "_"), plain(given.get(f"--{flag}", "null"))) or None
        for flag in TASK_FLAGS
    }


def differences(first: Json, second: Json) -> list[str]:
    return [f"--{flag}" for flag in TASK_FLAGS if first[flag] != second[flag]]


def unequal_tasks(out: Path, rows: list[Json], groups: list[list[Json]]) -> list[str]:
    """A line for each entry whose env differs from that of the first entry with a result."""
    firsts: dict[str, tuple[str, Json]] = {}
    lines = []
    for row, planned in zip(rows, groups, strict=True):
        runs = zip(planned, row["runs"], strict=True)
        tasks = [task_of(out, job) for job, run in runs if run["status"] == "finished"]
        if not tasks:
            continue
        other, theirs = firsts.setdefault(row["env_id"], (row["entry"], tasks[0]))
        flags = dict.fromkeys(flag for task in tasks for flag in differences(task, theirs))
        if flags:
            who = f"the runs of {other}" if other == row["entry"] else f"{other} and {row['entry']}"
            lines.append(
                f"Envs are not equal: on {row['env_id']}, {who} differ in {' and '.join(flags)}, "
                "so their returns and verdicts may only show which task is easier."
            )
    return lines


def caveats(out: Path, rows: list[Json], groups: list[list[Json]], plan: Json) -> list[str]:
    """Takes the summary's rows, and for each its runs in the plan."""
    lines = unequal_tasks(out, rows, groups)
    for row, planned in zip(rows, groups, strict=True):
        lines += unequal_budgets(out, row, planned, plan)
    return lines
