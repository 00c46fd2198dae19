"""Helps to open one env as the user names it, and to look inside it. It imports no torch."""

import json
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ..base.cli import UsageError, require
from ..base.files import Json

EnvFn = Callable[[], gym.Env]
Keys = tuple[Any, ...]  # those that lead to a part of an observation, through Dicts and Tuples


def parse_kwargs(text: str | None) -> Json:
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


def parts(value: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The leaves of a space, an observation or an info, each with the keys that lead to it."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from parts(part, (*path, key))
    elif isinstance(value, tuple | gym.spaces.Tuple):
        for index, part in enumerate(value):
            yield from parts(part, (*path, index))
    else:
        yield path, value


def part_at(value: Any, path: Keys) -> Any:
    for key in path:
        value = value[key]
    return value


def part_name(path: Keys) -> str:
    return "/".join(map(str, path)) or "obs"


def is_text(space: gym.Space) -> bool:
    return np.dtype(space.dtype).kind == "U"


class Single(gym.Env):
    """A vector env of one env, such as Atari's or EnvPool's, as a plain env."""

    def __init__(self, vector: gym.vector.VectorEnv) -> None:
        self.vector = vector
        self.metadata = vector.metadata
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Any, Json]:
        batch, info = self.vector.reset(seed=seed, options=options)
        return self.first(batch), first_info(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Json]:
        batch, reward, terminated, truncated, info = self.vector.step(np.array([action]))
        return self.first(batch), reward[0], terminated[0], truncated[0], first_info(info)

    def first(self, batch: Any) -> Any:
        return next(gym.vector.utils.iterate(self.vector.observation_space, batch))

    def render(self) -> Any:
        frames: Any = self.vector.render()
        return frames[0]

    def close(self) -> None:
        self.vector.close()


def first_info(info: Json) -> Json:
    """The first env's info. Beside a key, a vector env may say under _key which envs gave it."""
    own = {}
    for key, values in info.items():
        if str(key).startswith("_") or not info.get(f"_{key}", [True])[0]:
            continue
        if isinstance(values, dict):
            own[key] = first_info(values)
        else:
            own[key] = values[0] if isinstance(values, np.ndarray | list | tuple) else values
    return own


def as_single(env: Any) -> gym.Env:
    """What a script's make_env gave, as a plain env."""
    return Single(env) if isinstance(env, gym.vector.VectorEnv) else env
