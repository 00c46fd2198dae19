"""Opens one env as the user names it, finds its masks, and plays it at random, without torch."""

import copy
import itertools
import json
import os
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ..base.cli import UsageError, require
from .random_play import legal_choice


def parse_kwargs(text: str | None) -> dict[str, Any]:
    try:
        kwargs = json.loads(text or "{}")
    except ValueError as error:
        raise UsageError(f"--env-kwargs takes a JSON object: {error}") from error
    require(isinstance(kwargs, dict), """--env-kwargs takes a JSON object, as in '{"size": 4}'""")
    return kwargs


def search_current_folder() -> None:
    """Let module:Name find a module that lies where the command was typed."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def with_place(error: BaseException) -> str:
    """An error in one line, with the file and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{one_line(error)} ({Path(frame.filename).name}, line {frame.lineno})"


def seed_globals(seed: int) -> None:
    """Seed the generators that some envs use in place of their own, as the scripts do."""
    np.random.seed(seed % 2**32)
    random.seed(seed)


def layers(env: gym.Env) -> list[gym.Env]:
    """An env's wrappers from the outside in, and last the env itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def parts(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The leaves of a space or of an observation, each with the keys that lead to it."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from parts(part, (*path, key))
    elif isinstance(value, tuple | gym.spaces.Tuple) and path[-1:] != ("action_mask",):
        for index, part in enumerate(value):
            yield from parts(part, (*path, index))
    else:
        yield path, value


def choices(space: gym.Space) -> tuple[list[int], np.ndarray]:
    """How many values each entry of a discrete space has, and its first. Others have no entry."""
    if isinstance(space, gym.spaces.Discrete):
        return [int(space.n)], np.ravel(space.start)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.nvec.ravel().tolist(), space.start.ravel()
    count = int(np.prod(space.shape)) if isinstance(space, gym.spaces.MultiBinary) else 0
    return [2] * count, np.zeros(count, int)


def masks_in(obs: Any) -> list[Any]:
    return [value for path, value in parts(obs) if path[-1:] == ("action_mask",)]


def mask_of(env: gym.Env, obs: Any, info: dict[str, Any]) -> Any:
    """The mask of legal actions, from any of the places where the scripts look, or None."""
    sizes, _ = choices(env.action_space)
    for mask in (info.get("action_mask"), *masks_in(obs)):
        if mask is not None:
            return mask
    if not sizes or not env.has_wrapper_attr("action_masks"):
        return None
    method = env.get_wrapper_attr("action_masks")
    mask = np.concatenate([np.ravel(part) for part in method()]) if callable(method) else []
    if len(mask) == sum(sizes):
        return tuple(np.split(mask, np.cumsum(sizes)[:-1]))
    return mask if len(mask) == np.prod(sizes, dtype=float) else None


def seeded(space: gym.Space, seed: int) -> gym.Space:
    """A copy with a generator of its own: many envs share one space, or replace it at a reset."""
    space = copy.deepcopy(space)
    space.seed(seed)
    return space


def random_action(space: gym.Space, mask: Any) -> Any:
    """A legal action, drawn with the space's own generator."""
    sizes, starts = choices(space)
    if mask is None or not sizes:
        return space.sample()
    choice = legal_choice(mask, sizes, space.np_random) + starts
    return choice.reshape(space.shape or ()).astype(space.dtype)[()]


class Step(NamedTuple):
    """What an env answered. A reset counts as a step that pays nothing."""

    obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def random_episode(env: gym.Env, seed: int) -> Iterator[Step]:
    """One episode of random legal actions, which the seed decides."""
    seed_globals(seed)
    space = seeded(env.action_space, seed)
    obs, info = env.reset(seed=seed)
    step = Step(obs, 0.0, False, False, info)
    yield step
    while not (step.terminated or step.truncated):
        action = random_action(space, mask_of(env, step.obs, step.info))
        step = Step(*env.step(action))
        yield step


def endless_play(env: gym.Env) -> Iterator[Step]:
    for seed in itertools.count(100):
        yield from random_episode(env, seed)
