"""The flags of the learning rule reach the weights, and are not only parsed and logged."""

from collections import defaultdict

import pytest
import torch
from networks import new_agent
from scripts import ALL, LEARNERS, POLICY_GRADIENTS, Q_LEARNERS, log_rows, over, read, small, spy
from toy_envs import Toy

import ppo


@pytest.mark.parametrize("boost", [0, 1, 6])
def test_ppos_critic_takes_steps_that_are_longer_by_its_boost(boost):
    args, agent = new_agent(ppo, Toy, critic_boost=boost)
    before = {name: weight.clone() for name, weight in agent.named_parameters()}
    ppo.Adam(agent, args).minimize(sum(weight.sum() for weight in agent.parameters()), 0.01)
    for name, weight in agent.named_parameters():
        step = 0.01 * (boost if name.startswith("critic") else 1)
        torch.testing.assert_close(before[name] - weight, torch.full_like(weight, step))


@pytest.mark.parametrize(("target_kl", "epochs"), [(None, 3), (1e3, 3), (1e-12, 1)])
def test_ppo_stops_early_only_past_the_kl_limit(target_kl, epochs, monkeypatch):
    steps = spy(monkeypatch, ppo.Adam, "minimize")
    ppo.train(small(ppo, total_timesteps=1, update_epochs=3, target_kl=target_kl))
    assert len(steps) == epochs * 2


@over(POLICY_GRADIENTS)
def test_the_loss_holds_the_entropy_bonus_and_any_value_loss(script, monkeypatch):
    steps = spy(monkeypatch, script.Adam, "minimize")
    flags = {"update_epochs": 1, "num_minibatches": 1, "ent_coef": 0.3, "vf_coef": 0.7}
    (row,) = log_rows(script.train(small(script, total_timesteps=1, **flags)).run_dir)
    (_, loss, _), _ = steps[0]
    value_loss = row["value_loss"] if script is ppo else 0  # vpg.py's critic steps on its own
    expected = row["policy_loss"] + 0.7 * value_loss - 0.3 * row["entropy"]
    assert loss.item() == pytest.approx(expected, abs=1e-5)


@over(Q_LEARNERS)
@pytest.mark.parametrize("num_envs", [1, 32])
def test_schedules_count_env_steps(script, num_envs, monkeypatch):
    syncs, updates = spy(monkeypatch, script, "sync_target"), spy(monkeypatch, script, "update")
    flags = {"train_frequency": 10, "target_network_frequency": 101, "learning_starts": 0}
    result = script.train(small(script, total_timesteps=320, num_envs=num_envs, **flags))
    assert (len(syncs), len(updates)) == (3, result.steps // 10)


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
