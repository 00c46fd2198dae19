"""Run scripts, or edited copies, on small tasks that each ask for one ability.

python -m benchmarks.probes --algos ppo my_dqn.py minimal/vpg
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym

from . import probe_tasks
from .analysis import figures
from .analysis.probe_table import format_table, table_figure
from .analysis.stats import iqm
from .base.cli import core_count, require, require_each_once, run_command
from .base.files import FORMAT_VERSION, Json, adopt, output, require_free, write_json
from .base.folders import Log, read_job, read_object
from .probe_tasks import TASKS
from .running.comparison import seed_range
from .running.entries import Entry, parse_entries
from .running.jobs import Job, make_job
from .running.runner import Runner

PASS_MARK = 0.9
EVAL_EPISODES = 100
RANDOM_EPISODES = 2000
OUTPUTS = ("probes.json", "probes.png")


@dataclass
class Args:
    """Score scripts on tasks that each isolate one ability: 0 is random play, and 1 the best."""

    algos: tuple[str, ...] = ("ppo",)  # each a script's name or a copy's path, with any flags
    # which tasks to run; the picture tasks Meadow and Parallax are slow, and run only if named
    tasks: tuple[str, ...] = tuple(name for name, task in TASKS.items() if task.budget)
    seeds: int = 1  # runs per entry and task; a score is their interquartile mean
    first_seed: int = 101  # the defaults were tuned on seeds below 100
    out: Path = Path("results/probes")  # run again with the same folder to go on
    workers: int = field(default_factory=core_count)  # runs at a time on this machine


def env_id_of(task: str) -> str:
    return f"{probe_tasks.__name__}:Probe/{task}-v0"


def jobs_of(args: Args, entry: Entry, task: str) -> list[Job]:
    require(not entry.is_clone, f"{entry.label} learns from demonstrations, which no probe has")
    flags = ["--eval-episodes", str(EVAL_EPISODES), "--eval-every", "0"]
    if budget := TASKS[task].budget:
        flags += ["--total-timesteps", str(budget)]
    seeds = seed_range(args.first_seed, args.seeds, len(args.algos) * len(args.tasks))
    files = [Path(probe_tasks.__file__)]
    return [make_job(args.out, entry, env_id_of(task), seed, flags, files) for seed in seeds]


def zero_of(task: str) -> float:
    """The return that scores 0: random play's, unless the task sets a higher floor."""
    if (floor := TASKS[task].floor) is not None:
        return floor
    env = gym.make(env_id_of(task))
    env.action_space.seed(0)
    total = 0.0
    for seed in range(RANDOM_EPISODES):
        env.reset(seed=seed + 1)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            ended = terminated or truncated
    return total / RANDOM_EPISODES


def overestimate(log: Log) -> float | None:
    """How far the logged q_value lay above the truth, on average over a run on Casino.

    No state there is worth more than 0, so the true mean value of the actions in a replay is
    their mean reward. Scripts that log no q_value, or no training returns, have no figure.
    """
    total, episodes, errors = 0.0, 0, []
    for row in log.rows:
        if row.get("episodic_return") is not None and "episodes" in row:
            total += row["episodic_return"] * (row["episodes"] - episodes)
            episodes = row["episodes"]
        if episodes and row.get("q_value") is not None:
            errors.append(row["q_value"] - total / row["step"])
    return sum(errors) / len(errors) if errors else None


def row_of(task: str, jobs: list[Job], zero: float) -> Json:
    """An entry's result on a task. If a run broke there is no score, and the probe is failed."""
    runs = [{"seed": job.seed} | read_job(job.folder) for job in jobs]
    row: Json = {"entry": jobs[0].entry.label, "task": task, "score": None, "passed": None}
    if broken := [run for run in runs if run["status"] != "finished"]:
        cannot_run = all(run["status"] == "skipped" for run in runs)
        row["passed"] = None if cannot_run else False
        row["reason"] = f"{broken[0]['status']}: {broken[0]['reason']}"
    else:
        scores = [(run["return"] - zero) / (TASKS[task].best - zero) for run in runs]
        row["score"] = float(iqm(scores))
        row["passed"] = row["score"] >= PASS_MARK
        row["reason"] = "" if row["passed"] else TASKS[task].hint
        if task == "Casino":
            errors = [overestimate(Log.read(job.folder / "run")) for job in jobs]
            known = [error for error in errors if error is not None]
            row["overestimate"] = float(iqm(known)) if known == errors else None
    kept = ("seed", "status", "return", "steps")
    return row | {"runs": [{key: run.get(key) for key in kept} for run in runs]}


def report(args: Args, cells: list[tuple[str, list[Job]]]) -> int:
    """Write, draw and print the table. The exit status is 1 if a run broke."""
    tasks: Json = {}
    for name in args.tasks:
        tasks[name] = {key: getattr(TASKS[name], key) for key in ("ability", "budget", "best")}
        tasks[name] |= {"env_id": env_id_of(name), "zero": zero_of(name)}
    rows = [row_of(task, jobs, tasks[task]["zero"]) for task, jobs in cells]
    content = {"format_version": FORMAT_VERSION, "pass_mark": PASS_MARK, "tasks": tasks}
    with output(args.out / "probes.json") as draft:
        write_json(draft, content | {"rows": rows})
    figures.save(table_figure(rows, tasks), [args.out / "probes.png"])
    print(format_table(rows, tasks))
    print(f"\nwrote probes.json and probes.png in {args.out}")
    return int(any(row["score"] is None and row["passed"] is False for row in rows))


def probe(args: Args) -> int:
    for task in args.tasks:
        require(task in TASKS, f"--tasks {task} is none of {', '.join(TASKS)}")
    require_each_once(args.tasks, "--tasks")
    entries = parse_entries(args.algos)
    cells = [(task, jobs_of(args, entry, task)) for entry in entries for task in args.tasks]
    jobs = [job for _, own in cells for job in own]
    with Runner(args.out, args.workers) as runner:
        if "pass_mark" in read_object(args.out / "probes.json"):
            adopt(args.out, OUTPUTS)
        require_free(args.out / name for name in OUTPUTS)
        runner.run_all(jobs)
        for job in jobs:
            name = job.changed_input
            require(not name, f"{name} changed after the command began: run it again")
        return report(args, cells)


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, probe, argv)


if __name__ == "__main__":
    sys.exit(main())
