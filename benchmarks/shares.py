"""Where each script's time goes, and how fast its envs step alone, which is its ceiling.

python -m benchmarks.shares --env-id CartPole-v1
"""

import io
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest.mock import patch

from .base.cli import Count, UsageError, require, run_command
from .base.files import Json
from .base.script import SCRIPTS, import_script
from .base.tables import table

PARTS = ("env", "acting", "update")
LEARNERS = tuple(name for name in SCRIPTS if name != "bc")


@dataclass
class Args:
    """Train each script with its defaults for this budget, and time the parts of its loop.

    The env's share includes turning its arrays into tensors. Acting includes storing the steps, or
    working out their advantages.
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


def measure(script: ModuleType, args: Args) -> list[str]:
    spent: dict[str, float] = defaultdict(float)
    targets: list[tuple[Any, str, str]] = [(script, "update", "update")]
    if hasattr(script, "collect"):
        targets += [(script, "collect", "acting")]
    else:
        targets += [(script, "explore", "acting"), (script.Replay, "sample", "update")]
    open_run = script.open_run

    @contextmanager
    def with_timed_envs(*arguments: Any) -> Iterator[Any]:
        with open_run(*arguments) as run:
            run.envs.step = timed(run.envs.step, "env", spent)
            yield run

    rows: list[Json] = []
    with ExitStack() as stack:
        stack.enter_context(patch.object(script, "open_run", with_timed_envs))
        for owner, name, part in targets:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), part, spent)))
        stack.enter_context(redirect_stdout(io.StringIO()))
        flags: Json = {"env_id": args.env_id, "total_timesteps": args.total_timesteps}
        flags["run_dir"] = stack.enter_context(tempfile.TemporaryDirectory())
        script.train(script.Args(**flags, eval_episodes=0, threads=1), on_log=rows.append)
    spent["acting"] -= spent["env"]  # which it calls
    last = rows[-1]
    shares = [spent[part] / last["seconds"] for part in PARTS]
    cells = [f"{share:z.0%}" for share in (*shares, 1 - sum(shares))]
    return [f"{last['sps']:,.0f}", *cells, f"{last['step'] / spent['env']:,.0f}"]


def report_shares(args: Args) -> int:
    require(args.total_timesteps > 0, "--total-timesteps must be above 0")
    rows = [["script", "steps/s", *PARTS, "the rest", "envs alone, steps/s"]]
    for name in args.algos:
        script = import_script(name)
        learns = hasattr(script, "open_run") and hasattr(script.Args, "total_timesteps")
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
