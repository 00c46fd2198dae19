"""Envs with the habits of real ones, and a short run of any script on any of them."""

import os
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from scripts import small

LENGTH = 6
WHOLE = [LENGTH, LENGTH]  # two whole episodes that pay 1 a step
LAMPS = np.eye(3, dtype=np.float32)
PAID = {"env_id": "awkward_envs:Paid-v0", "run_dir": "run"}


def brief(script, env_fn=None, **flags):
    """Args for a few updates. bc.py gets random demonstrations in the spaces of env_fn's env."""
    if script.ALGORITHM == "bc" and "demos" not in flags:
        with closing((env_fn or Quiz)()) as env:
            flags["demos"] = random_demos(env.observation_space, env.action_space)
    base = {"total_timesteps": 48, "num_steps": 8, "update_epochs": 1, "epochs": 2}
    return small(script, **base | {"max_episode_steps": 50} | flags)


def fit(script, env_fn, **flags):
    return script.train(brief(script, env_fn, **flags), env_fn)


def learn(script, env_fn, answer=lambda lamp: lamp, **flags):
    """A run that is just long enough to learn a Quiz. bc.py is shown the answers."""
    if script.ALGORITHM == "bc":
        env, seen, answers = env_fn(), [], []
        for seed in range(60):
            seen.append(env.reset(seed=seed)[0])
            answers.append(answer(env.lamp))
        np.savez("answers.npz", observations=seen, actions=answers)
        flags |= {"demos": "answers.npz", "epochs": 25}
    base = {"total_timesteps": 1200, "num_envs": 8, "num_steps": 6, "update_epochs": 2}
    base |= {"gamma": 0, "learning_rate": 0.02, "train_frequency": 24, "batch_size": 32}
    return fit(script, env_fn, **base | flags)


def random_demos(observations, actions):
    observations.seed(0)
    actions.seed(0)
    seen = [observations.sample() for _ in range(20)]
    arrays = {"observations": seen}
    if isinstance(observations, Dict):
        arrays = {f"observations/{key}": [obs[key] for obs in seen] for key in observations}
    np.savez("random.npz", actions=[actions.sample() for _ in seen], **arrays)
    return "random.npz"


class Quiz(gym.Env):
    """Six steps, each of which lights one of three lamps and pays 1 for naming it."""

    observation_space = Box(0, 1, (3,))
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.lamp = 0, int(self.np_random.integers(3))
        return self.observe(), self.info()

    def step(self, action):
        reward = self.reward(action)
        self.t, self.lamp = self.t + 1, int(self.np_random.integers(3))
        return self.observe(), reward, self.over(), False, self.info()

    def observe(self):
        return np.float32(np.arange(3) == self.lamp)

    def reward(self, action):
        return float(action == self.lamp)

    def over(self):
        return self.t == LENGTH

    def info(self):
        return {}


class Paid(Quiz):
    """Pays the class's wage at each step, whatever the action."""

    wage = 1.0

    def reward(self, action):
        return self.wage


class Valve(Paid):
    """Pays the share of its range by which it is opened."""

    def __init__(self, high=1.0):
        self.action_space = Box(0, high, (1,))

    def reward(self, action):
        return float(action[0] / self.action_space.high[0])


class Strict(Quiz):
    """Allows one value in each dimension of an action, which only its mask tells.

    The mask is the dimensions' masks side by side, and comes by "method", "info" or "obs".
    """

    def __init__(self, action_space=Quiz.action_space, by="method", form=np.array):
        self.action_space, self.by, self.form = action_space, by, form
        if isinstance(action_space, MultiBinary):
            self.sizes = np.full(action_space.shape, 2)
        else:
            self.sizes = np.ravel(getattr(action_space, "nvec", 3))
        if by == "method":
            self.action_masks = self.mask
        if by == "obs":
            parts = {"x": Quiz.observation_space, "action_mask": MultiBinary(int(self.sizes.sum()))}
            self.observation_space = Dict(parts)

    def mask(self):
        pairs = zip(self.sizes, self.allowed, strict=True)
        return self.form([bool(i == allowed) for size, allowed in pairs for i in range(size)])

    def observe(self):
        self.allowed = self.np_random.integers(self.sizes)
        lamps = super().observe()
        return {"x": lamps, "action_mask": np.int8(self.mask())} if self.by == "obs" else lamps

    def info(self):
        return {"action_mask": self.mask()} if self.by == "info" else {}

    def reward(self, action):
        assert np.array_equal(np.ravel(action), self.allowed), f"{action} is forbidden"
        return 1.0


class Careless(Quiz):
    """Gives the same numbers as its tidy form, in other types and shapes than it declares."""

    observation_space = Dict(
        counts=Box(0, 9, (3,), np.int64),
        picture=Box(0, 255, (4, 4, 3), np.uint8),
        fuel=Box(0, 9, (1,)),
        column=Box(0, 1, (3,)),
        listed=Box(0, 1, (3,)),
        gear=Discrete(3),
    )

    def __init__(self, tidy=False):
        self.tidy = tidy

    def observe(self):
        lamps = super().observe()
        obs = {
            "counts": 9.0 * lamps,
            "picture": np.full((4, 4, 3), 100 * self.lamp),
            "fuel": float(self.t),
            "column": lamps[:, None],
            "listed": lamps.tolist(),
            "gear": np.array([self.lamp]),
        }
        if self.tidy:
            for key, space in self.observation_space.items():
                obs[key] = np.asarray(obs[key], space.dtype).reshape(space.shape)[()]
        return obs

    def step(self, action):
        obs, reward, over, _, info = super().step(action)
        if self.tidy:
            return obs, reward, over, False, info
        return obs, np.array([reward]), np.array([over]), 0, info


class Gives(Paid):
    """Declares a space, and from its third step shows a value that may not fit it."""

    def __init__(self, space, value):
        self.observation_space, self.value = space, value

    def observe(self):
        return self.value if self.t >= 3 else self.observation_space.sample()


class Licensed(Paid):
    """Only one may be open at a time, in any process."""

    def __init__(self):
        Path("licence").touch(exist_ok=False)
        self.open = True

    def step(self, action):
        assert self.open and self.t < LENGTH, "a step of a closed or finished env"
        return super().step(action)

    def close(self):
        if self.open:
            Path("licence").unlink()
        self.open = False


class Corridor(Quiz):
    """All places look alike and the way out is 0, 1, 0, so that no fixed action finds it."""

    action_space = Discrete(2)

    def reset(self, **options):
        self.place = 0
        return super().reset(**options)

    def observe(self):
        return np.ones(3, np.float32)

    def reward(self, action):
        self.place += action == self.place % 2
        return -1.0

    def over(self):
        return self.place == 3


class Breaks(Quiz):
    """Goes wrong in the named way at one of its steps."""

    def __init__(self, fault=None, at=40):
        self.fault, self.at, self.age = fault, at, 0

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.age += 1
        if self.age == self.at:
            if self.fault == "raise":
                raise ZeroDivisionError("the solver diverged")
            if self.fault == "exit":
                os._exit(1)
            obs = {"observation": obs * np.nan, "shape": obs[:2]}.get(self.fault, obs)
            reward = np.nan if self.fault == "reward" else reward
        return obs, reward, *rest


class Bulky(Paid):
    """Each copy takes 100 MB of address space."""

    def __init__(self):
        self.world = np.empty(10**8, np.uint8)


for env in (Paid, Careless, Breaks, Bulky):
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=50)
