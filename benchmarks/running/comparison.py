"""Plans the runs of some entries on equal budgets, and carries them out."""

import importlib
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from ..base.cli import UsageError, require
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
    total_timesteps: int
    evaluations: int
    eval_episodes: int
    files: Sequence[Path] = ()
    references: Mapping[str, float] = field(default_factory=dict)
    presets: Mapping[tuple[str, str], str] | None = None  # flags by algorithm and env
    inherits: bool = False  # take over the runs that an earlier release's scripts began

    def check(self) -> None:
        for name in ("total_timesteps", "evaluations", "eval_episodes"):
            require(getattr(self, name) > 0, f"--{name.replace('_', '-')} must be above 0")
        each_once = 0 < len(self.env_ids) == len(set(self.env_ids))
        require(each_once, "--env-ids needs some names, each once")
        for path in self.files:
            below = not path.is_absolute() and ".." not in path.parts and path.is_file()
            require(below, f"--files {path} is not a file below the current folder")
        for env_id in self.env_ids:
            threshold_of(env_id)

    @property
    def eval_every(self) -> int:
        return max(1, self.total_timesteps // self.evaluations)

    def job(self, entry: Entry, env_id: str, seed: int, flags: Sequence[str]) -> Job:
        tuned = self.presets.get((algorithm_of(entry.source), env_id), "") if self.presets else ""
        flags = [*shlex.split(tuned), "--eval-episodes", str(self.eval_episodes), *flags]
        return make_job(self.out, entry, env_id, seed, flags, self.files, self.inherits)

    def expert(self, entry: Entry, env_id: str) -> Job | None:
        """The run that a clone copies, unless it has demonstrations of its own."""
        if not entry.is_clone or "--demos" in entry.flags:
            return None
        flags = ["--total-timesteps", str(self.total_timesteps), *env_flags(entry.flags)]
        return self.job(Entry.parse("ppo"), env_id, 0, flags)

    def jobs(self) -> tuple[list[Job], dict[Path, Job]]:
        """The jobs to compare, and by their folders the experts that some of them clone."""
        jobs, experts = [], {}
        for env_id in self.env_ids:
            for entry in self.entries:
                flags = ["--total-timesteps", str(self.total_timesteps)]
                flags += ["--eval-every", str(self.eval_every)]
                expert = self.expert(entry, env_id)
                if entry.is_clone:
                    flags = ["--demos", str(ask.demos_of(expert))] if expert else []
                for seed in self.seeds:
                    jobs.append(self.job(entry, env_id, seed, flags))
                    if expert:
                        experts[jobs[-1].folder] = expert
        return jobs, experts

    def planned(self, job: Job) -> Json:
        return {
            "entry": job.entry.label,
            "env_id": job.env_id,
            "seed": job.seed,
            "uses_demos": job.entry.is_clone,
            "flags": job.flags,
            "folder": job.folder.relative_to(self.out).as_posix(),
        }

    def take_over(self) -> tuple[list[Job], dict[Path, Job]]:
        """Its jobs, given what the last command left in its folder."""
        self.inherits = False
        if not (self.out / "plan.json").exists():
            return self.jobs()
        old = read_plan(self.out)
        # Only the very same command goes on with a release's runs. Any other would set the
        # results of the old scripts beside those of the new.
        self.inherits = old.get("inherits", True)
        jobs, experts = self.jobs()
        before = [(run["entry"], run.get("flags")) for run in old["runs"]]
        if self.inherits and before != [(job.entry.label, job.flags) for job in jobs]:
            self.inherits = False
            jobs, experts = self.jobs()
        if {self.out / run["folder"] for run in old["runs"]} - {job.folder for job in jobs}:
            labels = ", ".join(dict.fromkeys(run["entry"] for run in old["runs"]))
            notice = f"this replaces the report on {labels} in {self.out}; the runs are kept"
            print(notice, file=sys.stderr)
        return jobs, experts

    def carry_out(self, runner: Runner) -> None:
        """Write plan.json, and bring every run to its end."""
        jobs, experts = self.take_over()
        plan: Json = {
            "format_version": FORMAT_VERSION,
            "total_timesteps": self.total_timesteps,
            "evaluations": self.evaluations,
            "eval_episodes": self.eval_episodes,
            "preset": self.presets is not None,
            "time_limit": runner.time_limit,
            "inherits": self.inherits and any(job.heritage for job in jobs),
            "thresholds": {env_id: threshold_of(env_id) for env_id in self.env_ids},
            "runs": list(map(self.planned, jobs)),
        }
        write_json(self.out / "plan.json", plan)
        # The envs are examined first, so that nobody waits hours to learn of a fault. With a
        # cluster they come last, as this machine may lack what an env needs.
        if not runner.cluster:
            plan |= self.examine(runner, jobs)
            write_json(self.out / "plan.json", plan)
            ask.show_findings(plan["findings"])
        train(runner, jobs, experts)
        if runner.cluster:
            plan |= self.examine(runner, jobs)
        for run, job in zip(plan["runs"], jobs, strict=True):
            if name := job.changed_input or experts.get(job.folder, job).changed_input:
                run["changed"] = name
        write_json(self.out / "plan.json", plan)

    def examine(self, runner: Runner, jobs: list[Job]) -> Json:
        found: Json = {"findings": ask.findings(runner, self.out, jobs)}
        if len(self.env_ids) > 1:
            firsts = {job.env_id: job for job in jobs if job.entry is self.entries[0]}
            found["random"] = {x: ask.random_play(runner, self.out, firsts[x]) for x in firsts}
            found["references"] = dict(self.references)
        return found


def train(runner: Runner, jobs: list[Job], experts: dict[Path, Job]) -> None:
    """The experts and the learners first, and then the clones."""
    distinct = {expert.folder: expert for expert in experts.values()}
    runner.run_all([*distinct.values(), *(job for job in jobs if job.folder not in experts)])
    problems = {folder: ask.record_demos(runner, expert) for folder, expert in distinct.items()}
    clones = []
    for job in jobs:
        if job.folder not in experts:
            continue
        problem = problems[experts[job.folder].folder]
        if problem and not job.is_finished:
            write_outcome(job.folder, *problem)
        else:
            clones.append(job)
    runner.run_all(clones)
