"""Throughput of the complete scripts' own functions, with the arguments that training gives."""

# mypy: allow-untyped-defs

import importlib.util
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch

from ..base.script import SCRIPTS, import_script
from .peer_runs import Frames

KINDS = ["vectors", "frames"]
# The defaults suit vectors. On frames the batches are smaller, as they usually are on Atari.
ON_FRAMES = {"num_envs": 8, "batch_size": 32, "learning_starts": 200}


class Caught(BaseException):
    """Ends a run once what it was started for is done."""


def frames():
    return gym.wrappers.TimeLimit(Frames(), 32)


@pytest.fixture
def during(device, tmp_path):
    """Trains a script up to its first call of a function, and lets action take those arguments."""

    def run(name, function, kind, action, **flags):
        script = import_script(name)
        env_fn = frames if kind == "frames" else None
        # A tiny rate, so that thousands of steps on one batch do not drive the weights to extremes.
        flags = {"env_id": "CartPole-v1", "learning_rate": 1e-7, "threads": 1} | flags
        flags = (ON_FRAMES if env_fn else {}) | flags | {"device": device, "run_dir": tmp_path}
        if name == "bc":
            obs = Frames.frames if env_fn else np.random.default_rng(0).normal(size=(16, 4))
            flags["demos"] = tmp_path / "demos.npz"
            np.savez(flags["demos"], observations=obs.repeat(8, axis=0), actions=np.arange(128) % 2)
        known = script.Args.__annotations__
        original = getattr(script, function)

        def catch(*arguments):
            action(original, *arguments)
            raise Caught

        with patch.object(script, function, catch), pytest.raises(Caught):
            script.train(script.Args(**{k: x for k, x in flags.items() if k in known}), env_fn)

    return run


def weights(agent):
    return torch.nn.utils.parameters_to_vector(agent.parameters()).detach().clone()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", SCRIPTS)
def test_update(name, kind, during, measure):
    """One gradient step. That of vpg.py includes its critic's few."""

    def action(step, agent, *rest):
        (batch,) = [x for x in rest if isinstance(x, tuple | dict)]
        rows = len(batch["action"] if isinstance(batch, dict) else batch.action)
        before = weights(agent)
        measure(f"{name} update", kind, rows, lambda: step(agent, *rest))
        assert weights(agent).isfinite().all() and not torch.equal(weights(agent), before)

    during(name, "learn" if name == "ppo" else "update", kind, action)


@pytest.mark.parametrize(
    ("kind", "capacity"), [("vectors", 100_000), ("vectors", 1_000_000), ("frames", 10_000)]
)
@pytest.mark.parametrize("work", ["add", "sample"])
def test_replay(work, kind, capacity, during, measure):
    """On a replay in which every slot has been written."""

    def action(explore, agent, envs, replay):
        count, batch_size = len(envs.obs.mask), replay.args.batch_size
        never = np.zeros(count, bool)
        step = {"action": np.zeros(count, int), "reward": np.ones(count)}
        step |= {"terminated": never, "real": ~never, "cut": never}

        def add():
            replay.write(**step)
            replay.see(envs.obs)

        for _ in range(capacity // count + 2):
            add()
        label, before = f"replay of {capacity:,}, {work}", replay.written
        if work == "add":
            measure(label, kind, count, add)
            assert replay.written > before
        else:
            batches = replay.batches(1 if kind == "frames" else 8)  # as a run draws them
            batch = measure(label, kind, batch_size, lambda: next(batches), calls=8)
            assert len(batch["reward"]) == batch_size and batch["reward"].min() >= 1

    during("dqn", "explore", kind, action, buffer_size=capacity)


def test_collect(during, measure):
    def action(collect, agent, envs, args):
        steps = args.num_envs * args.num_steps
        batch = measure("ppo acting", "vectors", steps, lambda: collect(agent, envs, args))
        assert len(batch.action) > 0.9 * steps

    during("ppo", "collect", "vectors", action)


@pytest.mark.parametrize("name", ["dqn", "dueling_noisy_dqn"])
def test_explore(name, during, measure):
    def action(explore, agent, envs, replay):
        agent.epsilon = replay.args.end_e  # as in most of a run
        count = replay.args.num_envs
        measure(f"{name} acting", "vectors", count, lambda: explore(agent, envs, replay))
        assert replay.sample(1)["reward"] >= 1

    during(name, "explore", "vectors", action)


FORMS = {"native": {}, "in turn": {"vector_mode": "sync"}}
if importlib.util.find_spec("envpool"):
    FORMS["EnvPool"] = {"env_id": "benchmarks.pool:Pool/CartPole-v1"}


@pytest.mark.parametrize("form", FORMS)
def test_env_steps(form, during, measure):
    def action(collect, agent, envs, args):
        chosen = agent.act(envs.obs)
        measure(f"env steps, {form}", "vectors", args.num_envs, lambda: envs.step(chosen))
        assert envs.steps >= args.num_envs

    during("ppo", "collect", "vectors", action, **FORMS[form])
