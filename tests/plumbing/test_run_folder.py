"""What a run writes and prints, and that it writes over no other."""

import json
import re
import signal
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, Gives, Paid, fit
from gymnasium.spaces import Box, Dict
from scripts import (
    ALL,
    ANY_Q_LEARNER,
    EACH_LEARNER_LOOP,
    EACH_LOOP,
    EACH_RUN,
    LEARNERS,
    log_rows,
    over,
    read,
    refusal,
    small,
    words,
)
from toy_envs import Toy

import bc


@over(ALL)
def test_the_run_folder_and_the_last_lines(script, quick, capsys):
    result = script.train(quick(seed=7))
    assert result.run_dir.name.startswith(f"CartPole-v1__{script.ALGORITHM}__7__")
    assert {path.name for path in result.run_dir.iterdir()} == set(script.RUN_FILES)
    flags = json.loads((result.run_dir / "args.json").read_text())
    assert flags["seed"] == 7 and flags["versions"]["gymnasium"] == gym.__version__
    summary = json.loads((result.run_dir / "result.json").read_text())
    assert summary["steps"] == result.steps and summary["eval_returns"] == result.eval_returns
    assert summary["eval_return_mean"] == np.mean(result.eval_returns)
    assert summary["train_seconds"] > 0
    assert read(result.run_dir / "policy.pt")["format_version"] == 1
    evaluation, folder, watch = capsys.readouterr().out.splitlines()[-3:]
    assert "2 episodes" in evaluation and str(result.run_dir) in folder
    assert f"--evaluate {result.run_dir}/policy.pt" in watch
    assert script.play(script.Args(evaluate=result.run_dir / "policy.pt")) == result.eval_returns


@over(EACH_LOOP)
def test_the_first_line_names_inputs_network_and_device(script, capsys):
    space = Dict(sonar=Box(0, 1, (13,)))
    fit(script, partial(Gives, space, space.sample()), hidden_sizes=(17, 19))
    first = capsys.readouterr().out.splitlines()[0]
    assert all(word in first.lower() for word in ("13", "17", "19", "cpu")), first


@over(EACH_RUN)
def test_tiny_returns_are_printed_with_their_digits(script, capsys, monkeypatch):
    monkeypatch.setattr(Paid, "wage", 0.000234 / LENGTH)
    fit(script, Paid)
    shown = re.findall(r"return (\S+)", capsys.readouterr().out)
    expected = [0.000234] * (1 if script is bc else 2)  # the progress line, and the evaluation
    assert list(map(float, shown[-2:])) == pytest.approx(expected, rel=0.02)


@over(EACH_LEARNER_LOOP)
def test_every_episode_is_logged_whole(script):
    rows = []
    result = script.train(small(script, max_episode_steps=3), Toy, rows.append)
    assert rows == log_rows(result.run_dir)
    for name in ("episodic_return", "episodic_length"):
        assert {row[name] for row in rows} - {None} == {3}
    assert [row["episodes"] for row in rows] == [row["step"] // 6 * 2 for row in rows]
    assert result.eval_returns == [3, 3]


@over(LEARNERS)
def test_a_budget_of_100_steps_trains_with_a_bounded_overshoot(script):
    args = script.Args(total_timesteps=100, eval_episodes=0)
    untrained = script.train(script.Args(total_timesteps=0, eval_episodes=0))
    result = script.train(args)
    turn = getattr(args, "num_steps", 500 if script.ALGORITHM == "reinforce" else 1)
    assert 100 <= result.steps < 100 + turn * args.num_envs
    before, after = (next(run.policy.agent.parameters()) for run in (untrained, result))
    assert not torch.equal(before, after)


@over(ANY_Q_LEARNER)
def test_a_checkpoint_holds_only_the_filled_rows(script):
    runs = [script.train(small(script, buffer_size=size)) for size in (1000, 1_000_000)]
    sizes = [(run.run_dir / "checkpoint.pt").stat().st_size for run in runs]
    assert sizes[1] < sizes[0] + 100
    assert read(runs[1].run_dir / "checkpoint.pt")["parts"]["replay"]["real"].sum() == runs[1].steps


@over(EACH_RUN)
def test_tensorboard_gets_the_log(script, quick):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = script.train(quick(tensorboard=True))
    events = reader.EventAccumulator(str(result.run_dir)).Reload().Scalars("sps")
    assert [event.step for event in events] == [row["step"] for row in log_rows(result.run_dir)]


@over(EACH_LOOP)
def test_a_run_is_never_overwritten(script, quick, capsys):
    script.train(quick(run_dir="run"))
    files = {path: path.read_bytes() for path in Path("run").iterdir()}
    for line, cause in [
        (words(quick(run_dir="run")), "taken"),
        (["--resume", "run", "--hidden-sizes", 9], "--hidden-sizes"),
        (["--resume", "run", "--run-dir", "elsewhere"], "--run-dir"),
        (["--resume", "run", "--init-from", "run/policy.pt"], "only one"),
        (["--evaluate", "run/policy.pt", "--env-id", "Acrobot-v1"], "other spaces"),
    ]:
        assert cause in refusal(script, capsys, *line)
    assert files == {path: path.read_bytes() for path in Path("run").iterdir()}


@over(EACH_RUN)
def test_a_result_goes_when_the_policy_that_it_spoke_of_does(script, quick):
    steps = script.train(quick(run_dir="run", epochs=1, total_timesteps=50)).steps
    assert Path("run/result.json").exists()
    longer = {"epochs": 9} if script.ALGORITHM == "bc" else {"total_timesteps": 2000}
    with pytest.raises(KeyboardInterrupt):
        args = script.Args(resume="run", **longer)
        script.train(args, on_log=lambda row: signal.raise_signal(signal.SIGINT))
    assert read("run/checkpoint.pt")["steps"] > steps and not Path("run/result.json").exists()
