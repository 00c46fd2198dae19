"""Bad flags and bad files get exit status 2 and a line that says what is wrong."""

import os
import zipfile
from pathlib import Path

import pytest
import torch
from scripts import ALL, LEARNERS, Q_LEARNERS, over, read, refusal, small, words

import dqn
import ppo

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


@over(ALL)
def test_bad_flags(script, quick, capsys):
    for line, cause in BAD_FLAGS:
        assert cause in refusal(script, capsys, *words(quick()), *line), line
    assert not Path("runs").exists()


@over(LEARNERS)
def test_gamma_is_checked_from_the_shell_and_from_python(script, capsys):
    assert "--gamma" in refusal(script, capsys, "--gamma", 2)
    with pytest.raises(ValueError, match="--gamma"):
        script.Args(gamma=2)
    assert script.Args(gamma=1).gamma == 1
    assert "--eval-episodes" in refusal(script, capsys, "--target-return", 9, "--eval-episodes", 0)


@over(Q_LEARNERS)
def test_replay_sizes_are_checked(script, capsys):
    assert "--buffer-size" in refusal(script, capsys, "--batch-size", 200, "--buffer-size", 100)
    message = refusal(script, capsys, "--buffer-size", "1e12")
    assert "--buffer-size" in message and "32,000.0 GB" in message


@over(ALL)
def test_cuda_with_no_gpu(script, quick, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no GPU" in refusal(script, capsys, *words(quick(device="cuda")))


@over(ALL)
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


def flip_a_bit(path):
    with zipfile.ZipFile(path) as archive:
        weights = archive.read(max(archive.infolist(), key=lambda info: info.file_size))
    content = bytearray(path.read_bytes())
    content[content.index(weights) + 5] ^= 1
    path.write_bytes(content)


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@over(ALL)
def test_bad_files_are_named(script, quick, capsys):
    path = script.train(quick(run_dir="run")).run_dir / "checkpoint.pt"
    good, saved = path.read_bytes(), read(path)
    for spoil, cause in [
        (lambda: path.write_bytes(b""), "empty"),
        (lambda: path.write_bytes(good[: len(good) // 2]), "cut short"),
        (lambda: path.write_text("step,return\n"), "not a policy"),
        (lambda: torch.save(saved["weights"], path), "not a policy"),
        (lambda: torch.save(RunsCode(), path), "not a policy"),
        (lambda: flip_a_bit(path), "damaged"),
        (lambda: torch.save(saved | {"algorithm": "sarsa"}, path), "sarsa"),
        (lambda: torch.save(saved | {"format_version": 2}, path), "format_version 2"),
    ]:
        path.write_bytes(good)
        spoil()
        assert cause in refusal(script, capsys, "--resume", "run")
        with pytest.raises(ValueError, match=cause):
            script.load_policy(path)
    assert not Path("ran").exists()


def test_init_from_another_family_is_refused(capsys):
    policy = dqn.train(small(dqn)).run_dir / "policy.pt"
    assert "cannot build" in refusal(ppo, capsys, "--init-from", policy)


@over(ALL)
def test_a_policy_checks_its_input(script, quick):
    policy = script.train(quick()).policy
    for obs, mask, cause in [
        ([0, 0], None, "shape"),
        ([0, 0, 0, float("nan")], None, "NaN"),
        ([0, 0, 0, 0], [0, 0], "no action"),
    ]:
        with pytest.raises(ValueError, match=cause):
            policy(obs, mask)
