"""Helps to open an env as the user names it, and to look inside it. It imports no torch."""

import json
import os
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ..base.cli import UsageError, require
from ..base.files import Json

Keys = tuple[Any, ...]  # those that lead to a part of an observation, through Dicts and Tuples


def one_line(error: BaseException) -> str:
    """An error, with the file and line that raised it unless it is a refusal that says it all."""
    text = " ".join(str(error).split())
    kind = type(error).__name__  # each script has its own InputError, and a minimal one exits
    refusals = UsageError | gym.error.Error | json.JSONDecodeError | SystemExit
    if isinstance(error, refusals) or kind == "InputError":
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{kind}: {text} ({Path(frame.filename).name}, line {frame.lineno})"


@contextmanager
def in_one_line(context: str) -> Iterator[None]:
    """Turn a script's refusal, or a fault in the user's code, into a line and exit status 2."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UsageError(f"{context}: {one_line(error)}") from error


def parse_kwargs(text: str | None) -> Json:
    with in_one_line("--env-kwargs takes a JSON object"):
        kwargs = json.loads(text or "{}")
        require(isinstance(kwargs, dict), """one such as '{"size": 4}'""")
    return kwargs


def search_current_folder() -> None:
    """Let module:Name find a module that lies where the command was typed."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def seed_globals(seed: int) -> None:
    """Seed the generators that some envs use in place of their own, as the scripts do."""
    np.random.seed(seed)
    random.seed(seed)


def layers(env: gym.Env) -> list[gym.Env]:
    """An env's wrappers from the outside in, and last the env itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def parts(value: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The leaves of a space, an observation or an info, each with the keys that lead to it."""
    if isinstance(value, Mapping | tuple | gym.spaces.Tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from parts(part, (*path, key))
    else:
        yield path, value


def part_at(value: Any, path: Keys) -> Any:
    return reduce(getitem, path, value)


def part_name(path: Keys) -> str:
    return "/".join(map(str, path)) or "obs"


def is_text(space: gym.Space) -> bool:
    return np.dtype(space.dtype).kind == "U"


class Single(gym.Env):
    """A vector env of one env, such as Atari's or EnvPool's, as a plain env."""

    def __init__(self, vector: Any) -> None:
        self.vector, self.metadata = vector, vector.metadata
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> Any:
        return self.first(*self.vector.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self.first(*self.vector.step(np.array([action])))

    def first(self, batch: Any, *answers: Any) -> tuple:
        obs = next(gym.vector.utils.iterate(self.vector.observation_space, batch))
        return obs, *map(first_of, answers)

    def render(self) -> Any:
        return self.vector.render()[0]

    def close(self) -> None:
        self.vector.close()


def first_of(batch: Any) -> Any:
    """The first env's share of a batch. Beside a key of info, _key may say which envs gave it."""
    if isinstance(batch, dict):
        return {key: first_of(x) for key, x in batch.items() if np.all(batch.get(f"_{key}", True))}
    return batch[0] if isinstance(batch, np.ndarray | list | tuple) else batch
