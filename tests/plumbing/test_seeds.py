"""A seed fixes a run, and no two envs share one."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import Paid, Quiz, fit
from scripts import ALL, ANY, EACH_LEARNER_FAMILY, log_rows, over, resume, same_weights


@over(ALL)
def test_a_seed_fixes_the_weights_with_evaluation_on_or_off(script):
    quiet = fit(script, Quiz, eval_episodes=0)
    assert quiet.eval_returns == []
    assert same_weights(quiet.run_dir, fit(script, Quiz, eval_every=20).run_dir)
    assert not same_weights(quiet.run_dir, fit(script, Quiz, seed=2, eval_episodes=0).run_dir)


@over(["dqn"])
def test_no_two_envs_or_evaluation_episodes_share_a_stream(script):
    class Notes(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.extend([] if seed is None else [seed])
            return super().reset(seed=seed)

    seeds = []
    for seed, folder in [(1, "other"), (2, "run")]:
        fit(script, lambda: Notes(Paid()), seed=seed, num_envs=4, eval_episodes=8, run_dir=folder)
    resume(script, lambda: Notes(Paid()), eval_episodes=0)
    assert len(set(seeds)) == len(seeds) == 2 * (4 + 8) + 4


class GlobalDice(Quiz):
    """Shows what it draws from the three global generators, and notes it in a file."""

    def observe(self):
        draws = np.float32([np.random.rand(), random.random(), torch.rand(())])
        with open("draws.txt", "a") as file:
            print(*draws, file=file)
        return draws


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_envs_that_use_global_generators_are_seeded_too(script, mode):
    first = fit(script, GlobalDice, vector_mode=mode, eval_episodes=0)
    draws = np.loadtxt("draws.txt")
    assert len(np.unique(draws)) == draws.size  # workers do not repeat each other
    second = fit(script, GlobalDice, vector_mode=mode, eval_every=20)
    assert same_weights(first.run_dir, second.run_dir)


@over(ANY)
def test_sync_and_async_envs_give_the_same_run(script):
    runs = [fit(script, Quiz, vector_mode=mode) for mode in ("sync", "async")]
    assert same_weights(runs[0].run_dir, runs[1].run_dir)
    assert runs[0].eval_returns == runs[1].eval_returns
    sync, forked = ([row["episodic_return"] for row in log_rows(run.run_dir)] for run in runs)
    assert sync == forked
