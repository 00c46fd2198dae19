"""Throughput of the minimal scripts' replay and updates: `pytest benchmarks`."""

# mypy: allow-untyped-defs

import copy

import gymnasium as gym
import pytest
import torch

from ..base.script import SCRIPTS, import_script

dqn = import_script("minimal/dqn")


def new_agent(script, args):
    env = script.adapt(gym.make(args.env_id))
    agent = script.Agent(env, args.sigma0) if hasattr(args, "sigma0") else script.Agent(env)
    return agent.to(args.device)


def full_replay(capacity, device):
    """A replay in which every row has been written, and one more step for it."""
    args = dqn.Args(device=device)
    step = next(dqn.play(new_agent(dqn, args), args))
    replay = dqn.Replay(capacity)
    while replay.added < capacity:
        replay.add(step)
    return replay, step


def test_minimal_replay_add(device, measure):
    replay, step = full_replay(100_000, device)
    before = replay.added
    measure("minimal/dqn replay, add", "vectors", len(step.obs), lambda: replay.add(step))
    assert replay.added > before


def test_minimal_replay_sample(device, measure):
    replay, _ = full_replay(100_000, device)
    batch = measure("minimal/dqn replay, sample", "vectors", 128, lambda: replay.sample(128))
    assert batch.reward.sum() == 128 and batch.obs.device.type == device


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
        if name == "ppo":  # one gradient step, as in the other rows
            share = args.num_steps // args.num_minibatches
            rollout = script.Rollout(*(part[:share] for part in rollout))
            args.update_epochs = args.num_minibatches = 1
        return lambda: script.update(agent, optimizer, rollout, args), rollout.reward.numel()
    batch = full_replay(1000, args.device)[0].sample(args.batch_size)
    networks = [copy.deepcopy(agent)] if name == "dqn" else [agent, copy.deepcopy(agent)]

    def update():
        script.update(agent, optimizer, batch, script.td_target(*networks, batch, args.gamma))

    return update, args.batch_size


@pytest.mark.parametrize("name", SCRIPTS)
def test_minimal_update(name, device, measure):
    script = import_script(f"minimal/{name}")
    args = script.Args(device=device, **{"demos": ""} if name == "bc" else {})
    agent = new_agent(script, args)
    before = torch.nn.utils.parameters_to_vector(agent.parameters())
    # A tiny rate, so that thousands of steps on one batch do not drive the weights to extremes.
    optimizer = torch.optim.Adam(agent.parameters(), 1e-7, fused=True)
    update, rows = one_update(name, script, agent, optimizer, args)
    measure(f"minimal/{name} update", "vectors", rows, update)
    after = torch.nn.utils.parameters_to_vector(agent.parameters())
    assert after.isfinite().all() and not torch.equal(before, after)
