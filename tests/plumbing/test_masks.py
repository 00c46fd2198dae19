"""A mask of legal actions is obeyed or refused, in each place and form that an env may give it."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import LAMPS, WHOLE, Paid, Quiz, Strict, brief, fit
from gymnasium.spaces import Dict, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv
from scripts import EACH_ACTOR, EACH_FAMILY, EACH_LEARNER_FAMILY, EACH_RUN, over, resume
from toy_envs import Masked, Shows

import ppo

GRID = MultiDiscrete([2, 5])


def cut_at(place, kind=tuple):
    return lambda bits: kind(np.split(np.array(bits), [place]))


class Masker(gym.Wrapper):
    def action_masks(self):
        return self.unwrapped.mask()


class Chatty(Strict):
    """Beside its mask, its info holds what can be neither batched nor pickled."""

    def info(self):
        success = [None, True, np.ones(2)][self.lamp]
        odd = {"hits": np.ones((self.lamp, 2)), "callback": lambda: None, 7: "no string"}
        return odd | {"action_masks": self.mask(), "is_success": success}


# Each of these envs raises an error at an illegal action.
OBEYED = {
    "info": partial(Chatty, by=None),
    "a wrapper's method, as a list": lambda: gym.Wrapper(Masker(Strict(by=None, form=list))),
    "side by side in the observation": partial(Strict, GRID, "obs"),
    "2 by 2 from the method": partial(Strict, MultiDiscrete([2, 2])),
    "1 by 2 by 3 from the method": partial(Strict, MultiDiscrete([1, 2, 3])),
    "buttons": partial(Strict, MultiBinary(3)),
    "a tuple in info": partial(Strict, MultiDiscrete([2, 2]), "info", cut_at(2)),
    "a list of unequal arrays in info": partial(Strict, GRID, "info", cut_at(2, list)),
    "a tuple from the method": partial(Strict, GRID, form=cut_at(2)),
}
REFUSED = {
    "too long": partial(Strict, by="info", form=lambda bits: np.ones(5)),
    "too short, from the method": partial(Strict, form=lambda bits: bits[:2]),
    "unequal arrays cut wrongly": partial(Strict, GRID, "info", cut_at(3, list)),
    "equal arrays cut wrongly": partial(Strict, MultiDiscrete([2, 4]), "info", cut_at(3)),
    "a Tuple space": partial(Shows, Dict(x=GRID, action_mask=Tuple([MultiBinary(2)] * 2))),
    "penalties": partial(Strict, by="info", form=lambda legal: np.where(legal, 0, -np.inf)),
    "NaN": partial(Strict, by="info", form=lambda legal: np.where(legal, 0, np.nan)),
}


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("form", OBEYED)
def test_a_mask_is_obeyed(script, form):
    assert fit(script, OBEYED[form], total_timesteps=16).eval_returns == WHOLE


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("form", REFUSED)
def test_a_mask_that_fits_no_form_is_refused(script, form):
    with pytest.raises(script.InputError, match="mask"):
        fit(script, REFUSED[form])


def test_a_mask_comes_through_from_a_worker_whatever_else_info_holds():
    assert fit(ppo, OBEYED["info"], vector_mode="async").eval_returns == WHOLE


@over(EACH_LEARNER_FAMILY)
def test_a_mask_that_fits_two_forms_is_settled_by_joint_actions_and_not_guessed_at(script):
    class Twins(Paid):
        """Allows (0, 0) and (1, 1). Read side by side, its mask would allow only (0, 1)."""

        action_space = MultiDiscrete([2, 2])

        def reward(self, action):
            assert action[0] == action[1], f"{action} is forbidden"
            return 1.0

    mask = np.array([True, False, False, True])
    by_info = type("ByInfo", (Twins,), {"info": lambda _: {"action_mask": mask}})
    by_method = type("ByMethod", (Twins,), {"action_masks": lambda _: mask})
    with pytest.raises(script.InputError, match="--joint-actions"):
        fit(script, by_info)
    result = fit(script, by_info, joint_actions=True)
    assert result.eval_returns == script.play(script.Args(evaluate=result.run_dir), by_method)


class VectorMasker(gym.vector.VectorWrapper):
    def action_masks(self):
        return np.array(self.env.call("mask"))


VECTOR_FORMS = {
    "a method": lambda num_envs, **_: VectorMasker(SyncVectorEnv([Masked] * num_envs)),
    "its envs' methods": lambda num_envs, **_: SyncVectorEnv([Strict] * num_envs),
    "info": lambda num_envs, **_: SyncVectorEnv([partial(Strict, by="info")] * num_envs),
}


@pytest.mark.parametrize("form", VECTOR_FORMS)
@pytest.mark.parametrize("single", [Strict, None], ids=["with a single form", "with none"])
def test_a_native_vector_envs_mask_is_obeyed_or_refused(form, single):
    gym.register("Masked-v0", single, vector_entry_point=VECTOR_FORMS[form], max_episode_steps=50)
    if single or form == "info":
        assert ppo.train(brief(ppo, env_id="Masked-v0")).eval_returns == WHOLE
    else:
        with pytest.raises(ppo.InputError, match="action_masks"):
            ppo.train(brief(ppo, env_id="Masked-v0"))


@over(EACH_FAMILY)
def test_a_policy_whose_env_always_gave_a_mask_does_not_act_without_one(script):
    env_fn = partial(Strict, GRID, "info")
    fit(script, env_fn, run_dir="run")
    policy = resume(script, env_fn).policy
    assert policy(LAMPS[0], [1, 0, 0, 0, 0, 0, 1]).tolist() == [0, 4]
    assert policy(LAMPS[0], ([0, 1], [0, 0, 1, 0, 0])).tolist() == [1, 2]
    for mask in (None, [0] * 7, [1, 1]):
        with pytest.raises(script.InputError, match="mask"):
            policy(LAMPS[0], mask)
    with pytest.raises(script.InputError, match="mask"):
        script.play(script.Args(evaluate="run"), type("Free", (Paid,), {"action_space": GRID}))


@over(EACH_LEARNER_FAMILY)
def test_an_env_may_give_its_mask_only_at_times(script):
    class Sometimes(Quiz):
        def action_masks(self):
            return [0, 1, 0] if self.lamp else None

        def reward(self, action):
            seen.add((self.lamp > 0, int(action)))
            return 0.0

    seen = set()
    assert fit(script, Sometimes).policy(LAMPS[0]) in range(3)
    assert seen == {(True, 1), (False, 0), (False, 1), (False, 2)}


@over(EACH_LEARNER_FAMILY)
def test_a_mask_may_allow_nothing_only_at_an_episodes_end(script):
    assert set(fit(script, partial(Masked, in_obs=True)).eval_returns) <= {1, 2}
    with pytest.raises(script.RunError, match="mask"):
        fit(script, partial(Masked, list, ends=False))


@over(EACH_ACTOR)
def test_each_dimensions_own_softmax_obeys_its_mask(script):
    env_fn = partial(Strict, MultiDiscrete([7, 40, 9]))
    assert fit(script, env_fn, run_dir="run").eval_returns == WHOLE
    with pytest.raises(script.InputError, match="--joint-actions"):
        fit(script, env_fn, init_from="run", joint_actions=True)


@over(EACH_RUN)
def test_a_joint_mask_over_many_combinations_needs_one_softmax(script):
    class OneAtATime(Quiz):
        action_space = MultiBinary(10)

        def info(self):
            return {"action_mask": np.isin(range(1024), 2 ** np.arange(10))} if self.t > 3 else {}

        def reward(self, action):
            assert self.t <= 3 or action.sum() == 1
            return 1.0

    with pytest.raises(script.InputError, match="--joint-actions"):
        fit(script, OneAtATime)
    assert fit(script, OneAtATime, joint_actions=True).eval_returns == WHOLE
