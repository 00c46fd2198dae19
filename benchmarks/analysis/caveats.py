"""Finds what a reader must know before comparing entries: other envs, budgets, code and flags."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..base.files import Json
from ..base.folders import read_object, saved_flags, seconds_spent
from ..base.script import SET_BY_HARNESS, TASK_FLAGS, flag_values, stated_defaults

SLACK = 0.1  # the share of its budget by which a run may miss it, as it ends on a whole rollout
Tasks = dict[str, list[Json]]  # by entry, the settings of an env in each of its finished runs


def task_of(out: Path, job: Json) -> Json:
    """The settings of a run's env. Its own record also shows those from a policy or a default."""
    given, saved = flag_values(job.get("flags", ())), saved_flags(out / job["folder"] / "run")
    task = {}
    for flag in TASK_FLAGS:
        value = saved.get(flag.replace("-", "_"), given.get(flag, ""))
        with suppress(ValueError, TypeError):  # 1e3 is 1000, and the order of keys does not count
            value = json.loads(value)
        task[flag] = value or None
    return task


def tasks_of(out: Path, rows: list[Json], plan: Json) -> dict[str, Tasks]:
    tasks: dict[str, Tasks] = defaultdict(dict)
    for job, run in zip(plan["runs"], (run for row in rows for run in row["runs"]), strict=True):
        if run["status"] == "finished":
            tasks[job["env_id"]].setdefault(job["entry"], []).append(task_of(out, job))
    return tasks


def differences(tasks: Tasks, first: str, second: str) -> list[str]:
    both = tasks.get(first, []) + tasks.get(second, [])
    return [f"--{flag}" for flag in TASK_FLAGS if any(x[flag] != both[0][flag] for x in both)]


def of_envs(tasks: dict[str, Tasks]) -> Iterator[str]:
    """A line for each entry whose env differs from that of the first entry with a result."""
    for env_id, here in tasks.items():
        first = next(iter(here))
        for entry in here:
            if flags := " and ".join(differences(here, first, entry)):
                who = f"the runs of {first}" if entry == first else f"{first} and {entry}"
                differ = f"on {env_id}, {who} differ in {flags}"
                yield f"Envs are not equal: {differ}, so they get no verdict."


def chosen_values(out: Path, jobs: list[Json]) -> Json:
    """The flags that nobody gave, and that the script still moved from its stated defaults."""
    given = [*flag_values(jobs[0].get("flags", ())), *SET_BY_HARNESS, "resume"]
    given = [flag.removeprefix("no-").replace("-", "_") for flag in given]
    for folder in (out / job["folder"] for job in jobs):
        if (flags := saved_flags(folder / "run")) and (folder / "script.py").exists():
            stated = json.loads(json.dumps(stated_defaults((folder / "script.py").read_bytes())))
            return {k: x for k, x in flags.items() if k not in given and x != stated.get(k, x)}
    return {}


def by_seeds(rows: list[Json], describe: Callable[[Json, Json], Iterable[str]]) -> list[str]:
    """What describe says of each row's runs. Seeds of which it says the same share a line."""
    seeds = defaultdict(list)
    for row in rows:
        for run in row["runs"]:
            for what in describe(row, run):
                seeds[f"{row['entry']} on {row['env_id']}", what].append(str(run["seed"]))
    return [f"{who}, seed {', '.join(which)}: {what}" for (who, what), which in seeds.items()]


def of_runs(out: Path, rows: list[Json], plan: Json) -> list[str]:
    """How finished runs depart from the plan."""
    budget, limit = plan["total_timesteps"], plan.get("time_limit")

    def departures(row: Json, run: Json) -> Iterator[str]:
        if run["status"] != "finished":
            return
        folder = out / run["folder"]
        own = saved_flags(folder / "run").get("total_timesteps", budget)
        if not row["uses_demos"] and own != budget:
            yield f"was resumed with a budget of {own:,} in place of {budget:,} steps"
        elif not row["uses_demos"] and abs(run["steps"] - budget) > SLACK * budget:
            missed, farthest = ("overran", max) if run["steps"] > budget else ("fell short of", min)
            end = farthest(x["steps"] for x in row["runs"] if "steps" in x)
            yield f"{missed} its {budget:,} steps, and ended at step {end:,} at worst"
        # A run that finished under an earlier command had that command's time limit.
        if limit and seconds_spent(folder) > (1 + SLACK) * limit + 1:
            yield f"had more time than the limit of {limit:g} s"
        if heritage := read_object(folder / "inherited.json"):
            yield f"was trained, in whole or part, by version {heritage['version']}'s script"
        if cut := run["eval_episodes_cut"]:
            yield f"had {cut} of its final episodes cut short, so its return is not a whole one"
        if run["draws"]:
            yield "draws its actions, which did clearly better than taking the likeliest"

    return by_seeds(rows, departures)
