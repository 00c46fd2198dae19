"""Finds what a reader must know before comparing entries: other envs, budgets, code and flags."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base.files import Json
from ..base.folders import read_object, saved_flags, seconds_spent
from ..base.script import SET_BY_HARNESS, TASK_FLAGS, flag_values, stated_defaults

SLACK = 0.1  # the share of its budget by which a run may miss it, as it ends on a whole rollout


def plain(word: str) -> Any:
    """A flag's value, so that 1e3 equals 1000, and the order of keys does not count."""
    with suppress(ValueError):
        return json.loads(word)
    return word


def task_of(out: Path, job: Json) -> Json:
    """The settings of a run's env. Its own record also shows those from a policy or a default."""
    given = flag_values(job.get("flags", ()))
    saved = saved_flags(out / job["folder"] / "run")
    task = {}
    for flag in TASK_FLAGS:
        value = saved.get(flag.replace("-", "_"), given.get(flag))
        task[flag] = (plain(value) if isinstance(value, str) else value) or None
    return task


class Tasks:
    """The forms in which the entries met each env."""

    def __init__(self, out: Path, rows: list[Json], groups: list[list[Json]]) -> None:
        self.forms: dict[str, dict[str, list[Json]]] = defaultdict(dict)
        for row, planned in zip(rows, groups, strict=True):
            forms = []
            for job, run in zip(planned, row["runs"], strict=True):
                if run["status"] == "finished" and (task := task_of(out, job)) not in forms:
                    forms.append(task)
            if forms:
                self.forms[row["env_id"]][row["entry"]] = forms

    def differences(self, env_id: str, first: str, second: str) -> list[str]:
        tasks = [task for x in (first, second) for task in self.forms[env_id].get(x, ())]
        return [f"--{x}" for x in TASK_FLAGS if any(task[x] != tasks[0][x] for task in tasks)]

    def alike(self, env_id: str, first: str, second: str) -> bool:
        return not self.differences(env_id, first, second)

    def lines(self) -> list[str]:
        """One for each entry whose env differs from that of the first entry with a result."""
        lines = []
        for env_id, entries in self.forms.items():
            first = next(iter(entries))
            for entry in entries:
                if flags := " and ".join(self.differences(env_id, first, entry)):
                    who = f"the runs of {first}" if entry == first else f"{first} and {entry}"
                    differ = f"on {env_id}, {who} differ in {flags}"
                    lines.append(f"Envs are not equal: {differ}, so they get no verdict.")
        return lines


def chosen_values(out: Path, planned: list[Json]) -> Json:
    """The flags that nobody gave, and that the script still moved from its stated defaults."""
    folders = (out / job["folder"] for job in planned)
    folder = next((x for x in folders if saved_flags(x / "run")), None)
    if not folder or not (folder / "script.py").exists():
        return {}
    defaults = json.loads(json.dumps(stated_defaults((folder / "script.py").read_bytes())))
    given = {flag.removeprefix("no-") for flag in flag_values(planned[0].get("flags", ()))}
    chosen = {}
    for name, value in saved_flags(folder / "run").items():
        flag = name.replace("_", "-")
        if flag not in (*given, *SET_BY_HARNESS, "resume") and value != defaults.get(name, value):
            chosen[name] = value
    return chosen


def departures(folder: Path, run: Json, plan: Json, is_clone: bool) -> list[str]:
    """How a finished run departs from the plan, if it does."""
    found = []
    budget, limit = plan["total_timesteps"], plan.get("time_limit")
    own = saved_flags(folder / "run").get("total_timesteps", budget)
    if not is_clone and own != budget:
        found.append(f"was resumed with a budget of {own:,} in place of {budget:,} steps")
    elif not is_clone and abs(run["steps"] - budget) > SLACK * budget:
        missed = "overran" if run["steps"] > budget else "fell short of"
        found.append(f"{missed} its {budget:,} steps")
    # A run that finished under an earlier command had that command's time limit.
    if limit and seconds_spent(folder) > (1 + SLACK) * limit + 1:
        found.append(f"had more time than the limit of {limit:g} s")
    if heritage := read_object(folder / "inherited.json"):
        found.append(f"was trained, in whole or part, by version {heritage['version']}'s script")
    if run["eval_episodes_cut"]:
        cut = f"{run['eval_episodes_cut']} of its final episodes cut short"
        found.append(f"had {cut} by the cap on their steps, so its return is not a whole one")
    if run["draws"]:
        found.append("draws its actions, which did clearly better than taking the likeliest")
    return found


def of_runs(out: Path, rows: list[Json], groups: list[list[Json]], plan: Json) -> list[str]:
    """Takes the summary's rows, and for each of them its runs in the plan."""
    found = defaultdict(list)
    for row, planned in zip(rows, groups, strict=True):
        for job, run in zip(planned, row["runs"], strict=True):
            if run["status"] == "finished":
                for what in departures(out / job["folder"], run, plan, row["uses_demos"]):
                    found[f"{row['entry']} on {row['env_id']}", what].append(run)
    lines = []
    for (who, what), runs in found.items():
        seeds = ", ".join(str(run["seed"]) for run in runs)
        if what.endswith(" steps"):  # it is off budget
            steps = [run["steps"] for run in runs]
            ends = dict.fromkeys(f"{x:,}" for x in (min(steps), max(steps)))
            what += f", and ended at step {' to '.join(ends)}"
        lines.append(f"{who}, seed {seeds}, {what}.")
    return lines
