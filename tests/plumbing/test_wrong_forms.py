"""Observations, masks and sizes in a form that cannot work get one line, and not a wrong answer."""

import sys
from functools import partial

import numpy as np
import pytest
from awkward_envs import LENGTH, Gives, Paid, Strict, brief, fit
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from processes import with_little_memory
from scripts import ANY, ANY_Q_LEARNER, EACH_LEARNER_FAMILY, over

PICTURE = Box(0, 255, (4, 4, 3), np.uint8)


def policy_for(script, space):
    return fit(script, partial(Gives, space, space.sample()), total_timesteps=0).policy


@over(ANY)
def test_a_policy_refuses_fractions_for_pixels(script):
    policy, frame = policy_for(script, PICTURE), np.full(PICTURE.shape, 200, np.uint8)
    assert policy(frame.astype(float)) == policy(frame.tolist()) == policy(frame)
    with pytest.raises(script.InputError, match=r"image.*uint8"):
        policy(frame / 255)


@over(ANY)
@pytest.mark.parametrize(
    "space", [Box(0, 1, (2,)), Dict(a=Discrete(2)), Tuple([Box(0, 1, (2,)), Dict(a=Discrete(2))])]
)
def test_a_policy_refuses_the_pair_that_reset_gives(script, space):
    policy = policy_for(script, space)
    assert policy(space.sample()) in range(3)
    with pytest.raises(script.InputError, match="without info"):
        policy((space.sample(), {}))


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_mask_may_be_a_list_of_unequal_arrays(script, mode):
    def env(cut):
        return Strict(MultiDiscrete([2, 5]), "info", lambda bits: np.split(np.array(bits), [cut]))

    assert fit(script, partial(env, 2), vector_mode=mode).eval_returns == [LENGTH] * 2
    with pytest.raises(script.InputError, match=r"lengths \(2, 5\)"):
        fit(script, partial(env, 3), vector_mode=mode)


def refused(script, args, env_fn=None):
    def train():
        with pytest.raises(script.InputError, match="do not fit") as caught:
            script.train(args, env_fn)
        print(caught.value, file=sys.stderr)

    status, message = with_little_memory(train)
    assert status == 0, message
    return message


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")


@linux_only
@over(ANY)
def test_the_memory_check_counts_the_padding_of_uneven_dimensions(script):
    class Console(Paid):
        action_space = MultiDiscrete([3000] + [2] * 100)

    assert "--num-envs" in refused(script, brief(script, num_envs=32, num_steps=64), Console)


@linux_only
@over(ANY_Q_LEARNER)
def test_the_memory_check_counts_the_windows_of_n_step_returns(script):
    assert "--n-step" in refused(script, brief(script, n_step=10**6))
