"""Learning does not depend on the unit of an env's rewards."""

from functools import partial

import pytest
import torch
from awkward_envs import LAMPS, Paid, Quiz, fit, learn
from networks import outputs
from scripts import LEARNERS, Q_LEARNERS, log_rows, over
from torch.testing import assert_close

import dqn


class Priced(Quiz):
    """Pays in the given unit, and nothing at all for its first `unpaid` steps."""

    def __init__(self, unit, unpaid=0):
        self.unit, self.unpaid = unit, unpaid

    def reward(self, action):
        self.unpaid -= 1
        return self.unit * super().reward(action) * (self.unpaid < 0)


def in_units(policy, unit):
    """What the networks give for each lamp, with values divided by the unit."""
    found = outputs(policy, LAMPS)
    return {name: x if name == "logits" else x / unit for name, x in found.items()}


@over(LEARNERS)
def test_the_unit_of_rewards_changes_only_the_unit_of_values_and_logs(script):
    def in_units_of(unit):
        result = fit(script, partial(Priced, unit), total_timesteps=120)
        keys = ("episodic_return", "eval_return", "q_value")
        rows = log_rows(result.run_dir)
        logged = [row[key] / unit for row in rows for key in keys if row.get(key) is not None]
        return in_units(result.policy, unit) | {"log": torch.tensor(logged)}

    plain = in_units_of(1.0)
    for unit in (2.0**-20, 2.0**20):  # powers of two, so that no rounding differs
        assert_close(in_units_of(unit), plain, rtol=1e-4, atol=1e-4)


@over(Q_LEARNERS)
@pytest.mark.parametrize(("unit", "unpaid"), [(1e6, 0), (1e-6, 20)], ids=["large", "small, late"])
def test_q_values_are_the_true_ones_in_the_envs_units(script, unit, unpaid):
    flags = {"buffer_size": 300, "start_e": 1, "end_e": 1, "eval_episodes": 0}
    result = learn(script, partial(Priced, unit, unpaid), **flags)
    assert_close(in_units(result.policy, unit)["q"], torch.eye(3), rtol=0, atol=0.35)


@over(Q_LEARNERS)
def test_the_unit_of_q_values_survives_resuming_and_starting_anew(script):
    make = partial(Priced, 1e6)
    first = fit(script, make, normalize_obs=False, total_timesteps=96)
    still = {"learning_rate": 1e-12, "total_timesteps": 144}
    heir = fit(script, make, init_from=first.run_dir / "policy.pt", **still)
    resumed = script.train(script.Args(resume=first.run_dir, **still), make)
    q = in_units(first.policy, 1e6)["q"]
    assert q.abs().max() > 0.01
    for result in (heir, resumed):
        assert_close(in_units(result.policy, 1e6)["q"], q, rtol=0.001, atol=0.001)


def test_without_scale_rewards_q_learning_is_the_textbooks():
    scaled, plain = (fit(dqn, partial(Priced, 1e6), scale_rewards=on) for on in (True, False))
    assert in_units(plain.policy, 1)["q"].abs().max() < 10  # a few steps from its first values
    assert in_units(scaled.policy, 1)["q"].abs().max() > 1000


@over(Q_LEARNERS)
def test_a_plain_reward_after_vanishing_ones_does_not_overflow(script):
    class Jumps(Paid):
        age = 0

        def reward(self, action):
            self.age += 1
            return 1e-25 if self.age < 40 else 1.0

    assert fit(script, Jumps, total_timesteps=200).steps >= 200
