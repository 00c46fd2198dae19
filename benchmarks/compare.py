"""Compare algorithms, or edited copies of them, over envs and seeds.

python -m benchmarks.compare --algos ppo dqn "ppo --gamma 0.9" my_ppo.py --env-ids CartPole-v1
"""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from .analysis.reports import exit_status, report_comparison, require_room
from .base.cli import Count, core_count, run_command
from .base.script import SCRIPTS
from .presets import PRESETS
from .running.comparison import Comparison
from .running.entries import parse_entries
from .running.runner import Runner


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
    files: tuple[Path, ...] = ()  # files that the runs read from outside Python, or on a cluster
    # ENV=RETURN: the return that scores 1 over several envs, in place of the env's threshold
    references: tuple[str, ...] = ()
    # arguments for the envs of all entries, as JSON; an entry's own are laid over them
    env_kwargs: str | None = None


def comparison_of(args: Args) -> Comparison:
    comparison = Comparison.of(args, parse_entries(args.algos, args.env_kwargs), args.first_seed)
    return replace(comparison, presets=PRESETS if args.preset else None)


def compare(args: Args) -> int:
    comparison = comparison_of(args)
    with Runner(args.out, args.workers, args.time_limit, args.scheduler) as runner:
        require_room(args.out)
        comparison.carry_out(runner)
        return exit_status(report_comparison(args.out, args.out))


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, compare, argv)


if __name__ == "__main__":
    sys.exit(main())
