"""A seed fixes a run, and no two envs share one."""

import random

import numpy as np
import pytest
import torch
from awkward_envs import Quiz, fit
from scripts import ALL, over, resume, same_weights

import dqn
import ppo


@over(ALL)
@pytest.mark.slow
def test_a_seed_fixes_the_weights_with_evaluation_on_or_off_and_in_workers(script):
    quiet = fit(script, Quiz, eval_episodes=0).run_dir
    mode = "async" if script is ppo else "sync"
    assert same_weights(quiet, fit(script, Quiz, eval_every=20, vector_mode=mode).run_dir)
    assert not same_weights(quiet, fit(script, Quiz, seed=2, eval_episodes=0).run_dir)


def test_no_two_envs_or_evaluation_episodes_share_a_stream():
    class Notes(Quiz):
        def reset(self, *, seed=None, options=None):
            seeds.extend([] if seed is None else [seed])
            return super().reset(seed=seed)

    seeds = []
    for seed, folder in [(1, "other"), (2, "run")]:
        fit(dqn, Notes, seed=seed, num_envs=4, eval_episodes=8, run_dir=folder)
    resume(dqn, Notes, eval_episodes=0)
    assert len(set(seeds)) == len(seeds) == 2 * (4 + 8) + 4


class GlobalDice(Quiz):
    """Shows what it draws from the three global generators, and notes it in a file."""

    def observe(self):
        draws = np.float32([np.random.rand(), random.random(), torch.rand(())])
        with open("draws.txt", "a") as file:
            print(*draws, file=file)
        return draws


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_envs_that_use_global_generators_are_seeded_too(mode):
    first = fit(dqn, GlobalDice, vector_mode=mode, eval_episodes=0)
    draws = np.loadtxt("draws.txt")
    assert len(np.unique(draws)) == draws.size  # workers do not repeat each other
    assert same_weights(
        first.run_dir, fit(dqn, GlobalDice, vector_mode=mode, eval_every=20).run_dir
    )
