"""Exploration finds rewards: by noise on the weights, and by trying other policies."""

import pytest
import torch
from networks import new_agent, obs_of
from scripts import small, spy
from toy_envs import Bandit, Casino, Toy

import dueling_noisy_dqn
import reinforce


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
    _, agent = new_agent(dueling_noisy_dqn, Casino, end_e=0)
    obs = obs_of(dueling_noisy_dqn, [[1]] * 64)
    assert agent.epsilon == 0 and len(agent.act(obs, explore=True).unique()) > 3
    assert len(torch.cat([agent.act(obs), agent.act(obs)]).unique()) == 1
    assert torch.equal(agent(obs), agent(obs))


def test_an_env_keeps_its_noise_until_its_episode_ends():
    layer, x = dueling_noisy_dqn.NoisyLinear(3, 2, sigma0=0.5), torch.ones(2, 3)
    first = layer(x, torch.tensor([True, True]))
    layer(torch.ones(5, 3), True)  # as in an update
    second = layer(x, torch.tensor([False, True]))
    assert torch.equal(first[0], second[0]) and not torch.equal(first[1], second[1])


def test_every_eighth_env_explores_when_the_learned_values_drown_the_noise():
    _, agent = new_agent(dueling_noisy_dqn, Casino, end_e=0)
    agent.advantage.mu.bias.data[5], agent.scouting = 100, True
    obs, new_episodes = obs_of(dueling_noisy_dqn, [[1]] * 64), torch.ones(64, dtype=torch.bool)
    actions = agent.noisy_action(obs, new_episodes).view(8, 8)
    assert (actions[:, :7] == 5).all() and len(actions[:, 7].unique()) > 3


def test_noise_alone_repeats_one_plan_for_an_episode_and_then_another():
    class Diary(Casino):
        def reset(self, **options):
            plans.append(set())
            return super().reset(**options)

        def step(self, action):
            plans[-1].add(int(action))
            return super().step(action)

    plans = []
    flags = {"start_e": 0, "end_e": 0, "learning_starts": 0, "train_frequency": 200}
    flags |= {"eval_episodes": 0}
    args = small(dueling_noisy_dqn, num_envs=1, max_episode_steps=10, sigma0=3, **flags)
    dueling_noisy_dqn.train(args, Diary)
    assert max(map(len, plans)) == 1 and len(set.union(*plans)) > 3


def test_each_stream_has_a_hidden_layer_of_its_own():
    _, agent = new_agent(dueling_noisy_dqn, Casino, hidden_sizes=(16, 16))
    torch.nn.init.normal_(agent.advantage.mu.weight)  # it starts at 0
    q = agent(obs_of(dueling_noisy_dqn, [[1], [2]]))

    def reached(output):
        layers = (agent.net[0], agent.value_stream[0].mu, agent.advantage_stream[0].mu)
        slopes = torch.autograd.grad(output, [x.weight for x in layers], retain_graph=True)
        return [bool(slope.abs().max() > 1e-5) for slope in slopes]

    assert reached(q.mean()) == [True, True, False]
    assert reached(q[0, 0] - q[0, 1]) == [True, False, True]


@pytest.mark.parametrize(("env_fn", "tries"), [(Toy, True), (Bandit, False)])
def test_reinforce_tries_other_policies_only_while_all_episodes_tie(env_fn, tries):
    flags = {"num_envs": 16, "max_episode_steps": 2, "learning_rate": 1e-9}
    result = reinforce.train(small(reinforce, **flags), env_fn)
    weights = result.policy.agent.actor[-1].weight
    assert (weights.norm() > 0.5) == tries

    heir = small(reinforce, init_from=result.run_dir / "policy.pt", **flags)
    kept = reinforce.train(heir, env_fn).policy.agent.actor[-1].weight
    torch.testing.assert_close(kept, weights)
