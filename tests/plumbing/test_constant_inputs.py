"""An input that never varied in training may move later without upsetting the network."""

from functools import partial

import numpy as np
import pytest
import torch
from awkward_envs import Gives, fit
from gymnasium.spaces import Box

import ppo


def encoder_after(*batches):
    env_fn = partial(Gives, Box(-np.inf, np.inf, (1,)), 0.0)
    encoder = fit(ppo, env_fn, total_timesteps=0, eval_episodes=0).policy.agent.encoder

    def obs(values):
        return ppo.Obs(torch.tensor(values)[:, None], image=None, mask=None)

    for batch in batches:
        encoder.observe(obs(batch))
    return lambda *values: encoder(obs(values)).flatten().tolist()


@pytest.mark.parametrize("level", [1.0, 0.1, -3e-7, 12345.678])
def test_a_constant_that_moves_by_a_hundredth_is_seen_to_move_little(level):
    seen = encoder_after([level] * 7, [level] * 2047, [level] * 300)
    assert seen(level, 1.01 * level) == pytest.approx([0, 0], abs=0.02)


@pytest.mark.parametrize(("level", "step"), [(1.0, 1e-3), (0.0, 1e-7), (1e-7, 1e-7), (1e4, 1.0)])
def test_a_constant_that_begins_to_vary_gets_its_true_spread(level, step):
    seen = encoder_after([level] * 6, [level - 2 * step, level + 2 * step])
    assert seen(level + step) == pytest.approx([1], rel=0.01)
