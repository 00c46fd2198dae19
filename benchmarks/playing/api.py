"""Finds breaches of gymnasium's API, apart from those that the scripts take in their stride."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from ..base.files import Json
from .envs import seed_globals
from .episodes import at_random
from .masks import mask_of


def old_api(env: gym.Env) -> Iterator[str]:
    """Asks the bare env, because gymnasium's wrappers fail on old answers without saying why."""
    try:
        answer: Any = env.reset(seed=0, options=None)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        yield "reset has gym's old form: define it as reset(self, *, seed=None, options=None)"
        answer = env.reset()
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
        yield "reset gives gym's old answer, the observation alone: return obs, info"
        answer = answer, {}
    obs, info = answer
    with suppress(Exception):  # the caller reports any other fault
        answer = env.step(at_random(env.action_space, 0)(obs, mask_of(env, info)))
    if len(answer) == 4:
        yield "step gives gym's old four answers: return obs, reward, terminated, truncated, info"


def tidy(obs: Any, space: Any) -> Any:
    """A copy of an observation in its space's types and shapes, as far as that moves no number."""
    with suppress(LookupError, TypeError, ValueError):
        if isinstance(space, gym.spaces.Dict):
            return {key: tidy(obs[key], part) for key, part in space.items()}
        if isinstance(space, gym.spaces.Tuple):
            return tuple(tidy(*pair) for pair in zip(obs, space, strict=True))
        given = np.asarray(obs)
        typed = given.astype(space.dtype).reshape(space.shape)
        same_order = given.squeeze().shape == typed.squeeze().shape
        same_values = typed.dtype.kind == "f" or (typed.ravel() == given.ravel()).all()
        if given.dtype.kind in "fiub" and same_order and same_values:
            return typed[()] if isinstance(space, gym.spaces.Discrete) else typed
    return copy.deepcopy(obs)


class AsInTraining(gym.Wrapper):
    """Shows the checker what the scripts make of an env: tidy copies, and no info.

    The checker stops at its first complaint, so a harmless one would also hide the others.
    """

    def __init__(self, env: gym.Env, joint: bool) -> None:
        super().__init__(env)
        self.joint = joint

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> Any:
        if seed is not None:
            seed_globals(seed)
            gym.Env.reset(self.unwrapped, seed=seed)  # Replays judges the seeding, by its effect
        self.obs, self.info = self.env.reset(seed=seed, options=options)
        self.act = at_random(self.action_space, 0, self.joint)
        return tidy(self.obs, self.observation_space), {}

    def step(self, action: Any) -> Any:
        """Plays a legal action. Any end counts as termination, as one step may be the limit."""
        action = self.act(self.obs, mask_of(self.env, self.info))
        self.obs, reward, terminated, truncated, self.info = self.env.step(action)
        ended = bool(terminated or truncated)
        return tidy(self.obs, self.observation_space), np.asarray(reward).item(), ended, False, {}


def gymnasium_api(env: gym.Env, joint: bool, known_not_to_repeat: bool) -> Iterator[str]:
    try:
        check_env(AsInTraining(env, joint), skip_render_check=True, skip_close_check=True)
    except (AssertionError, gym.error.Error) as error:
        if not (known_not_to_repeat and "deterministic" in str(error).lower()):
            yield f"gymnasium's checker says: {' '.join(str(error).split())}"
