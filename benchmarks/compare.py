"""Compare algorithms, or edited copies of them, over envs and seeds.

python -m benchmarks.compare --algos ppo dqn "ppo --gamma 0.9" my_ppo.py --env-ids CartPole-v1
"""

import json
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from tqdm import tqdm

from .analysis.aggregate import parse_references
from .analysis.summary import read_plan
from .base import script as _contract
from .base.cli import Count, UsageError, core_count, require, run_command
from .base.common import claim
from .base.files import FORMAT_VERSION, Json, write_json
from .base.script import ENV_FLAGS, ROOT, SCRIPTS
from .playing.random_play import random_play
from .presets import PRESETS
from .report import write_report
from .running import checks as _checks
from .running import inputs as _inputs
from .running.execute import read_outcome
from .running.jobs import Entry, Job, make_job, threshold_of
from .running.runners import run_locally, run_on_cluster

EXPERT_EPISODES = 10
MOST_RUNS = 100_000
_CUT_SHORT = "recording the expert was cut short"


@dataclass
class Args:
    """Compare algorithms with equal step budgets, and write a table, a report and curves."""

    algos: tuple[str, ...] = SCRIPTS  # each a script's name or a copy's path, with any flags
    env_ids: tuple[str, ...] = ("CartPole-v1",)  # gymnasium ids, or my_module:MyEnv-v0
    seeds: int = 5  # runs per entry and env
    first_seed: int = 101  # the defaults were tuned on seeds below 100
    total_timesteps: Count = 200_000  # env steps per run
    evaluations: int = 20  # points on each curve
    eval_episodes: Count = 20  # episodes per evaluation
    preset: bool = False  # add the tuned flags of presets.py, where it has some
    out: Path = Path("results/compare")  # run again with the same folder to go on
    workers: int = field(default_factory=core_count)  # runs at a time on this machine
    time_limit: float | None = None  # seconds after which a run is stopped
    scheduler: str | None = None  # tcp://HOST:PORT of a dask cluster to run on
    files: tuple[Path, ...] = ()  # more files below the current folder that the runs need
    # ENV=RETURN: the return that scores 1 over several envs, in place of the env's threshold
    references: tuple[str, ...] = field(default=(), kw_only=True)
    # arguments for the envs of all entries, as JSON; an entry's own are laid over them
    env_kwargs: str | None = field(default=None, kw_only=True)


def check(args: Args) -> None:
    for name in ("seeds", "total_timesteps", "evaluations", "eval_episodes", "workers"):
        require(getattr(args, name) > 0, f"--{name.replace('_', '-')} must be above 0")
    require(args.first_seed >= 0, "--first-seed must be at least 0")
    require(args.time_limit is None or args.time_limit > 0, "--time-limit must be above 0")
    for flag, values in (("--algos", args.algos), ("--env-ids", args.env_ids)):
        require(0 < len(values) == len(set(values)), f"{flag} needs some names, each once")
    for path in args.files:
        below = not path.is_absolute() and ".." not in path.parts
        require(below and path.is_file(), f"--files {path} is not a file below the current folder")
    runs = args.seeds * len(args.algos) * len(args.env_ids)
    require(runs <= MOST_RUNS, f"--seeds {args.seeds} makes {runs:,} runs, over {MOST_RUNS:,}")
    for env_id in args.env_ids:
        threshold_of(env_id)
    parse_references(args.references, args.env_ids)


def env_flags(entry: Entry) -> list[str]:
    """Those of its flags that change the env, with their values."""
    pairs = [(flag.replace("_", "-"), value) for flag, value in pairwise(entry.flags)]
    return [word for pair in pairs if pair[0] in ENV_FLAGS for word in pair]


def _read_kwargs(text: str) -> Json:
    try:
        kwargs = json.loads(text)
    except ValueError as error:
        raise UsageError(f"--env-kwargs takes a JSON object, not {text}: {error}") from error
    require(isinstance(kwargs, dict), f"--env-kwargs takes a JSON object, not {text}")
    return kwargs


def _with_env_kwargs(entry: Entry, shared: str | None) -> Entry:
    if shared is None:
        return entry
    kwargs = _read_kwargs(shared)
    known = _contract.flags_of(entry.path, entry.source)
    remedy = "register the env with these arguments, or use a complete script"
    require(not known or "env-kwargs" in known, f"{entry.label} has no --env-kwargs: {remedy}")
    kwargs |= _read_kwargs(dict(pairwise(env_flags(entry))).get("--env-kwargs", "{}"))
    return replace(entry, flags=(*entry.flags, "--env-kwargs", json.dumps(kwargs, sort_keys=True)))


def plan(args: Args, entries: list[Entry] | None = None) -> tuple[list[Job], dict[Path, Job]]:
    """The jobs to compare, and by their folders the experts that some of them clone."""
    entries = entries or [_with_env_kwargs(Entry.parse(x), args.env_kwargs) for x in args.algos]
    jobs, experts = [], {}
    episodes = ["--eval-episodes", str(args.eval_episodes)]
    every = max(1, args.total_timesteps // args.evaluations)
    budget = ["--total-timesteps", str(args.total_timesteps), "--eval-every", str(every)]

    def job_for(entry: Entry, env_id: str, seed: int, flags: list[str]) -> Job:
        tuned = PRESETS.get((entry.algorithm, env_id), "") if args.preset else ""
        flags = [*shlex.split(tuned), *episodes, *flags]
        return make_job(args.out, entry, env_id, seed, flags, args.files)

    for env_id in args.env_ids:
        for entry in entries:
            flags, expert = [] if entry.clones else budget, None
            if entry.clones and "--demos" not in entry.flags:
                expert = job_for(Entry.parse("ppo"), env_id, 0, budget[:2] + env_flags(entry))
                flags = ["--demos", str(expert.folder / "demos.npz")]
            for seed in range(args.first_seed, args.first_seed + args.seeds):
                jobs.append(job_for(entry, env_id, seed, flags))
                if expert:
                    experts[jobs[-1].folder] = expert
    return jobs, experts


def warn_of_replacing(out: Path, jobs: list[Job]) -> None:
    if not (out / "plan.json").exists():
        return
    old = read_plan(out)["runs"]
    entries = dict.fromkeys(run["entry"] for run in old)
    dropped = {out / run["folder"] for run in old} - {job.folder for job in jobs}
    if dropped or entries.keys() != {job.entry.label for job in jobs}:
        notice = f"this replaces the report on {', '.join(entries)} in {out}; the runs are kept"
        print(notice, file=sys.stderr)


def write_plan(args: Args, jobs: list[Job]) -> None:
    envs = {env_id: threshold_of(env_id) for env_id in args.env_ids}
    runs = [
        {
            "entry": job.entry.label,
            "env_id": job.env_id,
            "seed": job.seed,
            "uses_demos": job.entry.clones,
            "flags": job.flags,
            "folder": job.folder.relative_to(args.out).as_posix(),
        }
        for job in jobs
    ]
    names = ("total_timesteps", "evaluations", "eval_episodes", "preset", "time_limit")
    settings = {name: getattr(args, name) for name in names}
    if len(envs) > 1:
        flags = env_flags(jobs[0].entry)
        settings["random"] = {x: random_play(args.out, x, flags, args.files) for x in envs}
        settings["references"] = parse_references(args.references, args.env_ids)
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        content = {"format_version": FORMAT_VERSION, **settings, "thresholds": envs, "runs": runs}
        write_json(args.out / "plan.json", content)
    except OSError as error:
        raise UsageError(f"--out {args.out} cannot be written: {error}") from error


def _add_findings(out: Path, jobs: list[Job]) -> dict[str, list[str]]:
    findings = _checks.findings_of(out, jobs)
    write_json(out / "plan.json", read_plan(out) | {"findings": findings})
    return findings


def record_demos(expert: Job) -> str:
    """Make sure that the expert's demonstrations exist. Gives the reason if they cannot."""
    demos, outcome = expert.folder / "demos.npz", read_outcome(expert.folder)
    if demos.exists():
        return ""
    if outcome["status"] != "finished":
        return f"the PPO expert {outcome['status']}: {outcome['reason']}"
    draft = expert.folder / "draft.npz"
    home = ROOT if __package__ == "benchmarks" else ROOT.parent
    start = f"import sys; sys.path.append({str(home)!r}); from {__package__}.record import main"
    flags: list[object] = [
        expert.folder / "run" / "policy.pt",
        "--script",
        expert.folder / "script.py",
    ]
    flags += ["--episodes", EXPERT_EPISODES, "--out", draft, "--overwrite"]
    command = [sys.executable, "-c", f"{start}; sys.exit(main())", *map(str, flags)]
    stamps = {path: _inputs.stamp(path) for path in expert._digests}
    done = subprocess.run(command, capture_output=True, text=True)
    touched = next((path for path, old in stamps.items() if _inputs.stamp(path) != old), None)
    if name := touched or _inputs.edited(expert._digests):
        return f"{_CUT_SHORT}: {name} changed after the command began"
    if cause := _contract.outside_cause(done.returncode, done.stderr):
        return f"{_CUT_SHORT}: {cause}"
    if done.returncode:
        return f"recording the expert failed: {done.stderr.strip()[-300:]}"
    draft.replace(demos)
    return ""


@contextmanager
def stopping_on_signals(received: list[int]) -> Iterator[threading.Event]:
    stop = threading.Event()

    def receive(number: int, frame: object) -> None:
        first = not received
        received.append(number)
        if first:  # a nested set() would deadlock
            stop.set()

    on_main = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, receive) for n in (signal.SIGINT, signal.SIGTERM) if on_main}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_jobs(args: Args, jobs: list[Job], stop: threading.Event, bar: tqdm) -> None:
    todo = [job for job in jobs if read_outcome(job.folder)["status"] != "finished"]
    bar.update(len(jobs) - len(todo))
    if not todo or stop.is_set():
        return
    for job in todo:
        job.prepare()
    if args.scheduler:
        ended = run_on_cluster(todo, args.time_limit, stop, args.scheduler)
    else:
        ended = run_locally(todo, args.time_limit, stop, args.workers)
    for _ in ended:
        bar.update(not stop.is_set())


def stopped(received: list[int]) -> int:
    print("stopped; the same command goes on from here", file=sys.stderr)
    return 128 + received[0]


def carry_out(args: Args, jobs: list[Job], experts: dict[Path, Job]) -> int:
    """Run a plan and report on it. Gives the exit status."""
    write_plan(args, jobs)
    if not args.scheduler:  # ahead of the runs, so that nobody waits hours to learn of a fault
        _checks.show(_add_findings(args.out, jobs))
    first = list({expert.folder: expert for expert in experts.values()}.values())
    received: list[int] = []
    total = len(jobs) + len(first)
    with stopping_on_signals(received) as stop, tqdm(total=total, unit="run", disable=None) as bar:
        run_jobs(args, first + [job for job in jobs if job.folder not in experts], stop, bar)
        problems = {job.folder: record_demos(job) for job in first if not stop.is_set()}
        clones = []
        for job in jobs:
            if job.folder not in experts or stop.is_set():
                continue
            if reason := problems[experts[job.folder].folder]:
                job.prepare()
                waits = read_outcome(experts[job.folder].folder)["status"] == "unfinished"
                waits |= reason.startswith(_CUT_SHORT)
                outcome = {"status": "unfinished" if waits else "failed", "reason": reason}
                write_json(job.folder / "outcome.json", outcome)
            else:
                clones.append(job)
        run_jobs(args, clones, stop, bar)
    if received:
        return stopped(received)
    if args.scheduler:  # this machine may lack what the env needs, so it delays no run
        _add_findings(args.out, jobs)
    return write_report(args.out)


def compare(args: Args) -> int:
    check(args)
    jobs, experts = plan(args)
    with claim(args.out):
        warn_of_replacing(args.out, jobs)
        return carry_out(args, jobs, experts)


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, compare, argv)


if __name__ == "__main__":
    sys.exit(main())
