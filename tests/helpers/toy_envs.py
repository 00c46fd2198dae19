"""Tiny envs whose true values are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Toy(gym.Env):
    """One state and reward 1, until a time limit. Subclasses change what they need."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        reward, terminated = self.outcome(action)
        return self.observe(), reward, terminated, False, self.info()

    def observe(self):
        return np.zeros(1, np.float32)

    def outcome(self, action):
        return 1.0, False

    def info(self):
        return {}


class StayOrQuit(Toy):
    def outcome(self, action):
        return (5.0, True) if action == 1 else (1.0, False)


class Counter(Toy):
    """Shows its step count in one reused array and pays that count. It may terminate at `end`."""

    def __init__(self, end=None):
        self.end, self.array, self.shown = end, np.zeros(1, np.float32), 0

    def observe(self):
        assert self.array[0] == self.shown, "the env's array was changed"
        self.array[0] = self.shown = self.t
        return self.array

    def outcome(self, action):
        return float(self.t), self.t == self.end


class Bandit(Toy):
    """One step, which pays minus the distance from the action `best`."""

    def __init__(self, action_space=Toy.action_space, best=1):
        self.action_space, self.best = action_space, best

    def outcome(self, action):
        return -float(np.abs(np.asarray(action, float) - self.best).sum()), True


class Shows(Toy):
    """Shows random points of any space."""

    def __init__(self, observation_space):
        self.observation_space = observation_space

    def observe(self):
        return self.observation_space.sample()


class Masked(Toy):
    """Three steps. Action 2 would pay most but is never legal, and the last mask is all false."""

    action_space = spaces.Discrete(3)

    def __init__(self, form=np.int8, in_obs=False, ends=True):
        self.form, self.in_obs, self.ends = form, in_obs, ends
        if in_obs:
            parts = {"x": Toy.observation_space, "action_mask": spaces.MultiBinary(3)}
            self.observation_space = spaces.Dict(parts)

    def mask(self):
        mask = [[1, 1, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]][self.t]
        return mask if self.form is list else np.array(mask, self.form)

    def observe(self):
        x = np.array([self.t], np.float32)
        return {"x": x, "action_mask": self.mask()} if self.in_obs else x

    def info(self):
        return {} if self.in_obs else {"action_mask": self.mask()}

    def step(self, action):
        assert self.mask()[action], f"masked action {action} at step {self.t}"
        return super().step(action)

    def outcome(self, action):
        return float(action), self.ends and self.t == 3


class Casino(Toy):
    """Each of many actions pays noise with mean 0 and never ends, so every true value is 0."""

    action_space = spaces.Discrete(16)

    def outcome(self, action):
        return float(self.np_random.normal(0, 3)), False
