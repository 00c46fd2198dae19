"""Flags, from the shell and from Python. A bad one gets status 2 and a line that names it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, PAID, brief
from scripts import (
    ANY_Q_LEARNER,
    EACH_FAMILY,
    EACH_LEARNER_LOOP,
    EACH_LOOP,
    EACH_RUN,
    Q_LEARNERS,
    log_rows,
    longer,
    over,
    read,
    refusal,
    small,
    words,
)

BAD_FLAGS = [
    (["--env-id", "CartPol-v1"], "CartPole"),
    (["--env-id", "Taxi-v3"], "Taxi-v4"),
    (["--env-id", "no_such_package:Env-v0"], "no_such_package"),
    (["--env-kwargs", '{"wings": 2}'], "wings"),
    (["--env-id", "./envs/mine:Env-v0"], "./envs/mine"),
    (["--env-kwargs", "[1]"], "--env-kwargs"),
    (["--env-kwargs", "{wings: 2}"], "--env-kwargs"),
    (["--env-id", "FrozenLake-v1", "--env-kwargs", '{"map_name": "9x9"}'], "9x9"),
    (["--learning-rate", "nan"], "--learning-rate"),
    (["--hidden-sizes", "0"], "--hidden-sizes"),
    (["--eval-episodes", "1.5"], "--eval-episodes"),
    (["--seed", "-1"], "--seed"),
    (["--sed", "1"], "--sed"),
    (["--render"], "--evaluate"),
    (["--resume", "nowhere"], "nowhere"),
    (["--evaluate", "nothing.pt"], "nothing.pt"),
    (["--run-dir", "demos.npz/below"], "cannot be written"),
]


@pytest.mark.slow
@over(EACH_FAMILY)
def test_bad_flags(script, quick, capsys):
    for line, cause in BAD_FLAGS:
        assert cause in refusal(script, capsys, *words(quick()), *line), line
    assert not Path("runs").exists()


@over(EACH_LEARNER_LOOP)
def test_gamma_is_checked_from_the_shell_and_from_python(script, capsys):
    assert "--gamma" in refusal(script, capsys, "--gamma", 2)
    with pytest.raises(ValueError, match="--gamma"):
        script.Args(gamma=2)
    assert script.Args(gamma=1).gamma == 1
    assert "--eval-episodes" in refusal(script, capsys, "--target-return", 9, "--eval-episodes", 0)


@over(ANY_Q_LEARNER)
def test_replay_sizes_are_checked(script, capsys):
    assert "--buffer-size" in refusal(script, capsys, "--batch-size", 200, "--buffer-size", 100)
    message = refusal(script, capsys, "--buffer-size", "1e12")
    assert "--buffer-size" in message and "32,000.0 GB" in message


@over(EACH_RUN)
def test_cuda_with_no_gpu(script, quick, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no GPU" in refusal(script, capsys, *words(quick(device="cuda")))


@over(EACH_LOOP)
def test_bad_env_kwargs_get_an_example_of_good_json(script, capsys):
    for text in ("{'size': 2}", "size=2", "[2]"):
        message = refusal(script, capsys, "--env-kwargs", text)
        assert "--env-kwargs" in message and re.search(r'\{"\w+": .+\}', message), message


@over(EACH_LOOP)
def test_numpy_numbers_and_floats_for_counts_are_taken(script, quick):
    args = quick(seed=np.int64(3), learning_rate=np.float64(0.01), eval_episodes=3e0)
    assert len(script.train(args).eval_returns) == 3


@over(Q_LEARNERS)
def test_the_textbook_flags_train(script):
    flags = {"optimizer": "rmsprop", "loss": "huber", "layer_norm": False, "normalize_obs": False}
    result = script.train(small(script, n_step=1, gamma=1, tau=1, anneal_lr=False, **flags))
    assert {row["learning_rate"] for row in log_rows(result.run_dir)} == {script.Args.learning_rate}
    assert not read(result.run_dir / "checkpoint.pt")["parts"]["optimizer"]["mean"].any()


@over(EACH_RUN)
def test_a_leading_tilde_is_the_home_folder(script, quick, demos, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    shutil.move(demos, home)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    flags = {"demos": "~/demos.npz", "total_timesteps": 32, "epochs": 1, "batch_size": 200}
    first = script.train(quick(run_dir="~/run", **flags))
    assert (home / "run" / "result.json").exists()
    assert script.train(script.Args(resume="~/run")).steps == first.steps
    assert script.play(script.Args(evaluate="~/run/policy.pt")) == first.eval_returns
    assert script.load_policy("~/run/policy.pt")([0, 0, 0, 0]) in (0, 1)
    script.train(quick(init_from="~/run/policy.pt", run_dir="~/next", **flags))
    assert (home / "next" / "result.json").exists() and not Path("~").exists()


@over(EACH_RUN)
def test_a_run_may_be_named_by_its_folder_or_its_file(script, capsys):
    steps = script.train(brief(script, **PAID)).steps
    more = words(script.Args(**longer(script)))
    assert script.main(["--resume", "run/checkpoint.pt", *more]) == 0
    assert json.loads(Path("run/result.json").read_text())["steps"] > steps
    capsys.readouterr()
    assert script.main(["--evaluate", "run"]) == 0
    assert "over 2 episodes" in capsys.readouterr().out
    assert script.train(brief(script, init_from="run")).eval_returns == [LENGTH] * 2
