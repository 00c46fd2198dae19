"""Training does not depend on the units and sizes that an env happens to use."""

import math
import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, Gives, Paid, Quiz, Strict, brief, fit
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from scripts import ACTOR_CRITICS, ALL, LEARNERS, POLICY_GRADIENTS, Q_LEARNERS, log_rows, over
from torch.testing import assert_close

import bc
import dqn
import ppo
from benchmarks import record

ACTORS = [*POLICY_GRADIENTS, "bc"]
LAMPS = np.eye(3, dtype=np.float32)
WHOLE = [LENGTH, LENGTH]


def learn(script, env_fn, answer=lambda lamp: lamp, **flags):
    """A run that is just long enough to learn a Quiz. bc.py is shown the answers."""
    if script is bc:
        env, seen, answers = env_fn(), [], []
        for seed in range(60):
            seen.append(env.reset(seed=seed)[0])
            answers.append(answer(env.lamp))
        np.savez("answers.npz", observations=seen, actions=answers)
        flags |= {"demos": "answers.npz", "epochs": 25}
    base = {"total_timesteps": 1200, "num_envs": 8, "num_steps": 6, "update_epochs": 2}
    base |= {"gamma": 0, "learning_rate": 0.02, "train_frequency": 24, "batch_size": 32}
    return fit(script, env_fn, **base | flags)


def notices(recwarn, word):
    return [notice for notice in recwarn if word in str(notice.message)]


# --- Rewards ---


class Priced(Quiz):
    """Pays in the given unit, and nothing at all for its first `unpaid` steps."""

    def __init__(self, unit, unpaid=0):
        self.unit, self.unpaid = unit, unpaid

    def reward(self, action):
        self.unpaid -= 1
        return self.unit * super().reward(action) * (self.unpaid < 0)


def outputs(policy, unit):
    """What the networks give for each lamp, with values divided by the unit."""
    agent, obs = policy.agent, policy.spaces.encode(LAMPS, None, (3,))
    if not hasattr(agent, "actor"):
        return {"q": agent(obs) / unit}
    found = {"logits": agent.actor(agent.encoder(obs))}
    if hasattr(agent, "critic"):
        found["value"] = agent.critic(agent.encoder(obs)) / unit
    return found


@over(LEARNERS)
def test_the_unit_of_rewards_changes_only_the_unit_of_values_and_logs(script):
    def in_units_of(unit):
        result = fit(script, partial(Priced, unit), total_timesteps=120)
        keys = ("episodic_return", "eval_return", "q_value")
        rows = log_rows(result.run_dir)
        logged = [row[key] / unit for row in rows for key in keys if row.get(key) is not None]
        return outputs(result.policy, unit) | {"log": torch.tensor(logged)}

    plain = in_units_of(1.0)
    for unit in (2.0**-20, 2.0**20):  # powers of two, so that no rounding differs
        assert_close(in_units_of(unit), plain, rtol=0.01, atol=0.001)


@over(Q_LEARNERS)
@pytest.mark.parametrize(("unit", "unpaid"), [(1e6, 0), (1e-6, 20)], ids=["large", "small, late"])
def test_q_values_are_the_true_ones_in_the_envs_units(script, unit, unpaid):
    flags = {"buffer_size": 300, "start_e": 1, "end_e": 1, "eval_episodes": 0}
    result = learn(script, partial(Priced, unit, unpaid), **flags)
    assert_close(outputs(result.policy, unit)["q"], torch.eye(3), rtol=0, atol=0.35)


@over(Q_LEARNERS)
def test_the_unit_of_q_values_survives_resuming_and_starting_anew(script):
    make = partial(Priced, 1e6)
    first = fit(script, make, normalize_obs=False, total_timesteps=96)
    still = {"learning_rate": 1e-12, "total_timesteps": 144}
    heir = fit(script, make, init_from=first.run_dir / "policy.pt", **still)
    resumed = script.train(script.Args(resume=first.run_dir, **still), make)
    q = outputs(first.policy, 1e6)["q"]
    assert q.abs().max() > 0.01
    for result in (heir, resumed):
        assert_close(outputs(result.policy, 1e6)["q"], q, rtol=0.001, atol=0.001)


def test_without_scale_rewards_q_learning_is_the_textbooks():
    scaled, plain = (fit(dqn, partial(Priced, 1e6), scale_rewards=on) for on in (True, False))
    assert outputs(plain.policy, 1)["q"].abs().max() < 10  # a few steps from its first values
    assert outputs(scaled.policy, 1)["q"].abs().max() > 1000


@over(Q_LEARNERS)
def test_a_plain_reward_after_vanishing_ones_does_not_overflow(script):
    class Jumps(Paid):
        age = 0

        def reward(self, action):
            self.age += 1
            return 1e-25 if self.age < 40 else 1.0

    assert fit(script, Jumps, total_timesteps=200).steps >= 200


@over(ACTOR_CRITICS)
@pytest.mark.parametrize(("spread", "size"), [(50.0, 1.0), (10.0, 1.0), (0.1, 0.01)])
def test_advantages_shrink_only_with_the_spread_of_the_rollouts_returns(script, spread, size):
    """Small advantages beside widely spread returns are a signal, and keep their full size."""
    critic, signs = script.Critic(1, ()), torch.tensor([1.0, -1.0])
    critic.returns.observe(10 * signs)
    fields = dict.fromkeys(script.Batch._fields)
    batch = script.Batch(**fields | {"advantage": 3 + 0.001 * signs, "returns": spread * signs})
    for on, expected in ((True, size), (False, 1.0)):
        scaled = script.scaled_advantage(batch, critic, script.Args(scale_rewards=on))
        assert_close(scaled, expected * signs, rtol=0.001, atol=0)


@over(ALL)
def test_tiny_returns_are_printed_with_their_digits(script, capsys, monkeypatch):
    monkeypatch.setattr(Paid, "wage", 0.000234 / LENGTH)
    fit(script, Paid)
    shown = re.findall(r"return (\S+)", capsys.readouterr().out)
    expected = [0.000234] * (1 if script is bc else 2)  # the progress line, and the evaluation
    assert list(map(float, shown[-2:])) == pytest.approx(expected, rel=0.02)


# --- Box actions ---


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


@over(ACTORS)
@pytest.mark.parametrize(("low", "high"), [(0, 1e6), (-3e12, 1e12), (1e-9, 2e-9)])
def test_finite_bounds_of_any_size_are_explored_whole(script, low, high, recwarn):
    middle = [[(low + high) / 2]] * 2
    shares = (first_draws(script, partial(Dose, low, high), middle) - low) / (high - low)
    assert 0.35 < shares.mean() < 0.65 and 0.1 < shares.std() < 0.45
    assert not notices(recwarn, "float32")


@over(ACTORS)
def test_the_best_amount_in_a_wide_box_is_learned(script):
    result = learn(script, partial(Dose, 0, 1e6, 8e5), lambda lamp: [8e5], learning_rate=0.005)
    assert [result.policy(obs)[0] for obs in LAMPS] == pytest.approx([8e5] * 3, abs=2e5)


@over(ACTORS)
@pytest.mark.parametrize(("low", "high", "inside"), [(100, np.inf, 105), (-np.inf, -100, -105)])
def test_a_half_bounded_box_is_explored_inside_its_range(script, low, high, inside):
    draws = first_draws(script, partial(Dose, low, high), [[inside]] * 2)
    assert np.mean((low < draws) & (draws < high)) > 0.6 and draws.std() > 0.1


@over(ACTORS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_float_as_a_bound_stands_for_none_with_a_notice(script, dtype):
    largest = np.finfo(dtype).max
    with pytest.warns(UserWarning, match="float32"):
        draws = first_draws(script, partial(Dose, -largest, largest, dtype=dtype), [[0.5]] * 2)
    assert 0.1 < draws.std() < 10


@over(ACTORS)
def test_an_open_end_of_an_integer_box_is_no_bound(script):
    with pytest.warns(UserWarning, match="int32"):
        draws = first_draws(script, partial(Dose, 0, np.inf, dtype=np.int32), [[1]] * 2)
    assert 0.5 < draws.mean() < 2


# --- Observations ---


@over(ALL)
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


@over(ALL)
def test_tiny_observations_are_learned_from(script, recwarn):
    assert learn(script, partial(Gauge, 1e-9)).eval_returns == WHOLE
    assert not notices(recwarn, "float32")


@over(ALL)
def test_what_float32_would_erase_is_learned_or_gets_a_notice(script, recwarn):
    make = partial(Gauge, 20, 1.8e9)
    learn(script, make, total_timesteps=96)
    assert notices(recwarn, "float32") or learn(script, make).eval_returns == WHOLE


def has_convolutions(policy):
    return any(isinstance(layer, torch.nn.Conv2d) for layer in policy.agent.modules())


@over(ALL)
@pytest.mark.parametrize(
    "space", [Box(0, 1, (10, 10, 4), bool), Box(0, 5, (3, 5, 5), np.int64)], ids=["bool", "int64"]
)
def test_a_board_with_channels_gets_convolutions(script, space):
    policy = fit(script, partial(Gives, space, space.high)).policy
    assert has_convolutions(policy) and policy(space.high) in range(3)


@over(ALL)
@pytest.mark.parametrize("values", [(-1, 0, 1), (0, 256, 512)], ids=["signed", "large"])
def test_a_boards_values_stay_apart_and_in_order(script, values):
    spaces = script.Spaces.of(Box(values[0], values[-1], (4, 4, 2), np.int16), Quiz.action_space)
    boards = np.stack([np.full((4, 4, 2), value, np.int16) for value in values])
    obs = spaces.encode(boards, None, (3,))
    totals = obs.vector.sum(dim=1) + obs.image.flatten(1).sum(dim=1)
    assert totals[0] < totals[1] < totals[2]


@over(ALL)
def test_a_board_outside_its_bounds_keeps_its_value_or_is_refused(script):
    space = Box(0, 1, (4, 4, 2), np.int64)
    policy = fit(script, partial(Gives, space, -space.high)).policy
    assert policy.spaces.encode(-space.high, None, ()).image.unique().tolist() == [-1]
    for value in (300, 0.5):
        with pytest.raises(script.InputError, match="board"):
            policy(value * space.high)


@over(ALL)
def test_the_first_line_names_inputs_network_and_device(script, capsys):
    space = Dict(sonar=Box(0, 1, (13,)))
    fit(script, partial(Gives, space, space.sample()), hidden_sizes=(17, 19))
    first = capsys.readouterr().out.splitlines()[0]
    assert all(word in first.lower() for word in ("13", "17", "19", "cpu")), first


@over(ALL)
def test_cameras_of_two_sizes_are_refused_with_the_wrapper_that_mends_them(script):
    space = Dict(top=Box(0, 255, (40, 50, 3), np.uint8), hand=Box(0, 255, (36, 36, 3), np.uint8))
    with pytest.raises(script.InputError, match="ResizeObservation"):
        fit(script, partial(Gives, space, space.sample()))


# --- Actions of many dimensions ---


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


@over(ACTORS)
def test_twelve_buttons_are_learned_one_by_one(script):
    make = partial(Panel, MultiBinary(12))
    result = learn(script, make, make().wanted, total_timesteps=2400)
    assert min(result.eval_returns) > 0.9 * LENGTH
    assert sum(x.numel() for x in result.policy.agent.actor.parameters()) < 1000


@over(ACTORS)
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


@over(ACTORS)
def test_each_dimensions_own_softmax_obeys_its_mask(script):
    assert fit(script, partial(Strict, MultiDiscrete([7, 400, 90]))).eval_returns == WHOLE


@over(ACTORS)
@pytest.mark.parametrize("first_masked_step", [0, 2, 10])
def test_a_joint_mask_still_holds_over_many_combinations(script, first_masked_step):
    class OneAtATime(Quiz):
        action_space = MultiBinary(10)
        mask = np.isin(np.arange(1024), 2 ** np.arange(10))

        def info(self):
            return {"action_mask": self.mask} if self.t >= first_masked_step else {}

        def reward(self, action):
            assert self.t < first_masked_step or action.sum() == 1
            return 1.0

        def over(self):
            return self.t == 12

    late = first_masked_step > 8
    if late:
        with pytest.raises(script.InputError, match="--joint-actions"):
            fit(script, OneAtATime)
    result = fit(script, OneAtATime, joint_actions=late)
    assert result.eval_returns == [12, 12]
    assert result.policy(LAMPS[0], OneAtATime.mask, deterministic=False).sum() == 1


def test_masks_of_many_dimensions_are_recorded_side_by_side_and_cloned(monkeypatch):
    spec = gym.envs.registration.EnvSpec(
        "Keys-v0", partial(Strict, MultiBinary(17)), None, False, 9
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    policy = fit(ppo, None, env_id=spec.id).run_dir / "policy.pt"
    assert record.main([str(policy), "--episodes", "2", "--out", "keys.npz"]) == 0
    assert np.load("keys.npz")["action_masks"].shape == (2 * LENGTH, 34)
    assert fit(bc, None, env_id=spec.id, demos="keys.npz").eval_returns == WHOLE


@over(Q_LEARNERS)
def test_q_learning_keeps_its_limit_on_combinations(script):
    with pytest.raises(script.InputError, match="65,536"):
        script.train(brief(script), partial(Panel, MultiBinary(20)))
