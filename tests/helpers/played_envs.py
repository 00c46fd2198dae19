"""Envs for the commands that play policies, and a short way to get and to alter a policy."""

import csv

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from scripts import read, small

from benchmarks import evaluate, record


class Coin(gym.Env):
    """One step, which shows a bit and pays 1 for naming it."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(), self.info()

    def step(self, action):
        return self.show(), self.pay(action), True, False, self.info()

    def show(self):
        return np.float32([self.bit])

    def pay(self, action):
        return float(action == self.bit)

    def info(self):
        return {}


class Stall(Coin):
    """Pays what its arguments say, whatever the action."""

    def __init__(self, split="train", price=1, fee=0, **unused):
        self.worth = {"train": 100, "validation": 10, "test": 1}[split] * price - fee

    def pay(self, action):
        return float(self.worth)


class Knob(Coin):
    def __init__(self, top=1.0):
        self.action_space = Box(0, top, (1,))

    def pay(self, action):
        return float(action[0])


class Gate(Coin):
    """Pays its action's sum. The mask comes by a key of info, by "method" or by "obs"."""

    def __init__(self, mask=None, by="action_mask", sizes=None, as_tuple=False, scale=1):
        self.action_space = MultiDiscrete(sizes) if sizes else Discrete(4)
        self.by, self.scale = by, scale
        self.mask = tuple(map(np.int8, mask)) if as_tuple else mask and np.int8(mask)
        if by == "method":
            self.action_masks = lambda: self.mask
        if by == "obs":
            parts = {"x": Coin.observation_space, "action_masks": MultiBinary(len(mask))}
            self.observation_space = Dict(parts)

    def show(self):
        bit = super().show()
        return {"x": bit, "action_masks": self.mask} if self.by == "obs" else bit

    def info(self):
        return {self.by: self.mask} if "mask" in self.by and self.mask is not None else {}

    def pay(self, action):
        return self.scale * float(np.sum(action))


class Treadmill(Coin):
    """Declares no time limit, and goes on until the action 1."""

    def step(self, action):
        return self.show(), 1.0, action == 1, False, {}


class Days(Coin):
    """Goes through its days in turn. Two steps, each of which pays the day times the action."""

    action_space, day = Box(0, 2, (1,)), -1

    def reset(self, *, seed=None, options=None):
        self.day, self.t = (options or {}).get("day", self.day + 1), 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t += 1
        info = {"is_success": self.day > 2, "length": 7, "text": "no", "list": [1, 2]}
        info |= {"=rare": np.float32(0.5)} if self.day == 1 else {}
        return self.show(), self.day * float(action[0]), self.t == 2, False, info


def gates(num_envs, max_episode_steps=None, **kwargs):
    return gym.vector.SyncVectorEnv([lambda: Gate(**kwargs)] * num_envs)


for kind in (Coin, Stall, Knob, Gate):
    gym.register(f"Played/{kind.__name__}-v0", kind, max_episode_steps=1)
gym.register("Played/Days-v0", Days, max_episode_steps=2)
gym.register("Played/Treadmill-v0", Treadmill)
gym.register("Played/NativeGate-v0", vector_entry_point=gates, max_episode_steps=1)


def fit(script, env, run_dir="run", **flags):
    """The policy of a few steps on one of these envs."""
    flags = {"total_timesteps": 48, "num_steps": 8, "run_dir": run_dir} | flags
    return script.train(small(script, env_id=f"Played/{env}-v0", **flags)).policy


def set_chances(chances, draws, path="run/policy.pt"):
    """Give a small policy gradient's actions these chances, whatever it sees."""
    saved = read(path)
    saved["weights"]["actor.2.weight"].zero_()
    saved["weights"]["actor.2.bias"] = torch.tensor(chances).log()
    torch.save(saved | {"draws": draws}, path)


def played(*flags):
    """The rows of evaluate's episodes.csv."""
    assert evaluate.main([*map(str, flags), "--out", "out", "--overwrite"]) == 0
    with open("out/episodes.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def recorded(*flags):
    """The arrays of record's demos.npz."""
    assert record.main([*map(str, flags), "--overwrite"]) == 0
    with np.load("demos.npz") as arrays:
        return dict(arrays)


def returns(rows, policy=None):
    return [float(row["return"]) for row in rows if policy in (None, row["policy"])]
