"""Envs whose settings or scenarios are easily got wrong, and a way to hear a run's notices."""

import warnings
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
from awkward_envs import Paid
from gymnasium.spaces import Box


@contextmanager
def notices():
    """A list that holds, afterwards, the text of each distinct warning."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += dict.fromkeys(str(warning.message) for warning in caught)


class Job(Paid):
    """Pays wage - fee a step. It takes a bonus out of its config, and doubles pay at one place."""

    def __init__(self, wage=1.0, fee=0.0, config=None, place=None, tips=None, lamps=3):
        self.wage = wage - fee + (config or {}).pop("bonus", 0) + (tips or {}).get(7, 0)
        self.wage *= 2 if isinstance(place, tuple) else 1
        self.observation_space = Box(0, 1, (lamps,))


class Valve(Paid):
    def __init__(self, high=1.0):
        self.action_space = Box(0, high, (1,))


class Shifts(Paid):
    """Its nth episode pays n a step, whatever the seed."""

    wage = 0.0

    def reset(self, **options):
        self.wage += 1
        return super().reset(**options)


class OwnDice(Paid):
    """Every copy draws the same wages."""

    def __init__(self):
        self.dice = np.random.default_rng(0)

    def reset(self, **options):
        self.wage = self.dice.uniform()
        return super().reset(**options)


class Still(Paid):
    """Every episode is the same."""

    def observe(self):
        return np.ones(3, np.float32)


class Fumbles(Paid):
    def observe(self):
        return super().observe()[: 2 if self.t == 3 else 3]


for env in (Job, Valve, Shifts, OwnDice, Still, Fumbles):
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=50, disable_env_checker=True)
