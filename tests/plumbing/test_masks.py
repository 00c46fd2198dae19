"""A mask of legal actions is obeyed or refused, in each place and form that an env may give it."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import LAMPS, WHOLE, Chatty, Masker, Paid, Quiz, Strict, brief, fit
from gymnasium.spaces import Dict, MultiBinary, MultiDiscrete, Tuple
from scripts import (
    ANY,
    ANY_Q_LEARNER,
    EACH_ACTOR,
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_LEARNER_NETWORK,
    EACH_RUN,
    over,
    resume,
    spy,
)
from toy_envs import Masked, ObeysMask, Toy

GRID = MultiDiscrete([2, 5])


def cut_at(place, kind=tuple):
    return lambda bits: kind(np.split(np.array(bits), [place]))


class Plural(Strict):
    def info(self):
        return {"action_masks": self.mask()}


# Each of these envs raises an error at an illegal action.
OBEYED = {
    "info": partial(Strict, by="info"),
    "info, in the plural": partial(Plural, by=None),
    "observation": partial(Strict, by="obs"),
    "a wrapper's method, as a list": lambda: gym.Wrapper(Masker(Strict(by=None, form=list))),
    "side by side in info": partial(Strict, GRID, "info"),
    "side by side in the observation": partial(Strict, GRID, "obs"),
    "side by side from the method": partial(Strict, GRID),
    "2 by 2 from the method": partial(Strict, MultiDiscrete([2, 2])),
    "1 by 2 by 3 from the method": partial(Strict, MultiDiscrete([1, 2, 3])),
    "buttons": partial(Strict, MultiBinary(3)),
    "a tuple in info": partial(Strict, MultiDiscrete([2, 2]), "info", cut_at(2)),
    "a list of unequal arrays in info": partial(Strict, GRID, "info", cut_at(2, list)),
    "a tuple from the method": partial(Strict, GRID, form=cut_at(2)),
}


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("form", OBEYED)
def test_a_mask_is_obeyed(script, form):
    assert fit(script, OBEYED[form], total_timesteps=16).eval_returns == WHOLE


@over(["bc"])
@pytest.mark.parametrize("form", ["info, in the plural", "2 by 2 from the method"])
def test_a_clone_obeys_its_envs_mask(script, form):
    assert fit(script, OBEYED[form], epochs=1).eval_returns == WHOLE


@over(ANY)
@pytest.mark.parametrize("env_fn", [Strict, Chatty, OBEYED["a list of unequal arrays in info"]])
def test_a_mask_comes_through_from_a_worker_whatever_else_info_holds(script, env_fn):
    assert fit(script, env_fn, vector_mode="async").eval_returns == WHOLE


class MaskSpaces(Strict):
    def __init__(self):
        super().__init__(GRID, by=None)
        masks = Tuple([MultiBinary(2), MultiBinary(5)])
        self.observation_space = Dict(x=Quiz.observation_space, action_mask=masks)

    def observe(self):
        return {"x": super().observe(), "action_mask": cut_at(2)(np.int8(self.mask()))}


def penalties(value):
    return partial(Strict, by="info", form=lambda legal: np.where(legal, 0, value))


REFUSED = {
    "too long": partial(Strict, by="info", form=lambda bits: np.ones(5)),
    "too short, from the method": partial(Strict, form=lambda bits: bits[:2]),
    "unequal arrays cut wrongly": partial(Strict, GRID, "info", cut_at(3, list)),
    "equal arrays cut wrongly": partial(Strict, MultiDiscrete([2, 4]), "info", cut_at(3)),
    "a Tuple space": MaskSpaces,
    "penalties of -1": penalties(-1),
    "penalties of -inf": penalties(-np.inf),
    "penalties of NaN": penalties(np.nan),
}


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("form", REFUSED)
def test_a_mask_that_fits_no_form_is_refused(script, form):
    with pytest.raises(script.InputError, match="mask"):
        fit(script, REFUSED[form])


class Twins(Paid):
    """Allows (0, 0) and (1, 1). Read side by side, its mask would allow only (0, 1)."""

    action_space = MultiDiscrete([2, 2])

    def __init__(self, by="info"):
        self.by = by

    def action_masks(self):
        return np.array([True, False, False, True])

    def info(self):
        return {"action_mask": self.action_masks()} if self.by == "info" else {}

    def reward(self, action):
        assert action[0] == action[1], f"{action} is forbidden"
        return 1.0


@over(EACH_FAMILY)
def test_a_mask_that_fits_two_forms_is_not_guessed_at(script):
    with pytest.raises(script.InputError, match="--joint-actions"):
        fit(script, Twins)


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("by", ["info", "method"])
def test_joint_actions_settles_a_mask_that_fits_two_forms(script, by):
    result = fit(script, partial(Twins, by), joint_actions=True)
    again = script.play(script.Args(evaluate=result.run_dir), partial(Twins, by))
    assert result.eval_returns == again == WHOLE


class MaskedVector(gym.vector.SyncVectorEnv):
    def action_masks(self):
        return np.array(self.call("mask"))


class VectorMasker(gym.vector.VectorWrapper):
    def action_masks(self):
        return np.array(self.env.call("mask"))


VECTOR_FORMS = {
    "its own method": lambda count: MaskedVector([Strict] * count),
    "a wrapper's method": lambda count: VectorMasker(gym.vector.SyncVectorEnv([Strict] * count)),
    "its envs' methods": lambda count: gym.vector.SyncVectorEnv([Strict] * count),
    "info": lambda count: gym.vector.SyncVectorEnv([OBEYED["info"]] * count),
}


@over(ANY)
@pytest.mark.parametrize("form", VECTOR_FORMS)
@pytest.mark.parametrize("single", [Strict, None], ids=["with a single form", "with none"])
def test_a_native_vector_envs_mask_is_obeyed_or_refused(script, form, single, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Masked-v0", single, max_episode_steps=50)
    spec.vector_entry_point = lambda num_envs, **_: VECTOR_FORMS[form](num_envs)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    if single or form == "info":
        assert script.train(brief(script, env_id=spec.id)).eval_returns == WHOLE
    else:
        with pytest.raises(script.InputError, match="action_masks"):
            script.train(brief(script, env_id=spec.id))


@over(EACH_LEARNER_NETWORK)
def test_taxi_never_gets_a_masked_action(script):
    def make():
        return ObeysMask(gym.make("Taxi-v4"))

    policy, env = fit(script, make, max_episode_steps=10).policy, make()
    obs, info = env.reset(seed=0)
    for step in range(40):
        action = policy(obs, info["action_mask"], deterministic=step % 2)
        assert info["action_mask"][action]
        obs, _, _, _, info = env.step(action)


@over(EACH_FAMILY)
def test_a_policy_whose_env_always_gave_a_mask_does_not_act_without_one(script):
    env_fn = OBEYED["side by side in info"]
    fit(script, env_fn, run_dir="run")
    policy = resume(script, env_fn).policy
    assert policy(LAMPS[0], [1, 0, 0, 0, 0, 0, 1]).tolist() == [0, 4]
    assert policy(LAMPS[0], ([0, 1], [0, 0, 1, 0, 0])).tolist() == [1, 2]
    with pytest.raises(script.InputError, match="mask"):
        policy(LAMPS[0])
    with pytest.raises(script.InputError, match="mask"):
        script.play(script.Args(evaluate="run"), type("Free", (Paid,), {"action_space": GRID}))


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("by", ["info", "method"])
def test_an_env_may_give_its_mask_only_at_times(script, by):
    class Sometimes(Toy):
        def observe(self):
            self.mask = np.array([0, 1]) if self.np_random.random() < 0.5 else None
            return super().observe()

        def info(self):
            return {"action_mask": self.mask} if by == "info" and self.mask is not None else {}

        def outcome(self, action):
            seen.add((self.mask is not None, int(action)))
            return 0.0, False

    if by == "method":
        Sometimes.action_masks = lambda env: env.mask
    seen = set()
    assert fit(script, Sometimes, max_episode_steps=9).policy([0]) in (0, 1)
    assert seen == {(True, 1), (False, 0), (False, 1)}


@over(EACH_LEARNER_FAMILY)
def test_a_mask_may_allow_nothing_only_at_an_episodes_end(script):
    for env_fn in (partial(Masked, list), partial(Masked, in_obs=True)):
        assert set(fit(script, env_fn).eval_returns) <= {1, 2}
    with pytest.raises(script.RunError, match="mask"):
        fit(script, partial(Masked, ends=False))


@over(ANY_Q_LEARNER)
def test_the_replay_keeps_the_next_states_mask(script, monkeypatch):
    calls = spy(monkeypatch, script, "update")
    fit(script, Masked, n_step=1)
    batches = [arg for args, _ in calls for arg in args if isinstance(arg, dict)]
    after_first = [x["next_obs"].mask[x["obs"].vector[:, 0] == 0].tolist() for x in batches]
    assert {tuple(mask) for masks in after_first for mask in masks} == {(False, True, False)}


@over(EACH_ACTOR)
def test_each_dimensions_own_softmax_obeys_its_mask(script):
    env_fn = partial(Strict, MultiDiscrete([7, 40, 9]))
    first = fit(script, env_fn)
    assert first.eval_returns == WHOLE
    with pytest.raises(script.InputError, match="--joint-actions"):
        fit(script, env_fn, init_from=first.run_dir, joint_actions=True)


@over(EACH_RUN)
@pytest.mark.parametrize("first_masked_step", [0, 4])
def test_a_joint_mask_over_many_combinations_needs_one_softmax(script, first_masked_step):
    class OneAtATime(Quiz):
        action_space = MultiBinary(10)
        mask = np.isin(np.arange(1024), 2 ** np.arange(10))

        def info(self):
            return {"action_mask": self.mask} if self.t >= first_masked_step else {}

        def reward(self, action):
            assert self.t < first_masked_step or action.sum() == 1
            return 1.0

    with pytest.raises(script.InputError, match="--joint-actions"):
        fit(script, OneAtATime)
    result = fit(script, OneAtATime, joint_actions=True)
    assert result.eval_returns == WHOLE
    assert result.policy(LAMPS[0], OneAtATime.mask, deterministic=False).sum() == 1
