"""A saved policy: loading it, calling it and exporting it."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from scripts import EACH_FAMILY, EACH_RUN, over, read, refusal
from torch.testing import assert_close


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


@over(EACH_FAMILY)
def test_a_policy_checks_its_input(script, quick):
    policy = script.train(quick()).policy
    for obs, mask, cause in [
        ([0, 0], None, "shape"),
        ([0, 0, 0, float("nan")], None, "NaN"),
        ([0, 0, 0, 0], [0, 0], "no action"),
    ]:
        with pytest.raises(ValueError, match=cause):
            policy(obs, mask)


@over(["ppo", "dueling_noisy_dqn"])
def test_an_agent_exports(script, quick):
    policy = script.train(quick()).policy
    example, other = (policy.spaces.encode(np.random.randn(n, 4), None, (n,)) for n in (2, 5))
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(
        policy.agent, (example,), dynamic_shapes=[script.Obs(*[batch] * 3)]
    )
    assert_close(program.module()(other), policy.agent(other))
