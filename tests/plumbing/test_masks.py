"""Action masks, in each place and form that an env may give them."""

from functools import partial

import awkward_envs as envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import LAMPS, WHOLE, Quiz, Strict, brief, fit, native
from gymnasium.spaces import MultiBinary, MultiDiscrete
from scripts import (
    ANY,
    ANY_Q_LEARNER,
    EACH_ACTOR,
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_LEARNER_NETWORK,
    EACH_RUN,
    LEARNERS,
    over,
    small,
    spy,
)
from toy_envs import Masked, ObeysMask, Toy


@over(LEARNERS)
def test_taxi_never_gets_a_masked_action(script):
    def make():
        return ObeysMask(gym.make("Taxi-v4", max_episode_steps=40))

    result = script.train(small(script), make)
    policy, env = script.load_policy(result.run_dir / "policy.pt"), make()
    obs, info = env.reset(seed=0)
    for step in range(40):
        action = policy(obs, info["action_mask"], deterministic=step % 2)
        assert info["action_mask"][action]
        obs, _, _, _, info = env.step(action)


@over(EACH_LEARNER_NETWORK)
@pytest.mark.parametrize(
    "env_fn",
    [partial(Masked, bool), Masked, partial(Masked, list), partial(Masked, in_obs=True)],
    ids=["bool", "int8", "list", "in the observation"],
)
def test_masks_in_any_form_and_empty_at_the_end(script, env_fn):
    result = script.train(small(script, max_episode_steps=9), env_fn)
    assert set(result.eval_returns) <= {1, 2}


@over(ANY_Q_LEARNER)
def test_the_replay_keeps_the_next_states_mask(script, monkeypatch):
    calls = spy(monkeypatch, script.Replay, "sample")
    script.train(small(script, max_episode_steps=9, n_step=1), Masked)
    for _, batch in calls:
        after_first = batch.next_obs.mask[batch.obs.vector[:, 0] == 0]
        assert (after_first == torch.tensor([False, True, False])).all()


@over(EACH_LEARNER_NETWORK)
def test_an_env_may_give_its_mask_only_at_times(script):
    class Sometimes(Toy):
        def observe(self):
            self.restricted = self.np_random.random() < 0.5
            return super().observe()

        def info(self):
            return {"action_mask": np.array([0, 1])} if self.restricted else {}

        def outcome(self, action):
            seen.add((self.restricted, int(action)))
            return 0.0, False

    seen = set()
    script.train(small(script, max_episode_steps=9), Sometimes)
    assert seen == {(True, 1), (False, 0), (False, 1)}


@over(EACH_LEARNER_FAMILY)
def test_a_multi_discrete_mask_may_come_per_dimension(script):
    class Grid(Toy):
        action_space = MultiDiscrete([2, 3])

        def info(self):
            return {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}

        def outcome(self, action):
            seen.add(tuple(action))
            return 0.0, False

    seen = set()
    policy = script.train(small(script, max_episode_steps=9), Grid).policy
    assert seen == {(1, 0), (1, 2)} and policy([0], ([1, 0], [0, 1, 0])).tolist() == [0, 1]


@over(EACH_LEARNER_FAMILY)
def test_bad_masks_are_errors(script):
    class Short(Toy):
        def info(self):
            return {"action_mask": np.ones(5)}

    with pytest.raises(RuntimeError, match="no action in a live state"):
        script.train(small(script, max_episode_steps=9), partial(Masked, ends=False))
    with pytest.raises(ValueError, match="action_mask needs"):
        script.train(small(script, max_episode_steps=9), Short)


@over(ANY)
@pytest.mark.parametrize("penalty", [-np.inf, -1, np.nan])
def test_a_mask_of_penalties_is_refused(script, penalty):
    env_fn = partial(Strict, by="info", form=lambda legal: np.where(legal, 0, penalty))
    with pytest.raises(script.InputError, match="1 for a legal action"):
        fit(script, env_fn)


@over(ANY)
def test_a_vector_envs_mask_method_gets_a_notice(script, monkeypatch):
    monkeypatch.setattr(type(native(1)), "action_masks", lambda envs: None, raising=False)
    with pytest.warns(UserWarning, match="action_masks.. is not called"):
        fit(script, None, env_id="OnlyNextStep-v0")


@over(EACH_FAMILY)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_action_masks_method_is_obeyed_under_wrappers(script, mode):
    args = brief(script, env_id="awkward_envs:Strict-v0", vector_mode=mode)
    result = script.train(args)
    assert result.eval_returns == WHOLE
    assert script.play(script.Args(evaluate=result.run_dir / "policy.pt")) == WHOLE


@over(EACH_RUN)
def test_the_method_may_be_a_wrappers_and_give_a_list(script):
    def make():
        return gym.Wrapper(envs.Masker(Strict(by=None, form=list)))

    assert fit(script, make).eval_returns == WHOLE


@over(EACH_FAMILY)
def test_the_mask_method_may_give_an_array_per_dimension(script):
    make = partial(Strict, MultiDiscrete([2, 3]), form=lambda bits: (bits[:2], np.array(bits[2:])))
    assert fit(script, make).eval_returns == WHOLE


@over(EACH_RUN)
def test_a_mask_method_for_other_actions_is_left_unused_with_a_notice(script, monkeypatch):
    monkeypatch.setattr(envs.Paid, "action_masks", lambda self: [False] * 6, raising=False)
    with pytest.warns(UserWarning, match="action_masks"):
        assert fit(script, envs.Paid).eval_returns == WHOLE


@over(EACH_RUN)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_info_may_hold_anything_beside_the_mask(script, mode):
    assert fit(script, envs.Chatty, vector_mode=mode).eval_returns == WHOLE


@over(EACH_FAMILY)
@pytest.mark.parametrize(
    ("space", "by"),
    [
        (MultiDiscrete([2, 5]), "info"),
        (MultiDiscrete([2, 5]), "method"),
        (MultiDiscrete([2, 2]), "method"),
        (MultiDiscrete([1, 2, 3]), "method"),
        (MultiBinary(3), "method"),
    ],
    ids=str,
)
def test_the_dimensions_masks_may_lie_side_by_side(script, space, by, recwarn):
    assert fit(script, partial(Strict, space, by)).eval_returns == WHOLE
    assert not [notice for notice in recwarn if "joint" in str(notice.message)]


@over(EACH_LEARNER_FAMILY)
def test_side_by_side_masks_may_come_in_the_observation(script):
    assert fit(script, partial(Strict, MultiDiscrete([2, 5]), "obs")).eval_returns == WHOLE


@over(EACH_FAMILY)
def test_a_policy_takes_side_by_side_masks(script):
    policy = fit(script, partial(Strict, MultiDiscrete([2, 5]), "info")).policy
    for first, second in [(0, 4), (1, 2)]:
        mask = np.concatenate([np.arange(2) == first, np.arange(5) == second])
        assert policy([1, 0, 0], mask).tolist() == [first, second]


@over(EACH_FAMILY)
def test_a_mask_in_info_that_fits_both_readings_is_joint_with_a_notice(script):
    class Twins(envs.Quiz):
        action_space = MultiDiscrete([2, 2])

        def info(self):
            return {"action_mask": np.array([True, False, False, True])}

        def reward(self, action):
            assert action[0] == action[1]  # read side by side, the mask would allow only (0, 1)
            return 1.0

    with pytest.warns(UserWarning, match="joint"):
        assert fit(script, Twins).eval_returns == WHOLE


@over(EACH_ACTOR)
def test_each_dimensions_own_softmax_obeys_its_mask(script):
    assert fit(script, partial(Strict, MultiDiscrete([7, 400, 90]))).eval_returns == WHOLE


@over(EACH_ACTOR)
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


@over(["reinforce", "ppo"])
def test_joint_actions_cannot_be_given_to_a_network_with_a_softmax_per_dimension(script):
    env_fn = partial(Strict, MultiDiscrete([9, 9]))
    first = fit(script, env_fn).run_dir
    with pytest.raises(script.InputError, match="--joint-actions would change"):
        fit(script, env_fn, init_from=first, joint_actions=True, run_dir="second")
