"""Throughput of whole runs with default flags, and where their time goes."""

# mypy: allow-untyped-defs

import time
from contextlib import nullcontext
from statistics import mean

import pytest
import torch

from ..base.script import import_script
from .cuda_graphs import graphed

ON_A_GPU = [("cuda", False), ("cuda", True)] if torch.cuda.is_available() else []


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", metafunc.config.option.algos)


@pytest.mark.parametrize("device, graphs", [("cpu", False), *ON_A_GPU])
def test_run(name, device, graphs, record, pytestconfig, monkeypatch, tmp_path):
    """The envs' part includes making tensors, and acting storing steps and waiting for a GPU."""
    script, option = import_script(name), pytestconfig.option
    playing = "collect" if hasattr(script, "collect") else "explore"
    assert hasattr(script, playing), f"{name}: give a complete script that learns from an env"
    if graphs and playing == "collect" and not hasattr(script, "learn"):
        pytest.skip("this script learns from whole rollouts")
    spent, log = {"envs": 0.0, "acting": 0.0, "updates": 0.0}, []

    def count(part, owner, function):
        def timed(*args):
            start = time.perf_counter()
            result = original(*args)
            spent[part] += time.perf_counter() - start
            return result

        original = getattr(owner, function)
        patch.setattr(owner, function, timed)

    flags = {"env_id": option.env_id, "total_timesteps": int(option.total_timesteps)}
    flags |= {"device": device, "threads": 1, "eval_episodes": 0}
    with graphed(script) if graphs else nullcontext(), monkeypatch.context() as patch:
        count("envs", script.Envs, "step")
        count("acting", script, playing)
        count("updates", script, "update")
        if playing == "explore":
            count("updates", script.Replay, "sample")
        policy = script.train(script.Args(**flags, run_dir=tmp_path), on_log=log.append).policy
    spent["acting"] -= spent["envs"]  # which it calls
    steps, seconds = log[-1]["step"], log[-1]["seconds"]
    assert min(spent.values()) > 0 and sum(spent.values()) < seconds

    returns = script.play(script.Args(evaluate=tmp_path / "policy.pt", eval_episodes=10))
    case = ("frames" if policy.spaces.has_frames else "vectors", policy.args.num_envs)
    label = f"{name} run" + " with graphs" * graphs
    record(label, *case, steps / seconds, f"{mean(returns):.4g}")
    for part, own in spent.items():
        record(f"{label}, {part}", *case, steps / own, f"{own / seconds:.0%}")
