"""What the scripts learn from, above all at the ends of episodes."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from scripts import (
    ANY_Q_LEARNER,
    BOOTSTRAPPERS,
    LEARNERS,
    POLICY_GRADIENTS,
    Q_LEARNERS,
    batches_of,
    log_rows,
    over,
    small,
    spy,
)
from torch.testing import assert_close
from toy_envs import Bandit, Casino, Counter, Masked, StayOrQuit, Toy

import double_dqn
import dqn
import dueling_noisy_dqn
import ppo
import reinforce

ONE_STEP = {"gamma": 0, "n_step": 1, "baseline": False}


PATIENT = {"total_timesteps": 8000, "num_envs": 16, "num_steps": 4, "learning_rate": 0.02}
PATIENT |= {"gamma": 0.9, "update_epochs": 1, "train_frequency": 32, "buffer_size": 8000}


def learned_values(result):
    agent, obs = result.policy.agent, result.policy.spaces.encode(np.zeros(1), None, ())
    return (agent.critic(agent.encoder(obs)) if hasattr(agent, "critic") else agent(obs)).flatten()


@over(BOOTSTRAPPERS)
def test_a_time_limit_does_not_cut_the_value(script):
    result = script.train(small(script, max_episode_steps=5, **PATIENT), Toy)
    assert learned_values(result).max().item() == pytest.approx(10, abs=0.5)


@pytest.mark.slow
@over(BOOTSTRAPPERS)
def test_staying_beats_quitting(script):
    args = small(script, max_episode_steps=3, ent_coef=0.1, learning_starts=2000, **PATIENT)
    assert script.train(args, StayOrQuit).policy(np.zeros(1)) == 0


@over(BOOTSTRAPPERS)
@pytest.mark.parametrize("num_steps", [3, 16], ids=["at the rollout's end", "within"])
def test_terminated_and_truncated_at_once_is_terminal(script, num_steps, monkeypatch):
    calls = spy(monkeypatch, script, "update")
    args = small(script, max_episode_steps=3, num_steps=num_steps, n_step=1)
    script.train(args, partial(Counter, end=3))
    seen = 0
    for batch in batches_of(script, calls):
        last = batch.obs.vector[:, 0] == 2
        seen += last.sum()
        target = batch.returns if hasattr(batch, "returns") else batch.reward + batch.discount
        assert_close(target[last], torch.full_like(target[last], 3))
    assert seen > 10


def rewards_in(batch):
    """With the ONE_STEP flags, what a batch is weighed by or fitted to is the reward alone."""
    return next(getattr(batch, x) for x in ("reward", "returns", "weight") if hasattr(batch, x))


@over(LEARNERS)
def test_the_reset_step_is_never_trained_on(script, monkeypatch):
    calls = spy(monkeypatch, script, "update")
    result = script.train(small(script, total_timesteps=600, num_envs=4, **ONE_STEP))
    batches = batches_of(script, calls)
    rewards = torch.cat(list(map(rewards_in, batches)))
    assert_close(rewards, torch.ones_like(rewards))
    assert log_rows(result.run_dir)[-1]["episodes"] > 8
    if script.ALGORITHM in POLICY_GRADIENTS:
        assert len(rewards) == result.steps


def check_counter_batch(batch, n, limit):
    start, end = batch.obs.vector[:, 0].long(), batch.next_obs.vector[:, 0].long()
    assert (start < end).all() and (end <= (start + n).clamp(max=limit)).all()
    for a, b, reward, discount in zip(start, end, batch.reward, batch.discount, strict=True):
        assert reward == sum(0.5**i * (a + 1 + i) for i in range(b - a))
        assert discount == 0.5 ** (b - a)
    return (end == (start + n).clamp(max=limit)).float().mean()


@over(ANY_Q_LEARNER)
@pytest.mark.parametrize("n", [1, 2, 3, 10])
def test_a_wrapped_replay_gives_only_real_pairs(script, n, monkeypatch):
    calls = spy(monkeypatch, script, "update")
    flags = {"buffer_size": 50, "num_envs": 3, "gamma": 0.5, "n_step": n, "total_timesteps": 400}
    flags |= {"start_e": 0, "end_e": 0, "learning_starts": 0}  # a random action ends a window
    script.train(small(script, max_episode_steps=4, **flags), Counter)
    whole = [check_counter_batch(batch, n, 4) for batch in batches_of(script, calls)]
    assert np.mean(whole) > 0.8  # only windows that reach the newest step are shorter


@over(ANY_Q_LEARNER)
@pytest.mark.parametrize(
    "change", [{}, {"num_envs": 5}, {"buffer_size": 20, "batch_size": 20}, {"buffer_size": 900}]
)
def test_a_resumed_replay_gives_only_real_pairs(script, change, monkeypatch):
    flags = {"buffer_size": 50, "num_envs": 3, "gamma": 0.5, "n_step": 3, "train_frequency": 4}
    first = script.train(small(script, max_episode_steps=7, **flags), Counter)
    calls = spy(monkeypatch, script, "update")
    script.train(script.Args(resume=first.run_dir, total_timesteps=300, **change), Counter)
    batches = batches_of(script, calls)
    assert batches[0].obs.vector.max() > 1  # only the saved steps are this far into an episode
    for batch in batches:
        check_counter_batch(batch, 3, 7)


@over(POLICY_GRADIENTS)
def test_rollouts_copy_a_reused_array(script, monkeypatch):
    calls = spy(monkeypatch, script, "update")
    script.train(small(script, max_episode_steps=4, **ONE_STEP), Counter)
    for batch in batches_of(script, calls):
        assert_close(rewards_in(batch), batch.obs.vector[:, 0] + 1)


@pytest.mark.parametrize(("to_go", "expected"), [(True, [2.75, 3.5, 3]), (False, [2.75] * 3)])
def test_reinforce_weighs_by_its_own_episode(to_go, expected, monkeypatch):
    calls, ends = spy(monkeypatch, reinforce, "update"), iter([3, 1])
    args = small(reinforce, gamma=0.5, reward_to_go=to_go, max_episode_steps=9, eval_episodes=0)
    reinforce.train(replace(args, baseline=False), lambda: Counter(next(ends)))
    for batch in batches_of(reinforce, calls):  # the second env's one step lies at index 1
        assert batch.weight.tolist() == [expected[0], 1, *expected[1:]]


@over(Q_LEARNERS)
@pytest.mark.parametrize("num_envs", [1, 32])
def test_schedules_count_env_steps(script, num_envs, monkeypatch):
    syncs, updates = spy(monkeypatch, script, "sync_target"), spy(monkeypatch, script, "update")
    flags = {"train_frequency": 10, "target_network_frequency": 501, "learning_starts": 0}
    result = script.train(small(script, total_timesteps=1600, num_envs=num_envs, **flags))
    assert (len(syncs), len(updates)) == (3, result.steps // 10)


def make_agent(script, env, **flags):
    args = small(script, **flags)
    env_spaces = script.Spaces.of(env.observation_space, env.action_space)
    return args, script.Agent(args, env_spaces), env_spaces


@over(Q_LEARNERS)
@pytest.mark.parametrize("tau", [1, 0.25])
def test_the_target_moves_by_tau(script, tau):
    (_, agent, _), (_, target, _) = make_agent(script, Toy), make_agent(script, Toy)
    agent.encoder.moments.observe(torch.randn(9, 1))
    before = copy.deepcopy(dict(target.named_parameters()))
    script.sync_target(agent, target, tau)
    for name, new in agent.named_parameters():
        assert_close(target.get_parameter(name), (1 - tau) * before[name] + tau * new)
    assert_close(target.encoder.state_dict(), agent.encoder.state_dict())


@over(Q_LEARNERS)
@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_update_gives_each_network_its_role_and_skips_masked_actions(script, loss):
    args, agent, env_spaces = make_agent(script, Masked, loss=loss)
    online = torch.tensor([[1.0, 2.0, 9.0]], requires_grad=True)
    agent.forward = lambda *_, **__: online
    obs = env_spaces.encode(np.zeros(1), [1, 1, 0], ())
    batch = script.Batch(obs, torch.tensor([0]), torch.tensor([1.0]), torch.tensor([0.5]), obs)
    optimizer = script.Adam([online], 1e-9, 0)
    losses = script.update(
        agent, lambda *_, **__: torch.tensor([[10.0, 4, 99]]), optimizer, batch, args
    )
    error = 5 if script is dqn else 2  # 1 + 0.5 * (10 or 4) - 1
    assert losses["td_loss"] == (error**2 if loss == "mse" else error - 0.5)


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


def test_noise_is_fresh_and_independent_in_every_row_of_an_update(monkeypatch):
    draws = spy(monkeypatch, torch, "randn")
    original, per_update = dueling_noisy_dqn.update, []

    def update(*args):
        start = len(draws)
        losses = original(*args)
        per_update.append([noise for _, noise in draws[start:]])
        return losses

    monkeypatch.setattr(dueling_noisy_dqn, "update", update)
    dueling_noisy_dqn.train(small(dueling_noisy_dqn, hidden_sizes=(8, 8)))
    assert {len(noises) for noises in per_update} == {4}  # two noisy layers in each stream
    assert {len(noise) for noises in per_update for noise in noises} == {16}
    firsts = [tuple(row[:3].tolist()) for noises in per_update for x in noises for row in x]
    assert len(set(firsts)) == len(firsts)


def test_noise_explores_in_each_env_and_is_off_in_evaluation():
    _, agent, env_spaces = make_agent(dueling_noisy_dqn, Casino, end_e=0)
    obs = env_spaces.encode(np.ones((64, 1)), None, (64,))
    assert agent.epsilon == 0 and len(agent.act(obs, explore=True).unique()) > 3
    assert len(torch.cat([agent.act(obs), agent.act(obs)]).unique()) == 1
    assert torch.equal(agent(obs), agent(obs))


@over(POLICY_GRADIENTS)
def test_one_update_favours_the_better_arm(script, monkeypatch):
    calls = spy(monkeypatch, script, "update")
    runs = [script.train(small(script, total_timesteps=n, num_envs=32), Bandit) for n in (0, 1)]
    before, after = (run.policy.agent.actor(torch.zeros(1)).softmax(0)[1] for run in runs)
    assert len(calls) == 1 and after > before


def test_ppo_ratio_starts_from_one_on_a_box(monkeypatch):
    losses, updates = spy(monkeypatch, ppo, "ppo_loss"), spy(monkeypatch, ppo, "update")

    class Wide(Counter):
        action_space = spaces.Box(-1, 1, (3,))

    ppo.train(small(ppo, max_episode_steps=9), Wide)
    log_ratios = [args[0].detach() for args, _ in losses]
    assert all(x.ndim == 1 and x.abs().max() < 1e-5 for x in log_ratios[::4])
    assert all(x.abs().max() > 1e-5 for x in log_ratios[3::4])
    assert max(batch.action.max() for batch in batches_of(ppo, updates)) > 1  # stored unclipped


@pytest.mark.parametrize(
    ("action_space", "flags", "epochs", "ent_coef"),
    [
        (spaces.Discrete(2), {}, 4, 0.01),
        (spaces.Box(-1, 1, (2,)), {}, 8, 0),
        (spaces.Discrete(2), {"update_epochs": 3, "ent_coef": 0}, 3, 0),
        (spaces.Box(-1, 1, (2,)), {"update_epochs": 3, "ent_coef": 0.5}, 3, 0.5),
    ],
)
def test_ppo_defaults_follow_the_kind_of_action(action_space, flags, epochs, ent_coef, monkeypatch):
    monkeypatch.setattr(Counter, "action_space", action_space)
    steps = spy(monkeypatch, ppo.Adam, "minimize")
    args = small(ppo, max_episode_steps=9, total_timesteps=1, **{"update_epochs": None} | flags)
    rows = []
    ppo.train(args, Counter, rows.append)
    assert len(steps) == epochs * args.num_minibatches
    (_, loss, _), row = steps[-1][0], rows[-1]
    bonus = row["policy_loss"] + args.vf_coef * row["value_loss"] - loss.item()
    assert bonus == pytest.approx(ent_coef * row["entropy"], abs=1e-5)


def test_ppo_stops_at_the_kl_limit(monkeypatch):
    steps, updates = spy(monkeypatch, ppo.Adam, "minimize"), spy(monkeypatch, ppo, "update")
    ppo.train(small(ppo, update_epochs=9, target_kl=1e-12))
    assert len(steps) <= 2 * len(updates)


@over(LEARNERS)
@pytest.mark.parametrize("num_envs", [1, 4], ids=["one row", "equal advantages"])
def test_degenerate_batches_keep_the_weights_finite(script, num_envs):
    flags = {"num_envs": num_envs, "num_steps": 1, "batch_size": 1, "total_timesteps": 40}
    result = script.train(small(script, max_episode_steps=1, **flags), Toy)
    assert all(value.isfinite().all() for value in result.policy.agent.state_dict().values())


@over(ANY_Q_LEARNER)
def test_batches_drawn_together_are_the_rows_of_one_draw_and_then_fresh(script):
    args = small(script, num_envs=1, batch_size=3, n_step=1)
    spaces, never = script.Spaces.of(Box(0, 99, (1,)), Discrete(50)), np.zeros(1, bool)
    replay = script.Replay(args, spaces, torch.device("cpu"))

    def play(states):
        for state in states:
            obs = spaces.encode([state + 1], None, ())
            replay.add(torch.tensor([state]), script.Step(obs, -state, never, never, ~never))

    replay.see(spaces.encode([0], None, ()))
    play(range(20))
    batches = replay.batches()
    first = [next(batches) for _ in range(8)]
    play(range(20, 40))
    later = [next(batches) for _ in range(8)]
    for obs, action, reward, _, next_obs in first + later:
        assert obs.vector.flatten().tolist() == action.tolist() == (-reward).tolist()
        assert torch.equal(next_obs.vector, obs.vector + 1) and len(action) == 3
    assert len({tuple(batch.action.tolist()) for batch in first}) == 8
    assert max(batch.action.max() for batch in later) >= 20
