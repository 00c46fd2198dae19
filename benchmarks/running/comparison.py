"""Plans the runs of some entries on equal budgets, and carries them out."""

import importlib
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from ..base.cli import UsageError, require, require_each_once
from ..base.files import FORMAT_VERSION, Json, write_json
from ..base.folders import read_plan
from ..base.script import algorithm_of, env_flags
from . import ask
from .entries import Entry
from .jobs import Job, make_job
from .process import write_outcome
from .runner import Runner

MOST_RUNS = 100_000


def threshold_of(env_id: str) -> float | None:
    """The return that counts as solving the env, if it declares one. Also checks the id."""
    module, _, name = env_id.rpartition(":")
    dotted = ":" not in env_id or re.fullmatch(r"[\w-]+(\.[\w-]+)*", module)
    require(dotted, f"--env-ids {env_id}: name a module and not a path, as in envs.mine:Mine-v0")
    try:
        if module:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            importlib.import_module(module)
        namespace, bare, version = parse_env_id(name)
        if version is None:
            version = find_highest_version(namespace, bare)
        return gym.spec(get_env_id(namespace, bare, version)).reward_threshold
    except (gym.error.Error, ImportError) as error:
        raise UsageError(f"--env-ids {env_id}: {error}") from error


def parse_references(words: Sequence[str], env_ids: Sequence[str]) -> dict[str, float]:
    references = {}
    for word in words:
        env_id, _, number = word.rpartition("=")
        try:
            references[env_id] = float(number)
        except ValueError as error:
            raise UsageError(f"--references takes ENV=RETURN, not {word}") from error
        require(env_id in env_ids, f"--references {word} does not name one of --env-ids")
        require(math.isfinite(references[env_id]), f"--references {word} is not finite")
    return references


def seed_range(first: int, seeds: int, runs_per_seed: int) -> range:
    runs = seeds * runs_per_seed
    require(first >= 0, "--first-seed must be at least 0")
    require(seeds > 0, "--seeds must be above 0")
    require(runs <= MOST_RUNS, f"--seeds {seeds} makes {runs:,} runs, over {MOST_RUNS:,}")
    return range(first, first + seeds)


@dataclass
class Comparison:
    """All that decides the runs of a comparison. A search's trial is one with a single entry."""

    out: Path
    entries: Sequence[Entry]
    env_ids: Sequence[str]
    seeds: range
    files: Sequence[Path]
    references: Mapping[str, float]
    total_timesteps: int
    evaluations: int
    eval_episodes: int
    presets: Mapping[tuple[str, str], str] | None = None  # flags by algorithm and env
    inherits: bool = False  # take over the runs that an earlier release's scripts began

    @classmethod
    def of(cls, args: Any, entries: Sequence[Entry], first_seed: int) -> "Comparison":
        """From the flags that compare and tune share, once these are checked."""
        budget = {x: getattr(args, x) for x in ("total_timesteps", "evaluations", "eval_episodes")}
        for name, value in budget.items():
            require(value > 0, f"--{name.replace('_', '-')} must be above 0")
        require_each_once(args.env_ids, "--env-ids")
        for env_id in args.env_ids:
            threshold_of(env_id)
        for path in args.files:
            below = not path.is_absolute() and ".." not in path.parts and path.is_file()
            require(below, f"--files {path} is not a file below the current folder")
        seeds = seed_range(first_seed, args.seeds, len(entries) * len(args.env_ids))
        references = parse_references(args.references, args.env_ids)
        return cls(args.out, entries, args.env_ids, seeds, args.files, references, **budget)

    @property
    def eval_every(self) -> int:
        return max(1, self.total_timesteps // self.evaluations)

    def job(self, entry: Entry, env_id: str, seed: int, flags: Sequence[str]) -> Job:
        tuned = self.presets.get((algorithm_of(entry.source), env_id), "") if self.presets else ""
        flags = [*shlex.split(tuned), "--eval-episodes", str(self.eval_episodes), *flags]
        return make_job(self.out, entry, env_id, seed, flags, self.files, self.inherits)

    def jobs(self) -> list[Job]:
        jobs, budget = [], ["--total-timesteps", str(self.total_timesteps)]
        for env_id, entry in product(self.env_ids, self.entries):
            expert, flags = None, []
            if not entry.is_clone:
                flags = [*budget, "--eval-every", str(self.eval_every)]
            elif "--demos" not in entry.flags:
                expert = self.job(Entry.parse("ppo"), env_id, 0, budget + env_flags(entry.flags))
                flags = ["--demos", str(expert.demos)]
            jobs += [replace(self.job(entry, env_id, x, flags), expert=expert) for x in self.seeds]
        return jobs

    def planned(self, job: Job) -> Json:
        run = {
            "entry": job.entry.label,
            "env_id": job.env_id,
            "seed": job.seed,
            "uses_demos": job.entry.is_clone,
            "flags": job.flags,
            "folder": job.folder.relative_to(self.out).as_posix(),
        }
        return run | {"changed": name} if (name := job.changed_input) else run

    def take_over(self) -> list[Job]:
        """Its jobs, given what the last command left in its folder."""
        old = read_plan(self.out) if (self.out / "plan.json").exists() else {"runs": []}
        jobs = replace(self, inherits=False).jobs()
        # Only the very same command goes on with a release's runs. Any other would set the
        # results of the old scripts beside those of the new.
        if old["runs"] and old.get("inherits", True):
            heirs = replace(self, inherits=True).jobs()
            before = [(run["entry"], run.get("flags")) for run in old["runs"]]
            if before == [(job.entry.label, job.flags) for job in heirs]:
                jobs = heirs
        if {self.out / run["folder"] for run in old["runs"]} - {job.folder for job in jobs}:
            labels = ", ".join(dict.fromkeys(run["entry"] for run in old["runs"]))
            notice = f"this replaces the report on {labels} in {self.out}; the runs are kept"
            print(notice, file=sys.stderr)
        return jobs

    def carry_out(self, runner: Runner) -> None:
        """Write plan.json, and bring every run to its end."""
        jobs = self.take_over()
        plan: Json = {
            "format_version": FORMAT_VERSION,
            "total_timesteps": self.total_timesteps,
            "evaluations": self.evaluations,
            "eval_episodes": self.eval_episodes,
            "preset": self.presets is not None,
            "time_limit": runner.time_limit,
            "inherits": any(job.heritage for job in jobs),
            "thresholds": {env_id: threshold_of(env_id) for env_id in self.env_ids},
            "runs": list(map(self.planned, jobs)),
        }
        write_json(self.out / "plan.json", plan)
        # The envs are examined first, so that nobody waits hours to learn of a fault.
        plan["findings"] = ask.findings(runner, self.out, jobs)
        ask.show_findings(plan["findings"])
        if len(self.env_ids) > 1:
            firsts = {job.env_id: job for job in jobs if job.entry is self.entries[0]}
            plan["random"] = {x: ask.random_play(runner, self.out, firsts[x]) for x in firsts}
            plan["references"] = dict(self.references)
        write_json(self.out / "plan.json", plan)
        train(runner, jobs)
        write_json(self.out / "plan.json", plan | {"runs": list(map(self.planned, jobs))})


def train(runner: Runner, jobs: list[Job]) -> None:
    """The experts and the learners first, and then the clones."""
    experts = {job.expert.folder: job.expert for job in jobs if job.expert}
    runner.run_all([*experts.values(), *(job for job in jobs if not job.expert)])
    problems = {folder: ask.record_demos(runner, expert) for folder, expert in experts.items()}
    clones = []
    for job in jobs:
        if job.expert:  # a finished one is prepared too, which notes its files and its heritage
            if (problem := problems[job.expert.folder]) and not job.is_finished:
                write_outcome(job.folder, *problem)
            else:
                clones.append(job)
    runner.run_all(clones)
