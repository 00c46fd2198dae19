"""What is worth knowing about a sound env before training, from its spaces and from random play."""

import math
import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from .envs import Single, is_text, layers, part_at, part_name, parts
from .episodes import endless_play
from .masks import MASK_KEYS, choices

STEPS_PER_ENV = 2_048  # what the default budget of ppo.py gives each of its envs
MOST_SECONDS, MOST_BYTES = 2.0, 2e8  # of a trial, and of the observations that it holds
MOST_CHOICES = 65_536  # the outputs that a DQN may have
SLOW_STEP = 1e-3  # seconds; below it, processes cost more than they gain
LARGE_INPUT = 100
ARRAYS = Box | Discrete | MultiDiscrete | MultiBinary


class Trial:
    """A stretch of random play. For each part of the observation, seen has a row for each state."""

    def __init__(self, env: gym.Env, joint: bool) -> None:
        self.rewards: list[float] = []
        self.truncated: list[slice] = []  # the rows of each episode that only a time limit ended
        self.ended = False  # whether any episode did
        states, held, times = [], 0, [time.perf_counter()]
        for step in endless_play(env, joint):
            states += [step.obs, step.next_obs] if step.length == 1 else [step.next_obs]
            self.rewards.append(step.reward)
            self.ended |= step.terminated or step.truncated
            if step.truncated and not step.terminated and step.length > 1:
                self.truncated.append(slice(len(states) - step.length - 1, len(states)))
            held += sum(np.asarray(value).nbytes for _, value in parts(step.obs))
            times.append(time.perf_counter())
            seconds = times[-1] - times[0]
            if len(self.rewards) == STEPS_PER_ENV or seconds > MOST_SECONDS or held > MOST_BYTES:
                break
        self.step_seconds = max(float(np.median(np.diff(times))), 1e-6)
        self.spaces = dict(parts(env.observation_space))
        self.seen = {
            path: np.array([np.ravel(part_at(obs, path)) for obs in states])
            for path, space in self.spaces.items()
            if isinstance(space, ARRAYS) or is_text(space)
        }


def advice_on(env: gym.Env, trial: Trial) -> Iterator[str]:
    played = f"{len(trial.rewards):,} steps of random play"
    if len(trial.rewards) == STEPS_PER_ENV and not trial.ended:
        mend = "start shorter ones at random points, or raise --total-timesteps"
        yield f"no episode ended in {played}, so the default budget holds few: {mend}"
    if not any(trial.rewards):
        yield f"no reward came in {played}: pay for progress, or start from demonstrations"
    yield from on_inputs(trial)
    vector_form = env.spec and env.spec.vector_entry_point
    if vector_form and not str(vector_form).startswith("gymnasium."):  # those equal the single
        yield "the complete scripts prefer the env's vector form, not examined here"
    elif not isinstance(env.unwrapped, Single):
        if not any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env)):
            mend = "give gym.register a max_episode_steps"
            yield f"the env has no time limit, so the scripts cut episodes at 10,000 steps: {mend}"
        if trial.step_seconds > SLOW_STEP:
            mend = "--vector-mode async, with --num-envs near the number of cores, should be faster"
            yield f"a step takes {1000 * trial.step_seconds:.1f} ms: {mend}"
    yield on_scripts(env.observation_space, env.action_space)


def on_inputs(trial: Trial) -> Iterator[str]:
    still, largest = [], 0.0
    for path, space in trial.spaces.items():
        if isinstance(space, Box) and not MASK_KEYS & set(path):
            values = trial.seen[path]
            largest = max(largest, float(values.max()), -float(values.min()))
            if len(space.shape) <= 1:  # most pixels of a picture never change
                constant = np.flatnonzero((values == values[0]).all(axis=0))
                still += [f"{part_name(path)}[{i}]" for i in constant]
    if still:
        names = ", ".join(still[:6]) + (f" and {len(still) - 6} more" if len(still) > 6 else "")
        yield f"{names} never varied in random play: a policy learns only the values that it sees"
    if largest > LARGE_INPUT:
        mend = "the minimal ones need a wrapper that brings them near 1"
        yield f"inputs reach {largest:.3g}: the complete scripts scale them, but {mend}"


def on_scripts(observations: gym.Space, actions: Any) -> str:
    """Which scripts take these spaces."""
    inputs = [part for _, part in parts(observations)]
    numbers = [part for part in inputs if not is_text(part)]  # text is left out
    if not numbers or not all(isinstance(part, ARRAYS) for part in numbers):
        return f"no script takes the observations {observations}: wrap the env to give a Box"
    if not isinstance(actions, ARRAYS):
        return f"no script takes the actions {actions}: wrap the env to take a Box or MultiDiscrete"
    for_dqn = choices(actions) and math.prod(choices(actions)) <= MOST_CHOICES
    takers = "every complete script" if for_dqn else "reinforce.py, vpg.py, ppo.py and bc.py"
    floats = isinstance(actions, Box) and actions.dtype.kind == "f"
    minimal = len(numbers) == len(inputs) and (floats or isinstance(actions, Discrete))
    twins = "and their minimal twins" if minimal else "but no minimal one"
    return f"the spaces suit {takers}, {twins}"
