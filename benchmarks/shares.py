"""Where each script's time goes, and how fast its envs step alone, which is its ceiling.

python -m benchmarks.shares --env-id CartPole-v1
"""

import io
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest.mock import patch

from .base.cli import Count, UsageError, require, run_command
from .base.script import SCRIPTS, import_script
from .base.tables import table

PARTS = ("env", "acting", "update")
LEARNERS = tuple(name for name in SCRIPTS if name != "bc")


@dataclass
class Args:
    """Train each script with its defaults for this budget, and time the parts of its loop.

    Where a script collects rollouts, acting includes the working out of their advantages.
    """

    algos: tuple[str, ...] = LEARNERS  # complete scripts other than bc, or paths of copies
    env_id: str = "CartPole-v1"  # a gymnasium id
    total_timesteps: Count = 50_000  # env steps per run


def timed(function: Callable, part: str, spent: dict[str, float]) -> Callable:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        spent[part] += time.perf_counter() - start
        return result

    return wrapper


def ceiling(script: ModuleType, flags: Any) -> float:
    """Steps per second of the bare vector env under random actions."""
    envs = script.make_envs(flags, None, flags.num_envs)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(200)]
    start = time.perf_counter()
    for action in actions:
        envs.step(action)
    seconds = time.perf_counter() - start
    envs.close()
    return len(actions) * flags.num_envs / seconds


def measure(script: ModuleType, args: Args) -> list[str]:
    spent: dict[str, float] = defaultdict(float)
    collects = hasattr(script, "collect")
    targets = [
        (script.Envs, "call", "env"),
        (script, "collect", "acting") if collects else (script.Agent, "act", "acting"),
        (script, "update", "update"),
    ]
    if hasattr(script, "Replay"):
        targets.append((script.Replay, "sample", "update"))
    rows: list[dict[str, Any]] = []
    with ExitStack() as stack:
        for owner, name, part in targets:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), part, spent)))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(redirect_stdout(io.StringIO()))
        flags = script.Args(
            env_id=args.env_id,
            total_timesteps=args.total_timesteps,
            run_dir=folder,
            eval_episodes=0,
            threads=1,
        )
        script.train(flags, on_log=rows.append)
    if collects:  # it steps the envs too
        spent["acting"] -= spent["env"]
    shares = [spent[part] / rows[-1]["seconds"] for part in PARTS]
    cells = [f"{share:.0%}" for share in (*shares, 1 - sum(shares))]
    return [f"{rows[-1]['sps']:,.0f}", *cells, f"{ceiling(script, flags):,.0f}"]


def report_shares(args: Args) -> int:
    rows = [["script", "steps/s", *PARTS, "the rest", "envs alone, steps/s"]]
    for name in args.algos:
        script = import_script(name)
        learns = hasattr(script, "Envs") and hasattr(script.Args, "total_timesteps")
        require(learns, f"{name}: give a complete script that learns from an env's steps")
        try:
            rows.append([name, *measure(script, args)])
        except script.InputError as error:
            raise UsageError(f"{name}: {error}") from error
    print(table(rows))
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, report_shares, argv)


if __name__ == "__main__":
    sys.exit(main())
