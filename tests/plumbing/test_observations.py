"""Observation spaces, and what envs really give for them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import WHOLE, Careless, Gives, Paid, brief, fit
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from scripts import EACH_FAMILY, EACH_LEARNER_FAMILY, over, same_weights
from toy_envs import Bandit, Shows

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
    "board of large values": (Box(0, 512, (4, 4, 2), np.int16), 32, NO_IMAGE),
    "scalar": (Box(-1, 1, ()), 1, NO_IMAGE),
    "channels first": (image(3, 5, 6), 0, (3, 5, 6)),
    "grey frame": (image(36, 36), 0, (1, 36, 36)),
    "stacked colour": (image(2, 5, 6, 3), 0, (6, 5, 6)),
    "two cameras and a vector": (Tuple([image(5, 5, 3), image(5, 5, 1), NESTED]), 11, (4, 5, 5)),
}


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observation_spaces_train(name):
    space, width, shape = OBSERVATIONS[name]
    policy = fit(ppo, partial(Shows, space), max_episode_steps=2, total_timesteps=16).policy
    vector, picture = encoded(policy, space.sample())
    assert vector.shape == (width,) and picture.shape == shape


@over(EACH_FAMILY)
def test_a_board_with_channels_gets_convolutions(script):
    space = Box(-1, 1, (3, 5, 5), np.int64)
    policy = fit(script, partial(Gives, space, space.low), total_timesteps=16).policy
    assert any(isinstance(layer, torch.nn.Conv2d) for layer in policy.agent.modules())
    assert encoded(policy, -7 * space.high)[1].unique().tolist() == [-7]  # bounds are not checked
    with pytest.raises(script.InputError, match="image"):
        policy(300 * space.high)


@over(EACH_LEARNER_FAMILY)
def test_a_policy_keeps_every_value_in_its_place_and_names_one_that_does_not_fit(script):
    parts = {"z": Discrete(3, start=-1), "a": MultiDiscrete([2, 3]), "m": image(4, 5, 2)}
    policy = untrained(script, Dict(parts | {"x": Box(0, 1, (2, 3))}))
    pixels = np.arange(40, dtype=np.uint8).reshape(4, 5, 2)
    obs = {"z": -1, "m": pixels.astype(float), "a": [1, 2], "x": np.arange(6).reshape(2, 3)}
    vector, picture = encoded(policy, obs)
    assert vector.tolist() == [0, 1, 0, 0, 1, 0, 1, 2, 3, 4, 5, 1, 0, 0]
    assert np.array_equal(picture, pixels.transpose(2, 0, 1))
    for key, misfits in {
        "x": [np.zeros(5), np.zeros(1), np.zeros((3, 2)), None],
        "z": ["left", 2],
        "m": [np.full((4, 5, 2), value) for value in (256, -1, 0.5)],
    }.items():
        for value in misfits:
            with pytest.raises(script.InputError, match=f"{key}/"):
                policy(obs | {key: value})
    for wrong in ({"z": -1}, (obs, {}), obs | {"x": np.full((2, 3), np.nan)}):
        with pytest.raises(script.InputError, match="observation"):
            policy(wrong)


@pytest.mark.parametrize("env_id", ["Taxi-v4", "Blackjack-v1", "minigrid:MiniGrid-DoorKey-5x5-v0"])
def test_stock_envs_train_with_no_wrapper(env_id):
    policy, env = ppo.train(brief(ppo, env_id=env_id, max_episode_steps=9)).policy, gym.make(env_id)
    obs, info = env.reset(seed=0)
    assert env.action_space.contains(policy(obs, info.get("action_mask")))
    assert policy.needs_mask == (env_id == "Taxi-v4")


@over(EACH_FAMILY)
def test_text_is_left_out_unless_it_changes(script):
    class Errand(Paid):
        observation_space = Dict(x=Paid.observation_space, goal=Text(5))
        goals = ("left",) * 3

        def observe(self):
            return {"x": super().observe(), "goal": self.goals[self.lamp]}

    np.savez("plain.npz", actions=[0, 1, 2], **{"observations/x": np.eye(3)})
    assert fit(script, Errand, demos="plain.npz").eval_returns == WHOLE
    Errand.goals = ["left", "right", "up"]
    with pytest.raises(script.InputError, match="goal"):
        fit(script, Errand, demos="plain.npz")


@over(EACH_LEARNER_FAMILY)
def test_spaces_past_the_limits_are_refused(script):
    for env_fn, cause in [
        (partial(Bandit, MultiDiscrete([70_000, 2])), "65,536"),
        (partial(Bandit, Dict(a=Discrete(2))), "actions"),
        (partial(Shows, Discrete(10**9)), "65,536"),
        (partial(Shows, Sequence(Discrete(2))), "Sequence"),
        (partial(Shows, Text(5)), "numbers"),
        (partial(Shows, Dict(a=image(5, 5, 3), b=image(6, 6, 3))), "size"),
    ]:
        with pytest.raises(script.InputError, match=cause):
            fit(script, env_fn)


def test_other_types_and_shapes_of_the_same_numbers_train_the_same():
    tidy = fit(ppo, partial(Careless, tidy=True))
    by_id = ppo.train(brief(ppo, env_id="awkward_envs:Careless-v0"))
    for careless in (by_id, fit(ppo, Careless, vector_mode="async")):
        assert same_weights(tidy.run_dir, careless.run_dir)
        assert careless.eval_returns == tidy.eval_returns
