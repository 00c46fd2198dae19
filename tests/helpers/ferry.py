"""A ferry line, a rule for loading it and its log, for the tests of benchmarks.demos."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

CROSSINGS = 6


class Ferry(gym.Env):
    """Cars and lorries queue for a ferry. The action is how many lanes each kind gets."""

    observation_space = Dict(
        queue=Box(0, np.inf, (2,)),  # in metres, so above 1,000 at times
        booked=Box(0, np.inf, (2, 6)),  # for each kind, on the next six crossings
        wind=Box(-30, 30, (1,)),
        tide=Discrete(3, start=1),
    )
    action_space = MultiDiscrete([4, 3])

    def observe(self):
        self.wind = self.np_random.uniform(-30, 30, 1)
        parts = {"queue": self.queue, "booked": self.booked, "wind": self.wind}
        tide = int(self.np_random.integers(1, 4))
        return {key: np.float32(value.round(2)) for key, value in parts.items()} | {"tide": tide}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.queue = self.np_random.uniform(0, 2000, 2)
        self.booked = self.np_random.uniform(0, 900, (2, 6))
        return self.observe(), {}

    def step(self, action):
        loaded = np.minimum(self.queue, 400 * np.asarray(action))
        self.queue = self.queue - loaded + self.booked[:, 0]
        self.booked = np.c_[self.booked[:, 1:], self.np_random.uniform(0, 900, 2)]
        return self.observe(), round(loaded.sum() / 100 - 2 * sum(action), 2), False, False, {}


def fill_whole_lanes(obs):
    return np.minimum(obs["queue"] // 400, [3, 2]).astype(np.int64)


def play(episodes=12):
    """The rule's play, as the rows of a table and as the arrays that they stand for."""
    env, rows, steps = gym.make("Ferry-v0"), [], []
    for episode in range(episodes):
        obs, _ = env.reset(seed=episode)
        for crossing in range(CROSSINGS):
            action = fill_whole_lanes(obs)
            row = {"episode": episode}
            for name, value in (obs | {"action": action}).items():
                entries = np.ravel(value).astype(float).round(2).tolist()
                numbered = {f"{name}_{i}": entry for i, entry in enumerate(entries)}
                row |= numbered if len(entries) > 1 else {name: entries[0]}
            step = {f"observations/{key}": value for key, value in obs.items()}
            obs, reward, _, done, _ = env.step(action)
            rows.append(row | {"reward": reward, "done": done})
            steps.append(
                step | {"actions": action, "rewards": reward, "episode_starts": not crossing}
            )
    return rows, {name: np.array([step[name] for step in steps]) for name in steps[0]}


class Spaces(gym.Env):
    """Has the spaces of one of these names, and nothing else."""

    def __init__(self, observation="pair", action="three"):
        box = Box(-np.inf, np.inf, (2,))
        spaces = {
            "pair": box,
            "three": Discrete(3),
            "dial": Box(-0.1, 0.1, (1,)),
            "lanes": MultiDiscrete([2, 3]),
            "picture": Box(0, 255, (2, 2, 1), np.uint8),
            "tuple": gym.spaces.Tuple((Discrete(5), box)),
            "nested": Dict(
                arm=Dict(pos=box, pos2=box), action=Discrete(3), goal=gym.spaces.Text(9)
            ),
            "masked": Dict(seen=box, action_mask=gym.spaces.MultiBinary(3)),
        }
        self.observation_space, self.action_space = spaces[observation], spaces[action]


gym.register("Ferry-v0", Ferry, max_episode_steps=CROSSINGS)
gym.register("Spaces-v0", Spaces)
