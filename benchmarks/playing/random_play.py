"""Measures the return of random play, which is the zero of an env's score."""

from collections.abc import Sequence

from ..base.script import import_script
from .envs import seed_globals
from .episodes import at_random, play
from .policies import Player

EPISODES, STEPS = 100, 30_000  # after this many of either, no new episode starts


def random_return(env_id: str, env_flags: Sequence[str] = ()) -> float:
    """The mean return of uniformly drawn legal actions, in the env that the scripts evaluate on."""
    player = Player(vars(import_script("ppo").parse_args(["--env-id", env_id, *env_flags])))
    total, steps, episodes = 0.0, 0, 0
    seed_globals(0)
    with player.open_env(player.setting) as env:
        act = at_random(env.action_space, 0, player.args.joint_actions)
        while episodes < EPISODES and steps < STEPS:
            for step in play(env, act, None if episodes else 0):
                total += step.reward
                steps += 1
            episodes += 1
    return total / episodes
