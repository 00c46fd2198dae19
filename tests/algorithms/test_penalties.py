"""Rewards that are gone, such as a penalty that is now avoided, do not drown those that remain."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from scripts import ACTOR_CRITICS, over, small
from toy_envs import Counter

from benchmarks import probe_tasks

CRASH = f"{probe_tasks.__name__}:Probe/Crash-v0"


def values_after_a_rollout(script, level, episode_steps, first=False):
    """The critic is set to this level, in episodes that pay 1, 2, 3 and so on."""
    args = small(script, num_envs=16, num_steps=12, max_episode_steps=999)
    with script.open_run(args, partial(Counter, end=episode_steps), None) as run:
        run.begin()
        critic = run.agent.critic
        if not first:
            script.collect(run.agent, run.envs, run.args)
        critic.returns.observe(torch.tensor([0.0, 2 * level]))
        critic.level.fill_(level)
        batch = script.collect(run.agent, run.envs, run.args)
    return (batch.returns - batch.advantage).mean().item(), critic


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
