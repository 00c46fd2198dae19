"""Run scripts, or edited copies, on small tasks that each ask for one ability.

python -m benchmarks.probes --algos ppo my_dqn.py minimal/vpg
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import gymnasium as gym
from tqdm import tqdm

from . import compare, probe_tasks
from .analysis.probe_table import draw_table, format_table
from .analysis.stats import iqm
from .analysis.summary import read_run
from .base.cli import core_count, require, run_command
from .base.common import claim
from .base.files import FORMAT_VERSION, Json, write_json
from .probe_tasks import _TASKS
from .running.jobs import Entry, Job, make_job

_PASS_MARK = 0.9
_EVAL_EPISODES = 100
_RANDOM_EPISODES = 2000


@dataclass
class Args:
    """Score scripts on tasks that each isolate one ability: 0 is random play, and 1 the best."""

    algos: tuple[str, ...] = ("ppo",)  # each a script's name or a copy's path, with any flags
    # which tasks to run; the picture tasks Meadow and Parallax are slow, and run only if named
    tasks: tuple[str, ...] = tuple(name for name, task in _TASKS.items() if task.budget)
    seeds: int = 1  # runs per entry and task; a score is their interquartile mean
    first_seed: int = 101  # the defaults were tuned on seeds below 100
    out: Path = Path("results/probes")  # run again with the same folder to go on
    workers: int = field(default_factory=core_count)  # runs at a time on this machine


def _env_id(task: str) -> str:
    return f"{probe_tasks.__name__}:Probe/{task}-v0"


def _plan(args: Args) -> Iterator[tuple[str, Job]]:
    """Each run, with the name of its task."""
    for entry in map(Entry.parse, args.algos):
        require(not entry.clones, f"{entry.label} learns from demonstrations, which no probe has")
        for task in args.tasks:
            flags = ["--eval-episodes", str(_EVAL_EPISODES), "--eval-every", "0"]
            if budget := _TASKS[task].budget:
                flags += ["--total-timesteps", str(budget)]
            for seed in range(args.first_seed, args.first_seed + args.seeds):
                job = make_job(
                    args.out, entry, _env_id(task), seed, flags, [Path(probe_tasks.__file__)]
                )
                yield task, job


def _zero(task: str) -> float:
    """The return that scores 0: random play's, unless the task sets a higher floor."""
    if (floor := _TASKS[task].floor) is not None:
        return floor
    env = gym.make(_env_id(task))
    env.action_space.seed(0)
    total = 0.0
    for seed in range(_RANDOM_EPISODES):
        env.reset(seed=seed + 1)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            ended = terminated or truncated
    return total / _RANDOM_EPISODES


def _overestimate(jobs: list[Job]) -> float | None:
    """How far the logged q_value lay above the truth, on average over a run on Casino.

    No state there is worth more than 0, so the true mean value of the actions in a replay is
    their mean reward. Scripts that log no q_value, or no training returns, have no figure.
    """
    by_run = []
    for job in jobs:
        total, episodes, errors = 0.0, 0, []
        for line in (job.folder / "run" / "metrics.jsonl").read_text().splitlines():
            row = json.loads(line)
            if row.get("episodic_return") is not None and "episodes" in row:
                total += row["episodic_return"] * (row["episodes"] - episodes)
                episodes = row["episodes"]
            if episodes and "q_value" in row:
                errors.append(row["q_value"] - total / row["step"])
        if not errors:
            return None
        by_run.append(sum(errors) / len(errors))
    return float(iqm(by_run))


def _row(entry: str, task: str, jobs: list[Job], zero: float) -> Json:
    """An entry's result on a task. If a run broke there is no score, and the probe is failed."""
    runs = [{"seed": job.seed} | read_run(job.folder, None)[0] for job in jobs]
    row: Json = {"entry": entry, "task": task, "score": None, "passed": None, "reason": ""}
    if broken := [run for run in runs if run["status"] != "finished"]:
        cannot_run = all(run["status"] == "skipped" for run in runs)
        row["passed"] = None if cannot_run else False
        row["reason"] = f"{broken[0]['status']}: {broken[0]['reason']}"
    else:
        scores = [(run["return"] - zero) / (_TASKS[task].best - zero) for run in runs]
        row["score"] = float(iqm(scores))
        row["passed"] = row["score"] >= _PASS_MARK
        row["reason"] = "" if row["passed"] else _TASKS[task].hint
        if task == "Casino":
            row["overestimate"] = _overestimate(jobs)
    kept = ("seed", "status", "return", "steps")
    return row | {"runs": [{key: run.get(key) for key in kept} for run in runs]}


def _report(args: Args, planned: list[tuple[str, Job]]) -> int:
    """Write, draw and print the table. The exit status is 1 if a run broke."""
    tasks: Json = {
        name: {key: getattr(_TASKS[name], key) for key in ("ability", "budget", "best")}
        | {"env_id": _env_id(name), "zero": _zero(name)}
        for name in args.tasks
    }
    cells = groupby(planned, key=lambda pair: (pair[1].entry.label, pair[0]))
    rows = [
        _row(entry, task, [job for _, job in pairs], tasks[task]["zero"])
        for (entry, task), pairs in cells
    ]
    content = {"format_version": FORMAT_VERSION, "pass_mark": _PASS_MARK, "tasks": tasks}
    write_json(args.out / "probes.json", content | {"rows": rows})
    draw_table(rows, tasks, args.out / "probes.png")
    print(format_table(rows, tasks))
    print(f"\nwrote probes.json and probes.png in {args.out}")
    return int(any(row["score"] is None and row["passed"] is False for row in rows))


def _probe(args: Args) -> int:
    for task in args.tasks:
        require(task in _TASKS, f"--tasks {task} is none of {', '.join(_TASKS)}")
    require(0 < len(args.tasks) == len(set(args.tasks)), "--tasks needs some names, each once")
    env_ids = tuple(map(_env_id, args.tasks))
    settings = compare.Args(args.algos, env_ids, args.seeds, args.first_seed, workers=args.workers)
    compare.check(settings)
    planned = list(_plan(args))
    received: list[int] = []
    with claim(args.out):
        with (
            compare.stopping_on_signals(received) as stop,
            tqdm(total=len(planned), unit="run", disable=None) as bar,
        ):
            compare.run_jobs(settings, [job for _, job in planned], stop, bar)
        return compare.stopped(received) if received else _report(args, planned)


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, _probe, argv)


if __name__ == "__main__":
    sys.exit(main())
