"""Measures the return of random play, which is the zero of an env's score."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ..base.files import write_json
from ..base.script import import_script
from ..running.jobs import _edited_since_import, _env_modules, fingerprint, slug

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


def random_play(
    out: Path, env_id: str, env_flags: Sequence[str], files: Sequence[Path]
) -> dict[str, Any]:
    """Its return, measured once for a results folder, or else the reason why it has none."""
    text = json.dumps([env_id, *env_flags]).encode()
    inputs = [*_env_modules(env_id), *files]
    digest = fingerprint(text, inputs)
    path = out / "random" / f"{slug(env_id)}-{digest}.json"
    if not path.exists():
        try:
            measured = random_return(env_id, env_flags)
        except (Exception, SystemExit) as error:  # a broken env costs its own score alone
            return {"return": None, "reason": f"random play failed: {error!r}"}
        if not math.isfinite(measured):
            return {"return": None, "reason": f"random play returned {measured}"}
        if _edited_since_import(env_id) or fingerprint(text, inputs) != digest:
            return {"return": None, "reason": "its files changed after the command began"}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"return": measured})
    return json.loads(path.read_text())
