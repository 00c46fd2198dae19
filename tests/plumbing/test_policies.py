"""A saved policy: loading it and calling it."""

import os
import shutil
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_envs import PAID, Paid, brief, fit
from scripts import EACH_FAMILY, EACH_NETWORK, EACH_RUN, over, read, refusal
from toy_envs import Sign


def flip_a_bit(path):
    with zipfile.ZipFile(path) as archive:
        weights = archive.read(max(archive.infolist(), key=lambda info: info.file_size))
    content = bytearray(path.read_bytes())
    content[content.index(weights) + 5] ^= 1
    path.write_bytes(content)


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@over(EACH_RUN)
def test_bad_files_are_named(script, capsys):
    path = script.train(brief(script, **PAID)).run_dir / "checkpoint.pt"
    good, saved = path.read_bytes(), read(path)
    for spoil, cause in [
        (lambda: path.write_bytes(b""), path.name),
        (lambda: path.write_bytes(good[: len(good) // 2]), "cut short"),
        (lambda: path.write_text("step,return\n"), path.name),
        (lambda: torch.save(saved["weights"], path), path.name),
        (lambda: torch.save(RunsCode(), path), path.name),
        (lambda: flip_a_bit(path), "damaged"),
        (lambda: torch.save(saved | {"algorithm": "sarsa"}, path), "sarsa"),
        (lambda: torch.save(saved | {"format_version": 99}, path), "format_version"),
    ]:
        path.write_bytes(good)
        spoil()
        assert cause in refusal(script, capsys, "--resume", "run")
        with pytest.raises(script.InputError, match=cause):
            script.load_policy(path)
    assert not Path("ran").exists()


@over(EACH_FAMILY)
def test_a_policy_checks_its_input(script):
    policy = fit(script, Paid).policy
    for obs, mask, cause in [
        ([0, 0], None, "shape"),
        ([0, 0, float("nan")], None, "NaN"),
        ([0, 0, 0], [0, 0, 0], "mask"),
        ([0, 0, 0], [1, 1], "mask"),
    ]:
        with pytest.raises(script.InputError, match=cause):
            policy(obs, mask)


@over(EACH_NETWORK)
def test_a_policy_carries_its_input_scaling_and_needs_no_other_file(script):
    x = np.random.default_rng(0).normal(size=(200, 1))
    np.savez("sign.npz", observations=100 * x + 1000, actions=(x > 0).astype(int))
    flags = {"total_timesteps": 640, "num_envs": 32, "num_steps": 2, "learning_rate": 0.02}
    fit(script, partial(Sign, 100, 1000), demos="sign.npz", run_dir="run", **flags)
    shutil.move("run/policy.pt", "mine.pt")
    shutil.rmtree("run")
    policy = script.load_policy("mine.pt")
    assert [policy([x]) for x in (800, 900, 1100, 1200)] == [0, 0, 1, 1]
