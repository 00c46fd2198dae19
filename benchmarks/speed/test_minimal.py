"""Throughput of the minimal scripts' replay and updates: `pytest benchmarks`."""

import copy
import importlib

import gymnasium as gym
import pytest
import torch
from test_throughput import device, measure  # noqa: F401 (fixtures)

from benchmarks.base.script import SCRIPTS
from minimal import dqn

# ruff: noqa: F811 (each test names those fixtures)


def new_agent(script, args):
    env = script.adapt(gym.make(args.env_id))
    agent = script.Agent(env, args.sigma0) if hasattr(args, "sigma0") else script.Agent(env)
    return agent.to(args.device)


def full_replay(capacity, device):
    """A replay in which every row has been written, and one more step for it."""
    args = dqn.Args(device=device.type)
    step = next(dqn.play(new_agent(dqn, args), args))
    replay = dqn.Replay(capacity)
    while replay.added < capacity:
        replay.add(step)
    return replay, step


@pytest.mark.parametrize("capacity", [20_000, 1_000_000])
def test_minimal_replay_add(capacity, device, measure):
    replay, step = full_replay(capacity, device)
    before = replay.added
    measure(lambda: replay.add(step), len(step.obs))
    assert replay.added > before


@pytest.mark.parametrize("capacity", [20_000, 1_000_000])
def test_minimal_replay_sample(capacity, device, measure):
    replay, _ = full_replay(capacity, device)
    batch = measure(lambda: replay.sample(128), 128)
    assert batch.reward.sum() == 128 and batch.obs.device.type == device.type


def one_update(name, script, agent, optimizer, args):
    """An update at the script's default size, with its targets, and its number of rows."""
    if name == "bc":
        obs = torch.randn(args.batch_size, 4, device=args.device)
        batch = script.Batch(obs, agent.policy(obs).sample().float())
        return lambda: script.update(agent, optimizer, batch), args.batch_size
    if name == "reinforce":
        envs = gym.make_vec(args.env_id, args.num_envs, "sync", wrappers=[script.adapt])
        envs.reset(seed=1)
        episodes = script.play(agent, envs, args.device)
        return lambda: script.update(agent, optimizer, episodes, args), int(episodes.real.sum())
    if name in ("vpg", "ppo"):
        rollout = next(script.play(agent, args))
        return lambda: script.update(agent, optimizer, rollout, args), rollout.reward.numel()
    batch = full_replay(1000, torch.device(args.device))[0].sample(args.batch_size)
    networks = [copy.deepcopy(agent)] if name == "dqn" else [agent, copy.deepcopy(agent)]

    def update():
        script.update(agent, optimizer, batch, script.td_target(*networks, batch, args.gamma))

    return update, args.batch_size


@pytest.mark.parametrize("name", SCRIPTS)
def test_minimal_update(name, device, measure):
    script = importlib.import_module(f"minimal.{name}")
    args = script.Args(device=device.type, **{"demos": ""} if name == "bc" else {})
    agent = new_agent(script, args)
    before = torch.nn.utils.parameters_to_vector(agent.parameters())
    # A tiny rate, so that thousands of steps on one batch do not drive the weights to extremes.
    optimizer = torch.optim.Adam(agent.parameters(), 1e-7, fused=True)
    measure(*one_update(name, script, agent, optimizer, args))
    after = torch.nn.utils.parameters_to_vector(agent.parameters())
    assert after.isfinite().all() and not torch.equal(before, after)
