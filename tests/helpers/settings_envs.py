"""Envs whose settings or scenarios are easily got wrong."""

import gymnasium as gym
from awkward_envs import Paid
from gymnasium.spaces import Box

JOB = {"env_id": "settings_envs:Job-v0", "run_dir": "run"}


class Job(Paid):
    """Pays wage - fee a step. It takes a bonus out of its config, and doubles pay at one place."""

    def __init__(self, wage=1.0, fee=0.0, config=None, place=None, tips=None, lamps=3):
        self.wage = wage - fee + (config or {}).pop("bonus", 0) + (tips or {}).get(7, 0)
        self.wage *= 2 if isinstance(place, tuple) else 1
        self.observation_space = Box(0, 1, (lamps,))


class Valve(Paid):
    """Pays the share of its range by which it is opened."""

    def __init__(self, high=1.0):
        self.action_space = Box(0, high, (1,))

    def reward(self, action):
        return float(action[0] / self.action_space.high[0])


class Shifts(Paid):
    """Its nth episode pays n a step, whatever the seed."""

    wage = 0.0

    def reset(self, **options):
        self.wage += 1
        return super().reset(**options)


class Lottery(Paid):
    """Each episode draws its wage."""

    def reset(self, **options):
        answer = super().reset(**options)
        self.wage = self.np_random.uniform()
        return answer


for env in (Job, Valve):
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=50)
