"""What the minimal scripts learn from, on toys whose true values are known."""

from itertools import product

import pytest
import torch
from gymnasium.spaces import Box
from minimal_scripts import each, new_agent, td_target, tiny, toy
from scripts import ACTOR_CRITICS, EACH_LEARNER_FAMILY, Q_LEARNERS, spy
from torch.testing import assert_close
from toy_envs import Bandit, Counter, StayOrQuit, Toy

from minimal import double_dqn, dqn, dueling_noisy_dqn, ppo, reinforce

STATE = torch.zeros(1, 1)


@pytest.mark.slow
@each(EACH_LEARNER_FAMILY)
def test_a_time_limit_does_not_cut_the_value(script):
    flags = {"num_steps": 16} if script is ppo else {}  # or the budget would hold only 8 rollouts
    agent = script.train(script.Args(env_id=toy(Toy), gamma=0.9, total_timesteps=16_000, **flags))
    value = agent.value(STATE) if hasattr(agent, "critic") else agent(STATE).max()
    assert value.item() == pytest.approx(10, abs=0.5)


@each(ACTOR_CRITICS)
@pytest.mark.parametrize("end", [3, None], ids=["terminated and truncated", "truncated"])
def test_advantages_stop_at_an_episodes_end_and_skip_no_step(script, end):
    args = tiny(script, env_id=toy(Counter, 3, end=end), num_steps=4, gamma=0.5, gae_lambda=0.5)
    agent = new_agent(script, args)
    agent.value = lambda obs: 8 * obs.squeeze(-1)
    rollouts = script.play(agent, args)
    first, second = next(rollouts), next(rollouts)
    assert first.obs[:, 0, 0].tolist() + second.obs[:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert_close(first.next_obs, first.obs + 1)
    # The TD errors are 1 + 4 - 0, then 2 + 8 - 8, then 3 - 16, plus 12 if the episode could go on.
    last = -13 if end else -1
    expected = [5 + (2 + last / 4) / 4, 2 + last / 4, last, 5]
    assert script.advantages(agent, first, args).T.tolist() == [expected] * 2


@each(Q_LEARNERS)
@pytest.mark.parametrize("end", [3, None], ids=["terminated and truncated", "truncated"])
def test_a_wrapped_replay_gives_real_steps_and_only_termination_ends_a_target(
    script, end, monkeypatch
):
    calls = spy(monkeypatch, script, "update")
    flags = {"buffer_size": 25, "total_timesteps": 200, "num_envs": 4, "learning_starts": 0}
    script.train(tiny(script, env_id=toy(Counter, 3, end=end), **flags))
    batch = script.Batch(*map(torch.cat, zip(*(args[2] for args, _ in calls), strict=True)))
    goal = torch.cat([args[3] for args, _ in calls])
    assert set(batch.obs.flatten().tolist()) == {0, 1, 2}
    assert_close(batch.next_obs, batch.obs + 1)
    assert_close(batch.reward, batch.next_obs.flatten())
    assert torch.equal(goal == batch.reward, batch.reward == (end or -1))


def test_the_replay_holds_exactly_the_newest_transitions():
    replay = dqn.Replay(10)
    for start in range(1, 30, 4):
        replay.add(dqn.Batch(*[torch.arange(start, start + 4.0)] * 5))
        batch = replay.sample(500)
        assert set(batch.obs.tolist()) == set(range(max(1, start - 6), start + 4))
        assert all(torch.equal(part, batch.obs) for part in batch)


def test_double_dqn_lets_the_online_network_choose():
    def online(obs):
        return torch.tensor([[1.0, 0.0]])

    def target(obs):
        return torch.tensor([[4.0, 10.0]])

    batch = dqn.Batch(STATE, torch.zeros(1), torch.ones(1), STATE, torch.zeros(1))
    scripts = (dqn, double_dqn, dueling_noisy_dqn)
    assert [td_target(x, online, target, batch, 0.5).item() for x in scripts] == [6, 3, 3]


@each(["dqn", "double_dqn"])
def test_epsilon_is_the_chance_of_a_uniform_action(script):
    agent = new_agent(script, tiny(script, env_id=toy(Toy)))
    agent.epsilon = 0.4
    other = agent.explore(STATE.expand(4000, 1)) != agent(STATE).argmax()
    assert other.float().mean().item() == pytest.approx(0.2, abs=0.03)


def test_each_exploring_action_has_fresh_noise():
    agent = new_agent(dueling_noisy_dqn, tiny(dueling_noisy_dqn, env_id=toy(Toy), sigma0=2.0))
    assert {agent.explore(STATE).item() for _ in range(50)} == {0, 1}


def test_a_rollout_keeps_the_drawn_action_though_the_env_clips():
    args = tiny(ppo, env_id=toy(Bandit, action_space=Box(-0.1, 0.1, (3,))))
    assert next(ppo.play(new_agent(ppo, args), args)).action.abs().max() > 1


def test_reinforce_counts_one_episode_in_each_env(monkeypatch):
    calls = spy(monkeypatch, reinforce, "update")
    args = tiny(reinforce, env_id=toy(StayOrQuit, 4), num_envs=16)
    steps = next(reinforce.learn(new_agent(reinforce, args), args))
    rollout = calls[0][0][2]
    quits_before = rollout.action.cumsum(0) - rollout.action
    assert torch.equal(rollout.real == 1, quits_before == 0)
    assert steps == rollout.real.sum() < rollout.real.numel()


def test_reinforces_mean_gradient_is_that_of_the_expected_return():
    """Two envs each stay for 1 or quit for 5, at most twice. All nine outcomes are weighed."""
    args = tiny(reinforce, env_id=toy(StayOrQuit, 2), num_envs=2, gamma=1.0)
    agent = new_agent(reinforce, args)
    bias = agent.actor[-1].bias
    stay, leave = agent.policy(STATE).probs[0]
    # Each episode's chance, actions, rewards and real steps.
    episodes = [
        (leave, [1, 0], [5, 0], [1, 0]),
        (stay * leave, [0, 1], [1, 5], [1, 1]),
        (stay * stay, [0, 0], [1, 1], [1, 1]),
    ]
    expected_return = sum(chance * sum(rewards) for chance, _, rewards, _ in episodes)
    (truth,) = torch.autograd.grad(expected_return, bias)

    mean = torch.zeros(2)
    for a, b in product(episodes, repeat=2):
        parts = (torch.tensor([a[i], b[i]]).T.float() for i in (1, 2, 3))
        rollout = reinforce.Rollout(torch.zeros(2, 2, 1), *parts)
        reinforce.update(agent, torch.optim.SGD(agent.parameters(), 0), rollout, args)
        mean -= (a[0] * b[0]).detach() * bias.grad
    assert truth.abs().min() > 0.1
    assert_close(mean, truth)
