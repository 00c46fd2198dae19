"""What reaches the network, and that learning does not depend on an observation's unit."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from awkward_envs import WHOLE, Quiz, learn
from gymnasium.spaces import Box
from networks import new_agent, obs_of
from scripts import ANY, EACH_FAMILY, EACH_LOOP, EACH_NETWORK, over
from toy_envs import Shows, Toy


def scaled(script, batches, vectors, **flags):
    """The features of single numbers, after an encoder has observed these batches of them."""
    encoder = new_agent(script, Toy, **flags)[1].encoder
    for batch in batches:
        encoder.observe(obs_of(script, np.c_[batch]))
    return encoder(obs_of(script, np.c_[vectors])).flatten().tolist()


@over(ANY)
def test_standardised_vectors_are_clipped_at_ten(script):
    raw = [-1e6, 82, 100, 118, 1e6]
    assert scaled(script, [[98, 102]], raw) == pytest.approx([-10, -9, 0, 9, 10], abs=1e-4)
    assert scaled(script, [[98, 102]], raw, normalize_obs=False) == raw


@over(ANY)
def test_an_input_that_was_always_0_is_not_blown_up_and_is_scaled_once_it_varies(script):
    assert scaled(script, [[0, 0]], [1e-8]) == pytest.approx([0], abs=0.001)
    assert scaled(script, [[0, 0], [-1e-9, 1e-9]], [1e-9]) == pytest.approx([math.sqrt(2)])


@over(ANY)
@pytest.mark.parametrize(("level", "step"), [(0.1, 1e-4), (-3e-7, 1e-7), (12345.678, 1.0)])
def test_a_constant_input_is_seen_to_move_little_until_it_has_a_spread(script, level, step):
    constant = [[level] * 7, [level] * 2047, [level] * 300]
    assert scaled(script, constant, [1.01 * level]) == pytest.approx([0], abs=0.02)
    varied = [[level] * 6, [level - 2 * step, level + 2 * step]]
    assert scaled(script, varied, [level + step]) == pytest.approx([1], rel=0.01)


def what_the_convolutions_get(script, images, **flags):
    space = Box(0, 255, images.shape[1:], np.uint8)
    agent, seen = new_agent(script, partial(Shows, space), **flags)[1], []
    first = next(layer for layer in agent.modules() if isinstance(layer, torch.nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    obs = obs_of(script, image=images.clone())
    agent.encoder.observe(obs)
    agent.act(obs)
    assert torch.equal(obs.image, images)  # the observation itself is left as it was
    return seen[0]


@over(EACH_NETWORK)
@pytest.mark.parametrize("bright", [1, 200])
def test_frames_lose_their_background_and_have_a_spread_of_a_third(script, bright):
    frames = torch.zeros(2, 1, 36, 36, dtype=torch.uint8)
    frames[0, 0, :9] = frames[:, 0, -1] = bright  # a quarter blinks, and one row stays lit
    seen = what_the_convolutions_get(script, frames)
    assert seen.unique().tolist() == pytest.approx([-2 / 3, 0, 2 / 3], abs=0.001)
    assert not seen[:, :, 9:].any()


@over(EACH_NETWORK)
@pytest.mark.parametrize(("side", "unit"), [(36, 255), (4, 8)], ids=["frame", "board"])
def test_frames_are_divided_by_255_and_boards_by_their_largest_value(script, side, unit):
    """Frames, that is, under --no-normalize-obs."""
    images = torch.zeros(1, 3, side, side, dtype=torch.uint8)
    images[0, 0, 0, :2] = torch.tensor([2, 8])
    seen = what_the_convolutions_get(script, images, normalize_obs=side == 4)
    assert seen.unique().tolist() == pytest.approx([0, 2 / unit, 8 / unit])


class Gauge(Quiz):
    """Shows its lamps as offset + unit * lamp, beside two entries that never change."""

    observation_space = Box(-np.inf, np.inf, (5,), np.float64)

    def __init__(self, unit, offset=0.0):
        self.unit, self.offset = unit, offset

    def observe(self):
        return np.append(self.offset + self.unit * super().observe().astype(float), [0.0, 0.1])


@over(EACH_LOOP)
@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (20, 1.8e9)], ids=["tiny", "timestamp"])
def test_small_differences_are_learned_from(script, unit, offset):
    result, env = learn(script, partial(Gauge, unit, offset)), Gauge(unit, offset)
    assert result.eval_returns == WHOLE
    for env.lamp in range(3):  # the policy is loaded from its file, which must hold the scaling
        assert result.policy(env.observe(), deterministic=True) == env.lamp


class RangeFinder(Quiz):
    """Reads the lamp's number with some noise, or else 9999 for "nothing in sight"."""

    observation_space = Box(0, np.inf, (1,))

    def observe(self):
        noise = self.np_random.uniform(size=2)
        return np.float32([9999 if noise[0] < 0.1 else self.lamp + noise[1] / 2])


@over(EACH_FAMILY)
def test_a_rare_marker_value_does_not_flatten_the_readings(script):
    policy = learn(script, RangeFinder).policy
    assert [policy([x], deterministic=True) for x in (0.25, 2.25)] == [0, 2]
