"""Measures the return of random play, which is the zero of an env's score."""

import math
from collections.abc import Sequence
from contextlib import closing
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np

from ..base.script import import_script

EPISODES = 100
STEPS = 30_000  # after this many, no new episode starts


def legal_choice(mask: Any, sizes: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """An index per dimension, from a joint mask, or the dimensions' in a tuple or side by side."""
    if isinstance(mask, tuple) and np.ndim(mask[0]):
        parts = list(mask)
    elif np.size(mask) == math.prod(sizes):
        return np.array(np.unravel_index(rng.choice(np.flatnonzero(mask)), sizes))
    else:
        parts = np.split(np.ravel(mask), np.cumsum(sizes)[:-1])
    return np.array([rng.choice(np.flatnonzero(part)) for part in parts])


def random_return(env_id: str, env_flags: Sequence[str] = ()) -> float:
    """The mean return of uniformly drawn legal actions, in the env that the scripts evaluate on."""
    script = import_script("ppo")
    args = script.for_evaluation(script.parse_args(["--env-id", env_id, *env_flags]))
    if args.vector_mode == "async":
        args.vector_mode = "sync"
    with closing(script.make_envs(args, None, 1)) as env:
        space = env.single_action_space
        spaces = script.Spaces.of(env.single_observation_space, space)
        space.seed(0)
        mask_paths = [leaf.path for leaf in spaces.leaves if leaf.kind == "mask"]

        def act(obs: Any, info: dict[str, Any]) -> np.ndarray:
            shown = reduce(getitem, mask_paths[0], obs) if mask_paths else [None]
            mask = info.get("action_mask", shown)[0]
            if mask is None or isinstance(space, gym.spaces.Box):
                return space.sample()
            choice = legal_choice(mask, spaces.action.sizes, space.np_random)
            return (choice + spaces.action.starts).reshape(space.shape).astype(space.dtype)

        total = 0.0
        steps = episodes = 0
        while episodes < EPISODES and steps < STEPS:
            obs, info = env.reset(seed=None if episodes else 0)
            ended = False
            while not ended:
                obs, reward, terminated, truncated, info = env.step(np.array([act(obs, info)]))
                ended = terminated[0] or truncated[0]
                total += float(reward[0])
                steps += 1
            episodes += 1
    return total / episodes
