"""What a run writes and prints, and that it writes over no other."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import LENGTH, PAID, Paid, brief, fit
from scripts import (
    EACH_FAMILY,
    EACH_LEARNER_LOOP,
    EACH_RUN,
    files_of,
    log_rows,
    over,
    read_json,
    resume,
)
from toy_envs import Toy

import ppo

FILES = {"args.json", "metrics.jsonl", "policy.pt", "checkpoint.pt", "result.json"}


@over(EACH_FAMILY)
def test_the_run_folder_and_the_printed_lines(script, quick, capsys, recwarn):
    result = script.train(quick(seed=7, total_timesteps=64, epochs=1, hidden_sizes=(17, 19)))
    assert result.run_dir.name.startswith(f"CartPole-v1__{script.ALGORITHM}__7__")
    assert files_of(result.run_dir).keys() == FILES
    flags, summary = (read_json(result.run_dir / name) for name in ("args.json", "result.json"))
    assert flags["seed"] == 7 and flags["versions"]["gymnasium"] == gym.__version__
    assert summary["steps"] == result.steps and summary["eval_returns"] == result.eval_returns
    assert summary["eval_return_mean"] == np.mean(result.eval_returns)
    out, err = capsys.readouterr()
    assert all(fact in out for fact in ("17, 19", "cpu", str(result.run_dir)))
    assert not err and not recwarn.list


def test_tiny_equal_returns_are_printed_with_their_digits_and_no_spread(capsys, monkeypatch):
    monkeypatch.setattr(Paid, "wage", 0.1e-3 / LENGTH)
    fit(ppo, Paid, eval_episodes=3)
    mean, spread = map(float, re.search(r"(\S+) \+/- (\S+)", capsys.readouterr().out).groups())
    assert mean == pytest.approx(0.1e-3, rel=0.01) and spread == 0


@over(EACH_LEARNER_LOOP)
def test_every_episode_is_logged_whole_and_with_its_success(script):
    class Goal(Toy):
        def __init__(self):
            self.able = next(abilities)

        def info(self):
            return {"is_success": self.able and self.t == 3}

    rows, abilities = [], iter([True, False] * 9)
    result = script.train(brief(script, max_episode_steps=3), Goal, rows.append)
    assert rows == log_rows(result.run_dir)
    for name, value in {"episodic_return": 3, "episodic_length": 3, "success_rate": 0.5}.items():
        assert {row.get(name) for row in rows} - {None} == {value}
    assert [row["episodes"] for row in rows] == [row["step"] // 6 * 2 for row in rows]


@over(EACH_LEARNER_LOOP)
def test_a_budget_of_100_steps_trains_with_a_bounded_overshoot(script):
    result = script.train(script.Args(total_timesteps=100, eval_episodes=0))
    flags = read_json(result.run_dir / "args.json")
    turn = flags.get("num_steps", 500 if script.ALGORITHM == "reinforce" else 1)
    assert 100 <= result.steps < 100 + turn * flags["num_envs"]
    assert any(key.endswith("loss") for key in log_rows(result.run_dir)[-1])


@pytest.mark.slow
@over(EACH_RUN)
def test_tensorboard_gets_the_log(script):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    fit(script, Paid, tensorboard=True, run_dir="run")
    resume(script, Paid)
    events = reader.EventAccumulator("run").Reload().Scalars("sps")
    assert [event.step for event in events] == [row["step"] for row in log_rows("run")]


@pytest.mark.parametrize("name", [*sorted(FILES), "best.pt"])
def test_a_folder_with_any_file_of_a_run_is_not_written_to(name):
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    with pytest.raises(ppo.InputError, match="--run-dir"):
        fit(ppo, Paid, run_dir="run")
    assert files_of("run") == {name: b"mine"}


def test_a_folder_in_use_is_refused_to_another_thread():
    def intrude(row):
        with ThreadPoolExecutor() as pool:
            errors.append(pool.submit(resume, ppo).exception())

    errors = []
    ppo.train(brief(ppo, **PAID), on_log=intrude)
    assert isinstance(errors[0], ppo.InputError) and "in use" in str(errors[0])
