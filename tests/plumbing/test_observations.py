"""Observation spaces, and what envs really give for them."""

import re
from functools import partial

import awkward_envs as envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import WHOLE, Gives, Quiz, brief, fit
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from scripts import (
    ANY,
    EACH_LEARNER_FAMILY,
    EACH_LEARNER_NETWORK,
    EACH_NETWORK,
    EACH_RUN,
    over,
    same_weights,
    small,
)
from toy_envs import Bandit, Shows

PICTURE = Box(0, 255, (4, 4, 3), np.uint8)


def image(*shape):
    return Box(0, 255, shape, np.uint8)


# Each space, with the vector's width and the image's shape that it must become.
OBSERVATIONS = {
    "nested": (
        Dict(b=Tuple([Discrete(3, start=2), MultiBinary(2)]), a=Dict(c=MultiDiscrete([2, 4]))),
        11,
        (0, 0, 0),
    ),
    "board": (Box(-1, 1, (3, 3), np.int8), 9, (0, 0, 0)),
    "float64": (Box(-1, 1, (2,), np.float64), 2, (0, 0, 0)),
    "scalar": (Box(-1, 1, ()), 1, (0, 0, 0)),
    "channels first": (image(3, 36, 40), 0, (3, 36, 40)),
    "channels last": (image(36, 40, 3), 0, (3, 36, 40)),
    "grey frame": (image(36, 36), 0, (1, 36, 36)),
    "stacked colour": (image(2, 5, 6, 3), 0, (6, 5, 6)),
    "image and vector": (Dict(x=Box(-1, 1, (2,)), y=image(5, 5, 3)), 2, (3, 5, 5)),
}


@over(EACH_LEARNER_NETWORK)
@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observation_spaces_train(script, name):
    space, width, shape = OBSERVATIONS[name]
    args = small(script, max_episode_steps=4, total_timesteps=32)
    policy = script.train(args, partial(Shows, space)).policy
    obs = policy.spaces.encode(space.sample(), None, ())
    assert obs.vector.shape == (1, width) and obs.image.shape == (1, *shape)
    assert obs.image.dtype == torch.uint8 and policy(space.sample()) in (0, 1)


@over(ANY)
def test_encoding_keeps_every_value_in_its_place(script):
    space = Dict(z=Discrete(3, start=-1), a=MultiDiscrete([2, 3]), m=image(4, 5, 2))
    pixels = np.arange(40, dtype=np.uint8).reshape(4, 5, 2)
    spaces = script.Spaces.of(space, Discrete(2))
    obs = spaces.encode({"z": -1, "m": pixels, "a": [1, 2]}, None, ())
    assert obs.vector.tolist() == [[0, 1, 0, 0, 1, 1, 0, 0]]
    assert np.array_equal(obs.image[0], pixels.transpose(2, 0, 1))
    with pytest.raises(ValueError, match="outside its space"):
        spaces.encode({"z": 2, "m": pixels, "a": [1, 2]}, None, ())
    with pytest.raises(ValueError, match="shape"):
        spaces.encode({"z": 1, "m": pixels.T, "a": [1, 2]}, None, ())


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize(
    "env_id", ["FrozenLake-v1", "Blackjack-v1", "minigrid:MiniGrid-Empty-5x5-v0"]
)
def test_stock_envs_train_with_no_wrapper(script, env_id):
    result = script.train(small(script, env_id=env_id, total_timesteps=100))
    env = gym.make(env_id)
    assert env.action_space.contains(result.policy(env.reset(seed=0)[0]))
    assert len(result.eval_returns) == 2


@over(ANY)
def test_text_is_left_out_with_a_notice(script):
    env_fn = partial(Shows, Dict(x=Discrete(2), story=Text(5)))
    with pytest.warns(UserWarning, match="story"):
        script.train(small(script, max_episode_steps=4, total_timesteps=8), env_fn)


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize(
    ("env_fn", "message"),
    [
        (partial(Bandit, MultiDiscrete([70_000, 2])), "joint actions"),
        (partial(Bandit, Dict(a=Discrete(2))), "actions must be"),
        (partial(Shows, Discrete(10**9)), "one-hot"),
        (partial(Shows, Sequence(Discrete(2))), "Sequence"),
        (partial(Shows, Dict(a=image(5, 5, 3), b=image(6, 6, 3))), "differ in size"),
    ],
)
def test_spaces_past_the_limits_are_refused(script, env_fn, message):
    with pytest.raises(ValueError, match=message):
        script.train(small(script, max_episode_steps=3), env_fn)


@over(EACH_RUN)
def test_cameras_of_two_sizes_are_refused_with_the_wrapper_that_mends_them(script):
    space = Dict(top=Box(0, 255, (40, 50, 3), np.uint8), hand=Box(0, 255, (36, 36, 3), np.uint8))
    with pytest.raises(script.InputError, match="ResizeObservation"):
        fit(script, partial(Gives, space, space.sample()))


def has_convolutions(policy):
    return any(isinstance(layer, torch.nn.Conv2d) for layer in policy.agent.modules())


@over(EACH_NETWORK)
@pytest.mark.parametrize(
    "space", [Box(0, 1, (10, 10, 4), bool), Box(0, 5, (3, 5, 5), np.int64)], ids=["bool", "int64"]
)
def test_a_board_with_channels_gets_convolutions(script, space):
    policy = fit(script, partial(Gives, space, space.high)).policy
    assert has_convolutions(policy) and policy(space.high) in range(3)


@over(ANY)
@pytest.mark.parametrize("values", [(-1, 0, 1), (0, 256, 512)], ids=["signed", "large"])
def test_a_boards_values_stay_apart_and_in_order(script, values):
    spaces = script.Spaces.of(Box(values[0], values[-1], (4, 4, 2), np.int16), Quiz.action_space)
    boards = np.stack([np.full((4, 4, 2), value, np.int16) for value in values])
    obs = spaces.encode(boards, None, (3,))
    totals = obs.vector.sum(dim=1) + obs.image.flatten(1).sum(dim=1)
    assert totals[0] < totals[1] < totals[2]


@over(EACH_RUN)
def test_a_board_outside_its_bounds_keeps_its_value_or_is_refused(script):
    space = Box(0, 1, (4, 4, 2), np.int64)
    policy = fit(script, partial(Gives, space, -space.high)).policy
    assert policy.spaces.encode(-space.high, None, ()).image.unique().tolist() == [-1]
    for value in (300, 0.5):
        with pytest.raises(script.InputError, match="board"):
            policy(value * space.high)


@over(EACH_RUN)
def test_other_types_and_shapes_of_the_same_numbers_train_the_same(script):
    tidy = fit(script, partial(envs.Careless, tidy=True))
    by_id = script.train(brief(script, envs.Careless, env_id="awkward_envs:Careless-v0"))
    for careless in (by_id, fit(script, envs.Careless, vector_mode="async")):
        assert same_weights(tidy.run_dir, careless.run_dir)
        assert careless.eval_returns == tidy.eval_returns


@over(EACH_RUN)
@pytest.mark.parametrize(
    ("space", "value"),
    [
        (Box(0, 9, (2,), np.int64), np.array([1.0, 2.0])),
        (PICTURE, np.full((4, 4, 3), 255)),
        (Box(0, 9, (1,)), 2.5),
        (Box(0, 9, (2,)), np.ones((1, 2), np.float32)),
    ],
    ids=["whole floats", "int64 pixels", "a scalar", "a row"],
)
def test_a_plain_observation_is_cast_too(script, space, value):
    result = fit(script, partial(Gives, space, value))
    assert result.eval_returns == WHOLE and result.policy(value) in range(3)


@over(EACH_RUN)
@pytest.mark.parametrize("value", [256, -1, 0.5])
def test_pixels_that_a_cast_would_change_are_refused(script, value):
    make = partial(Gives, Dict(camera=PICTURE), {"camera": np.full((4, 4, 3), value)})
    with pytest.raises(script.InputError, match="camera"):
        fit(script, make)


@over(EACH_RUN)
@pytest.mark.parametrize(
    ("declared", "given", "mode"),
    [((5,), (4,), "sync"), ((5,), (4,), "async"), ((5,), (1,), "sync"), ((2, 3), (3, 2), "sync")],
    ids=str,
)
def test_a_wrong_shape_is_named_with_its_key_and_the_right_one(script, declared, given, mode):
    space = Dict(gear=Discrete(2), lidar=Box(0, 1, declared))
    make = partial(Gives, space, {"gear": 0, "lidar": np.zeros(given, np.float32)})
    with pytest.raises(script.InputError, match="lidar") as caught:
        fit(script, make, vector_mode=mode)
    (line,) = str(caught.value).splitlines()
    for shape in (declared, given):
        assert re.search(rf"[(\[]{', '.join(map(str, shape))},?[)\]]", line), line


@over(EACH_RUN)
def test_a_missing_key_is_named(script):
    space = Dict(gear=Discrete(2), lidar=Box(0, 1, (5,)))
    with pytest.raises(script.InputError, match="lidar"):
        fit(script, partial(Gives, space, {"gear": 0}))
