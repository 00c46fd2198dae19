"""Rewards that are gone, such as a penalty that is now avoided, do not drown those that remain."""

from contextlib import ExitStack
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from scripts import ACTOR_CRITICS, log_rows, over, small
from toy_envs import Counter

from benchmarks import probe_tasks

CRASH = f"{probe_tasks.__name__}:Probe/Crash-v0"


def values_after_a_rollout(script, level, episode_steps, first=False):
    """The critic starts at this level, in episodes that pay 1, 2, 3 and so on."""
    args = small(script, num_envs=16, num_steps=12, max_episode_steps=999)
    with ExitStack() as cleanup:
        envs = script.Envs(args, partial(Counter, end=episode_steps), 16, cleanup)
        envs.reset((1,))
        envs.steps = 0 if first else 1000
        agent = script.Agent(args, envs.spaces)
        agent.critic.returns.observe(torch.tensor([0.0, 2 * level]))
        agent.critic.level.fill_(level)
        batch = script.collect(agent, envs, args)
    return (batch.returns - batch.advantage).mean().item(), agent.critic


@over(ACTOR_CRITICS)
def test_a_critic_that_whole_episodes_refute_starts_anew(script):
    value, critic = values_after_a_rollout(script, 1e4, episode_steps=3)
    assert value == 0 and critic.level == 0
    critic.rescale(torch.tensor([1.0, 5.0]), torch.zeros(2))
    assert critic.returns.std == 2
    assert values_after_a_rollout(script, 4, episode_steps=3)[0] == pytest.approx(4)


@over(ACTOR_CRITICS)
def test_a_critic_is_kept_while_its_reward_may_still_come(script):
    assert values_after_a_rollout(script, 1e6, episode_steps=500)[0] == pytest.approx(1e6)
    assert values_after_a_rollout(script, 1e6, episode_steps=500, first=True)[0] == 0


@pytest.mark.slow
@over(["ppo"])
def test_cues_are_learned_beside_a_vast_penalty_and_kept_when_rewards_shrink(script):
    def make(scale):
        return gym.wrappers.TransformReward(gym.make(CRASH, cost=1e5), lambda x: scale * x)

    rich = script.train(script.Args(), partial(make, 1000))
    assert np.mean(rich.eval_returns) >= 9800
    heir = script.Args(init_from=rich.run_dir, total_timesteps=20_000, num_envs=32)
    assert np.mean(script.train(heir, partial(make, 1)).eval_returns) >= 9.8


@over(ACTOR_CRITICS)
def test_explained_variance_is_the_share_of_the_returns_that_the_values_hold(script):
    fields = dict.fromkeys(script.Batch._fields)
    agent = script.Agent(small(script), script.Spaces.of(*[gym.spaces.Box(0, 8, (2,))] * 2))
    for returns, expected in (([0.0, 4.0], 0.75), ([3.0, 3.0], 0)):
        known = {"returns": torch.tensor(returns), "advantage": torch.tensor([5.0, 7.0])}
        logged = script._health(agent, script.Batch(**fields | known))
        assert logged["explained_variance"] == expected
        assert logged["action_std"] == pytest.approx(np.exp(-0.5))


@over(["ppo"])
@pytest.mark.parametrize(("clip_coef", "share"), [(0, 1), (1e3, 0)])
def test_clip_fraction_counts_the_ratios_past_the_clip(script, clip_coef, share):
    rows = log_rows(script.train(small(script, clip_coef=clip_coef, total_timesteps=1)).run_dir)
    assert rows[-1]["clip_fraction"] == share and "action_std" not in rows[-1]
