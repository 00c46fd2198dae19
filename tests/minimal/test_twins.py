"""Each minimal script against its complete twin: the same weights and batch give the same numbers.

Both sides take plain gradient steps here, so later steps of an update are compared too.
"""

import importlib
from dataclasses import fields

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from minimal_scripts import each, name_of, new_agent, td_target, tiny, toy
from scripts import Q_LEARNERS, spy
from torch import nn
from torch.testing import assert_close
from toy_envs import Toy

RATE = 0.05
# What the complete scripts add is switched off, and what the two share is spelled out.
MATCHING = {"normalize_obs": False, "scale_rewards": False, "hidden_sizes": (64, 64)}
MATCHING |= {"layer_norm": True, "n_step": 1, "loss": "mse", "weight_decay": 0.0, "vf_coef": 1.0}
MATCHING |= {"target_kl": None, "gamma": 0.9, "gae_lambda": 0.8, "clip_coef": 0.1, "sigma0": 0.5}
MATCHING |= {"update_epochs": 4, "num_minibatches": 1, "critic_steps": 3, "ent_coef": 0.1}

# The complete scripts measure Box actions from -1 to 1, which here are the env's own units.
actions = pytest.mark.parametrize("space", [Discrete(3), Box(-1, 1, (3,))], ids=["discrete", "box"])


class Wander(Toy):
    """Random observations and rewards. Episodes end by termination, by time limit, and by both."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, action_space):
        self.action_space = action_space

    def observe(self):
        return self.np_random.normal(size=2).astype(np.float32)

    def outcome(self, action):
        return self.np_random.normal(), self.np_random.random() < 0.25


def weights_of(agent):
    """The parameters in one order for both texts: actor, critic and the rest, each by layer."""
    named = []
    for key, module in agent.named_modules():
        own = list(module.parameters(recurse=False))
        if hasattr(module, "sigma_weight"):
            own = [*module.mu.parameters(), *own]
        named += [(key, x) for x in own if not any(x is seen for _, seen in named)]
    named.sort(key=lambda pair: ("actor" not in pair[0], "critic" not in pair[0]))
    return [weight for _, weight in named]


class Pair:
    """A minimal agent and a complete one with the same weights, and the steps that each takes."""

    def __init__(self, script, space, monkeypatch, **flags):
        self.twin = importlib.import_module(name_of(script))
        flags = MATCHING | flags
        self.args = tiny(script, env_id=toy(Wander, 3, action_space=space), num_envs=6, **flags)
        known = {field.name for field in fields(self.twin.Args)}
        self.twin_args = self.twin.Args(**{key: flags[key] for key in flags.keys() & known})
        self.script = script
        self.spaces = self.twin.spaces_of(Wander.observation_space, space, self.twin_args)
        self.agent, self.twin_agent = self.new_agents()

        self.optimizer = torch.optim.SGD(self.agent.parameters(), RATE)
        self.optimizer.register_step_pre_hook(self.note_gradient)
        self.backward_calls = spy(monkeypatch, torch.Tensor, "backward")
        self.gradients, self.twin_losses, self.twin_gradients = [], [], []

    def new_agents(self):
        agent = new_agent(self.script, self.args)
        twin_agent = self.twin.Agent(self.twin_args, self.spaces)
        if hasattr(twin_agent, "value_stream"):  # the minimal script's streams share their layers
            twin_agent.net.extend(twin_agent.value_stream)
            del twin_agent.value_stream[:], twin_agent.advantage_stream[:]
        # By design, the minimal DQNs have ELU for ReLU, and the other four add LayerNorm.
        for key, layer in list(agent.named_modules()):
            if isinstance(layer, nn.ELU):
                agent.set_submodule(key, nn.ReLU())
            if isinstance(layer, nn.LayerNorm) and hasattr(agent, "actor"):
                agent.set_submodule(key, nn.Identity())
        for ours, theirs in zip(weights_of(agent), weights_of(twin_agent), strict=True):
            assert ours.shape == theirs.shape
            ours.data += 0.02 * torch.randn_like(ours)  # so that none is left at 0 or 1
            theirs.data = ours.data.clone()
        return agent, twin_agent

    def encode(self, obs):
        rows = obs.reshape(-1, 2).numpy()
        return self.spaces.encode([rows], ())

    def action(self, action):
        """The complete scripts keep a discrete action as an integer."""
        return action.reshape(-1, 1).long() if self.spaces.action.sizes else action.reshape(-1, 3)

    def note_gradient(self, *_):
        parts = [0 * x if x.grad is None else x.grad for x in weights_of(self.agent)]
        self.gradients.append(nn.utils.parameters_to_vector(parts).detach())

    # The pair stands in for the complete script's optimiser.
    weights = torch.zeros(1)

    def minimize(self, loss, rate):
        weights = weights_of(self.twin_agent)
        parts = torch.autograd.grad(loss, weights, materialize_grads=True)
        self.twin_losses.append(loss.detach())
        self.twin_gradients.append(nn.utils.parameters_to_vector(parts))
        for weight, part in zip(weights, parts, strict=True):
            weight.data -= RATE * part

    def check(self, steps, factor=1.0):
        losses = [given[0].detach() for given, _ in self.backward_calls]
        assert len(losses) == steps and all(x.norm() > 0.01 for x in self.gradients)
        tolerance = {"rtol": 1e-4, "atol": 1e-5}
        assert_close([factor * x for x in losses], self.twin_losses, **tolerance)
        assert_close([factor * x for x in self.gradients], self.twin_gradients, **tolerance)


@each(["reinforce"])
@actions
def test_reinforce(script, space, monkeypatch):
    pair = Pair(script, space, monkeypatch, ent_coef=0.0)
    envs = gym.make_vec(pair.args.env_id, 6, "sync", wrappers=[script.adapt])
    envs.reset(seed=0)
    rollout = script.play(pair.agent, envs, "cpu")
    real = rollout.real == 1
    assert not real.all()
    ended = ~torch.cat([real[1:], torch.zeros_like(real[:1])])
    returns = pair.twin.discounted_returns(rollout.reward, ended, 0.9)
    weight = pair.twin.subtract_baseline(returns, real)[real]

    # By design, the complete script scales advantages to size 1,
    advantage = script.advantages(rollout, 0.9)[real]
    spread = advantage.std(correction=0)
    assert_close(advantage / spread, weight)

    batch = pair.twin.Batch(
        pair.encode(rollout.obs[real]), pair.action(rollout.action[real]), weight
    )
    pair.twin.update(pair.twin_agent, pair, batch, pair.twin_args, RATE)
    script.update(pair.agent, pair.optimizer, rollout, pair.args)
    # and it takes the mean over steps, where the minimal one takes the mean over episodes.
    pair.check(steps=1, factor=6 / real.sum() / spread)


@torch.no_grad()
def twin_advantages(pair, rollout):
    """By design, the complete scripts keep the step that resets an env, so it is put back in."""
    columns = []
    for env in range(rollout.reward.shape[1]):
        seen, steps = [], []
        for obs, _, reward, next_obs, terminated, ended in zip(
            *(part[:, env] for part in rollout), strict=True
        ):
            seen.append(obs)
            steps.append((reward, terminated, ended, 1))
            if ended:
                seen.append(next_obs)
                steps.append((0, 0, 0, 0))
        seen.append(rollout.next_obs[-1, env])
        value = twin_value(pair, torch.stack(seen))[:, None]
        reward, terminated, ended, real = torch.tensor(steps).T[:, :, None]
        advantage = pair.twin.gae(reward, value, terminated == 1, ended == 1, 0.9, 0.8)
        columns.append(advantage[real == 1])
    return torch.stack(columns, dim=1)


def twin_value(pair, obs):
    return pair.twin_agent.critic(pair.twin_agent.encoder(pair.encode(obs))).detach()


@each(["vpg", "ppo"])
@actions
def test_actor_critics(script, space, monkeypatch):
    pair = Pair(script, space, monkeypatch)
    rollout = next(script.play(pair.agent, pair.args))
    assert 0 < rollout.terminated.sum() < rollout.ended.sum()
    advantage = twin_advantages(pair, rollout)
    assert_close(script.advantages(pair.agent, rollout, pair.args), advantage)

    agent, obs, action = pair.twin_agent, pair.encode(rollout.obs), pair.action(rollout.action)
    targets = (advantage.flatten(), advantage.flatten() + twin_value(pair, rollout.obs))
    if name_of(script) == "vpg":
        batch = pair.twin.Batch(obs, action, *targets)
        pair.twin.update(agent, pair, pair, batch, pair.twin_args, RATE)
    else:
        log_prob, _ = agent.head.score(agent.actor(agent.encoder(obs)), obs.mask, action)
        batch = pair.twin.Batch(obs, action, log_prob.detach(), *targets)
        logged = pair.twin.update(agent, pair, batch, pair.twin_args, RATE)
        assert logged["clip_fraction"] > 0, "the clip never came into play"

    script.update(pair.agent, pair.optimizer, rollout, pair.args)
    pair.check(steps=4)


def replay_noise(monkeypatch, seed):
    """Make torch.randn deal out the same numbers from the start, and the same ones to each row."""
    numbers = iter(np.random.default_rng(seed).normal(size=1000))

    def randn(*shape, **_):
        return torch.tensor([next(numbers) for _ in range(shape[-1])]).float().expand(shape)

    monkeypatch.setattr(torch, "randn", randn)


@each(Q_LEARNERS)
def test_q_learners(script, monkeypatch):
    pair = Pair(script, Discrete(3), monkeypatch)
    target, twin_target = pair.new_agents()
    if "noisy" in script.__name__:  # by design, only the minimal one draws once for each pass
        for network in (pair.twin_agent, twin_target):
            network.forward = lambda obs, noisy=True, forward=network.forward: forward(obs, True)
        for seed, networks in enumerate([(pair.agent, pair.twin_agent), (target, twin_target)]):
            for network in networks:
                network.register_forward_pre_hook(lambda *_, x=seed: replay_noise(monkeypatch, x))
    transitions = script.play(pair.agent, pair.args)
    steps = [next(transitions) for _ in range(8)]
    batch = script.Batch(*map(torch.cat, zip(*steps, strict=True)))
    assert 0 < batch.terminated.mean() < 1

    goal = td_target(script, pair.agent, target, batch, 0.9)
    script.update(pair.agent, pair.optimizer, batch, goal)

    twin_batch = {
        "obs": pair.encode(batch.obs),
        "action": pair.action(batch.action).flatten(),
        "reward": batch.reward,
        "discount": 0.9 * (1 - batch.terminated),
        "next_obs": pair.encode(batch.next_obs),
    }
    pair.twin.update(pair.twin_agent, twin_target, pair, twin_batch, pair.twin_args, RATE)
    pair.check(steps=1)


@each(["bc"])
@actions
def test_cloning(script, space, monkeypatch):
    pair = Pair(script, space, monkeypatch)
    space.seed(0)
    obs = torch.randn(32, 2)
    action = torch.tensor(np.array([space.sample() for _ in obs])).float()
    for _ in range(2):
        script.update(pair.agent, pair.optimizer, script.Batch(obs, action))
        batch = pair.twin.Batch(pair.encode(obs), pair.action(action))
        pair.twin.update(pair.twin_agent, pair, batch, pair.twin_args)
    pair.check(steps=2)
