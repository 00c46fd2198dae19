"""Examine an env for faults that would spoil training, before anybody trains on it.

python -m benchmarks.check --env-id my_env:MyEnv-v0
"""

import sys
from dataclasses import dataclass

from .base.cli import Count, require, run_command
from .playing.findings import env_maker, examine


@dataclass(kw_only=True)
class Args:
    """Examine an env. The exit status is 1 if there is a finding; advice does not count."""

    env_id: str  # a gymnasium id, or my_module:MyEnv-v0
    env_kwargs: str | None = None  # arguments for the env, as JSON
    max_episode_steps: Count | None = None  # a time limit in place of the env's own
    joint_actions: bool = False  # a flat mask that fits two forms is over all combinations


def check(args: Args) -> int:
    limit = args.max_episode_steps
    require(limit is None or limit > 0, "--max-episode-steps must be above 0")
    findings, advice = examine(env_maker(args.env_id, args.env_kwargs, limit), args.joint_actions)
    for line in findings:
        print(f"finding: {line}")
    for line in advice:
        print(f"advice: {line}")
    print(f"{args.env_id}: {len(findings) or 'no'} finding{'s' * (len(findings) > 1)}")
    return int(bool(findings))


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, check, argv)


if __name__ == "__main__":
    sys.exit(main())
