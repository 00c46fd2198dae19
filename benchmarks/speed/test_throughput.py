"""Throughput of the scripts' own classes and functions: `pytest benchmarks`."""

import copy
import importlib
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import dqn
from benchmarks.base.script import SCRIPTS

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
SPACES = {"vector": Box(-1, 1, (4,)), "frames": Box(0, 255, (4, 84, 84), np.uint8)}
REPLAYS = [("vector", 100_000), ("vector", 1_000_000), ("frames", 5_000), ("frames", 50_000)]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch.device(request.param)


@pytest.fixture
def measure(benchmark, device):
    """Times work, with the GPU's share of it, and notes the items per second."""

    def run(work, items):
        def finished():
            result = work()
            if device.type == "cuda":
                torch.cuda.synchronize()
            return result

        finished()
        result = benchmark(finished)
        if benchmark.stats:
            benchmark.extra_info["items_per_second"] = items / benchmark.stats["median"]
        return result

    return run


@pytest.fixture
def cartpole(device):
    """Gives a script's default Args, its envs and a new agent."""

    def make(script):
        args = script.Args(env_id="CartPole-v1")
        envs = script.Envs(args, None, args.num_envs, cleanup)
        envs.device = device
        envs.reset((1,))
        return args, envs, script.Agent(args, envs.spaces).to(device)

    with ExitStack() as cleanup:
        yield make


def full_replay(kind, capacity, device):
    """A replay in which every slot has been written, and one more step for it."""
    args = dqn.Args(buffer_size=capacity, batch_size=128 if kind == "vector" else 32)
    spaces, count = dqn.Spaces.of(SPACES[kind], Discrete(2)), args.num_envs
    obs = spaces.encode([SPACES[kind].sample()] * count, None, (count,)).to(device)
    never = np.zeros(count, bool)
    step = (
        torch.zeros(count, dtype=torch.long, device=device),
        dqn.Step(obs, np.ones(count), never, never, ~never),
    )
    replay = dqn.Replay(args, spaces, device)
    replay.see(obs)
    while replay.written <= replay.size:
        replay.add(*step)
    return replay, step


@pytest.mark.parametrize(("kind", "capacity"), REPLAYS)
def test_replay_add(kind, capacity, device, measure):
    replay, step = full_replay(kind, capacity, device)
    before = replay.written
    measure(lambda: replay.add(*step), replay.stride)
    assert replay.written > before


@pytest.mark.parametrize(("kind", "capacity"), REPLAYS)
def test_replay_sample(kind, capacity, device, measure):
    replay, _ = full_replay(kind, capacity, device)
    batch = measure(replay.sample, replay.args.batch_size)
    assert batch.reward.min() >= 1 and batch.obs.image.device.type == device.type


@pytest.mark.parametrize("name", SCRIPTS)
def test_update(name, cartpole, device, measure):
    script = importlib.import_module(name)
    args, envs, agent = cartpole(script)
    # A tiny rate, so that thousands of steps on one batch do not drive the weights to extremes.
    parts = [script.Adam(agent.parameters(), 1e-8, args.max_grad_norm)]
    if name == "ppo":
        parts = [script.BoostedAdam(agent, script.Args(learning_rate=1e-8))]
    if name == "vpg":
        policy = [p for key, p in agent.named_parameters() if not key.startswith("critic.")]
        parts = [script.Adam(x, 1e-8, 0.5) for x in (policy, agent.critic.parameters())]
    if hasattr(script, "collect"):
        batch = script.collect(agent, envs, args)
    elif name == "bc":
        obs = envs.obs.rows(torch.randint(envs.count, (args.batch_size,), device=device))
        batch = script.Batch(obs, agent.act(obs, explore=True))
    else:
        batch, parts = (
            full_replay("vector", 1000, device)[0].sample(),
            [copy.deepcopy(agent), *parts],
        )
    losses = measure(lambda: script.update(agent, *parts, batch, args), len(batch.action))
    assert all(x.isfinite() for x in ([losses] if name == "bc" else losses.values()))


@pytest.mark.parametrize("name", ["vpg", "ppo"])
def test_collect(name, cartpole, measure):
    script = importlib.import_module(name)
    args, envs, agent = cartpole(script)
    batch = measure(lambda: script.collect(agent, envs, args), args.num_envs * args.num_steps)
    assert len(batch.action) > 0.9 * args.num_envs * args.num_steps


def test_replay_batches(device, measure):
    replay, _ = full_replay("vector", 100_000, device)
    batches = replay.batches()
    drawn = measure(lambda: [next(batches) for _ in range(8)], 8 * replay.args.batch_size)
    assert all(len(batch.action) == replay.args.batch_size for batch in drawn)


@pytest.mark.parametrize("name", ["dqn", "dueling_noisy_dqn"])
def test_explore(name, cartpole, device, measure):
    script = importlib.import_module(name)
    args, envs, agent = cartpole(script)
    args.total_timesteps = 10**12
    replay = script.Replay(args, envs.spaces, device)
    replay.see(envs.obs)
    measure(lambda: script.explore(agent, envs, replay, args), args.train_frequency)
    assert replay.real.any()


@pytest.mark.parametrize(
    ("env_id", "mode"),
    [
        ("CartPole-v1", "auto"),
        ("CartPole-v1", "sync"),
        ("benchmarks.pool:Pool/CartPole-v1", "auto"),
    ],
    ids=["native", "in turn", "EnvPool"],
)
def test_env_steps(env_id, mode, device, measure):
    if "Pool/" in env_id:
        pytest.importorskip("envpool")
    args = dqn.Args(env_id=env_id, vector_mode=mode)
    with ExitStack() as cleanup:
        envs = dqn.Envs(args, None, args.num_envs, cleanup)
        envs.device = device
        envs.reset((1,))
        action = torch.zeros(envs.count, dtype=torch.long, device=device)
        step = measure(lambda: envs.step(action), envs.count)
    assert envs.steps and step.obs.vector.device.type == device.type
