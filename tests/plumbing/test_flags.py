"""Flags, from the shell and from Python. A bad one gets status 2 and a line that names it."""

import re
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_envs import PAID, WHOLE, brief
from processes import with_little_memory
from scripts import (
    ACTOR_CRITICS,
    ALL,
    ANY_Q_LEARNER,
    EACH_FAMILY,
    EACH_LEARNER_LOOP,
    EACH_LOOP,
    EACH_RUN,
    Q_LEARNERS,
    files_of,
    log_rows,
    longer,
    over,
    read,
    read_json,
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
    (["--env-id", "FrozenLake-v1", "--env-kwargs", '{"map_name": "9x9"}'], "9x9"),
    (["--learning-rate", "nan"], "--learning-rate"),
    (["--hidden-sizes", "0"], "--hidden-sizes"),
    (["--eval-episodes", "1.5"], "--eval-episodes"),
    (["--seed", "-1"], "--seed"),
    (["--sed", "1"], "--sed"),
    (["--device", "cuda"], "GPU"),
    (["--render"], "--evaluate"),
    (["--resume", "nowhere"], "nowhere"),
    (["--evaluate", "nothing.pt"], "nothing.pt"),
    (["--run-dir", "demos.npz/below"], "below"),
]


@pytest.mark.slow
@over(EACH_FAMILY)
def test_bad_flags(script, quick, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for line, cause in BAD_FLAGS:
        assert cause in refusal(script, capsys, *words(quick()), *line), line
    assert not Path("runs").exists()


@over(EACH_RUN)
def test_bad_env_kwargs_get_an_example_of_good_json(script, capsys):
    for text in ("{'size': 2}", "[2]"):
        message = refusal(script, capsys, "--env-kwargs", text)
        assert "--env-kwargs" in message and re.search(r'\{"\w+": .+\}', message), message


@over(EACH_LEARNER_LOOP)
def test_flags_are_checked_from_python_too(script):
    assert script.Args(gamma=1).gamma == 1
    for flags, cause in [
        ({"gamma": 2}, "--gamma"),
        ({"gama": 1}, "gama"),
        ({"num_envs": 0}, "--num-envs"),
        ({"vector_mode": "fast"}, "--vector-mode"),
        ({"target_return": 9, "eval_episodes": 0}, "--eval-episodes"),
    ]:
        with pytest.raises(script.InputError, match=cause):
            script.train(script.Args(**flags))


@over(ANY_Q_LEARNER)
def test_a_batch_must_fit_the_replay(script, capsys):
    assert "--buffer-size" in refusal(script, capsys, "--batch-size", 200, "--buffer-size", 100)


TOO_LARGE = [
    *[(name, "--hidden-sizes 100000 100000") for name in EACH_FAMILY],
    *[(name, "--num-steps 1e9") for name in ACTOR_CRITICS],
    *[(name, "--buffer-size 1e8") for name in ANY_Q_LEARNER],  # 3 GB, which only the limit forbids
    *[(name, "--num-envs 1e9") for name in ("dqn", "reinforce")],
    ("ppo", "--num-envs 99 --env-id awkward_envs:Bulky-v0"),
    ("dqn", "--batch-size 1e6 --buffer-size 1e6"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize(("name", "flags"), TOO_LARGE)
def test_what_does_not_fit_in_memory_gets_a_line_and_leaves_the_folder_free(name, flags, demos):
    line = [*flags.split(), "--run-dir", "run", *(["--demos", demos] if name == "bc" else [])]
    status, errors = with_little_memory(partial(sys.modules[name].main, line))
    assert status == 2 and len(errors.splitlines()) == 1 and line[0] in errors, errors
    assert not files_of("run").keys() - {"metrics.jsonl"}


@over(EACH_FAMILY)
def test_numpy_numbers_and_floats_for_counts_are_taken(script):
    numbers = {"seed": np.int64(3), "learning_rate": np.float64(0.01), "eval_episodes": 3e0}
    assert len(script.train(brief(script, **numbers, **PAID)).eval_returns) == 3
    assert read("run/policy.pt")["args"]["seed"] == 3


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


@over(Q_LEARNERS)
def test_the_textbook_flags_train(script):
    flags = {"optimizer": "rmsprop", "loss": "huber", "layer_norm": False, "normalize_obs": False}
    result = script.train(small(script, n_step=1, gamma=1, tau=1, anneal_lr=False, **flags))
    assert {row["learning_rate"] for row in log_rows(result.run_dir)} == {script.Args.learning_rate}
    assert not read(result.run_dir / "checkpoint.pt")["parts"]["optimizer"]["mean"].any()


@pytest.mark.slow
@over(ALL)
def test_help_starts_with_the_env_and_explains_the_flags(script, capsys):
    with pytest.raises(SystemExit, match="0"):
        script.main(["--help"])
    out = capsys.readouterr().out
    assert out.index("--env-id") < out.index("--learning-rate") and "seeds all randomness" in out


@over(EACH_RUN)
def test_a_leading_tilde_is_the_home_folder(script, quick, demos, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    shutil.move(demos, home)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    flags = {"demos": "~/demos.npz", "total_timesteps": 32, "epochs": 1, "batch_size": 200}
    first = script.train(quick(run_dir="~/run", max_episode_steps=5, **flags))
    assert script.train(script.Args(resume="~/run")).run_dir == home / "run"
    assert script.play(script.Args(evaluate="~/run/policy.pt")) == first.eval_returns
    assert script.load_policy("~/run/policy.pt")([0, 0, 0, 0]) in (0, 1)
    script.train(quick(init_from="~/run/policy.pt", run_dir="~/next", **flags))
    assert (home / "next" / "result.json").exists() and not Path("~").exists()


@over(EACH_RUN)
def test_a_run_may_be_named_by_its_folder_or_its_file(script):
    steps = script.train(brief(script, **PAID)).steps
    assert script.main(words(script.Args(resume="run/checkpoint.pt", **longer(script)))) == 0
    assert read_json("run/result.json")["steps"] > steps
    for name in ("run", "run/policy.pt", "run/checkpoint.pt"):
        assert script.play(script.Args(evaluate=name)) == WHOLE
