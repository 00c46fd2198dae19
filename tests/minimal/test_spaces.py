"""The spaces and demonstrations that the minimal scripts take, and those that they refuse."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from minimal_scripts import each, record, result, tiny, toy
from scripts import EACH_ACTOR, EACH_LEARNER_FAMILY, EACH_NETWORK
from toy_envs import Bandit, Shows, Toy

from minimal import bc, dqn

NESTED = Dict(
    board=Box(0, 255, (2, 3), np.uint8),
    pair=Tuple([Discrete(3, start=-1), MultiBinary(2)]),
    dials=MultiDiscrete([2, 3]),
)


@each(EACH_NETWORK)
def test_nested_observations_and_actions_that_start_above_0(script):
    class Offset(Shows):
        action_space = Discrete(3, start=5)  # the toy asserts that each action lies in it

    env_id = toy(Offset, observation_space=NESTED)
    record(env_id)
    script.train(tiny(script, env_id=env_id))
    assert result()["eval_return_mean"] == 5


@each(EACH_ACTOR)
def test_box_actions_are_shaped_clipped_and_learned(script):
    best = np.array([[1], [-1]], np.float32)
    env_id = toy(Bandit, action_space=Box(-3, 3, (2, 1)), best=best)
    record(env_id, [best] * 32)
    flags = {"total_timesteps": 1600, "num_envs": 16, "num_steps": 4, "learning_rate": 0.01}
    script.train(tiny(script, env_id=env_id, epochs=10, num_minibatches=1, **flags))
    assert result()["eval_return_mean"] > -1  # an action of 0 gets -2


@each(EACH_LEARNER_FAMILY)
def test_other_actions_are_refused_before_a_folder_is_made(script):
    for space in (MultiDiscrete([2, 2]), Box(0, 5, (2,), np.float32 if script is dqn else int)):
        with pytest.raises(SystemExit, match=re.escape(str(space))):
            script.train(tiny(script, env_id=toy(Bandit, action_space=space)))
    assert not Path("run").exists()


@each(EACH_LEARNER_FAMILY)
def test_only_an_env_with_no_time_limit_gets_one(script):
    limits = [script.adapt(gym.make(toy(Toy, x))).spec.max_episode_steps for x in (None, 20_000)]
    assert limits == [10_000, 20_000]


def test_a_clone_sees_logged_observations_as_the_env_shows_them():
    env_id = toy(Shows, observation_space=NESTED)
    seen = record(env_id)
    flat = np.array([gym.spaces.flatten(NESTED, obs) for obs in seen])
    np.testing.assert_array_equal(bc.load(tiny(bc, env_id=env_id)).obs, flat)


@pytest.mark.parametrize(("shape", "cause"), [((9, 4), "9 .* 8 "), ((8, 2, 2), r"\(2, 2\)")])
def test_demonstrations_that_would_be_misread_are_refused(shape, cause):
    np.savez("demos.npz", observations=np.zeros(shape), actions=np.zeros(8, int))
    with pytest.raises(SystemExit, match=cause):
        bc.train(tiny(bc))
    assert not Path("run").exists()


def test_a_logged_state_outside_the_envs_is_refused():
    np.savez("demos.npz", observations=[0, -1], actions=[0, 0])  # -1 would index the last state
    with pytest.raises(SystemExit, match=r"Discrete\(16\)"):
        bc.load(tiny(bc, env_id="FrozenLake-v1"))
