"""Measures the return of random play, which is the zero of an env's score."""

from collections.abc import Sequence
from contextlib import closing

from ..base.script import import_script
from .envs import as_single, seed_globals
from .episodes import at_random, play

EPISODES = 100
STEPS = 30_000  # after this many, no new episode starts


def random_return(env_id: str, env_flags: Sequence[str] = ()) -> float:
    """The mean return of uniformly drawn legal actions, in the env that the scripts evaluate on."""
    script = import_script("ppo")
    args = script.parse_args(["--env-id", env_id, *env_flags])
    seed_globals(0)
    total = 0.0
    steps = episodes = 0
    with closing(as_single(script.make_env(args))) as env:
        act = at_random(env.action_space, 0, args.joint_actions)
        while episodes < EPISODES and steps < STEPS:
            for step in play(env, act, None if episodes else 0):
                total += step.reward
                steps += 1
            episodes += 1
    return total / episodes
