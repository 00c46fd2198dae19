"""The docs' examples run as written, and do what the text says."""

import csv
import importlib
import re
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from manual import blocks, follow, text_of, write_files
from networks import obs_of
from scripts import ROOT, log_rows, python, read, read_json

import dqn
import ppo
from benchmarks import check
from minimal import ppo as minimal_ppo


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, tmp_path):
    """An example's modules are found in its folder, and forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def only_run():
    (folder,) = Path("runs").iterdir()
    return folder


def mean_returns(folder):
    """Those of three policies, from the file that evaluate wrote."""
    with open(f"{folder}/episodes.csv") as file:
        returns = [float(row["return"]) for row in csv.DictReader(file)]
    return np.reshape(returns, (3, -1)).mean(axis=1)


def assert_orders_alike(exported, saved):
    import onnxruntime

    obs, _ = gym.make("bakery:Bakery-v0").reset(seed=0)
    feed = {key: np.array([value]) for key, value in obs.items()}
    (orders,) = onnxruntime.InferenceSession(exported).run(["action"], feed)
    assert orders[0] == pytest.approx(ppo.load_policy(saved)(obs), abs=0.01)


@pytest.mark.slow
def test_an_expert_is_recorded_cloned_and_fine_tuned():
    follow("README.md#Using it")
    returns = [read_json(path)["eval_return_mean"] for path in Path("runs").glob("*/result.json")]
    assert len(returns) == 3 and min(returns) >= 475


@pytest.mark.slow
def test_the_bakery_is_checked_trained_judged_and_exported(monkeypatch):
    pytest.importorskip("onnxscript")
    steps = ["Write the env", "Check it and train", "Judge it against the rule", "Use the policy"]
    for step in steps:
        follow(f"docs/your-env.md#{step}")
    rule, policy, at_random = mean_returns("results/bakery")
    stated = f"earns {rule:.0f} a week, random orders {at_random:.0f},"
    assert stated in text_of("docs/your-env.md") and policy == pytest.approx(460, abs=25)
    assert Path("runs/bakery/report.png").exists()
    assert_orders_alike("bakery.onnx", "runs/bakery/best.pt")

    shutil.copy(ROOT / "ppo.py", ".")  # with the policy, all that another program needs
    Path("bakery.py").rename("gone.txt")
    monkeypatch.delenv("PYTHONPATH")
    assert 40 < float(python("order.py").stdout.strip("[]\n")) <= 100  # a Saturday sells about 90


@pytest.mark.slow
def test_the_bakerys_table_is_cloned_tuned_judged_and_exported():
    pytest.importorskip("pandas")
    pytest.importorskip("onnxscript")
    write_files("docs/your-env.md#Write the env")
    follow("docs/recipes.md#From a table of past decisions")
    rule, clone, tuned = mean_returns("results/cloned")
    assert clone == pytest.approx(rule, rel=0.03) and tuned > rule + 10
    assert_orders_alike("tuned.onnx", "runs/tuned")


@pytest.mark.slow
def test_training_from_python():
    names = {}
    exec(*blocks("docs/reference.md", "python"), names)
    assert names["returns"] == names["result"].eval_returns and names["action"] in (0, 1)


def test_a_minimal_runs_weights_load(capsys):
    minimal_ppo.train(minimal_ppo.Args(total_timesteps=64, num_envs=1, run_dir="runs/mine"))
    exec(*blocks("docs/algorithms.md", "python"), {})
    printed = float(capsys.readouterr().out.splitlines()[-1])
    assert printed == read_json("runs/mine/result.json")["eval_return_mean"]


# --- The recipes ----------------------------------------------------------------------------------


@pytest.mark.slow
def test_a_board_game_is_learnt_with_no_illegal_move(monkeypatch):
    pytest.importorskip("pettingzoo")
    on_illegal_move = "pettingzoo.utils.env_logger.EnvLogger.warn_on_illegal_move"
    monkeypatch.setattr(on_illegal_move, lambda: pytest.fail("an illegal move"))
    follow("docs/recipes.md#A PettingZoo board game")
    late = [row for row in log_rows(only_run()) if row["step"] > 2_000]
    returns = [row["episodic_return"] for row in late]
    assert np.mean(returns) > 0.1  # random play from either seat scores 0
    wins = [row["success_rate"] for row in late]
    assert wins == pytest.approx([(x + 1) / 2 for x in returns], abs=0.05)  # draws are rare
    assert check.main(["--env-id", "connect_four:ConnectFour-v0"]) == 0


def test_a_board_game_pays_for_the_agents_own_line_from_either_seat():
    pytest.importorskip("pettingzoo")
    write_files("docs/recipes.md#A PettingZoo board game")
    env = gym.make("connect_four:ConnectFour-v0")
    env.unwrapped.opponent = lambda obs: 6
    results = set()
    for seed in range(8):
        obs, _ = env.reset(seed=seed)
        second, ended = bool(obs["observation"].any()), False
        while not ended:  # both sides stack one column, so whoever starts wins
            obs, reward, ended, _, info = env.step(0)
        results.add((second, reward, info["is_success"]))
    assert results == {(False, 1, True), (True, -1, False)}


@pytest.mark.slow
def test_minatar_trains_and_a_seed_fixes_an_episode():
    pytest.importorskip("minatar")
    follow("docs/recipes.md#MinAtar")
    assert log_rows(only_run())[-1]["episodes"] > 0
    env = gym.make("arcade:MinAtar/SpaceInvaders-v0", sticky_action_prob=1.0)
    assert env.action_space.n == 6
    boards = []
    for last in (1, 3):  # left and right, as the action that sticks
        env.unwrapped.game.last_action = last
        env.reset(seed=0)
        boards.append(env.step(0)[0])
    assert np.array_equal(*boards)
    assert check.main(["--env-id", "arcade:MinAtar/Breakout-v0"]) == 0


@pytest.mark.slow
def test_highway_gets_its_config():
    pytest.importorskip("highway_env")
    follow("docs/recipes.md#highway-env")
    policy = dqn.load_policy("runs/highway/policy.pt")
    assert policy(np.zeros((3, 3, 10))) in range(5)  # the default observation is 5 x 5


@pytest.mark.slow
def test_stacked_frames_reveal_the_velocity():
    follow("docs/recipes.md#Wrappers and frame stacking")
    assert log_rows(only_run())[-1]["eval_return"] > 80  # one frame scores about 40
    assert ppo.load_policy(only_run())(np.zeros((4, 2))) in (0, 1)
    assert check.main(["--env-id", "stacked:StillCartPole-v0"]) == 0


# --- The worked extension -------------------------------------------------------------------------


@pytest.fixture
def per():
    """The edited copy of dqn.py. Every edit must lie above the divider."""
    source = text_of("dqn.py")
    (patch,) = blocks("docs/extending.md", "diff")
    for hunk in re.split(r"^@@.*\n", patch, flags=re.MULTILINE)[1:]:
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
        assert source.count(old) == 1 and source.index(old) < source.index("# ====="), old
        source = source.replace(old, new)
    Path("per.py").write_text(source, encoding="utf-8")
    importlib.invalidate_caches()
    return importlib.import_module("per")


@pytest.mark.slow
def test_the_extension_keeps_its_flag_log_and_priorities_over_a_resume(per):
    def priorities():
        saved = read("run/checkpoint.pt")
        assert saved["args"]["alpha"] == 0.7
        columns = saved["parts"]["replay"]["columns"]
        return set(columns["priority"][columns["real"]].tolist())

    per.train(per.Args(alpha=0.7, total_timesteps=600, run_dir="run", eval_episodes=0))
    assert 0 < log_rows("run")[-1]["least_weight"] < 1
    before = priorities()
    per.train(per.Args(resume="run", total_timesteps=700, learning_starts=0, train_frequency=1000))
    assert len(before) > 300 and priorities() == before  # no update was due


def test_the_extension_draws_by_priority_and_weighs_against_it(per):
    replay = per.Replay(per.Args(num_envs=2, alpha=0.5), torch.device("cpu"))
    replay.see(obs_of(per, [[0], [1]]))
    yes, no = np.ones(2, bool), np.zeros(2, bool)
    replay.write(priority=np.array([1.0, 9.0]), reward=np.zeros(2), real=yes, terminated=no, cut=no)
    replay.see(obs_of(per, [[2], [3]]))
    assert replay.columns["priority"][2:4].tolist() == [9, 9]
    drawn = replay.sample(4000)
    assert np.bincount(drawn["slot"]) == pytest.approx([1000, 3000], abs=100)
    assert drawn["weight"] == pytest.approx(np.where(drawn["slot"], 1 / 3, 1))


@pytest.mark.slow
def test_the_extensions_commands_run_and_it_learns(per):
    follow("docs/extending.md#An example: prioritised replay")
    rows = read_json("results/probes/probes.json")["rows"]
    assert rows[1]["entry"] == "per.py" and rows[1]["score"] > 0.7
