"""Search for a script's best flags on some envs, and check the winner on fresh seeds.

python -m benchmarks.tune --algo ppo --env-ids Acrobot-v1 --trials 30 --total-timesteps 1e5
python -m benchmarks.tune --algo my_ppo.py --search gamma=0.9,0.99 learning-rate=1e-4:1e-2:log
"""

from __future__ import annotations

import importlib.util
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from .analysis import figures
from .analysis.reports import report_comparison, require_room
from .analysis.scores import scale_of, scores_of
from .analysis.stats import iqm
from .analysis.summary import ranked_returns
from .analysis.text import scale_table
from .analysis.trials import trials_figure
from .analysis.verdicts import judge
from .base.cli import Count, core_count, join_words, require, run_command
from .base.files import FORMAT_VERSION, Json, adopt, output, require_free, write_json
from .base.tables import return_format, table
from .running import ask
from .running.comparison import Comparison, threshold_of
from .running.entries import Entry, parse_entries
from .running.runner import Runner, claim

if TYPE_CHECKING:  # Optuna is an extra, whose absence gets a line
    from optuna.trial import FrozenTrial

    from .running.search import Search

OUTPUTS = ("best.json", "trials.png")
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
    files: tuple[Path, ...] = ()  # files that the runs read from outside Python, or on a cluster
    env_kwargs: str | None = None  # arguments for the envs, as JSON


def comparison_of(args: Args) -> Comparison:
    """Check the flags, and give the comparison that each trial amounts to."""
    require(importlib.util.find_spec("optuna"), "tune needs a package: pip install optuna")
    require(args.trials > 0, "--trials must be above 0")
    require(0 < args.check_seeds <= 1000, "--check-seeds must be from 1 to 1,000")
    require(args.first_seed > args.seeds, "--first-seed must be above --seeds, to be fresh")
    (entry,) = parse_entries([args.algo], args.env_kwargs)
    has_data = not entry.is_clone or "--demos" in entry.flags
    require(has_data, 'give it data: --algo "bc --demos FILE"')
    return Comparison.of(args, [entry], first_seed=1)


def task_flags(args: Args, entry: Entry) -> list[str]:
    budget = [] if entry.is_clone else ["--total-timesteps", str(args.total_timesteps)]
    return ["--env-id", args.env_ids[0], *budget]


def measure_scales(search: Search) -> list[Json]:
    base = search.base
    known = all(x in base.references or threshold_of(x) is not None for x in base.env_ids)
    defaults = {} if known else search.default_returns()
    scales = []
    for env_id, job in {job.env_id: job for job in search.jobs_of(0)}.items():
        candidates = {
            "the given reference": base.references.get(env_id),
            "the reward threshold": threshold_of(env_id),
            "the defaults' return": float(iqm(defaults[env_id])) if env_id in defaults else None,
        }
        random = ask.random_play(search.runner, base.out / "check", job)
        scales.append(scale_of(env_id, random, candidates))
    return scales


def fix_scales(search: Search) -> dict[str, Json]:
    """Settle what scores 0 and 1 on each env, before any trial is judged by it."""
    scales = search.study.user_attrs.get("scales") or measure_scales(search)
    for scale in scales:
        if scale["left_out"]:
            way = "" if scale["random"] is None else "; --references can give it a scale"
            print(f"{scale['env_id']} is left out of the search: {scale['left_out']}{way}")
    usable = {scale["env_id"]: scale for scale in scales if not scale["left_out"]}
    require(usable, "no env has a scale to score on: give each one in --references")
    search.study.set_user_attr("scales", scales)
    search.env_ids = list(usable)
    print(table(scale_table(scales)), end="\n\n")
    return usable


def describe(trial: FrozenTrial) -> str:
    if "fault" in trial.user_attrs or trial.state.name == "PRUNED":
        outcome = trial.user_attrs.get("fault", "pruned")
    else:
        outcome = format(trial.values[0], return_format(trial.values[0]))
    return f"trial {trial.number}: {outcome} | {trial.user_attrs['flags'] or 'the defaults'}"


def run_trials(search: Search, trials: int, scales: dict[str, Json]) -> None:
    def value(returns: dict[str, list[float]]) -> float:
        envs = [scores_of(runs, scales[x]) if scales else runs for x, runs in returns.items()]
        return float(iqm(*envs))

    total = search.enqueue(trials)
    with tqdm(total=total, initial=len(search.ended()), unit="trial", disable=None) as bar:
        for trial in search.run(total, value):
            bar.write(describe(trial))
            sys.stdout.flush()
            bar.update()


def draw_trials(search: Search, measure: str) -> None:
    values = {trial.number: trial.value for trial in search.scored()}
    kinds = dict.fromkeys(values, "completed") | {0: "defaults", search.best().number: "best"}
    rows = []
    for trial in search.ended():
        kind = "failed" if "fault" in trial.user_attrs else kinds.get(trial.number, "pruned")
        row = {"number": trial.number, "kind": kind, "value": values.get(trial.number)}
        rows.append(row | {"params": trial.params})
    figure = trials_figure(rows, search.space.distributions, measure)
    figures.save(figure, [search.base.out / "trials.png"])


def winner(args: Args, search: Search) -> Json:
    entry, trial = search.space.entry, search.best()
    flags = entry.with_flags("", trial.user_attrs["flags"]).flags
    script = entry.path.relative_to(Path.cwd()) if Path.cwd() in entry.path.parents else entry.path
    return {
        "format_version": FORMAT_VERSION,
        "flags": join_words(flags),
        "command": join_words(["python", str(script), *task_flags(args, entry), *flags]),
        "trial": trial.number,
        "value": trial.value,
        "verdict": None if trial.number else "the defaults won",
        "gain_holds": None if trial.number else False,
        "fresh": [],
    }


def fresh_verdict(rows: list[Json]) -> str:
    """Of the first entry against the second, over all envs."""
    returns: dict[str, dict[str, list[float]]] = {}
    for row in rows:
        returns.setdefault(row["env_id"], {})[row["entry"]] = ranked_returns(row["runs"])
    (pairs,) = judge([returns])
    return pairs[0]["verdict"] if pairs else "too few seeds to tell"


def check_winner(args: Args, search: Search, scales: dict[str, Json]) -> Json:
    """Compare the best flags with the defaults on fresh seeds."""
    entry, flags = search.space.entry, search.best().user_attrs["flags"]
    fixed = {env_id: scale["reference"] for env_id, scale in scales.items()}
    check = replace(
        search.base,
        out=args.out / "check",
        entries=[entry.with_flags("best flags", flags), replace(entry, label="defaults")],
        seeds=range(args.first_seed, args.first_seed + args.check_seeds),
        references={x: value for x, value in fixed.items() if value != threshold_of(x)},
    )
    print(f"\nThe best flags and the defaults, on {args.check_seeds} fresh seeds:", flush=True)
    with claim(check.out):
        require_room(check.out)
        check.carry_out(search.runner)
        search.require_same_files([])
        rows = report_comparison(check.out, check.out)["entries"]
    whole = all(run["status"] != "unfinished" for row in rows for run in row["runs"])
    require(whole, "the check was cut short; the same command goes on from here")
    fresh = [
        {name: row[name] for name in ("env_id", "entry", "iqm", "interval", "seeds_planned")}
        | {"returns": [run["return"] for run in row["runs"] if "return" in run]}
        for row in rows
    ]
    verdict = fresh_verdict(rows)
    return {"verdict": verdict, "gain_holds": verdict == "better", "fresh": fresh}


def save(best: Json, out: Path) -> None:
    with output(out / "best.json") as draft:
        write_json(draft, best)


def search_and_check(args: Args, search: Search) -> int:
    findings = ask.findings(search.runner, args.out / "check", search.jobs_of(0))
    ask.show_findings(findings)
    scales = fix_scales(search) if len(args.env_ids) > 1 else {}
    run_trials(search, args.trials, scales)
    if not search.scored():
        print(f"error: every trial failed, as did {describe(search.ended()[0])}", file=sys.stderr)
        return 1
    draw_trials(search, "overall score" if scales else "return")
    best: Json = winner(args, search) | {"scales": list(scales.values()), "findings": findings}
    save(best, args.out)
    if best["trial"]:
        best |= check_winner(args, search, scales)
        save(best, args.out)
    else:
        ask.show_findings(findings)  # as the check's report would have
    print(f"\nbest: {describe(search.best())}", CONCLUSIONS[best["verdict"]], sep="\n")
    print(f"wrote {args.out / 'best.json'} and trials.png. To train:\n{best['command']}")
    return 0


def tune(args: Args) -> int:
    base = comparison_of(args)
    from .running.search import Search
    from .running.space import Space

    space = Space(base.entries[0], args.search, task_flags(args, base.entries[0]))
    with Runner(args.out, args.workers, args.time_limit, args.scheduler) as runner:
        search = Search(base, space, runner, args.prune)
        if base.inherits:
            adopt(args.out, OUTPUTS)
        require_free(args.out / name for name in OUTPUTS)
        return search_and_check(args, search)


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, tune, argv)


if __name__ == "__main__":
    sys.exit(main())
