"""docs/applied.md runs as written, from an env and a rule to an exported policy."""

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

PAGE = (ROOT / "docs/applied.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
def test_the_bakery_is_checked_trained_judged_and_exported(monkeypatch, tmp_path, capsys):
    pytest.importorskip("onnxscript")
    monkeypatch.syspath_prepend(tmp_path)
    (source,) = blocks("python")
    Path("bakery.py").write_text(source)
    for line in "".join(blocks("sh")).replace("\\\n", "").splitlines():
        _, program, *flags = shlex.split(line.replace("python -m", "python"))
        assert importlib.import_module(program.removesuffix(".py")).main(flags) == 0, line
    assert blocks("text")[-1].splitlines()[1:] == capsys.readouterr().out.splitlines()[-4:]
    assert Path("runs/bakery/report.png").exists()

    with open("results/bakery/episodes.csv") as file:
        returns = [float(row["return"]) for row in csv.DictReader(file)]
    rule, policy, at_random = np.reshape(returns, (3, 50)).mean(axis=1)
    assert f"| {rule:.1f} " in PAGE and policy > rule + 60 and rule > at_random

    import onnxruntime

    obs, _ = gym.make("Bakery-v0").reset(seed=0)
    feed = {key: np.array([value]) for key, value in obs.items()}
    (orders,) = onnxruntime.InferenceSession("bakery.onnx").run(["action"], feed)
    assert orders[0] == pytest.approx(ppo.load_policy("runs/bakery/best.pt")(obs), abs=0.01)
