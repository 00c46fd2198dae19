"""What a run writes and prints, and that it writes over no other."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, PAID, Gives, Paid, brief, fit
from gymnasium.spaces import Box, Dict
from scripts import (
    ALL,
    ANY,
    ANY_Q_LEARNER,
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_LEARNER_LOOP,
    EACH_RUN,
    LEARNERS,
    files_of,
    log_rows,
    over,
    read,
    read_json,
    resume,
)
from toy_envs import Toy

FILES = {"args.json", "metrics.jsonl", "policy.pt", "checkpoint.pt", "result.json"}


@over(ALL)
def test_the_run_folder_and_the_last_lines(script, quick, capsys, recwarn):
    result = script.train(quick(seed=7, total_timesteps=64, epochs=1))
    assert result.run_dir.name.startswith(f"CartPole-v1__{script.ALGORITHM}__7__")
    assert files_of(result.run_dir).keys() == FILES
    flags = read_json(result.run_dir / "args.json")
    assert flags["seed"] == 7 and flags["versions"]["gymnasium"] == gym.__version__
    summary = read_json(result.run_dir / "result.json")
    assert summary["steps"] == result.steps and summary["eval_returns"] == result.eval_returns
    assert summary["eval_return_mean"] == np.mean(result.eval_returns)
    assert summary["train_seconds"] > 0
    out, err = capsys.readouterr()
    evaluation, folder = out.splitlines()[-2:]
    assert "2 episodes" in evaluation and str(result.run_dir) in folder
    assert not err and not recwarn.list
    assert script.play(script.Args(evaluate=result.run_dir / "policy.pt")) == result.eval_returns


@over(EACH_FAMILY)
def test_the_first_lines_name_inputs_network_and_device(script, capsys):
    space = Dict(sonar=Box(0, 1, (13,)))
    fit(script, partial(Gives, space, space.sample()), hidden_sizes=(17, 19))
    first = " ".join(capsys.readouterr().out.splitlines()[:2])
    assert all(word in first.lower() for word in ("13", "17", "19", "cpu")), first


@over(EACH_RUN)
def test_tiny_equal_returns_are_printed_with_their_digits_and_no_spread(
    script, capsys, monkeypatch
):
    monkeypatch.setattr(Paid, "wage", 0.1e-3 / LENGTH)
    fit(script, Paid, eval_episodes=3)
    out = capsys.readouterr().out
    shown = [float(number) for number in re.findall(r"return (\S+)", out)]
    assert shown and shown == pytest.approx([0.1e-3] * len(shown), rel=0.01)
    assert float(re.search(r"\+/- (\S+)", out)[1]) == 0


@over(EACH_LEARNER_LOOP)
def test_every_episode_is_logged_whole(script):
    rows = []
    result = script.train(brief(script, max_episode_steps=3), Toy, rows.append)
    assert rows == log_rows(result.run_dir)
    for name in ("episodic_return", "episodic_length"):
        assert {row[name] for row in rows} - {None} == {3}
    assert [row["episodes"] for row in rows] == [row["step"] // 6 * 2 for row in rows]
    assert result.eval_returns == [3, 3]


@over(EACH_LEARNER_FAMILY)
def test_the_share_of_episodes_that_ended_in_success_is_logged(script):
    class Goal(Paid):
        def __init__(self):
            self.able = next(abilities)

        def info(self):
            return {"is_success": self.able and self.over()}

    abilities = iter([True, False] * 9)
    rows = log_rows(fit(script, Goal).run_dir)
    assert {row["success_rate"] for row in rows if row["episodic_return"]} == {0.5}


@over(LEARNERS)
def test_a_budget_of_100_steps_trains_with_a_bounded_overshoot(script):
    untrained = script.train(script.Args(total_timesteps=0, eval_episodes=0))
    result = script.train(script.Args(total_timesteps=100, eval_episodes=0))
    flags = read_json(result.run_dir / "args.json")
    turn = flags.get("num_steps", 500 if script.ALGORITHM == "reinforce" else 1)
    assert 100 <= result.steps < 100 + turn * flags["num_envs"]
    before, after = (next(run.policy.agent.parameters()) for run in (untrained, result))
    assert not torch.equal(before, after)


@over(ANY_Q_LEARNER)
def test_a_checkpoint_holds_only_the_filled_rows(script):
    runs = [fit(script, Paid, buffer_size=size) for size in (1000, 1_000_000)]
    small, large = (run.run_dir / "checkpoint.pt" for run in runs)
    assert large.stat().st_size < small.stat().st_size + 1000
    assert read(large)["parts"]["replay"]["columns"]["real"].sum() == runs[1].steps


@pytest.mark.slow
@over(EACH_RUN)
def test_tensorboard_gets_the_log(script):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    fit(script, Paid, tensorboard=True, run_dir="run")
    resume(script, Paid)
    events = reader.EventAccumulator("run").Reload().Scalars("sps")
    assert [event.step for event in events] == [row["step"] for row in log_rows("run")]


@over(ANY)
@pytest.mark.parametrize("name", [*sorted(FILES - {"metrics.jsonl"}), "best.pt"])
def test_a_folder_with_any_file_of_a_run_is_not_written_to(script, name):
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    with pytest.raises(script.InputError, match="--run-dir"):
        fit(script, Paid, run_dir="run")
    assert files_of("run") == {name: b"mine"}


@over(ANY)
def test_a_log_that_no_run_of_ours_wrote_is_not_written_over(script):
    Path("run").mkdir()
    Path("run/metrics.jsonl").write_text("mine")
    with pytest.raises(script.InputError, match="--run-dir"):
        fit(script, Paid, run_dir="run")
    assert files_of("run") == {"metrics.jsonl": b"mine"}


@over(EACH_FAMILY)
def test_a_folder_in_use_is_refused_to_another_thread(script):
    errors = []

    def intrude(row):
        if not errors and Path("run/checkpoint.pt").exists():
            with ThreadPoolExecutor() as pool:
                errors.append(pool.submit(resume, script).exception())

    script.train(brief(script, **PAID), on_log=intrude)
    assert isinstance(errors[0], script.InputError) and "in use" in str(errors[0])
