"""What reaches the network: standardised and clipped vectors, and images between 0 and 1."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scripts import ALL, over, small


def agent_for(script, space, **flags):
    spaces = script.Spaces.of(space, Discrete(2))
    return script.Agent(small(script, **flags), spaces), spaces


@over(ALL)
@pytest.mark.parametrize(
    ("normalize", "expected"), [(True, [-10, -9, 0, 9, 10]), (False, [-1e6, 82, 100, 118, 1e6])]
)
def test_standardised_vectors_are_clipped_at_ten(script, normalize, expected):
    agent, spaces = agent_for(script, Box(-np.inf, np.inf, (1,)), normalize_obs=normalize)
    agent.encoder.observe(spaces.encode(np.float32([[98], [102]]), None, (2,)))
    obs = spaces.encode(np.float32([[-1e6], [82], [100], [118], [1e6]]), None, (5,))
    assert agent.encoder(obs).flatten().tolist() == pytest.approx(expected, abs=1e-4)


@over(ALL)
@pytest.mark.parametrize(("side", "unit"), [(36, 255), (4, 8)], ids=["frame", "board"])
def test_frames_are_divided_by_255_and_boards_by_their_largest_value(script, side, unit):
    agent, spaces = agent_for(script, Box(0, 255, (side, side, 3), np.uint8))
    pixels = np.zeros((1, side, side, 3), np.uint8)
    pixels[0, 0, :2, 0] = 2, 8
    obs, seen = spaces.encode(pixels, None, (1,)), []
    agent.encoder.observe(obs)
    first = next(layer for layer in agent.modules() if isinstance(layer, torch.nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    agent.act(obs)
    assert seen[0].unique().tolist() == pytest.approx([0, 2 / unit, 8 / unit])
    assert obs.image.unique().tolist() == [0, 2, 8]  # the observation itself is left as it was
