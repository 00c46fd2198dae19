"""Flags, from the shell and from Python. A bad one gets status 2 and a line that names it."""

import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_envs import PAID, WHOLE, brief
from processes import with_little_memory
from scripts import EACH_LEARNER_LOOP, EACH_LOOP, files_of, log_rows, over, read, refusal

import dqn
import ppo

BAD_FLAGS = {
    "--env-id CartPol-v1": "CartPole",
    "--env-id no_such_package:Env-v0": "no_such_package",
    "--env-id ./envs/mine:Env-v0": "./envs/mine",
    '--env-id FrozenLake-v1 --env-kwargs {"map_name":"9x9"}': "9x9",
    "--env-kwargs {'size':2}": "JSON",
    "--env-kwargs [2]": "JSON",
    "--learning-rate nan": "--learning-rate",
    "--hidden-sizes 0": "--hidden-sizes",
    "--eval-episodes 1.5": "--eval-episodes",
    "--batch-size 200 --buffer-size 100": "--buffer-size",
    "--buffer-size 1e18": "--buffer-size",
    "--threads 1e12": "--threads",
    "--sed 1": "--sed",
    "--device cuda": "GPU",
    "--render": "--evaluate",
    "--resume nowhere": "nowhere",
    "--run-dir file/below": "below",
}


def test_bad_flags(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("file").touch()
    for line, cause in BAD_FLAGS.items():
        assert cause in refusal(dqn, capsys, *line.split()), line
    assert not Path("runs").exists()


@over(EACH_LEARNER_LOOP)
def test_flags_are_checked_from_python_too(script):
    for name, value in {"gamma": 2, "gama": 1, "num_envs": 0, "seed": -1, "device": "tpu"}.items():
        with pytest.raises(script.InputError, match=name.replace("_", "-")):
            script.Args(**{name: value})
    with pytest.raises(script.InputError, match="--eval-episodes"):
        script.train(script.Args(target_return=9, eval_episodes=0))


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize(
    "line",
    [
        "bc --hidden-sizes 100000 100000 --demos demos.npz",
        "ppo --num-steps 1e9",
        "ppo --num-envs 99 --env-id awkward_envs:Bulky-v0",
        "reinforce --num-envs 1e9",
        "dqn --buffer-size 1e8",  # 3 GB, which only the limit forbids
        "dqn --batch-size 1e6 --buffer-size 1e6",
    ],
)
@pytest.mark.slow
def test_what_does_not_fit_in_memory_gets_a_line_and_leaves_the_folder_free(line, demos):
    name, *flags = line.split()
    status, errors = with_little_memory(partial(sys.modules[name].main, [*flags, "--run-dir=run"]))
    assert status == 2 and len(errors.splitlines()) == 1 and flags[0] in errors, errors
    assert not files_of("run").keys() - {"metrics.jsonl"}


@over(EACH_LOOP)
def test_the_first_lines_give_each_value_that_the_run_chose(script, demos, capsys):
    given = {"env_id": "CartPole-v1", "max_episode_steps": 20, "eval_episodes": 0, "run_dir": "run"}
    given |= {"demos": demos, "epochs": 1} if script.ALGORITHM == "bc" else {"total_timesteps": 40}
    script.train(script.Args(**given))
    first_lines = " ".join(capsys.readouterr().out.splitlines()[:3])
    used = read("run/policy.pt")["args"]
    chosen = [x for x in used.keys() - given if used[x] != getattr(script.Args(), x)]
    assert chosen and all(used[name] == value for name, value in given.items())
    for name in chosen:
        assert f"--{name.replace('_', '-')} {used[name]}" in first_lines


def test_the_textbook_flags_train():
    flags = {"optimizer": "rmsprop", "loss": "huber", "layer_norm": False, "normalize_obs": False}
    dqn.train(brief(dqn, n_step=1, gamma=1, tau=1, anneal_lr=False, **flags, **PAID))
    assert {row["learning_rate"] for row in log_rows("run")} == {dqn.Args.learning_rate}
    assert not read("run/checkpoint.pt")["parts"]["optimizer"]["mean"].any()


def test_help_explains_a_flag_by_its_comment(capsys):
    with pytest.raises(SystemExit, match="0"):
        ppo.main(["--help"])
    comment = re.search(r"seed: .*# (.*)", Path(ppo.__file__).read_text("utf-8"))[1]
    assert comment in capsys.readouterr().out


def test_numpy_numbers_a_tilde_and_a_runs_file_for_its_folder_are_taken(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    numbers = {"seed": np.int64(3), "learning_rate": np.float64(0.01), "eval_episodes": 2e0}
    ppo.train(brief(ppo, **numbers, **PAID | {"run_dir": "~/run"}))
    assert ppo.train(ppo.Args(resume="~/run/checkpoint.pt")).run_dir == tmp_path / "home" / "run"
    assert ppo.play(ppo.Args(evaluate="~/run/checkpoint.pt")) == WHOLE
    assert ppo.load_policy("~/run").args.seed == 3 and not Path("~").exists()
