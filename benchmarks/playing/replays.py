"""Plays the openings of a few seeded episodes again and again, and sees what changes them."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from .envs import layers, one_line, parts, seed_globals
from .episodes import endless_play, random_episode

SEEDS, MORE_SEEDS = (1, 2, 3), (4, 5, 6)
DRIFT = 0.03  # of an observation's size

EnvFn = Callable[[], gym.Env]


def numbers(obs: Any) -> np.ndarray:
    arrays = [np.ravel(value) for _, value in parts(obs)]
    return np.concatenate([[], *(array for array in arrays if array.dtype.kind in "fiub")])


def alike(first: list, second: list) -> bool:
    """Whether two openings agree. Physics engines drift apart, by little at first: that passes."""
    for step, (ours, theirs) in enumerate(zip(first, second, strict=False)):
        if not data_equivalence(ours, theirs):
            a, b = numbers(ours[0]), numbers(theirs[0])
            return step > 0 and bool(0 < np.linalg.norm(a - b) < DRIFT * np.linalg.norm(a))
    return True


class Replays:
    def __init__(self, env_fn: EnvFn, length: int, joint: bool) -> None:
        self.env_fn, self.length, self.joint = env_fn, length, joint
        self.alone = self.in_a_fresh_env()
        self.copies_agree = all(map(alike, self.alone, self.in_a_fresh_env()))

    def open(self) -> closing[gym.Env]:
        seed_globals(0)
        return closing(self.env_fn())

    def opening(self, env: gym.Env, seed: int, other: Iterator | None = None) -> list:
        """An episode's first observations, rewards and ends. The other play moves at each step."""
        seen: list[tuple] = []
        for step in islice(random_episode(env, seed, self.joint), self.length):
            seen = seen or [(step.obs,)]
            seen.append((step.next_obs, step.reward, step.terminated, step.truncated))
            if other:  # sharing the global generators does no harm, so they are put back
                numpy_state, python_state = np.random.get_state(), random.getstate()
                next(other)
                np.random.set_state(numpy_state)
                random.setstate(python_state)
        return seen

    def in_a_fresh_env(self) -> list:
        with self.open() as env:
            return [self.opening(env, seed) for seed in SEEDS]

    def repeats(self, depth: int) -> bool:
        """Whether an episode goes the same way twice in a row, below this many wrappers."""

        def differing(seeds: tuple[int, ...]) -> int:
            return sum(not alike(self.opening(layer, x), self.opening(layer, x)) for x in seeds)

        with self.open() as env:
            layer = layers(env)[depth]
            count = differing(SEEDS)
            # Now and then Box2D's drift changes a contact at once, so one episode proves nothing.
            return count == 0 or (count == 1 and not differing(MORE_SEEDS))

    def seeding(self, env: gym.Env) -> Iterator[str]:
        if (env.spec and env.spec.nondeterministic) or self.repeats(0):
            return
        names = [type(layer).__name__ for layer in layers(env)]
        inside_out = reversed(range(len(names)))
        depth = next((x for x in inside_out if not self.repeats(x)), len(names) - 1)
        mend = "call super().reset(seed=seed) and draw all that varies from self.np_random"
        if not self.copies_agree:
            yield f"the seed does not decide the episodes of {names[depth]}: {mend}"
        elif depth < len(names) - 1:
            problem = f"the wrapper {names[depth]} keeps running statistics, or other state"
            mend = "drop it, as the complete scripts scale observations and rewards themselves"
            yield f"{problem}, which an evaluation would start afresh: {mend}"
        else:
            problem = "episodes differ from reset to reset, but not by the seed"
            yield f"{problem}, so in training every copy of the env plays the same ones: {mend}"

    def shared_state(self) -> Iterator[str]:
        """Plays one copy while another plays too. It must go as it did alone."""
        mend = "keep all state in self, or train with --vector-mode async"
        try:
            with self.open() as env, self.open() as other:
                steps = endless_play(other, self.joint)
                together = [self.opening(env, seed, steps) for seed in SEEDS]
        except Exception as error:
            yield f"two copies of the env fail in one process, with {one_line(error)}: {mend}"
            return
        if self.copies_agree and not all(map(alike, self.alone, together)):
            yield f"copies of the env in one process disturb each other: {mend}"
