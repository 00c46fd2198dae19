"""What reaches the network, and that learning does not depend on an observation's unit."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from awkward_envs import WHOLE, Quiz, learn
from gymnasium.spaces import Box, Discrete
from scripts import ANY, EACH_LOOP, EACH_NETWORK, EACH_RUN, notices, over, small


def agent_for(script, space, **flags):
    spaces = script.Spaces.of(space, Discrete(2))
    return script.Agent(small(script, **flags), spaces), spaces


@over(ANY)
@pytest.mark.parametrize(
    ("normalize", "expected"), [(True, [-10, -9, 0, 9, 10]), (False, [-1e6, 82, 100, 118, 1e6])]
)
def test_standardised_vectors_are_clipped_at_ten(script, normalize, expected):
    agent, spaces = agent_for(script, Box(-np.inf, np.inf, (1,)), normalize_obs=normalize)
    agent.encoder.observe(spaces.encode(np.float32([[98], [102]]), None, (2,)))
    obs = spaces.encode(np.float32([[-1e6], [82], [100], [118], [1e6]]), None, (5,))
    assert agent.encoder(obs).flatten().tolist() == pytest.approx(expected, abs=1e-4)


@over(EACH_NETWORK)
@pytest.mark.parametrize("bright", [1, 200])
def test_frames_lose_their_background_and_have_a_spread_of_a_third(script, bright):
    agent, spaces = agent_for(script, Box(0, 255, (36, 36, 1), np.uint8))
    pixels = np.zeros((2, 36, 36, 1), np.uint8)
    pixels[0, :9] = pixels[:, -1] = bright  # a quarter of the frame blinks, and one row stays lit
    obs, seen = spaces.encode(pixels, None, (2,)), []
    agent.encoder.observe(obs)
    agent.encoder.cnn.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    agent.act(obs)
    assert seen[0].unique().tolist() == pytest.approx([-2 / 3, 0, 2 / 3], abs=0.001)
    assert not seen[0][:, :, 9:].any()


@over(EACH_NETWORK)
@pytest.mark.parametrize(("side", "unit"), [(36, 255), (4, 8)], ids=["frame", "board"])
def test_frames_are_divided_by_255_and_boards_by_their_largest_value(script, side, unit):
    """Frames, that is, under --no-normalize-obs."""
    space = Box(0, 255, (side, side, 3), np.uint8)
    agent, spaces = agent_for(script, space, normalize_obs=side == 4)
    pixels = np.zeros((1, side, side, 3), np.uint8)
    pixels[0, 0, :2, 0] = 2, 8
    obs, seen = spaces.encode(pixels, None, (1,)), []
    agent.encoder.observe(obs)
    first = next(layer for layer in agent.modules() if isinstance(layer, torch.nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    agent.act(obs)
    assert seen[0].unique().tolist() == pytest.approx([0, 2 / unit, 8 / unit])
    assert obs.image.unique().tolist() == [0, 2, 8]  # the observation itself is left as it was


@over(ANY)
def test_an_input_that_was_always_0_is_not_blown_up_and_is_scaled_once_it_varies(script):
    moments = script.Moments(1)
    moments.observe(torch.zeros(2, 1))
    assert moments(torch.tensor([[1e-8]])).abs() < 0.001
    moments.observe(torch.tensor([[-1e-9], [1e-9]]))
    assert moments.std.item() == pytest.approx(1e-9 / math.sqrt(2), rel=0.001, abs=0)


class Gauge(Quiz):
    """Shows its lamps as offset + unit * lamp, beside two entries that never change."""

    observation_space = Box(-np.inf, np.inf, (5,), np.float64)

    def __init__(self, unit, offset=0.0):
        self.unit, self.offset = unit, offset

    def observe(self):
        return np.append(self.offset + self.unit * super().observe().astype(float), [0.0, 0.1])


@over(EACH_LOOP)
def test_tiny_observations_are_learned_from(script, recwarn):
    assert learn(script, partial(Gauge, 1e-9)).eval_returns == WHOLE
    assert not notices(recwarn, "float32")


@over(EACH_RUN)
def test_what_float32_would_erase_is_learned_or_gets_a_notice(script, recwarn):
    make = partial(Gauge, 20, 1.8e9)
    learn(script, make, total_timesteps=96)
    assert notices(recwarn, "float32") or learn(script, make).eval_returns == WHOLE
