"""Exploration finds rewards, and its harm is not charged to the actions before it."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scripts import ANY_Q_LEARNER, Q_LEARNERS, batches_of, over, read, small, spy
from toy_envs import Bandit, Casino, Counter, Toy

import dueling_noisy_dqn
import reinforce


@over(ANY_Q_LEARNER)
def test_a_return_ends_before_an_action_that_exploration_chose(script):
    """Step i pays 2 ** i, and steps 2 and 3 stray. Each may start a return, and join none."""
    args = small(script, num_envs=1, n_step=3, gamma=1)
    spaces, never = script.Spaces.of(Box(0, 9, (1,)), Discrete(2)), np.zeros(1, bool)
    replay = script.Replay(args, spaces, torch.device("cpu"))
    replay.see(spaces.encode([0], None, ()))
    for i in range(7):
        step = script.Step(spaces.encode([i + 1], None, ()), 2.0**i, never, never, ~never)
        replay.add(torch.tensor([0]), step, strayed=i in (2, 3))
    batch = replay.sample(200)
    columns = (batch.obs.vector[:, 0], batch.next_obs.vector[:, 0], batch.reward)
    found = set(zip(*(column.tolist() for column in columns), strict=True))
    assert found == {
        (0, 2, 3),
        (1, 2, 2),
        (2, 3, 4),
        (3, 6, 56),
        (4, 7, 112),
        (5, 7, 96),
        (6, 7, 64),
    }


@over(Q_LEARNERS)
def test_every_action_that_is_not_the_greedy_one_is_marked(script):
    args = small(script, num_envs=16, train_frequency=320, total_timesteps=320, sigma0=3)
    with ExitStack() as cleanup:
        envs = script.Envs(args, Casino, 16, cleanup)
        envs.reset((1,))
        agent = script.Agent(args, envs.spaces)
        agent.epsilon = 0.3
        replay = script.Replay(args, envs.spaces, envs.device)
        replay.see(envs.obs)
        script.explore(agent, envs, replay, args)
    slots = np.flatnonzero(replay.real)
    greedy = agent.act(replay.read(slots)).numpy() == replay.action[slots]
    assert replay.strayed[slots][~greedy].all() and (~greedy).sum() > 30
    assert replay.strayed[slots][greedy].mean() < 0.5


@over(Q_LEARNERS)
def test_the_first_play_gives_returns_of_one_step_even_where_it_was_greedy(script):
    """An untrained network's choice can be fatal, and would stay in the replay's returns."""
    args = small(script, total_timesteps=160, learning_starts=80, max_episode_steps=9, sigma0=0)
    replay = read(script.train(args, Counter).run_dir / "checkpoint.pt")["parts"]["replay"]
    assert replay["strayed"][:80].all() and not replay["strayed"][100:160].all()


@over(ANY_Q_LEARNER)
def test_a_replay_that_was_saved_without_marks_gives_returns_of_one_step(script, monkeypatch):
    flags = {"start_e": 0, "end_e": 0, "max_episode_steps": 9, "learning_starts": 0}
    folder = script.train(small(script, **flags), Counter).run_dir
    saved = read(folder / "checkpoint.pt")
    assert not saved["parts"]["replay"].pop("strayed")[:100].any()
    torch.save(saved, folder / "checkpoint.pt")
    calls = spy(monkeypatch, script, "update")
    script.train(script.Args(resume=folder, total_timesteps=210), Counter)
    (batch,) = batches_of(script, calls)
    assert (batch.next_obs.vector - batch.obs.vector).median() == 1


def test_an_env_keeps_its_noise_until_its_episode_ends():
    layer, x = dueling_noisy_dqn.NoisyLinear(3, 2, sigma0=0.5), torch.ones(2, 3)
    first = layer(x, torch.tensor([True, True]))
    layer(torch.ones(5, 3), 5)  # as in an update
    second = layer(x, torch.tensor([False, True]))
    assert torch.equal(first[0], second[0]) and not torch.equal(first[1], second[1])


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
    spaces = dueling_noisy_dqn.Spaces.of(Box(-1, 1, (3,)), Discrete(4))
    agent = dueling_noisy_dqn.Agent(dueling_noisy_dqn.Args(), spaces)
    torch.nn.init.normal_(agent.advantage.mu.weight)  # it starts at 0
    q = agent(spaces.encode(np.ones((2, 3)), None, (2,)))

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
