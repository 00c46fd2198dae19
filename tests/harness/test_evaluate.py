"""The evaluate command plays every kind of policy on the same episodes."""

import importlib
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from played_envs import fit, played, recorded, returns, set_chances
from scripts import ROOT, read, refusal, small

import ppo
from benchmarks import evaluate
from benchmarks.base.script import import_script
from benchmarks.base.tables import cell

DAYS = ["--env-id", "Played/Days-v0"]
SHOP = """
one = lambda obs: 1
zero = lambda obs: 0
two = lambda obs: [5]  # which is clipped to 2
three = lambda obs: 3
wide = lambda obs: [1, 1]
half = lambda obs: 0.5
broken = lambda obs: obs["price"]
last_legal = lambda obs, mask: max(i for i, legal in enumerate(mask) if legal)
"""


@pytest.fixture(autouse=True)
def shop(monkeypatch, tmp_path):
    Path("shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(tmp_path)


def printed_row(output, label):
    (line,) = [line for line in output.splitlines() if line.startswith(f"| {label} ")]
    return [part.strip() for part in line.split("|")[2:-1]]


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


@pytest.mark.parametrize("encoding", [None, "utf-8-sig"])
def test_reset_options_take_the_place_of_a_count(encoding):
    text = json.dumps([{"day": 5}, {"day": 3}])
    Path("days.json").write_text(text, encoding)
    options = ["--reset-options", "days.json" if encoding else text]
    rows = played("--policies", "shop.py:one", *DAYS, *options)
    assert returns(rows) == [10, 6] and json.loads(rows[1]["options"]) == {"day": 3}


def test_a_policy_scores_as_it_does_in_a_plain_loop():
    policy = ppo.train(small(ppo, run_dir="run")).policy
    env = gym.make("CartPole-v1")
    for row in played("--policies", "run", "run/policy.pt", "--episodes", 3):
        obs, _ = env.reset(seed=int(row["seed"]))
        steps, ended = 0, False
        while not ended:
            obs, _, terminated, truncated, _ = env.step(policy(obs))
            steps, ended = steps + 1, terminated or truncated
        assert float(row["return"]) == int(row["length"]) == steps


@pytest.mark.parametrize(
    ("name", "env_id"), [("ppo", "Pendulum-v1"), ("dueling_noisy_dqn", "CartPole-v1")]
)
def test_a_minimal_run_scores_as_in_its_own_evaluation(name, env_id, capsys):
    script = importlib.import_module(f"minimal.{name}")
    script.train(small(script, env_id=env_id, run_dir="run", total_timesteps=64, seed=0))
    own = json.loads(Path("run/result.json").read_text())["eval_return_mean"]
    flags = ["--policies", "run", "--episodes", 2, "--seed", 10**9]
    assert np.mean(returns(rows := played(*flags))) == pytest.approx(own, rel=1e-4)
    if name == "ppo":
        assert played(*flags, "--sample") != rows
    else:
        assert "exploring" in refusal(evaluate, capsys, *flags, "--sample")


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
        (["."], "holds no policy.pt"),
        (["random"], "--env-id"),
        (["shop:four", *DAYS], "no function four"),
        (["shop:wide", *DAYS], "gave [1, 1]"),
        (["shop:half", "--env-id", "CartPole-v1"], "gave 0.5"),
        (["shop:broken", *DAYS], "shop.py, line"),
        (["random", *DAYS, "--env-kwargs", "{size}"], "JSON object"),
        (["random", *DAYS, "--max-episode-steps", 0], "above 0"),
        (["random", *DAYS, "--reset-options", "days.json"], "no file days.json"),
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
    assert set(recorded("run", "--episodes", 30)["actions"]) == {0, 1, 2, 3}
    assert set(recorded("run", "--no-sample")["actions"]) == {0}
    capsys.readouterr()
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


def test_episodes_that_our_own_cap_ends_are_counted_and_few_are_played(monkeypatch, capsys):
    monkeypatch.setattr(import_script("ppo"), "STEP_CAP", 50)
    rules = ["shop:one", "shop:zero"]
    flags = ["--policies", *rules, "--env-id", "Played/Treadmill-v0", "--episodes", 5]
    assert [row["cut"] for row in played(*flags)] == ["0"] * 5 + ["1"] * 3
    assert "3 were cut short at 50 steps" in capsys.readouterr().out
    recorded(rules[1], "--env-id", "Played/Treadmill-v0")
    assert "10 were cut short" in capsys.readouterr().out
    rows = played(*flags, "--max-episode-steps", 7)
    assert returns(rows) == [1] * 5 + [7] * 5 and "cut short" not in capsys.readouterr().out


def test_a_secret_in_an_older_run_is_not_shown(capsys):
    fit(ppo, "Stall")
    saved = read("run/policy.pt")
    saved["args"]["env_kwargs"] = {"feed": {"API_KEY": "hunter2"}, "fee": 1}
    torch.save(saved, "run/policy.pt")
    assert returns(played("--policies", "run", "--episodes", 1)) == [99]
    assert "hunter2" not in "".join(capsys.readouterr()) + Path("out/episodes.csv").read_text()


@pytest.mark.parametrize(("env", "by"), [("Gate", "method"), ("NativeGate", "action_masks")])
def test_a_mask_is_obeyed_or_the_play_is_refused(env, by, capsys):
    fit(ppo, env, env_kwargs={"mask": [1, 1, 0, 0], "by": by})
    set_chances([0.1, 0.2, 0.3, 0.4], draws=False)
    assert set(returns(played("--policies", "run", "shop:one", "shop:last_legal"))) == {1}
    assert set(returns(played("--policies", "run", "random"), "random")) == {0, 1}
    assert "mask forbids" in refusal(evaluate, capsys, "--policies", "shop:three", "run")
    unmasked = ["--policies", "run", "--env-kwargs", '{"mask": null}']
    assert by == "method" or "needs the env's action_mask" in refusal(evaluate, capsys, *unmasked)
