"""A seed fixes a run, and no two envs share one."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from scripts import ALL, ANY, EACH_LEARNER_FAMILY, over, same_weights, small, spy
from toy_envs import Toy


@over(ALL)
def test_a_seed_fixes_the_weights_with_evaluation_on_or_off(script, quick):
    quiet = script.train(quick(eval_episodes=0))
    assert quiet.eval_returns == []
    assert same_weights(quiet.run_dir, script.train(quick(eval_every=50)).run_dir)
    assert not same_weights(quiet.run_dir, script.train(quick(seed=2)).run_dir)


@over(ANY)
def test_no_two_envs_share_a_stream(script):
    class Notes(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.extend([] if seed is None else [seed])
            return super().reset(seed=seed)

    seeds = []
    for seed in (1, 2):
        args = small(script, seed=seed, num_envs=4, eval_episodes=8)
        script.train(args, lambda: Notes(gym.make("CartPole-v1")))
    assert len(set(seeds)) == len(seeds) == 2 * (4 + 8)


@pytest.mark.slow
@over(["ppo", "dqn"])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_envs_that_use_global_generators_are_seeded_too(script, mode, monkeypatch):
    class Careless(Toy):
        def observe(self):
            return np.float32([np.random.rand() + random.random() + torch.rand(())])

    steps = spy(monkeypatch, script.Envs, "step")
    first, second = (
        script.train(small(script, max_episode_steps=5, vector_mode=mode, eval_every=n), Careless)
        for n in (0, 50)
    )
    assert same_weights(first.run_dir, second.run_dir)
    assert len(steps[0][1].obs.vector.unique()) == 2


@over(EACH_LEARNER_FAMILY)
def test_sync_and_async_envs_give_the_same_weights(script):
    runs = [script.train(small(script, vector_mode=mode)) for mode in ("sync", "async")]
    assert same_weights(runs[0].run_dir, runs[1].run_dir)
    assert runs[0].eval_returns == runs[1].eval_returns
