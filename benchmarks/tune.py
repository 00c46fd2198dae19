"""Search for a script's best flags on some envs, and check the winner on fresh seeds.

python -m benchmarks.tune --algo ppo --env-ids Acrobot-v1 --trials 30 --total-timesteps 1e5
python -m benchmarks.tune --algo my_ppo.py --search gamma=0.9,0.99 learning-rate=1e-4:1e-2:log
"""

from __future__ import annotations

import importlib.util
import json
import sys
import threading
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from . import compare
from .analysis.aggregate import parse_references, returns_of, scale_of
from .analysis.plot import plot_trials
from .analysis.stats import iqm, pooled_verdict
from .analysis.summary import read_run
from .base.cli import Count, core_count, join_words, require, run_command
from .base.common import claim
from .base.files import FORMAT_VERSION, Json, write_json
from .base.tables import return_format, table
from .playing.random_play import random_play
from .report import SCALE_HEADER, scale_cells
from .running import checks as _checks
from .running.jobs import (
    Entry,
    _env_modules,
    _script_modules,
    fingerprint,
    local_modules,
    threshold_of,
)
from .running.runners import Cluster, Cores
from .running.space import Space

if TYPE_CHECKING:  # Optuna is an extra, whose absence gets a line
    from optuna.trial import FrozenTrial

    from .running.search import Search

CONCLUSIONS = {
    "better": "The gain holds: the best flags beat the defaults on fresh seeds.",
    "worse": "The gain does not hold: the best flags lose to the defaults on fresh seeds.",
    "no clear difference": "The gain is not confirmed: fresh seeds show no clear difference.",
    "too few seeds to tell": "The gain is not confirmed: --check-seeds are too few to tell.",
    "the defaults won": "No trial beat the defaults.",
}


@dataclass
class Args:
    """Search for a script's best flags with Optuna, and check the winner on fresh seeds."""

    algo: str = "ppo"  # a script's name or a copy's path, with any flags that stay fixed
    env_ids: tuple[str, ...] = ("CartPole-v1",)  # gymnasium ids, or my_module:MyEnv-v0
    search: tuple[str, ...] = ()  # FLAG=A,B,C or FLAG=LOW:HIGH[:log]; by default, the usual flags
    trials: Count = 30  # sets of flags to try, the defaults first; raise it to search on
    seeds: int = 2  # runs per trial and env, on seeds from 1
    total_timesteps: Count = 100_000  # env steps per run
    evaluations: int = 10  # points in each run at which it may be pruned
    eval_episodes: Count = 20  # episodes per evaluation
    prune: bool = True  # stop local trials that fall behind
    check_seeds: int = 10  # runs per env of the best flags and of the defaults, at the end
    first_seed: int = 101  # the first of those fresh seeds
    references: tuple[str, ...] = ()  # ENV=RETURN: the return that scores 1 over several envs
    out: Path = Path("results/tune")  # run again with the same folder to go on
    workers: int = field(default_factory=core_count)  # runs at a time on this machine
    time_limit: float | None = None  # seconds after which a run is stopped, and its trial is bad
    scheduler: str | None = None  # tcp://HOST:PORT of a dask cluster to run on
    files: tuple[Path, ...] = ()  # more files below the current folder that the runs need
    env_kwargs: str | None = field(default=None, kw_only=True)  # arguments for the envs, as JSON


def trial_budget(args: Args) -> compare.Args:
    """Check the flags, and give those of the comparison that each trial amounts to."""
    require(importlib.util.find_spec("optuna"), "tune needs a package: pip install optuna")
    require(args.trials > 0, "--trials must be above 0")
    require(0 < args.check_seeds <= 1000, "--check-seeds must be from 1 to 1,000")
    names = {x.name for x in fields(compare.Args)} & vars(args).keys()
    shared = {name: getattr(args, name) for name in names}
    budget = replace(compare.Args(**shared), algos=(args.algo,), first_seed=1)
    compare.check(budget)
    require(args.first_seed > args.seeds, "--first-seed must be above --seeds, to be fresh")
    return budget


def settings_of(args: Args, space: Space) -> Json:
    """All that must stay the same for trials to be comparable, by the name that a user knows."""
    entry = space.entry
    modules = [path for env_id in args.env_ids for path in local_modules(env_id)]
    names = ("env_ids", "seeds", "total_timesteps", "evaluations", "eval_episodes", "references")
    settings = {f"--{name.replace('_', '-')}": getattr(args, name) for name in names}
    settings["--algo flags"] = entry.flags
    settings["--search"] = list(map(vars, space.dimensions))
    settings["code or files"] = fingerprint(entry.source, [*modules, *args.files, *entry.files])
    imported = [
        path for x in args.env_ids for path in (*_env_modules(x), *_script_modules(entry, x))
    ]
    settings["imported modules"] = fingerprint(b"", [x for x in imported if x not in modules])
    return json.loads(json.dumps(settings))


def shown_value(value: float) -> str:
    return format(value, return_format(value))


def describe(trial: FrozenTrial) -> str:
    if trial.state.name == "PRUNED":
        outcome = "pruned"
    else:
        outcome = trial.user_attrs.get("fault") or shown_value(trial.values[0])
    return f"trial {trial.number}: {outcome} | {trial.user_attrs['flags'] or 'the defaults'}"


def default_returns(search: Search, runner: Cores | Cluster) -> dict[str, float]:
    """Run the first trial's jobs ahead of it. Gives their return on each env where any finished."""
    jobs = search.jobs_of(0, "")
    search.submit(jobs, runner)
    while runner.waiting:
        list(runner.ended())
    returns: dict[str, list[float]] = {}
    for job in jobs:
        run = read_run(job.folder, None)[0]
        whole = run["status"] != "unfinished" or runner.stop.is_set()
        require(whole, f"a run was cut short: {run['reason']}; the same command goes on from here")
        if "return" in run:
            returns.setdefault(job.env_id, []).append(run["return"])
    return {env_id: float(iqm(values)) for env_id, values in returns.items()}


def fix_scales(args: Args, search: Search, runner: Cores | Cluster) -> None:
    """Settle what scores 0 and 1 on each env, before any trial is judged by it."""
    scales = search.study.user_attrs.get("scales")
    if scales is None:
        given = parse_references(args.references, args.env_ids)
        thresholds = {env_id: threshold_of(env_id) for env_id in args.env_ids}
        known = all(x in given or thresholds[x] is not None for x in args.env_ids)
        defaults = {} if known else default_returns(search, runner)
        if runner.stop.is_set():
            return
        search._require_same_inputs([])
        flags = compare.env_flags(search.space.entry)
        scales = []
        for env_id in args.env_ids:
            candidates = {
                "the given reference": given.get(env_id),
                "the reward threshold": thresholds[env_id],
                "the defaults' return": defaults.get(env_id),
            }
            random = random_play(args.out / "check", env_id, flags, args.files)
            scales.append(scale_of(env_id, random, candidates))
    for scale in scales:
        if scale["left_out"]:
            way = "" if scale["random"] is None else "; --references can give it a scale"
            print(f"{scale['env_id']} is left out of the search: {scale['left_out']}{way}")
    search.scales = {scale["env_id"]: scale for scale in scales if not scale["left_out"]}
    require(search.scales, "no env has a scale to score on: give each one in --references")
    search.study.set_user_attr("scales", scales)
    print(table([SCALE_HEADER, *map(scale_cells, search.scales.values())]), end="\n\n")


def run_trials(args: Args, search: Search, stop: threading.Event) -> None:
    total = search.enqueue(args.trials)
    runner: Cores | Cluster
    if args.scheduler:
        runner = Cluster(args.time_limit, stop, args.scheduler)
    else:
        runner = Cores(args.time_limit, stop, args.workers)
    with closing(runner):
        if len(args.env_ids) > 1:
            fix_scales(args, search, runner)
        with tqdm(total=total, initial=len(search.ended()), unit="trial", disable=None) as bar:
            for trial in search.run(total, runner):
                bar.write(describe(trial))
                sys.stdout.flush()
                if search.scored():
                    bar.set_postfix_str(f"best {shown_value(search.best().values[0])}")
                bar.update()


def fresh_verdict(rows: list[Json]) -> str:
    """The first entry against the second, where a run that failed ranks below all others."""
    samples = [[run.get("return", -float("inf")) for run in row["runs"]] for row in rows]
    return pooled_verdict(samples[0::2], samples[1::2])


def check_winner(args: Args, search: Search, flags: str) -> tuple[int, Json]:
    """Compare these flags with the defaults on fresh seeds. Gives the exit status and findings."""
    entry = search.space.entry
    entries = [entry.with_flags("best flags", flags), replace(entry, label="defaults")]
    fixed = {env_id: scale["reference"] for env_id, scale in search.scales.items()}
    budget = replace(
        search.budget,
        seeds=args.check_seeds,
        first_seed=args.first_seed,
        out=args.out / "check",
        references=tuple(f"{x}={value}" for x, value in fixed.items() if value != threshold_of(x)),
    )
    print(f"\nThe best flags and the defaults, on {args.check_seeds} fresh seeds:", flush=True)
    jobs, experts = compare.plan(budget, entries)
    search._require_same_inputs(jobs)
    with claim(budget.out):
        status = compare.carry_out(budget, jobs, experts)
    if status > 1:
        return status, {}
    rows = json.loads((budget.out / "summary.json").read_text())["entries"]
    whole = all(run["status"] != "unfinished" for row in rows for run in row["runs"])
    require(whole, "the check was cut short; the same command goes on from here")
    fresh = [
        {name: row[name] for name in ("env_id", "entry", "iqm", "interval", "seeds_planned")}
        | {"returns": returns_of(row)}
        for row in rows
    ]
    verdict = fresh_verdict(rows)
    return 0, {"verdict": verdict, "gain_holds": verdict == "better", "fresh": fresh}


def _budget(args: Args, entry: Entry) -> list[str]:
    return [] if entry.clones else ["--total-timesteps", str(args.total_timesteps)]


def best_of(args: Args, search: Search) -> Json:
    entry, trial = search.space.entry, search.best()
    flags = entry.with_flags("", trial.user_attrs["flags"]).flags
    script = entry.path.relative_to(Path.cwd()) if Path.cwd() in entry.path.parents else entry.path
    words = ["python", str(script), "--env-id", args.env_ids[0], *_budget(args, entry), *flags]
    return {
        "format_version": FORMAT_VERSION,
        "flags": join_words(flags),
        "command": join_words(words),
        "trial": trial.number,
        "value": trial.value,
        "scales": list(search.scales.values()),
        "verdict": None if trial.number else "the defaults won",
        "gain_holds": None if trial.number else False,
        "fresh": [],
    }


def draw_trials(search: Search, path: Path) -> None:
    scored = {trial.number for trial in search.scored()}
    rows = [
        {
            "number": trial.number,
            "value": trial.value if trial.number in scored else None,
            "pruned": trial.state.name == "PRUNED",
            "params": trial.params,
        }
        for trial in search.ended()
    ]
    measure = "overall score" if search.scales else "return"
    plot_trials(rows, search.space.dimensions, measure, path)


def tune(args: Args) -> int:
    budget = trial_budget(args)
    entry = compare._with_env_kwargs(Entry.parse(args.algo), args.env_kwargs)
    require(not entry.clones or "--demos" in entry.flags, 'give it data: --algo "bc --demos FILE"')
    space = Space(entry, args.search, budget=_budget(args, entry))
    from .running.search import Search

    with claim(args.out):
        search = Search(budget, space, settings_of(args, space), args.prune)
        env_findings = _checks.findings_of(args.out / "check", search.jobs_of(0, ""))
        _checks.show(env_findings)
        received: list[int] = []
        with compare.stopping_on_signals(received) as stop:
            run_trials(args, search, stop)
        if received:
            return compare.stopped(received)
        if not search.scored():
            print(
                f"error: every trial failed, as did {describe(search.ended()[0])}", file=sys.stderr
            )
            return 1
        draw_trials(search, args.out / "trials.png")
        best: Json = best_of(args, search) | {"findings": env_findings}
        write_json(args.out / "best.json", best)
        if best["trial"]:
            status, findings = check_winner(args, search, search.best().user_attrs["flags"])
            if status:
                return status
            best |= findings
            write_json(args.out / "best.json", best)
        else:
            _checks.show(env_findings)  # as the final check's report would have
    print(f"\nbest: {describe(search.best())}", CONCLUSIONS[best["verdict"]], sep="\n")
    print(f"wrote {args.out / 'best.json'} and trials.png. To train:\n{best['command']}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, tune, argv)


if __name__ == "__main__":
    sys.exit(main())
