"""Throughput of the scripts' updates and replays, with the arguments that training gives them."""

# mypy: allow-untyped-defs

from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from ..base.script import SCRIPTS, import_script
from .peer_runs import FRAMES, Frames

# The defaults suit vectors. On frames the batches are smaller, as they usually are on Atari.
INPUTS = {
    "vectors": {"env_id": "CartPole-v1"},
    "frames": {"env_id": FRAMES, "max_episode_steps": 32, "num_envs": 8, "batch_size": 32},
}


class Caught(BaseException):
    """Ends a run once what it was started for is done."""


@pytest.fixture
def during(device, tmp_path):
    """Trains a script up to its first call of a function, and lets action take those arguments."""

    def run(script, function, kind, action, owner=None, **flags):
        demos = tmp_path / "demos.npz"
        obs = Frames.frames if kind == "frames" else np.random.default_rng(0).normal(size=(16, 4))
        np.savez(demos, observations=obs.repeat(32, axis=0), actions=np.arange(512) % 2)
        flags |= INPUTS[kind] | {"device": device, "threads": 1, "learning_starts": 200}
        flags |= {"demos": demos, "run_dir": tmp_path}
        flags["learning_rate"] = 1e-7  # so that thousands of steps on one batch stay tame
        args = script.Args(**{k: x for k, x in flags.items() if k in script.Args.__annotations__})
        original = getattr(owner or script, function)

        def catch(*arguments):
            action(original, *arguments)
            raise Caught

        with patch.object(owner or script, function, catch), pytest.raises(Caught):
            script.train(args)

    return run


@pytest.fixture
def measure(benchmark, record, device):
    """Times some work on a batch, with the GPU's share of it."""

    def run(label, kind, batch, work, calls=1):
        def finished():
            for _ in range(calls):
                work()
            if device == "cuda":
                torch.cuda.synchronize()

        benchmark(finished)
        if benchmark.stats:
            record(label, kind, batch, calls * batch / benchmark.stats["median"])

    return run


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.parametrize("kind", INPUTS)
def test_update(name, kind, during, measure):
    """One gradient step. That of vpg.py includes its critic's few."""

    def action(step, agent, *rest):
        (batch,) = [x for x in rest if isinstance(x, tuple | dict)]
        rows = len(batch["action"] if isinstance(batch, dict) else batch.action)
        before = parameters_to_vector(agent.parameters())
        measure(f"{name} update", kind, rows, lambda: step(agent, *rest))
        assert 0 < parameters_to_vector(agent.parameters()).dist(before) < np.inf

    during(import_script(name), "learn" if name == "ppo" else "update", kind, action)


@pytest.mark.parametrize("work", ["add", "sample"])
@pytest.mark.parametrize("kind, size", [("vectors", 10**5), ("vectors", 10**6), ("frames", 10**4)])
def test_replay(work, kind, size, during, measure):
    """On a replay in which every slot has been written."""

    def action(explore, agent, envs, replay):
        count = replay.args.num_envs
        never = np.zeros(count, bool)
        step = {"action": np.zeros(count, int), "reward": np.ones(count)}
        step |= {"terminated": never, "real": ~never, "cut": never}

        def add():
            replay.write(**step)
            replay.see(envs.cpu_obs)

        for _ in range(size // count + 2):
            add()
        batches = replay.batches(1 if kind == "frames" else 8)  # as a run draws them
        timed = (count, add) if work == "add" else (replay.args.batch_size, batches.__next__)
        measure(f"replay of {size:,}, {work}", kind, *timed, calls=8)
        assert next(batches)["reward"].min() >= 1

    during(import_script("dqn"), "explore", kind, action, buffer_size=size)


@pytest.mark.parametrize("name", SCRIPTS)
def test_minimal_update(name, during, measure, monkeypatch):
    """One gradient step, with its targets."""
    script, flags = import_script(f"minimal/{name}"), {}
    if name == "ppo":
        share = script.Args.num_steps // script.Args.num_minibatches
        flags = {"num_steps": share, "num_minibatches": 1, "update_epochs": 1}
    if td_target := getattr(script, "td_target", None):
        monkeypatch.setattr(script, "td_target", Mock(wraps=td_target))

    def action(update, agent, optimizer, batch, *rest):
        def step():
            last = [td_target(*script.td_target.call_args.args)] if td_target else rest
            update(agent, optimizer, batch, *last)

        rows = int(batch.real.sum()) if name == "reinforce" else batch.action.numel()
        before = parameters_to_vector(agent.parameters())
        measure(f"minimal/{name} update", "vectors", rows, step)
        assert 0 < parameters_to_vector(agent.parameters()).dist(before) < np.inf

    during(script, "update", "vectors", action, **flags)


@pytest.mark.parametrize("work", ["add", "sample"])
def test_minimal_replay(work, during, measure):
    script = import_script("minimal/dqn")

    def action(sample, replay, count):
        step = sample(replay, script.Args.num_envs)
        replay.add(sample(replay, replay.size))  # which fills it
        add, draw = (lambda: replay.add(step)), (lambda: sample(replay, count))
        timed = (len(step.obs), add) if work == "add" else (count, draw)
        measure(f"minimal/dqn replay, {work}", "vectors", *timed)
        assert draw().reward.sum() == count

    during(script, "sample", "vectors", action, owner=script.Replay)
