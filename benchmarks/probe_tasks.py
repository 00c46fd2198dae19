"""Small envs that each ask for one ability. Each is a gymnasium id, as in

python ppo.py --env-id benchmarks.probe_tasks:Probe/Crash-v0 --total-timesteps 3e4
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class _Task(gym.Env):
    """A task says how an episode begins, what it shows, and what an action does."""

    ability: str  # what it isolates
    hint: str  # what a failure suggests
    budget: int  # env steps to learn it in
    best: float  # the return that scores 1: the best policy's, unless the task states a rule
    length: int  # the most steps in an episode
    floor: float | None = None  # the return that scores 0, if not that of random play

    def begin(self) -> None:
        """Draw whatever lasts for a whole episode."""

    def show(self) -> Any:
        raise NotImplementedError

    def move(self, action: Any) -> tuple[float, bool]:
        """The reward, and whether the action ended the episode before its last step."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self.show(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        reward, over = self.move(action)
        self.time += 1
        return self.show(), float(reward), bool(over or self.time == self.length), False, {}


class _TimeLimit(_Task):
    """Stay for 1 a step, or leave for 1.25. A time limit cuts training episodes after one step.

    Only an episode that starts from a seed, as in an evaluation, lasts long enough for staying to
    pay. With one limit for both, to ignore what follows the limit would be the best policy.
    The gap is small, so that a slow critic has crossed it before the policy settles on leaving.
    """

    ability = "time limits"
    hint = "a time limit is read as the end of all rewards, so nothing is bootstrapped past it"
    budget, best, length = 10_000, 20.0, 20
    observation_space, action_space = Discrete(1), Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self.cut_short = seed is None
        return super().reset(seed=seed)

    def show(self) -> int:
        return 0

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        leaves = bool(action)
        return self.show(), 1.25 if leaves else 1.0, leaves, self.cut_short, {}


class _Bridge(_Task):
    """Take 0.5 on the bank, or 1 after four planks on which two of three actions are fatal.

    Half of the episodes start on a plank, so that finding the far side is not the difficulty.
    """

    ability = "risk under exploration"
    hint = "a good action is charged with the harm of the random ones after it"
    budget, best, length = 20_000, 1.0, 5
    observation_space, action_space = Discrete(5), Discrete(3)
    forward = (1, 0, 2, 2, 1)

    def begin(self) -> None:
        self.place = max(0, int(self.np_random.integers(-3, 5)))

    def show(self) -> int:
        return self.place

    def move(self, action: Any) -> tuple[float, bool]:
        if action != self.forward[self.place]:
            return 0.5 if self.place == 0 else 0.0, True
        if self.place == 4:
            return 1.0, True
        self.place += 1
        return 0.0, False


class _Naming(_Task):
    """The base of several tasks: each step shows one of four cues, and naming it pays 1."""

    budget, best, length = 20_000, 10.0, 10
    observation_space: gym.Space = Discrete(4)
    action_space = Discrete(4)

    def show(self) -> Any:
        self.cue = int(self.np_random.integers(4))
        return self.cue

    def move(self, action: Any) -> tuple[float, bool]:
        return action == self.cue, False


class _Crash(_Naming):
    """A fifth action costs 1,000 and ends the episode."""

    ability = "a large penalty"
    hint = "one large penalty sets a scale beside which the ordinary rewards vanish"
    budget = 40_000
    action_space = Discrete(5)
    floor = 2.5  # scores count from guessing among the safe actions, or any of them would pass

    def __init__(self, cost: float = 1000.0) -> None:
        self.cost = cost

    def move(self, action: Any) -> tuple[float, bool]:
        return (-self.cost, True) if action == 4 else super().move(action)


class _Tariff(_Naming):
    """Each of four steps costs 10,000, and naming the cue takes 1,000 off. The time is shown."""

    ability = "scaled and shifted rewards"
    hint = "rewards are taken to be near 0 and of size 1"
    best, length = -36_000.0, 4
    observation_space = Box(0, 1, (5,))

    def show(self) -> np.ndarray:
        return np.array([*np.eye(4)[super().show()], self.time / self.length], np.float32)

    def move(self, action: Any) -> tuple[float, bool]:
        return -10_000 + 1_000 * (action == self.cue), False


class _Clutter(_Naming):
    """The cue and the time stand among 59 inputs of noise."""

    ability = "distracting inputs"
    hint = "the network fits noise in its inputs sooner than the few that matter"
    observation_space = Box(-1, 1, (64,))

    def show(self) -> np.ndarray:
        inputs = self.np_random.uniform(-1, 1, 64).astype(np.float32)
        inputs[:5] = [*np.eye(4)[super().show()], self.time / self.length]
        return inputs


class _Gauges(_Naming):
    """One bit of the cue is read in thousandths, and the other in hundreds beside 100,000."""

    ability = "inputs in any units"
    hint = "inputs are taken to be near 0 and of size 1"
    observation_space = Box(0, 2e5, (2,))

    def show(self) -> np.ndarray:
        high, low = divmod(super().show(), 2)
        return np.array([1e-3 * low, 1e5 + 100 * high], np.float32)


class _Casino(_Task):
    """Go home with 0, or place one of 63 bets and play on. Each loses 0.3, give or take 1.

    The luckiest bet always looks like a gain, though no true value is above 0. It is after the
    roulette of van Hasselt, 2010.
    """

    ability = "noisy rewards"
    hint = "a maximum over noisy values is taken for a true value"
    budget, best, length = 30_000, 0.0, 10
    observation_space, action_space = Discrete(1), Discrete(64)

    def show(self) -> int:
        return 0

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        goes_home = bool(action == 40)
        reward = 0.0 if goes_home else self.np_random.normal(-0.3, 1)
        return self.show(), reward, goes_home, False, {}


class _Umbrella(_Task):
    """Take an umbrella or leave it, as the forecast says. That pays 1 after 20 steps."""

    ability = "delayed reward"
    hint = "a reward does not reach the action that earned it: see the discount and the bootstrap"
    budget, best, length = 30_000, 1.0, 20
    observation_space, action_space = Box(-1, 1, (3,)), Discrete(2)

    def begin(self) -> None:
        self.rain = int(self.np_random.choice([-1, 1]))
        self.umbrella = 0  # not yet chosen

    def show(self) -> np.ndarray:
        return np.array([self.rain, self.umbrella, self.time / self.length], np.float32)

    def move(self, action: Any) -> tuple[float, bool]:
        if self.time == 0:
            self.umbrella = 1 if action else -1
        return self.time == self.length - 1 and self.umbrella == self.rain, False


class _DeepSea(_Task):
    """Sink for 20 steps, drifting left for free or right at a small cost. Only all right finds 1.

    Random play does that once in a million episodes, so it takes a plan that is kept to.
    """

    ability = "deep exploration"
    hint = "each step explores on its own, so a reward that takes a long plan is never found"
    budget, best, length = 30_000, 0.99, 20
    observation_space, action_space = Box(0, 1, (2,)), Discrete(2)

    def begin(self) -> None:
        self.column = 0

    def show(self) -> np.ndarray:
        return np.array([self.time, self.column], np.float32) / self.length

    def move(self, action: Any) -> tuple[float, bool]:
        if not action:
            self.column = max(0, self.column - 1)
            return 0.0, False
        self.column += 1
        return (self.column == self.length) - 0.01 / self.length, False


class _Currents(_DeepSea):
    """A deep sea of 10 steps, in which each cell has its own action for going right.

    A policy that ignores its input cannot solve it. It is the form of Osband et al., 2020
    (https://arxiv.org/abs/1908.03568), which shows the cell as one mark on a grid.
    """

    ability = "exploration cell by cell"
    hint = "exploration fades before it has tried both actions in the cells that are seldom reached"
    budget, length = 100_000, 10
    observation_space = Box(0, 1, (10, 10))
    right = np.random.default_rng(7).integers(2, size=(10, 10))

    def show(self) -> np.ndarray:
        grid = np.zeros((10, 10), np.float32)
        if self.time < self.length:
            grid[self.time, self.column] = 1
        return grid

    def move(self, action: Any) -> tuple[float, bool]:
        return super().move(action == self.right[self.time, self.column])


class _Tills(_Task):
    """Open up to five tills in each of three shops, 100 times. Each costs 2 and serves two people.

    People come at random, at a rate that swings. They spend 2 on average, and in each step a
    quarter of those who still wait give up. Scores count from the best constant choice to the rule.
    """

    ability = "noisy, long episodes"
    hint = "the luck of later steps drowns the effect of an action: see the GAE lambda"
    budget, best, length = 100_000, 1000.0, 100
    observation_space, action_space = Box(0, np.inf, (2, 3)), MultiDiscrete([6, 6, 6])
    floor = 517.0  # two tills in each shop

    @staticmethod
    def rule(obs: np.ndarray) -> np.ndarray:
        """Open as many tills as those who wait, and half of those who are expected, would fill."""
        waiting, rate = obs
        return np.minimum((waiting + rate / 2) / 2, 5).round().astype(int)

    def begin(self) -> None:
        self.waiting = np.zeros(3, int)
        self.phase = self.np_random.uniform(0, 2 * np.pi, 3)

    def show(self) -> np.ndarray:
        self.rate = 4 + 3.5 * np.sin(self.phase + 2 * np.pi * self.time / 50)
        return np.array([self.waiting, self.rate], np.float32)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        present = self.waiting + self.np_random.poisson(self.rate)
        served = np.minimum(present, 2 * action)
        self.waiting = self.np_random.binomial(present - served, 0.75)
        spent = self.np_random.gamma(served.sum(), 2)
        self.time += 1
        return self.show(), float(spent - 2 * action.sum()), False, False, {}


class _Hills(_Task):
    """Climb a hill of random height, and pay that back on the way down, whatever the action.

    On top, 32 actions differ by at most 0.02, so values vary a hundred times more than that.
    """

    ability = "near-equal actions"
    hint = "errors in a state's value hide the small differences between its actions"
    budget, best, length = 30_000, 0.02, 2
    observation_space, action_space = Box(-1, 1, (3,)), Discrete(32)
    bonus = 0.02 * np.random.default_rng(7).permutation(32) / 31

    def begin(self) -> None:
        self.place = self.np_random.uniform(-1, 1, 2)

    def show(self) -> np.ndarray:
        return np.array([*self.place, min(self.time, 1)], np.float32)

    def move(self, action: Any) -> tuple[float, bool]:
        height = np.sin(3 * self.place).mean()
        return height if self.time == 0 else self.bonus[action] - height, False


class _Thermostat(_Task):
    """Set a heater, from 0 to 100, to what a dial shows. An error costs its share of the range."""

    ability = "a continuous setpoint"
    hint = "actions are taken to lie near 0 and be of size 1, or their mean is not learned finely"
    budget, best, length = 20_000, 0.0, 10
    observation_space, action_space = Box(-1, 1, (2,)), Box(0, 100, (1,))

    def show(self) -> np.ndarray:
        self.dial = self.np_random.uniform(-1, 1)
        return np.array([self.dial, self.time / self.length], np.float32)

    def move(self, action: Any) -> tuple[float, bool]:
        return -abs(float(action[0]) - (50 + 40 * self.dial)) / 100, False


class _Catch(_Task):
    """Move a paddle under a ball that falls down one of five columns, with 5,000 steps to learn."""

    ability = "a short budget"
    hint = "a short run makes too few updates"
    budget, best, length = 5_000, 1.0, 5
    observation_space, action_space = Box(0, 5, (3,)), Discrete(3)

    def begin(self) -> None:
        self.ball, self.paddle = self.np_random.integers(5, size=2)

    def show(self) -> np.ndarray:
        return np.array([self.ball, self.paddle, self.time], np.float32)

    def move(self, action: Any) -> tuple[float, bool]:
        self.paddle = min(max(self.paddle + action - 1, 0), 4)
        return self.time == self.length - 1 and self.paddle == self.ball, False


class _Meadow(_Task):
    """Walk a red square to a green one, on 6x6 cells of speckled ground in a 48x48 picture."""

    ability = "pictures"
    hint = "the background of a picture drowns the few pixels that matter"
    budget, best, length = 0, 1.0, 15  # with no budget, each script takes its default
    observation_space, action_space = Box(0, 255, (48, 48, 3), np.uint8), Discrete(4)
    ground = np.random.default_rng(7).integers(90, 130, (96, 96, 3), np.uint8)
    moves = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])

    def begin(self) -> None:
        cells = self.np_random.choice(36, 2, replace=False)
        self.walker, self.goal = np.stack(np.divmod(cells, 6), axis=1)

    def background(self) -> np.ndarray:
        return self.ground[:48, :48]

    def show(self) -> np.ndarray:
        picture = self.background().copy()
        for cell, colour in ((self.goal, (40, 200, 40)), (self.walker, (220, 40, 40))):
            top, left = 8 * cell + 2
            picture[top : top + 4, left : left + 4] = colour
        return picture

    def move(self, action: Any) -> tuple[float, bool]:
        self.walker = (self.walker + self.moves[action]).clip(0, 5)
        arrived = bool((self.walker == self.goal).all())
        return arrived, arrived


class _Parallax(_Meadow):
    """The same walk, over ground that slides by as the walker moves."""

    ability = "moving pictures"
    hint = "a background that moves drowns the few pixels that matter"

    def background(self) -> np.ndarray:
        top, left = 7 * self.walker
        return self.ground[top : top + 48, left : left + 48]


_KINDS: tuple[Any, ...] = (
    *(_TimeLimit, _Bridge, _Crash, _Tariff, _Casino, _Umbrella),
    *(_Clutter, _Gauges, _DeepSea, _Currents, _Hills, _Thermostat, _Catch, _Tills),
    *(_Meadow, _Parallax),
)
TASKS = {kind.__name__.removeprefix("_"): kind for kind in _KINDS}

for _name, _kind in TASKS.items():
    gym.register(f"Probe/{_name}-v0", _kind, max_episode_steps=_kind.length)
