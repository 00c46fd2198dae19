"""The flags of the learning rule reach the weights, and are not only parsed and logged."""

from collections import defaultdict
from functools import partial

import pytest
import torch
from scripts import (
    ACTOR_CRITICS,
    ALL,
    LEARNERS,
    Q_LEARNERS,
    batches_of,
    log_rows,
    over,
    read,
    same_weights,
    small,
    spy,
)
from toy_envs import Counter, Toy

import ppo
import reinforce


@pytest.mark.parametrize(("clip_coef", "moves"), [(0.1, False), (0.3, True)])
def test_ppo_gains_nothing_from_ratios_past_the_clip(clip_coef, moves):
    args = small(ppo, clip_coef=clip_coef, ent_coef=0.0, learning_rate=1e-4)
    spaces = ppo.Spaces.of(Toy.observation_space, Toy.action_space)
    agent = ppo.Agent(args, spaces)
    obs, action = spaces.encode(torch.randn(8, 1).numpy(), None, (8,)), torch.arange(8) % 2
    with torch.no_grad():
        log_prob, _ = agent.head.score(agent.actor(agent.encoder(obs)), obs.mask, action)
    advantage = 2.0 * action - 1
    ratio = 1 + 0.15 * advantage  # each action has already moved the way that it should
    batch = ppo.Batch(obs, action, log_prob - ratio.log(), advantage, returns=advantage)

    before = torch.nn.utils.parameters_to_vector(agent.actor.parameters())
    ppo.update(agent, ppo.Adam(agent.parameters(), args.learning_rate, 0), batch, args)
    after = torch.nn.utils.parameters_to_vector(agent.actor.parameters())
    assert torch.equal(before, after) != moves


@pytest.mark.parametrize("boost", [0, 1, 6])
def test_ppos_critic_takes_steps_that_are_longer_by_its_boost(boost, monkeypatch):
    updates = spy(monkeypatch, ppo, "update")
    ppo.train(small(ppo, critic_boost=boost, eval_episodes=0))
    agent, optimizer = updates[0][0][:2]
    for history in (optimizer.mean, optimizer.square, optimizer.steps):
        history.zero_()
    before = {name: weight.clone() for name, weight in agent.named_parameters()}
    optimizer.minimize(sum(weight.sum() for weight in agent.parameters()))
    for name, weight in agent.named_parameters():
        step = optimizer.rate * (boost if name.startswith("critic") else 1)
        torch.testing.assert_close(before[name] - weight, torch.full_like(weight, step))


def test_ppo_stops_early_only_past_the_kl_limit():
    unlimited, loose, tight = (
        ppo.train(small(ppo, update_epochs=3, target_kl=limit, eval_episodes=0)).run_dir
        for limit in (None, 1e3, 1e-12)
    )
    assert same_weights(unlimited, loose) and not same_weights(unlimited, tight)


def first_batch(script, monkeypatch, **flags):
    """The first batch from episodes that pay 1, 2 and 3, and which of its rows start one."""
    calls = spy(monkeypatch, script, "update")
    args = small(script, total_timesteps=80, max_episode_steps=9, eval_episodes=0, **flags)
    script.train(args, partial(Counter, end=3))
    batch = batches_of(script, calls)[0]
    return batch, batch.obs.vector[:, 0] == 0


@over(ACTOR_CRITICS)
@pytest.mark.parametrize("lam", [0, 0.5, 1])
def test_gae_lambda_and_gamma_weigh_later_rewards(script, lam, monkeypatch):
    batch, starts = first_batch(script, monkeypatch, gamma=0.8, gae_lambda=lam)
    decay = 0.8 * lam  # the critic starts at 0, so the rewards are all that there is
    assert batch.returns[starts].tolist() == pytest.approx([1 + 2 * decay + 3 * decay**2] * 8)


def test_gamma_weighs_later_rewards_in_reinforce(monkeypatch):
    batch, starts = first_batch(reinforce, monkeypatch, gamma=0.5, baseline=False)
    assert batch.weight[starts].tolist() == pytest.approx([1 + 2 / 2 + 3 / 4] * 2)


@over(Q_LEARNERS)
@pytest.mark.parametrize("n_step", [1, 2])
def test_n_step_and_gamma_set_how_far_a_target_looks(script, n_step, monkeypatch):
    greedy = {"start_e": 0, "end_e": 0, "sigma0": 0, "learning_starts": 0}
    flags = {"gamma": 0.5, "n_step": n_step, "batch_size": 64}
    batch, starts = first_batch(script, monkeypatch, **flags | greedy)
    assert batch.next_obs.vector[starts].max() == n_step
    assert batch.discount[starts].min() == 0.5**n_step


@over(ALL)
@pytest.mark.parametrize("limit", [1e-6, 0])
def test_max_grad_norm_bounds_what_each_optimiser_sees(script, quick, limit):
    run = script.train(quick(max_grad_norm=limit, eval_episodes=0, epochs=1)).run_dir
    parts = read(run / "checkpoint.pt")["parts"]
    # Its running mean of squared gradients adds up to no more than the largest squared norm.
    norms = [part["square"].sum().sqrt() for name, part in parts.items() if "optimizer" in name]
    assert norms and all(0 < norm <= limit if limit else norm > 1e-4 for norm in norms)


@over(LEARNERS)
@pytest.mark.parametrize("anneal", [True, False])
def test_the_weights_move_at_the_logged_learning_rate(script, anneal, monkeypatch):
    minimize, moves = script.Adam.minimize, defaultdict(list)

    def first_step(optimizer, *args, **kwargs):
        """With no history, Adam moves a weight that has a gradient by just its learning rate."""
        for history in (optimizer.mean, optimizer.square, optimizer.steps):
            history.zero_()
        before = optimizer.weights.clone()
        answer = minimize(optimizer, *args, **kwargs)
        moves[optimizer].append((optimizer.weights - before).abs().max().item())
        return answer

    monkeypatch.setattr(script.Adam, "minimize", first_step)
    flags = {"learning_rate": 0.01, "learning_starts": 8, "train_frequency": 8, "eval_episodes": 0}
    flags |= {"baseline": False, "critic_boost": 1}
    args = small(script, anneal_lr=anneal, max_episode_steps=12, **flags)
    run = script.train(args).run_dir
    logged = log_rows(run)[-1]["learning_rate"]
    assert moves and (logged < 0.002 if anneal else logged == 0.01)
    for sizes in moves.values():
        assert sizes[0] == pytest.approx(0.01, abs=0.001)
        assert sizes[-1] == pytest.approx(logged, abs=0.001)
