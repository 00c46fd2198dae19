"""Each kind of action space is explored whole, and its best action is learned."""

import math
from functools import partial

import numpy as np
import pytest
from awkward_envs import LAMPS, LENGTH, Quiz, fit, learn
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scripts import (
    ANY_Q_LEARNER,
    EACH_ACTOR,
    LEARNERS,
    POLICY_GRADIENTS,
    log_rows,
    over,
    refusal,
    small,
)
from toy_envs import Bandit

import bc


@pytest.mark.slow
@over(LEARNERS)
@pytest.mark.parametrize(
    ("space", "best"),
    [
        (Discrete(3, start=-1), -1),
        (MultiDiscrete([2, 3], start=[5, 0]), [6, 1]),
        (MultiBinary(2), [1, 0]),
    ],
    ids=["start", "MultiDiscrete", "MultiBinary"],
)
def test_the_best_choice_is_learned(script, space, best):
    flags = {"total_timesteps": 1000, "num_envs": 16, "num_steps": 4, "learning_rate": 0.03}
    result = script.train(small(script, max_episode_steps=9, **flags), partial(Bandit, space, best))
    action = result.policy(np.zeros(1))
    assert space.contains(action) and np.array_equal(action, best)


@pytest.mark.slow
@over(POLICY_GRADIENTS)
@pytest.mark.parametrize(
    ("space", "best"),
    [(Box(-np.inf, np.inf, (2,)), 1.5), (Box(100, 300, (2, 1)), 250), (Box(-1, 1, ()), 0.5)],
    ids=["unbounded", "far from 0", "scalar"],
)
def test_the_best_box_action_is_learned(script, space, best):
    flags = {"total_timesteps": 3000, "num_envs": 32, "num_steps": 2, "learning_rate": 0.06}
    result = script.train(small(script, max_episode_steps=9, **flags), partial(Bandit, space, best))
    action = result.policy(np.zeros(1))
    assert space.contains(action) and np.allclose(action, best, rtol=0.1, atol=0.1)


@over(ANY_Q_LEARNER)
def test_q_learning_refuses_a_box_and_too_many_combinations(script, capsys, tmp_path):
    assert "ppo.py" in refusal(script, capsys, "--env-id", "Pendulum-v1")
    with pytest.raises(script.InputError, match="65,536"):
        fit(script, partial(Bandit, MultiBinary(20)))
    assert not (tmp_path / "runs").exists()


class Panel(Quiz):
    """Each lamp asks for its own setting of every control, and the pay is the share that match."""

    def __init__(self, action_space):
        self.action_space = action_space

    def wanted(self, lamp):
        index = np.arange(self.action_space.shape[0])
        return getattr(self.action_space, "start", 0) + (index % 3 == lamp)

    def reward(self, action):
        assert self.action_space.contains(action)
        return float(np.mean(action == self.wanted(self.lamp)))


class Dose(Quiz):
    """Pays minus the distance from `best`, as a share of it."""

    def __init__(self, low, high, best=1.0, dtype=np.float32):
        self.action_space, self.best = Box(low, high, (1,), dtype), best

    def reward(self, action):
        assert self.action_space.contains(action)
        return -abs(float(action[0]) / self.best - 1)


def first_draws(script, env_fn, actions):
    """Actions that are drawn before anything is learned."""
    np.savez("doses.npz", observations=LAMPS[:2], actions=actions)
    flags = {"total_timesteps": 0, "learning_rate": 1e-9, "eval_episodes": 0, "demos": "doses.npz"}
    policy = fit(script, env_fn, **flags).policy
    return np.array([policy(LAMPS[0], deterministic=False)[0] for _ in range(100)], float)


@over(EACH_ACTOR)
@pytest.mark.parametrize(("low", "high"), [(0, 1e6), (-3e12, 1e12), (1e-9, 2e-9)])
def test_finite_bounds_of_any_size_are_explored_whole(script, low, high):
    middle = [[(low + high) / 2]] * 2
    shares = (first_draws(script, partial(Dose, low, high), middle) - low) / (high - low)
    assert 0.35 < shares.mean() < 0.65 and 0.1 < shares.std() < 0.45


@over([*POLICY_GRADIENTS, "bc"])
def test_the_best_amount_in_a_wide_box_is_learned(script):
    result = learn(script, partial(Dose, 0, 1e6, 8e5), lambda lamp: [8e5], learning_rate=0.005)
    assert [result.policy(obs)[0] for obs in LAMPS] == pytest.approx([8e5] * 3, abs=2e5)


@over(EACH_ACTOR)
@pytest.mark.parametrize(("low", "high", "inside"), [(100, np.inf, 105), (-np.inf, -100, -105)])
def test_a_half_bounded_box_is_explored_inside_its_range(script, low, high, inside):
    draws = first_draws(script, partial(Dose, low, high), [[inside]] * 2)
    assert np.mean((low < draws) & (draws < high)) > 0.6 and draws.std() > 0.1


@over(EACH_ACTOR)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_float_as_a_bound_stands_for_none(script, dtype):
    largest = np.finfo(dtype).max
    draws = first_draws(script, partial(Dose, -largest, largest, dtype=dtype), [[0.5]] * 2)
    assert 0.1 < draws.std() < 10


@over(EACH_ACTOR)
def test_an_open_end_of_an_integer_box_is_no_bound(script):
    draws = first_draws(script, partial(Dose, 0, np.inf, dtype=np.int32), [[1]] * 2)
    assert 0.5 < draws.mean() < 2


@over([*POLICY_GRADIENTS, "bc"])
def test_twelve_buttons_are_learned_one_by_one(script):
    make = partial(Panel, MultiBinary(12))
    result = learn(script, make, make().wanted, total_timesteps=2400)
    assert min(result.eval_returns) > 0.9 * LENGTH
    assert sum(x.numel() for x in result.policy.agent.actor.parameters()) < 1000


@over([*POLICY_GRADIENTS, "bc"])
@pytest.mark.parametrize(
    ("space", "choices"),
    [(MultiDiscrete([7, 400, 90], start=[-3, 0, 5]), 7 * 400 * 90), (MultiBinary(70), 2**70)],
    ids=["dials", "buttons"],
)
def test_each_dimension_has_its_own_softmax_once_combinations_are_many(script, space, choices):
    result = fit(script, partial(Panel, space), learning_rate=1e-9)
    row = log_rows(result.run_dir)[-1]
    assert row["loss" if script is bc else "entropy"] == pytest.approx(math.log(choices), rel=0.01)
    assert space.contains(result.policy(LAMPS[0], deterministic=False))
