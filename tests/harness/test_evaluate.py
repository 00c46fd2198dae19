"""The evaluate command plays every kind of policy on the same episodes."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from played_envs import fit, played, returns, set_chances
from scripts import EACH_FAMILY, ROOT, over, read, refusal

import ppo
from benchmarks import evaluate
from benchmarks.base.tables import cell

SHOP = '''
import gymnasium as gym
import numpy as np

class Days(gym.Env):
    """Goes through its days in turn. Two steps, each of which pays the day times the action."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Box(0, 2, (1,))

    day = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.t = (options or {}).get("day", self.day + 1), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        info = {"is_success": self.day > 2, "length": 7, "text": "no", "list": [1, 2]}
        info |= {"=rare": np.float32(0.5)} if self.day == 1 else {}
        return np.zeros(1, np.float32), self.day * float(action[0]), self.t == 2, False, info

gym.register("Days-v0", Days, max_episode_steps=2)

one = lambda obs: 1
two = lambda obs: [5]  # which is clipped to 2
wide = lambda obs: [1, 1]
half = lambda obs: 0.5
broken = lambda obs: obs["price"]
last_legal = lambda obs, mask: np.flatnonzero(mask)[-1]
'''
DAYS = ["--env-id", "shop:Days-v0"]


@pytest.fixture(autouse=True)
def shop(monkeypatch, tmp_path):
    Path("shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("shop", None)
    gym.registry.pop("Days-v0", None)


def printed_row(output, label):
    (line,) = [line for line in output.splitlines() if line.startswith(f"| {label} ")]
    return [part.strip() for part in line.split("|")[2:-1]]


def in_a_plain_loop(act, seeds):
    env, totals = gym.make("CartPole-v1"), []
    for seed in seeds:
        torch.manual_seed(seed)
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
    output = capsys.readouterr()
    assert printed_row(output.out, "shop:two") == [*expected, "0.5 (in 1 of 4)"]
    assert output.err.count("clipped") == 1
    assert "exists" in refusal(evaluate, capsys, "--policies", "random", *DAYS, "--out", "out")


@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "utf-16"])
def test_reset_options_take_the_place_of_a_count(encoding):
    text = json.dumps([{"day": 5}, {"day": 3}])
    Path("days.json").write_text(text, encoding)
    options = ["--reset-options", "days.json" if encoding else text]
    rows = played("--policies", "shop.py:one", *DAYS, *options)
    assert returns(rows) == [10, 6] and json.loads(rows[1]["options"]) == {"day": 3}


@over(EACH_FAMILY)
def test_a_policy_scores_as_it_does_in_a_plain_loop(script, quick):
    result = script.train(quick(run_dir="run", num_envs=8))
    rows = played("--policies", "random", "run", "run/policy.pt", "--episodes", 3)
    assert returns(rows, "run") == in_a_plain_loop(result.policy, range(3))
    assert returns(rows, "run/policy.pt") == returns(rows, "run")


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
    flags = ["--policies", "run", "--episodes", 2, "--seed", 10**9, "--sample"]
    assert (
        "exploring" in refusal(evaluate, capsys, *flags)
        if "dqn" in name
        else played(*flags) != rows
    )


def test_a_minimal_run_without_its_flags_needs_its_script_and_env(capsys):
    shutil.unpack_archive(ROOT / "tests/fixtures/v0_2_0/files.zip")
    flags = ["--policies", "minimal-ppo", "--episodes", 1]
    assert "--script" in refusal(evaluate, capsys, *flags, "--env-id", "CartPole-v1")
    flags += ["--script", "minimal/ppo"]
    assert "--env-id" in refusal(evaluate, capsys, *flags)
    assert "no script fits" in refusal(evaluate, capsys, *flags, "--env-id", "Acrobot-v1")
    assert returns(played(*flags, "--env-id", "CartPole-v1"))[0] >= 8


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["nothing.pt"], "is not a file"),
        (["shop.py"], "is no policy"),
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
        (["random", *DAYS, "--max-episode-steps", 0], "above 0"),
        (["random", *DAYS, "--reset-options", "[1]"], "list of objects"),
        (["random", *DAYS, "--reset-options", "[{}]", "--episodes", 1], "not both"),
    ],
)
def test_bad_input_is_refused_in_a_line(flags, cause, capsys):
    assert cause in refusal(evaluate, capsys, "--policies", *flags)


def test_text_stays_text_in_a_spreadsheet():
    for text in ("=1+1", "+x", "-x", "@x", "\t=x", "007", "1e-3", "2026-01-02", "TRUE"):
        assert cell(text) == f"'{text}"
    for value in ("runs/1", "ppo --gamma 0.9", "3 layers", -1.5, None):
        assert cell(value) == value


def comparison(folder, entry, scores):
    """A folder as compare leaves it, whose runs would get these scores. None: it is unfinished."""
    runs = []
    for seed, score in enumerate(scores):
        runs.append({"entry": entry, "env_id": "Played/Gate-v0", "seed": seed, "folder": f"{seed}"})
        if score is not None:
            fit(ppo, "Gate", f"{folder}/{seed}/run")
            chances = [1.0 if action == score else 1e-9 for action in range(4)]
            set_chances(chances, False, f"{folder}/{seed}/run/policy.pt")
    runs.append(runs[0] | {"env_id": "Acrobot-v1"})
    Path(folder, "plan.json").write_text(json.dumps({"format_version": 1, "runs": runs}))


def test_comparisons_give_each_finished_run_and_keep_entries_of_one_name_apart(capsys):
    comparison("old", "ppo | a\nb", [0, 1, None])
    comparison("new", "ppo | a\nb", [3, 3])
    assert "choose an --env-id" in refusal(evaluate, capsys, "--policies", "old")
    rows = played("--policies", "old", "new", "--episodes", 1, "--env-id", "Played/Gate-v0")
    assert returns(rows) == [0, 1, 3, 3] and rows[1]["policy"] == "old: ppo | a\nb, seed 1"
    output, notes = capsys.readouterr()
    output = output.replace("\\|", "-")  # the bar and the newline must stay in their cell
    assert printed_row(output, "old: ppo - a b")[:2] == ["2 of 3", "0.50"]
    assert printed_row(output, "new: ppo - a b")[:2] == ["2", "3.00"]
    assert "seed 2 is left out" in notes


def test_a_policy_acts_by_its_own_rule_unless_told_otherwise(capsys):
    fit(ppo, "Gate")
    flags = ["--policies", "run", "--episodes", 30]
    set_chances([0.4, 0.2, 0.2, 0.2], draws=True)
    assert set(returns(played(*flags))) == {0, 1, 2, 3}
    assert "run draws its actions" in capsys.readouterr().out
    assert set(returns(played(*flags, "--no-sample"))) == {0}
    set_chances([0.4, 0.2, 0.2, 0.2], draws=False)
    assert set(returns(played(*flags))) == {0} and "draws" not in capsys.readouterr().out
    drawn = returns(played(*flags, "--sample"))
    assert set(drawn) == {0, 1, 2, 3} and returns(played(*flags, "--sample")) == drawn


def test_held_out_settings_carry_over_and_another_env_drops_the_saved_ones(capsys):
    own = {"fee": 5, "price": 2}
    fit(ppo, "Stall", env_kwargs=own, eval_env_kwargs={"split": "validation"})
    flags = ["--policies", "run", "--episodes", 1]
    assert returns(played(*flags, "--env-kwargs", json.dumps(own))) == [15]
    assert returns(played(*flags, "--env-kwargs", '{"price": 3}')) == [25]
    assert returns(played(*flags, "--env-id", "Played/Stall-v0")) == [15]
    assert returns(played(*flags, "--env-id", "Played/Coin-v0"))[0] in (0, 1)
    fit(ppo, "Stall", "free")
    assert returns(played("--policies", "random", "run", "free", "--episodes", 1)) == [15] * 3
    assert "free is from Played/Stall-v0, and plays" in capsys.readouterr().err
    fit(ppo, "Knob", "knob")
    assert "bounds" in refusal(evaluate, capsys, "--policies", "knob", "--env-kwargs", '{"top": 9}')


def test_the_best_policy_is_not_judged_unasked_on_the_data_that_chose_it(capsys):
    fit(ppo, "Stall", eval_env_kwargs={"split": "validation"}, eval_every=16)
    for flags in (["run/best.pt"], ["run", "run/best.pt", "--env-kwargs", '{"fee": 1}']):
        assert "was chosen for its score on" in refusal(evaluate, capsys, "--policies", *flags)
    for split, score in (("test", 1), ("validation", 10)):
        kwargs = ["--env-kwargs", json.dumps({"split": split})]
        assert set(returns(played("--policies", "run/best.pt", *kwargs))) == {score}
    fit(ppo, "Stall", "plain", eval_every=16)
    assert set(returns(played("--policies", "plain/best.pt"))) == {100}


def test_episodes_that_our_own_cap_ends_are_counted_and_few_are_played(capsys):
    rules = ["played_envs:one", "played_envs:zero"]
    flags = ["--policies", *rules, "--env-id", "Played/Treadmill-v0", "--episodes", 5]
    assert [row["cut"] for row in played(*flags)] == ["0"] * 5 + ["1"] * 3
    output = capsys.readouterr().out
    assert "zero played 3 episodes, of which 3 were cut short at 10,000 steps" in output
    rows = played(*flags, "--max-episode-steps", 7)
    assert returns(rows) == [1] * 5 + [7] * 5 and "cut short" not in capsys.readouterr().out


def test_a_secret_in_an_older_run_is_not_shown(capsys):
    fit(ppo, "Stall")
    saved = read("run/policy.pt")
    saved["args"]["env_kwargs"] = {"feed": {"API_KEY": "hunter2"}, "fee": 1}
    torch.save(saved, "run/policy.pt")
    assert returns(played("--policies", "run", "--episodes", 1)) == [99]
    assert "hunter2" not in "".join(capsys.readouterr()) + Path("out/episodes.csv").read_text()


@pytest.mark.parametrize(
    ("env", "by"), [("Gate", "action_masks"), ("Gate", "method"), ("NativeGate", "action_mask")]
)
def test_a_mask_is_obeyed_or_the_play_is_refused(env, by, capsys):
    fit(ppo, env, env_kwargs={"mask": [1, 1, 0, 0], "by": by})
    set_chances([0.1, 0.2, 0.3, 0.4], draws=False)
    assert set(returns(played("--policies", "run", "played_envs:one", "shop:last_legal"))) == {1}
    assert set(returns(played("--policies", "run", "random"), "random")) == {0, 1}
    assert "mask forbids" in refusal(evaluate, capsys, "--policies", "played_envs:three", "run")
    unmasked = ["--policies", "run", "--env-kwargs", '{"mask": null}']
    assert by == "method" or "needs the env's action_mask" in refusal(evaluate, capsys, *unmasked)
