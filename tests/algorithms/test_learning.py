"""Each learner solves CartPole with its default flags."""

import numpy as np
from scripts import LEARNERS, over


@over(LEARNERS)
def test_defaults_solve_cartpole(script):
    result = script.train(script.Args(seed=1, eval_episodes=100))
    assert np.mean(result.eval_returns) >= 475
