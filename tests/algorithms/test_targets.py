"""What the scripts learn from, above all at the ends of episodes."""

import itertools
from functools import partial

import pytest
import torch
from gymnasium.spaces import Box
from networks import caught_batches, outputs
from scripts import (
    ACTOR_CRITICS,
    BOOTSTRAPPERS,
    LEARNERS,
    POLICY_GRADIENTS,
    Q_LEARNERS,
    log_rows,
    over,
    small,
    spy,
)
from torch.testing import assert_close
from toy_envs import Casino, Counter, Masked, Toy

import double_dqn
import dqn
import ppo
import reinforce

ONE_STEP = {"gamma": 0, "n_step": 1, "baseline": False}
PATIENT = {"total_timesteps": 8000, "num_envs": 16, "num_steps": 4, "learning_rate": 0.02}
PATIENT |= {"gamma": 0.9, "update_epochs": 1, "train_frequency": 32, "buffer_size": 8000}


def learned_values(result):
    found = outputs(result.policy, [[0]])
    return found.get("value", found.get("q"))


@over(BOOTSTRAPPERS)
def test_a_time_limit_does_not_cut_the_value(script):
    result = script.train(small(script, max_episode_steps=5, **PATIENT), Toy)
    assert learned_values(result).max().item() == pytest.approx(10, abs=0.5)


@over(BOOTSTRAPPERS)
@pytest.mark.parametrize("num_steps", [3, 16], ids=["at the rollout's end", "within"])
def test_terminated_and_truncated_at_once_is_terminal(script, num_steps, monkeypatch):
    batches = caught_batches(script, monkeypatch)
    args = small(script, max_episode_steps=3, num_steps=num_steps, n_step=1)
    script.train(args, partial(Counter, end=3))
    seen = 0
    for batch in batches:
        last = batch.obs.vector[:, 0] == 2
        seen += last.sum()
        target = batch.returns if hasattr(batch, "returns") else batch.reward + batch.discount
        assert_close(target[last], torch.full_like(target[last], 3))
    assert seen > 10


def rewards_in(batch):
    """With the ONE_STEP flags, what a batch is weighed by or fitted to is the reward alone."""
    return next(getattr(batch, x) for x in ("reward", "returns", "advantage") if hasattr(batch, x))


@over(LEARNERS)
def test_the_reset_step_is_never_trained_on(script, monkeypatch):
    batches = caught_batches(script, monkeypatch)
    result = script.train(small(script, total_timesteps=600, num_envs=4, **ONE_STEP))
    rewards = torch.cat(list(map(rewards_in, batches)))
    assert_close(rewards, torch.ones_like(rewards))
    assert log_rows(result.run_dir)[-1]["episodes"] > 8
    if script.ALGORITHM in POLICY_GRADIENTS:
        assert len(rewards) == result.steps


@over(POLICY_GRADIENTS)
def test_rollouts_copy_a_reused_array(script, monkeypatch):
    batches = caught_batches(script, monkeypatch)
    script.train(small(script, max_episode_steps=4, **ONE_STEP), Counter)
    assert batches
    for batch in batches:
        assert_close(rewards_in(batch), batch.obs.vector[:, 0] + 1)


@pytest.mark.parametrize(("to_go", "expected"), [(True, [2.75, 3.5, 3]), (False, [2.75] * 3)])
def test_reinforce_weighs_by_its_own_episode(to_go, expected, monkeypatch):
    batches, ends = caught_batches(reinforce, monkeypatch), itertools.cycle([3, 1])
    flags = {"gamma": 0.5, "reward_to_go": to_go, "baseline": False, "max_episode_steps": 9}
    reinforce.train(small(reinforce, **flags), lambda: Counter(next(ends)))
    weights = {tuple(sorted(batch.advantage.tolist())) for batch in batches}
    assert weights == {tuple(sorted([*expected, 1]))}  # the other env's episode is one step


@over(ACTOR_CRITICS)
@pytest.mark.parametrize("lam", [0, 0.5, 1])
def test_gae_lambda_and_gamma_weigh_later_rewards(script, lam, monkeypatch):
    batches = caught_batches(script, monkeypatch)
    args = small(script, total_timesteps=1, gamma=0.8, gae_lambda=lam)
    script.train(args, partial(Counter, end=3))
    returns = batches[0].returns[batches[0].obs.vector[:, 0] == 0]
    decay = 0.8 * lam  # the critic starts at 0, so the rewards are all that there is
    assert returns.tolist() == pytest.approx([1 + 2 * decay + 3 * decay**2] * 8)


@over(Q_LEARNERS)
@pytest.mark.parametrize("in_obs", [False, True], ids=["in info", "in a Dict"])
def test_q_values_count_on_no_masked_action(script, in_obs):
    """The best legal play earns 1, 1 and 0."""
    flags = {"total_timesteps": 1500, "num_envs": 8, "gamma": 0.5, "learning_rate": 0.02}
    args = small(script, max_episode_steps=9, n_step=1, end_e=1, **flags)
    q = outputs(script.train(args, partial(Masked, in_obs=in_obs)).policy, [[0], [1], [2]])["q"]
    assert_close(q[[0, 0, 1, 2], [0, 1, 1, 0]], torch.tensor([0.5, 1.5, 1, 0]), rtol=0, atol=0.1)


@pytest.mark.slow
def test_double_dqn_overestimates_less():
    flags = {"total_timesteps": 6000, "num_envs": 16, "max_episode_steps": 50, "buffer_size": 6000}
    flags |= {"gamma": 0.8, "n_step": 1, "end_e": 1, "hidden_sizes": (), "train_frequency": 8}
    flags |= {"learning_rate": 0.1, "anneal_lr": False, "target_network_frequency": 400}
    for seed in (1, 2):
        single, double = (
            learned_values(script.train(small(script, seed=seed, **flags), Casino)).mean()
            for script in (dqn, double_dqn)
        )
        assert single > 1.5 and abs(double) < 0.75 * single  # every true value is 0


def test_ppo_ratio_starts_from_one_on_a_box(monkeypatch):
    steps, batches = spy(monkeypatch, ppo, "learn"), caught_batches(ppo, monkeypatch)
    monkeypatch.setattr(Counter, "action_space", Box(-1, 1, (3,)))
    ppo.train(small(ppo, max_episode_steps=9), Counter)
    log_ratios = [log_ratio for _, (_, log_ratio) in steps]  # four to an update
    assert all(x.ndim == 1 and x.abs().max() < 1e-5 for x in log_ratios[::4])
    assert all(x.abs().max() > 1e-5 for x in log_ratios[3::4])
    assert max(batch.action.max() for batch in batches) > 1  # stored unclipped


@over(LEARNERS)
@pytest.mark.parametrize("num_envs", [1, 4], ids=["one row", "equal advantages"])
def test_degenerate_batches_keep_the_weights_finite(script, num_envs):
    flags = {"num_envs": num_envs, "num_steps": 1, "batch_size": 1, "total_timesteps": 40}
    result = script.train(small(script, max_episode_steps=1, **flags), Toy)
    assert all(value.isfinite().all() for value in result.policy.agent.state_dict().values())
