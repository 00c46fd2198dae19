"""All seven scripts solve CartPole with their default flags."""

import numpy as np
from scripts import LEARNERS, over

import bc

SOLVED = 475  # gymnasium's threshold for CartPole-v1, as the mean return of 100 episodes


@over(LEARNERS)
def test_defaults_solve_cartpole(script):
    result = script.train(script.Args(seed=1, eval_episodes=100))
    assert np.mean(result.eval_returns) >= SOLVED


def test_defaults_solve_cartpole_from_demonstrations(demos):
    result = bc.train(bc.Args(demos=demos, env_id="CartPole-v1", seed=1, eval_episodes=100))
    assert np.mean(result.eval_returns) >= SOLVED
