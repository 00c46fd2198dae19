"""benchmarks.check finds each fault of an env, and none in a sound one."""

import random
import re
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from scripts import ROOT, python, refusal

import ppo
from benchmarks import check
from benchmarks.playing import advice as advising
from benchmarks.playing.findings import findings_in


class Guess(gym.Env):
    """A sound env: name the sign of a number, eight times."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)
    length = 8

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def show(self):
        self.number = self.draw()
        return np.float32([self.number])

    def pay(self, action):
        return float(np.sum(action) == (self.number > 0))

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        return self.show(), reward, self.t == self.length, False, self.info()


def variant(**members):
    kind = type("Variant", (Guess,), members)
    return lambda: wrappers.TimeLimit(kind(), kind.length)


class OwnGenerator(Guess):
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def draw(self):
        return self.rng.uniform(-1, 1)


class OnlyOnce(Guess):
    taken = False

    def __init__(self):
        if OnlyOnce.taken:
            raise OSError("the port is taken")
        OnlyOnce.taken = True

    def close(self):
        OnlyOnce.taken = False


def with_part(key, space, value):
    def show(self):
        return {"x": Guess.show(self), key: value(self)}

    parts = {"x": Guess.observation_space, key: space}
    return variant(show=show, observation_space=spaces.Dict(parts))


def masked_by(key):
    return with_part(key, spaces.MultiBinary(2), lambda self: np.int8([1, 0]))


def in_one_world(self):
    type(self).number = self.draw()
    return np.float32([self.number])


def stake_in_turn(self, action):
    """It goes round a table, which no observation shows."""
    self.turn = getattr(self, "turn", 0) + 1
    return float(self.turn % 3)


def scale_in_place(self, action):
    action *= 0.5
    return float(action[0])


class Orchard(gym.Env):
    """A tree costs 2, and bears 0.4 on each later day. Day 10 is reported as a time limit."""

    observation_space = spaces.Box(0, 20, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.trees = 0
        return np.float32([0, 0]), {}

    def step(self, action):
        reward = 0.4 * self.trees - 2 * int(action)
        self.day, self.trees = self.day + 1, self.trees + int(action)
        return np.float32([self.trees, self.day]), reward, False, self.day == 10, {}


def with_deadline(env):
    """Under the wrapper that the manual gives."""
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    names = {"gym": gym}
    exec(re.search(r"^class Deadline.*?\n\n\n", page, re.DOTALL | re.MULTILINE)[0], names)
    return names["Deadline"](env)


def until_the_limit(show):
    """An env that only its time limit of 6 ends."""
    return lambda: wrappers.TimeLimit(type("Cut", (Guess,), {"show": show, "number": 1})(), 6)


def numpy_flags(self, action):
    obs, reward, ended, _, info = Guess.step(self, action)
    return obs, reward, np.bool_(ended), np.bool_(False), info


def in_one_array(self):
    self.array = getattr(self, "array", np.zeros(1, np.float32))
    self.array[:] = Guess.show(self)
    return self.array


ONLY_THE_FIRST = {"action_mask": np.int8([1, 0])}
DIAL = spaces.Box(0, 100, (1,))
FAULTS = {
    "disturb each other.*async": variant(show=in_one_world),
    "fail in one process.*port is taken.*async": OnlyOnce,
    "differ from reset to reset, but not by the seed": variant(pay=stake_in_turn),
    "not by the seed.*np_random": OwnGenerator,
    "seed does not decide the episodes of OwnGenerator": lambda: OwnGenerator(None),
    "NormalizeObservation keeps running": lambda: wrappers.NormalizeObservation(variant()()),
    "NormalizeReward keeps": lambda: wrappers.TimeLimit(wrappers.NormalizeReward(Guess()), 8),
    "ClipAction hides the action bounds": lambda: wrappers.ClipAction(variant(action_space=DIAL)()),
    r"actions \[1\] have no width": variant(action_space=spaces.Box(0, np.float32([1, 0]))),
    "'mask' of the observation.*name it action_mask": masked_by("mask"),
    "'legal_actions' of info": variant(info=lambda self: {"legal_actions": [1]}),
    "old four answers": variant(step=lambda self, action: (self.show(), 0.0, True, {})),
    "the observation alone": variant(reset=lambda self, seed=None, options=None: self.show()),
    "reset has gym's old form": variant(reset=lambda self: Guess.reset(self)),
    "reward was NaN": variant(pay=lambda self, action: np.nan),
    "observation was NaN": variant(draw=lambda self: np.inf),
    "checker says.*not within": variant(show=in_one_array, draw=lambda self: 2.0),
    r"obs\[1\] counts the steps.*terminated.*Deadline": Orchard,
    r"obs\[0\] counts the steps": until_the_limit(lambda self: np.float32([1 - self.t / 6])),
    "text goal changes": with_part("goal", spaces.Text(5), lambda self: str(self.number > 0)),
    "3 entries does not fit": variant(action_masks=lambda self: [1, 1, 0]),
    r"ZeroDivisionError.*test_check.py, line \d+": variant(pay=lambda self, action: 1 / 0),
}
SOUND = {
    "a constant mask, obeyed": variant(info=lambda self: ONLY_THE_FIRST, pay=lambda _, x: [1][x]),
    "mask in the observation": masked_by("action_mask"),
    "flags that are no mask": masked_by("lamps"),
    "numpy's global generator": variant(draw=lambda self: np.random.uniform(-1, 1)),
    "python's global generator": variant(draw=lambda self: random.uniform(-1, 1)),
    "changes its action": variant(action_space=DIAL, pay=scale_in_place),
    "rescaled": lambda: wrappers.RescaleAction(variant(action_space=DIAL)(), -1, 1),
    "numpy's bools": lambda: type("Bare", (Guess,), {"step": numpy_flags})(),
    "a limit of one step": lambda: wrappers.TimeLimit(Guess(), 1),
    "one array for all observations": variant(show=in_one_array),
    "a mask under the plural": variant(info=lambda self: {"action_masks": [1, 0]}),
    "a clock in info": variant(info=lambda self: {"now": time.perf_counter_ns()}),
    "float64 in a float32 Box": variant(show=lambda self: Guess.show(self).astype(float)),
    "text that stays": with_part("goal", spaces.Text(5), lambda self: "go"),
    "a deadline that terminates": lambda: with_deadline(Orchard()),
    "a limit with no clock": until_the_limit(Guess.show),
    "a limit and a clock that wraps": until_the_limit(lambda self: np.float32([self.t % 4 / 4])),
    "stacked": lambda: wrappers.FrameStackObservation(Guess(), 3),
}


@pytest.mark.parametrize("pattern", FAULTS)
def test_a_fault_is_the_only_finding(pattern):
    (finding,) = check.examine(FAULTS[pattern]).findings
    assert re.search(pattern, finding) and "\n" not in finding


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_env_has_no_finding(name):
    assert check.examine(SOUND[name]).findings == []


@pytest.mark.slow
def test_the_deadline_wrapper_lets_a_policy_stop_planting_in_time():
    def score(env_fn):
        return ppo.train(ppo.Args(total_timesteps=20_000, eval_episodes=1), env_fn).eval_returns[0]

    assert score(Orchard) < 2 and score(lambda: with_deadline(Orchard())) > 3.5


def test_an_env_with_only_a_vector_form_is_examined(capsys):
    flags = ["--env-id", "played_envs:Played/NativeGate-v0", "--env-kwargs"]
    assert check.main([*flags, '{"mask": [1, 1, 0, 0]}']) == 0
    assert check.main([*flags, '{"mask": [1, 1, 0]}']) == 1


@pytest.mark.slow
def test_atari_is_examined_in_the_form_that_the_scripts_train_on():
    pytest.importorskip("ale_py")
    flags = ["--env-id", "ale_py:ALE/Pong-v5", "--env-kwargs", '{"reward_clipping": true}']
    assert check.main(flags) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "names"),
    [
        ("gymnasium", "Acrobot-v1 Blackjack-v1 CartPole-v1 CliffWalking-v1 Pendulum-v1 Taxi-v4"),
        ("Box2D", "BipedalWalker-v3 CarRacing-v3 LunarLander-v3"),
        ("mujoco", "Ant-v5 Hopper-v5 Reacher-v5"),
    ],
)
def test_gymnasiums_own_envs_have_no_finding(package, names):
    pytest.importorskip(package)
    assert [name for name in names.split() if check.main(["--env-id", name])] == []


ADVICE = {
    "no episode ended": variant(length=9_000),
    "no reward came": variant(pay=lambda self, action: 0.0),
    "no time limit": Guess,
    "vector form": gym.envs.registration.EnvSpec("Fast-v0", Guess, vector_entry_point="a:B").make,
    "obs[0] never varied": variant(draw=lambda self: 0.5),
    "inputs reach 5": variant(
        draw=lambda self: self.np_random.uniform(0, 555), observation_space=spaces.Box(0, 555, (1,))
    ),
}


@pytest.mark.parametrize("words", ADVICE)
def test_advice_is_no_finding(words):
    findings, (advice, _) = check.examine(ADVICE[words])
    assert findings == [] and words in advice


def test_a_slow_env_alone_is_advised_to_go_async(monkeypatch):
    for seconds in (0, 9):
        monkeypatch.setattr(advising, "SLOW_STEP", seconds)
        assert ("async" in check.examine(variant()).advice[0]) == (seconds == 0)


@pytest.mark.parametrize(
    ("observations", "actions", "words"),
    [
        (DIAL, spaces.Discrete(2), "every complete script, and their minimal"),
        (DIAL, DIAL, "ppo.py and bc.py, and their minimal"),
        (DIAL, spaces.MultiBinary(3), "every complete script, but no minimal"),
        (DIAL, spaces.MultiBinary(20), "ppo.py and bc.py, but no minimal"),
        (DIAL, spaces.Dict(a=DIAL), "no script takes the actions"),
        (spaces.Sequence(DIAL), DIAL, "no script takes the observations"),
    ],
)
def test_advice_names_the_scripts_that_take_the_spaces(observations, actions, words):
    assert words in advising.on_scripts(observations, actions)
    assert advising.MOST_CHOICES == ppo.MAX_CHOICES


def test_an_env_that_cannot_be_made_is_refused_in_a_line(capsys):
    assert "doesn't exist" in refusal(check, capsys, "--env-id", "Nowhere-v0")
    flags = ["--env-id", "CartPole-v1", "--env-kwargs"]
    assert "JSON object" in refusal(check, capsys, *flags, "[1]")
    assert "'size'" in refusal(check, capsys, *flags, '{"size": 1}')


LOCAL_ENV = """
import sys
import gymnasium as gym

def make(normalize=False):
    assert "torch" not in sys.modules
    env = gym.make("CartPole-v1")
    return gym.wrappers.NormalizeObservation(env) if normalize else env

gym.register("Local-v0", make)
"""


@pytest.mark.slow
def test_a_local_env_is_examined_without_torch():
    Path("local.py").write_text(LOCAL_ENV)
    flags = ["--env-id", "local:Local-v0", "--env-kwargs", '{"normalize": true}']
    done = python("-m", "benchmarks.check", *flags)
    assert done.returncode == 1 and done.stdout.endswith("local:Local-v0: 1 finding\n")


def test_a_comparison_gets_the_findings_for_its_flags():
    flags = ["--env-kwargs", '{"mask": [0,0,0,1], "sizes": [2,2]}', "--max-episode-steps", "1e1"]
    (finding,) = findings_in("played_envs:Played/Gate-v0", flags)
    assert "two ways" in finding
    assert findings_in("played_envs:Played/Gate-v0", [*flags, "--joint-actions"]) == []
