"""What is worth knowing about a sound env before training, from its spaces and from random play."""

import math
import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from .envs import Single, is_text, layers, part_at, part_name, parts
from .episodes import Step, endless_play
from .masks import MASK_KEYS, choices

STEPS_PER_ENV = 2_048  # what the default budget of ppo.py gives each of its envs
MOST_SECONDS = 2.0
MOST_BYTES = 2e8  # of observations held
MOST_CHOICES = 65_536  # the outputs that a DQN may have
SLOW_STEP = 1e-3  # seconds; below it, processes cost more than they gain
LARGE_INPUT = 100
ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class Trial:
    """A stretch of random play."""

    def __init__(self, env: gym.Env, joint: bool) -> None:
        self.steps: list[Step] = []
        self.episodes: list[list[Step]] = []  # those that ended
        held = start = 0
        times = [time.perf_counter()]
        for step in endless_play(env, joint):
            self.steps.append(step._replace(info={}))
            if step.terminated or step.truncated:
                self.episodes.append(self.steps[start:])
                start = len(self.steps)
            held += sum(np.asarray(value).nbytes for _, value in parts(step.obs))
            times.append(time.perf_counter())
            seconds = times[-1] - times[0]
            if len(self.steps) == STEPS_PER_ENV or seconds > MOST_SECONDS or held > MOST_BYTES:
                break
        self.step_seconds = max(float(np.median(np.diff(times))), 1e-6)

    def observations(self) -> list[Any]:
        last = [episode[-1].next_obs for episode in self.episodes] + [self.steps[-1].next_obs]
        return [step.obs for step in self.steps] + last


def advice_on(env: gym.Env, trial: Trial) -> Iterator[str]:
    yield from on_episodes(trial)
    yield from on_inputs(env.observation_space, trial.observations())
    vector_form = env.spec and env.spec.vector_entry_point
    if vector_form and not str(vector_form).startswith("gymnasium."):  # those equal the single
        yield "the complete scripts prefer the env's vector form, not examined here"
    elif not isinstance(env.unwrapped, Single):
        yield from on_time_limit(env)
        yield from on_speed(trial.step_seconds)
    yield on_scripts(env.observation_space, env.action_space)


def on_time_limit(env: gym.Env) -> Iterator[str]:
    if not any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env)):
        yield (
            "the env declares no time limit, so the scripts end an episode after 10,000 steps: "
            "give gym.register a max_episode_steps"
        )


def on_episodes(trial: Trial) -> Iterator[str]:
    played = f"{len(trial.steps):,} steps of random play"
    if len(trial.steps) == STEPS_PER_ENV and not trial.episodes:
        yield (
            f"no episode ended in {played}, so the default budget holds few: "
            "start shorter ones at random points, or raise --total-timesteps"
        )
    if not any(step.reward for step in trial.steps):
        yield f"no reward came in {played}: pay for progress, or start from demonstrations"


def on_inputs(space: gym.Space, observations: list[Any]) -> Iterator[str]:
    still, largest = [], 0.0
    for path, part in parts(space):
        if not isinstance(part, spaces.Box) or set(path) & set(MASK_KEYS):
            continue
        values = np.array([np.ravel(part_at(obs, path)) for obs in observations])
        largest = max(largest, float(values.max()), -float(values.min()))
        if len(part.shape) <= 1:  # most pixels of a picture never change
            constant = np.flatnonzero((values == values[0]).all(axis=0))
            still += [f"{part_name(path)}[{i}]" for i in constant]
    if still:
        names = ", ".join(still[:6]) + (f" and {len(still) - 6} more" if len(still) > 6 else "")
        yield f"{names} never varied in random play: a policy learns only the values that it sees"
    if largest > LARGE_INPUT:
        yield (
            f"inputs reach {largest:.3g}: the complete scripts scale them, "
            "but the minimal ones need a wrapper that brings them near 1"
        )


def on_speed(step_seconds: float) -> Iterator[str]:
    if step_seconds > SLOW_STEP:
        yield (
            f"a step takes {1000 * step_seconds:.1f} ms: "
            "--vector-mode async, with --num-envs near the number of cores, should train faster"
        )


def on_scripts(observations: gym.Space, actions: Any) -> str:
    """Which scripts take these spaces."""
    inputs = [part for _, part in parts(observations)]
    numbers = [part for part in inputs if not is_text(part)]  # text is left out
    if not numbers or not all(isinstance(part, ARRAYS) for part in numbers):
        return f"no script takes the observations {observations}: wrap the env to give a Box"
    if not isinstance(actions, ARRAYS):
        return f"no script takes the actions {actions}: wrap the env to take a Box or MultiDiscrete"
    sizes, _ = choices(actions)
    for_dqn = sizes and math.prod(sizes) <= MOST_CHOICES
    takers = "every complete script" if for_dqn else "reinforce.py, vpg.py, ppo.py and bc.py"
    floats = isinstance(actions, spaces.Box) and actions.dtype.kind == "f"
    minimal = len(numbers) == len(inputs) and (floats or isinstance(actions, spaces.Discrete))
    twins = "and their minimal twins" if minimal else "but no minimal one"
    return f"the spaces suit {takers}, {twins}"
