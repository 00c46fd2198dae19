"""Examine an env for faults that would spoil training, before anybody trains on it.

python -m benchmarks.check --env-id my_env:MyEnv-v0
"""

import importlib
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from .base.cli import Count, UsageError, require, run_command
from .playing import envs as _envs
from .playing.advice import Trial
from .playing.findings import findings


@dataclass(kw_only=True)
class Args:
    """Examine an env. The exit status is 1 if there is a finding; advice does not count."""

    env_id: str  # a gymnasium id, or my_module:MyEnv-v0
    env_kwargs: str | None = None  # arguments for the env, as JSON
    max_episode_steps: Count | None = None  # a time limit in place of the env's own


class Examination(NamedTuple):
    findings: list[str]  # faults, each with its remedy
    advice: list[str]


def examine(env_fn: Callable[[], gym.Env]) -> Examination:
    """Examine the envs that env_fn makes, which must be a new one on each call."""
    found: list[str] = []
    trial = Trial()
    with warnings.catch_warnings(action="ignore"):  # gymnasium warns of much that does no harm
        try:
            for finding in findings(env_fn, trial):
                found.append(finding)  # one by one, so that an error loses none
        except UsageError:
            raise
        except Exception as error:
            found.append(f"random play ended in {_envs.with_place(error)}: mend that first")
    return Examination(found, trial.advice)


def _make(args: Args) -> gym.Env:
    options: Any = {"max_episode_steps": args.max_episode_steps} | _envs.parse_kwargs(
        args.env_kwargs
    )
    return gym.make(args.env_id, **options)


def _has_only_a_vector_form(env_id: str) -> bool:
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    return name in gym.registry and not gym.registry[name].entry_point


def _check(args: Args) -> int:
    limit = args.max_episode_steps
    require(limit is None or limit > 0, "--max-episode-steps must be above 0")
    _envs.parse_kwargs(args.env_kwargs)
    _envs.search_current_folder()
    try:
        vector_only = _has_only_a_vector_form(args.env_id)
        if not vector_only:
            _make(args).close()
    except Exception as error:
        raise UsageError(f"{args.env_id} cannot be made: {_envs.one_line(error)}") from error
    require(not vector_only, f"{args.env_id} has only a vector form, and check needs a single env")

    found, advice = examine(partial(_make, args))
    for line in found:
        print(f"finding: {line}")
    for line in advice:
        print(f"advice: {line}")
    print(f"{args.env_id}: {len(found) or 'no'} finding{'s' * (len(found) > 1)}")
    return int(bool(found))


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, _check, argv)


if __name__ == "__main__":
    sys.exit(main())
