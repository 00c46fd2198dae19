"""Observation spaces, and what envs really give for them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import WHOLE, Careless, Gives, Paid, Quiz, brief, fit, learn
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from scripts import (
    ANY,
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_NETWORK,
    over,
    same_weights,
)
from toy_envs import Bandit, Shows

import dqn
import ppo


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def encoded(policy, obs):
    """The vector and the image that the policy's encoder gets for this observation."""
    seen = []
    with policy.agent.encoder.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
        policy(obs)
    return seen[0].vector[0], seen[0].image[0]


def untrained(script, space):
    return fit(script, partial(Shows, space), total_timesteps=0, eval_episodes=0).policy


NO_IMAGE = (0, 0, 0)
NESTED = Dict(b=Tuple([Discrete(3, start=2), MultiBinary(2)]), a=Dict(c=MultiDiscrete([2, 4])))
# Each space, with the vector's width and the image's shape that it must become.
OBSERVATIONS = {
    "nested": (NESTED, 11, NO_IMAGE),
    "flat board": (Box(-1, 1, (3, 3), np.int8), 9, NO_IMAGE),
    "board of bools": (Box(0, 1, (10, 10, 4), bool), 0, (4, 10, 10)),
    "board of int64": (Box(0, 5, (3, 5, 5), np.int64), 0, (3, 5, 5)),
    "board of large values": (Box(0, 512, (4, 4, 2), np.int16), 32, NO_IMAGE),
    "float64": (Box(-1, 1, (2,), np.float64), 2, NO_IMAGE),
    "scalar": (Box(-1, 1, ()), 1, NO_IMAGE),
    "channels first": (image(3, 36, 40), 0, (3, 36, 40)),
    "channels last": (image(36, 40, 3), 0, (3, 36, 40)),
    "grey frame": (image(36, 36), 0, (1, 36, 36)),
    "stacked colour": (image(2, 5, 6, 3), 0, (6, 5, 6)),
    "two cameras": (Tuple([image(5, 5, 3), image(5, 5, 1)]), 0, (4, 5, 5)),
    "image and vector": (Dict(x=Box(-1, 1, (2,)), y=image(5, 5, 3)), 2, (3, 5, 5)),
}


@pytest.mark.parametrize(
    ("script", "name"),
    [*((ppo, name) for name in OBSERVATIONS), (dqn, "float64"), (dqn, "image and vector")],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_observation_spaces_train(script, name):
    space, width, shape = OBSERVATIONS[name]
    policy = fit(script, partial(Shows, space), max_episode_steps=2, total_timesteps=16).policy
    vector, picture = encoded(policy, space.sample())
    assert vector.shape == (width,) and picture.shape == shape


@over(EACH_NETWORK)
def test_a_board_with_channels_gets_convolutions(script):
    space = Box(-1, 1, (3, 5, 5), np.int64)
    policy = fit(script, partial(Gives, space, space.low), total_timesteps=16).policy
    assert any(isinstance(layer, torch.nn.Conv2d) for layer in policy.agent.modules())
    for value in (-1, 1, -7):  # the bounds are not checked
        assert encoded(policy, value * space.high)[1].unique().tolist() == [value]
    for value in (300, 0.5):
        with pytest.raises(script.InputError, match="image"):
            policy(value * space.high)


@over(EACH_LEARNER_FAMILY)
def test_encoding_keeps_every_value_in_its_place(script):
    space = Dict(z=Discrete(3, start=-1), a=MultiDiscrete([2, 3]), m=image(4, 5, 2))
    pixels = np.arange(40, dtype=np.uint8).reshape(4, 5, 2)
    policy = untrained(script, space)
    for given in (pixels, pixels.astype(float), pixels.tolist()):
        vector, picture = encoded(policy, {"z": -1, "m": given, "a": [1, 2]})
        assert vector.tolist() == [0, 1, 0, 0, 1, 1, 0, 0]
        assert np.array_equal(picture, pixels.transpose(2, 0, 1))


@over(ANY)
@pytest.mark.parametrize(
    "env_id", ["FrozenLake-v1", "Blackjack-v1", "minigrid:MiniGrid-DoorKey-5x5-v0"]
)
def test_stock_envs_train_with_no_wrapper(script, env_id):
    result = script.train(brief(script, env_id=env_id, max_episode_steps=9))
    env = gym.make(env_id)
    assert env.action_space.contains(result.policy(env.reset(seed=0)[0]))
    assert len(result.eval_returns) == 2


class RangeFinder(Quiz):
    """Reads the lamp's number with some noise, or else 9999 for "nothing in sight"."""

    observation_space = Box(0, np.inf, (1,))

    def observe(self):
        noise = self.np_random.uniform(size=2)
        return np.float32([9999 if noise[0] < 0.1 else self.lamp + noise[1] / 2])


class Clock(Quiz):
    """The lamp is 30 seconds on a timestamp, which float32 would round away."""

    observation_space = Box(0, np.inf, (1,), np.float64)

    def observe(self):
        return np.array([1.7e9 + 30 * self.lamp])


@over(EACH_FAMILY)
@pytest.mark.parametrize(
    ("env", "readings"),
    [(RangeFinder, [0.25, 2.25]), (Clock, [1.7e9, 1.7e9 + 60])],
    ids=["marker", "timestamp"],
)
def test_small_differences_are_learned_beside_huge_values(script, env, readings):
    policy = learn(script, env).policy
    assert [policy([x], deterministic=True) for x in readings] == [0, 2]


@over(EACH_FAMILY)
def test_text_is_left_out_unless_it_changes(script):
    class Errand(Paid):
        observation_space = Dict(x=Paid.observation_space, goal=Text(5))

        def __init__(self, goals):
            self.goals = goals

        def observe(self):
            return {"x": super().observe(), "goal": self.goals[self.lamp]}

    np.savez("plain.npz", actions=[0, 1, 2], **{"observations/x": np.eye(3)})
    assert fit(script, partial(Errand, ["left"] * 3), demos="plain.npz").eval_returns == WHOLE
    with pytest.raises(script.InputError, match="goal"):
        fit(script, partial(Errand, ["left", "right", "up"]), demos="plain.npz")


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize(
    ("env_fn", "cause"),
    [
        (partial(Bandit, MultiDiscrete([70_000, 2])), "65,536"),
        (partial(Bandit, Dict(a=Discrete(2))), "actions"),
        (partial(Shows, Discrete(10**9)), "65,536"),
        (partial(Shows, Sequence(Discrete(2))), "Sequence"),
        (partial(Shows, Text(5)), "numbers"),
        (partial(Shows, Dict(a=image(5, 5, 3), b=image(6, 6, 3))), "size"),
    ],
)
def test_spaces_past_the_limits_are_refused(script, env_fn, cause):
    with pytest.raises(script.InputError, match=cause):
        fit(script, env_fn)


@over(ANY)
def test_other_types_and_shapes_of_the_same_numbers_train_the_same(script):
    tidy = fit(script, partial(Careless, tidy=True))
    by_id = script.train(brief(script, env_id="awkward_envs:Careless-v0"))
    for careless in (by_id, fit(script, Careless, vector_mode="async")):
        assert same_weights(tidy.run_dir, careless.run_dir)
        assert careless.eval_returns == tidy.eval_returns


@over(ANY)
@pytest.mark.parametrize(
    ("space", "value"),
    [
        (Box(0, 9, (2,), np.int64), np.array([1.0, 2.0])),
        (image(4, 4, 3), np.full((4, 4, 3), 255)),
        (Box(0, 9, (1,)), 2.5),
        (Box(0, 9, (2,)), np.ones((1, 2), np.float32)),
    ],
    ids=["whole floats", "int64 pixels", "a scalar", "a row"],
)
def test_a_plain_observation_is_cast_too(script, space, value):
    result = fit(script, partial(Gives, space, value))
    assert result.eval_returns == WHOLE and result.policy(value) in range(3)


MISFITS = {
    "too few": (Box(0, 1, (5,)), np.zeros(4)),
    "one for many": (Box(0, 1, (5,)), np.zeros(1)),
    "transposed": (Box(0, 1, (2, 3)), np.zeros((3, 2))),
    "None": (Box(0, 1, (1,)), None),
    "a word": (Discrete(2), "left"),
    "a choice too many": (Discrete(2), 2),
    **{f"pixels of {x}": (image(4, 4, 3), np.full((4, 4, 3), x)) for x in (256, -1, 0.5)},
}


@over(ANY)
@pytest.mark.parametrize("name", MISFITS)
def test_a_value_that_does_not_fit_is_named_by_its_key(script, name):
    space, value = MISFITS[name]
    with pytest.raises(script.InputError, match="sensor"):
        fit(script, partial(Gives, Dict(sensor=space), {"sensor": value}), epochs=1)


@over(ANY)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_missing_key_is_named(script, mode):
    space = Dict(gear=Discrete(2), lidar=Box(0, 1, (5,)))
    with pytest.raises(script.InputError, match="lidar"):
        fit(script, partial(Gives, space, {"gear": 0}), vector_mode=mode)


@over(ANY)
@pytest.mark.parametrize(
    "space", [Box(0, 1, (2,)), Dict(a=Discrete(2)), Tuple([Box(0, 1, (2,)), Dict(a=Discrete(2))])]
)
def test_a_policy_refuses_the_pair_that_reset_gives(script, space):
    policy = untrained(script, space)
    assert policy(space.sample()) in (0, 1)
    with pytest.raises(script.InputError, match="observation"):
        policy((space.sample(), {}))
