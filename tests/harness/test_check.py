"""benchmarks.check finds each fault of an env, and none in a sound one."""

import random
import re
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from scripts import ROOT, refusal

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
SEASON = until_the_limit(lambda self: np.float32([1 - self.t / 6]))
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
    r"obs\[0\] counts the steps.*terminated.*Deadline": SEASON,
    "text goal changes": with_part("goal", spaces.Text(5), lambda self: str(self.number > 0)),
    "3 entries does not fit": variant(action_masks=lambda self: [1, 1, 0]),
    r"ZeroDivisionError.*test_check.py, line \d+": variant(pay=lambda self, action: 1 / 0),
}
SOUND = {
    "a constant mask, obeyed": variant(info=lambda self: ONLY_THE_FIRST, pay=lambda _, x: [1][x]),
    "mask in the observation": masked_by("action_mask"),
    "flags that are no mask": masked_by("lamps"),
    "the global generators": variant(draw=lambda self: np.random.random() - random.random()),
    "changes its action": variant(action_space=DIAL, pay=scale_in_place),
    "rescaled": lambda: wrappers.RescaleAction(variant(action_space=DIAL)(), -1, 1),
    "numpy's bools": lambda: type("Bare", (Guess,), {"step": numpy_flags})(),
    "a limit of one step": lambda: wrappers.TimeLimit(Guess(), 1),
    "one array for all observations": variant(show=in_one_array),
    "a clock in info": variant(info=lambda self: {"now": time.perf_counter_ns()}),
    "float64 in a float32 Box": variant(show=lambda self: Guess.show(self).astype(float)),
    "text that stays": with_part("goal", spaces.Text(5), lambda self: "go"),
    "a deadline that terminates": lambda: with_deadline(SEASON()),
    "a limit with no clock": until_the_limit(Guess.show),
    "a limit and a clock that wraps": until_the_limit(lambda self: np.float32([self.t % 4 / 4])),
}


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(advising, "STEPS_PER_ENV", 200)


@pytest.mark.parametrize("pattern", FAULTS)
def test_a_fault_is_the_only_finding(pattern, brief):
    (finding,) = check.examine(FAULTS[pattern]).findings
    assert re.search(pattern, finding) and "\n" not in finding


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_env_has_no_finding(name, brief):
    assert check.examine(SOUND[name]).findings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "names"),
    [
        ("gymnasium", ["Blackjack-v1", "CartPole-v1", "Taxi-v4"]),
        ("Box2D", ["BipedalWalker-v3", "LunarLander-v3"]),
        ("mujoco", ["Hopper-v5"]),
        ("ale_py", ["ale_py:ALE/Pong-v5"]),
    ],
)
def test_well_known_envs_have_no_finding(package, names, brief):
    pytest.importorskip(package)
    flags = ["--env-kwargs", '{"reward_clipping": true}'] if package == "ale_py" else []
    assert [name for name in names if check.main(["--env-id", name, *flags])] == []


WIDE = spaces.Box(0, 200, (1,))
ADVICE = {
    "no episode ended": variant(length=9_000),
    "no reward came": variant(pay=lambda self, action: 0.0),
    "no time limit": Guess,
    "vector form": gym.envs.registration.EnvSpec("Fast-v0", Guess, vector_entry_point="a:B").make,
    "obs[0] never varied": variant(draw=lambda self: 0.5),
    "inputs reach 100": variant(draw=lambda self: self.t % 2 * 100.2, observation_space=WIDE),
    "a step takes": variant(pay=lambda self, action: time.sleep(0.002) or 1.0),
}


@pytest.mark.parametrize("words", ADVICE)
@pytest.mark.slow
def test_advice_is_no_finding(words, brief):
    findings, (advice, _) = check.examine(ADVICE[words])
    assert findings == [] and words in advice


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


def test_the_command_and_a_comparison_examine_the_env_that_their_flags_name(brief, capsys):
    gate = "played_envs:Played/NativeGate-v0"  # which has only a vector form
    flags = ["--env-kwargs", '{"mask": [0,0,0,1], "sizes": [2,2]}', "--max-episode-steps", "1e1"]
    assert check.main(["--env-id", gate, *flags]) == 1
    assert f"finding: {findings_in(gate, flags)[0]}" in capsys.readouterr().out
    assert check.main(["--env-id", gate, *flags, "--joint-actions"]) == 0
    assert findings_in(gate, [*flags, "--joint-actions"]) == []
    assert "doesn't exist" in refusal(check, capsys, "--env-id", "Nowhere-v0")
