"""The probes' tasks are what they claim, and the command tells sound scripts from broken ones."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scripts import ROOT, read_json, refusal

from benchmarks import probes
from benchmarks.analysis.probe_table import format_table
from benchmarks.base.folders import Log
from benchmarks.probe_tasks import TASKS


def walk(env):
    gaps = (env.goal - env.walker) @ env.moves.T
    return gaps.argmax()


BEST_PLAY = {
    "TimeLimit": lambda env: 0,
    "Bridge": lambda env: env.forward[env.place],
    "Casino": lambda env: 40,
    "Umbrella": lambda env: int(env.rain > 0),
    "DeepSea": lambda env: 1,
    "Currents": lambda env: env.right[env.time, env.column],
    "Hills": lambda env: env.bonus.argmax(),
    "Thermostat": lambda env: [50 + 40 * env.dial],
    "Catch": lambda env: 1 + int(env.ball > env.paddle) - int(env.ball < env.paddle),
    "Meadow": walk,
    "Parallax": walk,
}


def returns_of(task, choose, episodes):
    env = gym.make(probes.env_id_of(task), disable_env_checker=True)
    check_env(env.unwrapped, skip_render_check=True)
    totals = np.zeros(episodes)
    for seed in range(episodes):
        env.reset(seed=seed)
        ended = False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(choose(env.unwrapped))
            assert obs in env.observation_space
            totals[seed] += reward
            ended = terminated or truncated
    return totals


@pytest.mark.parametrize("task", sorted(TASKS.keys() - {"Tills"}))
def test_a_task_is_a_sound_env_in_which_the_best_play_gets_the_stated_return(task):
    choose = BEST_PLAY.get(task, lambda env: env.cue)
    assert returns_of(task, choose, 30) == pytest.approx(TASKS[task].best, abs=1e-6)


def test_the_scale_of_tills_runs_from_the_best_constant_choice_to_its_rule():
    tills = TASKS["Tills"]
    by_rule = returns_of("Tills", lambda env: tills.rule(env.show()), 50).mean()
    constant = [returns_of("Tills", lambda _, n=n: np.full(3, n), 30).mean() for n in (1, 2, 3)]
    assert [by_rule, max(constant)] == pytest.approx([tills.best, tills.floor], abs=30)


@pytest.mark.parametrize("action", [0, 1])
def test_no_constant_action_crosses_the_currents(action):
    assert returns_of("Currents", lambda _: action, 1).max() <= 0


def test_a_score_counts_from_random_play_or_the_tasks_floor():
    assert probes.zero_of("TimeLimit") == pytest.approx(2.25, abs=0.1)  # a stay, then 1.25
    assert probes.zero_of("Crash") == 2.5


def probe(*words):
    status = probes.main([*words, "--workers", "1", "--out", "out"])
    rows = read_json("out/probes.json")["rows"]
    return status, {(row["entry"], row["task"]): row for row in rows}


def planted(script, old, new):
    source = (ROOT / f"{script}.py").read_text()
    assert source.count(old) == 1
    Path("broken.py").write_text(source.replace(old, new))
    return "broken.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        ("ppo", "value[1:] * ~terminated", "value[1:] * ~ended"),
        ("dqn", "reward, terminated, _, real = ", "reward, _, terminated, real = "),
    ],
)
def test_a_time_limit_that_is_read_as_termination_is_caught(script, old, new, capsys):
    status, rows = probe("--algos", script, planted(script, old, new), "--tasks", "TimeLimit")
    assert status == 0 and Path("out/probes.png").stat().st_size
    assert rows[script, "TimeLimit"]["passed"] is True and rows[script, "TimeLimit"]["score"] == 1
    assert rows["broken.py", "TimeLimit"]["passed"] is False
    assert re.search("broken.py.*TimeLimit.*perhaps", capsys.readouterr().out)


@pytest.mark.slow
def test_a_discount_of_0_is_caught():
    broken = planted("ppo", "gamma: float = 0.995", "gamma: float = 0.0")
    _, rows = probe("--algos", "ppo", broken, "--tasks", "Umbrella")
    assert [row["passed"] for row in rows.values()] == [True, False]


@pytest.mark.slow
def test_a_pairing_that_cannot_run_is_told_from_a_crash(capsys):
    Path("crashes.py").write_text("raise RuntimeError('oh no')")
    status, rows = probe("--algos", "minimal/dqn", "crashes.py", "--tasks", "Thermostat")
    assert [(row["score"], row["passed"]) for row in rows.values()] == [(None, None), (None, False)]
    output = capsys.readouterr().out
    assert status == 1 and "oh no" in output and "perhaps" not in output  # the cause is no guess


def test_the_overestimate_is_the_logged_value_less_the_mean_reward_so_far():
    rows = [
        {"step": 10, "episodes": 1, "episodic_return": -3},
        {"step": 20, "episodes": 3, "episodic_return": -0.5, "q_value": 0.3},
        {"step": 40, "episodes": 3, "episodic_return": None, "q_value": 0},
    ]
    assert probes.overestimate(Log(rows)) == pytest.approx((0.5 + 0.1) / 2)


def test_no_failure_is_rounded_up_to_the_pass_mark():
    row = {"entry": "mine", "task": "Hills", "score": 0.8996, "passed": False, "reason": "why"}
    assert "0.89*" in format_table([row], {"Hills": {"ability": "what"}})


@pytest.mark.parametrize(
    "words", [["--tasks", "Nope"], ["--seeds", "0"], ["--algos", "bc"], ["--algos", "missing.py"]]
)
def test_bad_input_gets_one_line(words, capsys):
    assert "\n" not in refusal(probes, capsys, *words)
