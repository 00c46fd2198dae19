"""The evaluate command plays every kind of policy on the same episodes."""

import csv
import importlib
import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scripts import EACH_FAMILY, ROOT, over, refusal, small

import ppo
from benchmarks import evaluate
from benchmarks.base.tables import cell

SHOP = '''
import gymnasium as gym
import numpy as np

class Days(gym.Env):
    """Goes through its days in turn. Two steps, each of which pays the day times the action."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Box(0, 2, (1,))

    def __init__(self, first=0, fee=0):
        self.day, self.fee = first - 1, fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.t = (options or {}).get("day", self.day + 1), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        info = {"is_success": self.day > 2, "length": 7, "text": "no", "list": [1, 2]}
        info |= {"=rare": np.float32(0.5)} if self.day == 1 else {}
        reward = self.day * float(action[0]) - self.fee
        return np.zeros(1, np.float32), reward, self.t == 2, False, info

gym.register("Days-v0", Days, max_episode_steps=2)

one = lambda obs: 1
two = lambda obs: np.array([2.0])
too_much = lambda obs: [5]
wide = lambda obs: [1, 1]
half = lambda obs: 0.5
broken = lambda obs: obs["price"]
first_legal = lambda obs, mask: np.argmax(mask)
'''
DAYS = ["--env-id", "shop:Days-v0"]


@pytest.fixture(autouse=True)
def shop(monkeypatch, tmp_path):
    Path("shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("shop", None)
    gym.registry.pop("Days-v0", None)


def played(*flags):
    """The rows of episodes.csv."""
    assert evaluate.main([*map(str, flags), "--out", "out", "--overwrite"]) == 0
    with open("out/episodes.csv", newline="") as file:
        return list(csv.DictReader(file))


def returns(rows, policy=None):
    return [float(row["return"]) for row in rows if policy in (None, row["policy"])]


def printed_row(output, label):
    (line,) = [line for line in output.splitlines() if line.startswith(f"| {label} ")]
    return [part.strip() for part in line.split("|")[2:-1]]


def by_hand(act, seeds, env_id="CartPole-v1"):
    env, totals = gym.make(env_id), []
    for seed in seeds:
        obs, _ = env.reset(seed=seed)
        total, ended = 0, False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, ended = total + reward, terminated or truncated
        totals.append(total)
    return totals


def test_each_scenario_is_played_once_by_each_rule_and_the_figures_are_right(capsys):
    rows = played("--policies", "shop:one", "shop:two", *DAYS, "--episodes", 4, "--seed", 3)
    assert returns(rows) == [0, 2, 4, 6, 0, 4, 8, 12]
    assert list(rows[1].items()) == [
        *{"policy": "shop:one", "seed": "4", "return": "2.0", "length": "2"}.items(),
        *{"is_success": "0", "info/length": "7", "'=rare": "0.5"}.items(),
    ]
    # 0, 2, 4, 6 have a standard error of 1.291, and t is 3.182 for three degrees of freedom.
    expected = ["6.00", "[-2.22, 14.22]", "+3.00", "[-1.11, +7.11]", "2.0", "0.25", "7"]
    assert printed_row(capsys.readouterr().out, "shop:two") == [*expected, "0.5 (in 1 of 4)"]


@pytest.mark.parametrize("in_a_file", [False, True])
def test_reset_options_take_the_place_of_a_count(in_a_file):
    text = json.dumps([{"day": 5}, {"day": 3}])
    Path("days.json").write_text(text)
    options = ["--reset-options", "days.json" if in_a_file else text]
    rows = played("--policies", "shop.py:one", *DAYS, *options)
    assert returns(rows) == [10, 6] and json.loads(rows[1]["options"]) == {"day": 3}


@over(EACH_FAMILY)
def test_a_policy_scores_as_it_does_in_a_plain_loop(script, quick):
    result = script.train(quick(run_dir="run", num_envs=8))
    rows = played("--policies", "random", "run", "run/policy.pt", "--episodes", 3)
    assert returns(rows, "run") == by_hand(result.policy, range(3))
    assert returns(rows, "run/policy.pt") == returns(rows, "run")


def test_drawn_actions_differ_from_the_best_and_repeat():
    ppo.train(small(ppo, run_dir="run"))
    flags = ["--policies", "run", "random", "--episodes", 4]
    best, drawn = played(*flags), played(*flags, "--sample")
    assert returns(best, "run") != returns(drawn, "run") and played(*flags, "--sample") == drawn


@pytest.mark.parametrize(
    ("name", "env_id"),
    [("ppo", "Pendulum-v1"), ("reinforce", "CartPole-v1"), ("dueling_noisy_dqn", "CartPole-v1")],
)
def test_a_minimal_run_scores_as_in_its_own_evaluation(name, env_id, capsys):
    script = importlib.import_module(f"minimal.{name}")
    flags = {"total_timesteps": 64, "num_envs": 2, "eval_episodes": 2, "seed": 0}
    script.train(script.Args(env_id=env_id, run_dir="run", **flags))
    own = json.loads(Path("run/result.json").read_text())["eval_return_mean"]
    rows = played("--policies", "run", "--episodes", 2, "--seed", 10**9)
    assert np.mean(returns(rows)) == pytest.approx(own, rel=1e-4) and not capsys.readouterr().err


def test_a_minimal_run_without_its_flags_needs_its_script_and_env(capsys):
    shutil.unpack_archive(ROOT / "tests/fixtures/v0_2_0/files.zip")
    flags = ["--policies", "minimal-ppo", "--episodes", 1]
    assert "--script" in refusal(evaluate, capsys, *flags)
    flags += ["--script", "minimal/ppo"]
    assert "--env-id" in refusal(evaluate, capsys, *flags)
    assert "does not fit" in refusal(evaluate, capsys, *flags, "--env-id", "Acrobot-v1")
    assert returns(played(*flags, "--env-id", "CartPole-v1"))[0] >= 8


def test_all_play_the_saved_env_with_the_given_arguments_laid_over(capsys):
    settings = {"env_kwargs": {"fee": 1}, "eval_env_kwargs": {"first": 4}}
    ppo.train(small(ppo, env_id="shop:Days-v0", run_dir="run", total_timesteps=32, **settings))
    flags = ["--policies", "shop:one", "run", "--episodes", 1]
    assert returns(played(*flags))[0] == 2 * (4 - 1)
    assert returns(played(*flags, "--env-kwargs", '{"first": 8}'))[0] == 2 * (8 - 1)
    ppo.train(small(ppo, env_id="shop:Days-v0", run_dir="free", total_timesteps=32))
    capsys.readouterr()
    played("--policies", "run", "free", "--episodes", 1)
    assert "free is from shop:Days-v0, and plays shop:Days-v0 {'fee': 1" in capsys.readouterr().err


def test_random_play_and_a_rule_that_asks_obey_the_mask():
    flags = ["--env-id", "Taxi-v4", "--max-episode-steps", 30, "--episodes", 3]
    rows = played("--policies", "random", "shop:first_legal", *flags)
    assert returns(rows) == [-30] * 6  # a pick-up or drop that the mask forbids costs 10


def test_a_rule_is_clipped_to_the_bounds_as_a_policy_is(capsys):
    assert returns(played("--policies", "shop:too_much", *DAYS, "--episodes", 2)) == [0, 4]
    assert capsys.readouterr().err.count("clipped") == 1


def test_a_comparison_gives_each_finished_run_and_each_entry(capsys):
    runs, expected = [], []
    for seed in (1, 2, 3):
        folder = f"runs/CartPole-v1/ppo/seed{seed}"
        runs.append({"entry": "ppo", "env_id": "CartPole-v1", "seed": seed, "folder": folder})
        if seed < 3:
            policy = ppo.train(small(ppo, seed=seed, run_dir=f"all/{folder}/run")).policy
            expected += by_hand(policy, range(2))
    runs.append(runs[0] | {"env_id": "Acrobot-v1"})
    Path("all/plan.json").write_text(json.dumps({"format_version": 1, "runs": runs}))
    assert "choose an --env-id" in refusal(evaluate, capsys, "--policies", "all")
    rows = played("--policies", "all", "--env-id", "CartPole-v1", "--episodes", 2)
    assert returns(rows) == expected and rows[-1]["policy"] == "ppo, seed 2"
    output = capsys.readouterr()
    seeds, middle, _ = printed_row(output.out, "ppo")
    assert seeds == "2" and float(middle) == pytest.approx(np.mean(expected), abs=0.06)
    assert "ppo, seed 3 is left out" in output.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["nothing.pt"], "is not a file"),
        (["shop.py"], "not a policy"),
        (["."], "holds no policy.pt"),
        (["random"], "--env-id"),
        (["nowhere:rule", *DAYS], "No module named 'nowhere'"),
        (["shop:three", *DAYS], "no function three"),
        (["shop:wide", *DAYS], "gave [1, 1]"),
        (["shop:half", "--env-id", "CartPole-v1"], "gave 0.5"),
        (["shop:broken", *DAYS], "shop.py, line"),
        (["random", "--env-id", "Nowhere-v0"], "doesn't exist"),
        (["random", *DAYS, "--env-kwargs", '{"size": 1}'], "'size'"),
        (["random", *DAYS, "--env-kwargs", "{size}"], "JSON object"),
        (["random", *DAYS, "--episodes", 0], "--episodes"),
        (["random", *DAYS, "--reset-options", "[1]"], "list of objects"),
        (["random", *DAYS, "--reset-options", "[{}]", "--episodes", 1], "not both"),
    ],
)
def test_bad_input_is_refused_in_a_line(flags, cause, capsys):
    assert cause in refusal(evaluate, capsys, "--policies", *flags)


def test_earlier_episodes_are_not_overwritten(capsys):
    played("--policies", "random", *DAYS)
    assert "exists" in refusal(evaluate, capsys, "--policies", "random", *DAYS, "--out", "out")


def test_text_stays_text_in_a_spreadsheet():
    for text in ("=1+1", "+x", "-x", "@x", "\t=x", "007", "1e-3", "2026-01-02", "TRUE"):
        assert cell(text) == f"'{text}"
    for value in ("runs/1", "ppo --gamma 0.9", "3 layers", -1.5, None):
        assert cell(value) == value
