"""docs/demonstrations.md runs as written, from a table to an exported policy."""

import csv
import importlib
import re
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scripts import ROOT

import ppo

PAGE = (ROOT / "docs/demonstrations.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
def test_the_towers_log_is_cloned_tuned_judged_and_exported(monkeypatch, tmp_path, capsys):
    for package in ("pandas", "openpyxl", "pyarrow", "onnxscript"):
        pytest.importorskip(package)
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.syspath_prepend(tmp_path)
    (source,) = blocks("python")
    Path("tower.py").write_text(source)
    first, *lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    assert first == "python tower.py"
    importlib.import_module("tower").keep_a_log()
    for line in lines:
        _, program, *flags = shlex.split(line.replace("python -m", "python"))
        assert importlib.import_module(program.removesuffix(".py")).main(flags) == 0, line
    assert capsys.readouterr().out.startswith(blocks("text")[0])

    with open("results/tower/episodes.csv") as file:
        returns = [float(row["return"]) for row in csv.DictReader(file)]
    rule, clone, tuned = np.reshape(returns, (3, 50)).mean(axis=1)
    assert f"| {rule:.1f} " in PAGE
    assert clone == pytest.approx(rule, rel=0.03) and tuned > rule + 10

    session = onnxruntime.InferenceSession("tower.onnx")
    policy, env = ppo.load_policy("runs/tuned/policy.pt"), gym.make("Tower-v0")
    obs, over = env.reset(seed=0)[0], False
    while not over:
        (actions,) = session.run(["action"], {key: value[None] for key, value in obs.items()})
        assert actions[0] == policy(obs)
        obs, _, _, over, _ = env.step(actions[0])
