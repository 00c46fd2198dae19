"""The loop that plays an episode, and the policy that plays at random. It imports no torch."""

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ..base.files import Json
from .envs import seed_globals
from .masks import Actions, mask_of

Act = Callable[[Any, Any], Any]  # from an observation, and the mask beside it or None, to an action


class Step(NamedTuple):
    obs: Any
    mask: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool
    info: Json
    length: int  # of the episode so far
    total: float  # its return so far
    cut: bool  # whether the scripts' own cap ended it, in an env that declares no time limit


def play(env: gym.Env, act: Act, seed: int | None, options: Json | None = None) -> Iterator[Step]:
    """The steps of one episode. They hold copies, as envs reuse arrays and change their actions."""
    if seed is not None:
        seed_globals(seed)
    cap = vars(env)["_max_episode_steps"] if type(env).__name__ == "StepCap" else None
    obs, info = env.reset(seed=seed, options=copy.deepcopy(options))
    obs, total = copy.deepcopy(obs), 0.0
    for length in itertools.count(1):
        mask = copy.deepcopy(mask_of(env, info))
        action = act(obs, mask)
        next_obs, paid, terminated, truncated, info = env.step(copy.copy(action))
        next_obs, reward = copy.deepcopy(next_obs), float(np.asarray(paid).item())
        total += reward
        ends = bool(terminated), bool(truncated)
        cut = length == cap and not terminated
        yield Step(obs, mask, action, reward, next_obs, *ends, info, length, total, cut)
        if terminated or truncated:
            return
        obs = next_obs


def at_random(space: gym.Space, seed: int, joint: bool = False) -> Act:
    """The policy that draws uniformly among the legal actions."""
    space = copy.deepcopy(space)  # many envs share one space, or replace it at a reset
    # With the env's own seed it would draw the env's numbers, and so could guess them.
    space.seed(int(np.random.default_rng([seed, 1]).integers(2**31)))
    actions = Actions(space, joint)
    return lambda obs, mask: actions.draw(actions.legal(obs, mask))


def random_episode(env: gym.Env, seed: int, joint: bool = False) -> Iterator[Step]:
    return play(env, at_random(env.action_space, seed, joint), seed)


def endless_play(env: gym.Env, joint: bool) -> Iterator[Step]:
    for seed in itertools.count(100):
        yield from random_episode(env, seed, joint)
