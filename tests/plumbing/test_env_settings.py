"""An env gets the settings that were asked for, in training, in evaluation and from a saved run."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import LAMPS, LENGTH, WHOLE, Paid, Valve, brief, fit
from scripts import EACH_FAMILY, files_of, log_rows, over, read, resume

import bc
import ppo


class Job(Paid):
    """Pays wage - fee a step. It takes a bonus out of its config, and doubles pay at one place."""

    def __init__(self, wage=1.0, fee=0.0, config=None, place=None, lamps=3):
        self.wage = wage - fee + (config or {}).pop(7, 0)
        self.wage *= 2 if isinstance(place, tuple) else 1
        self.observation_space = gym.spaces.Box(0, 1, (lamps,))


gym.register("Job-v0", Job, max_episode_steps=50)
HELD_OUT = {"env_kwargs": {"wage": 2, "fee": 1}, "eval_env_kwargs": {"wage": 5}}


def work(script, **flags):
    return script.train(brief(script, env_id="Job-v0", run_dir="run", **flags))


def wages(returns):
    return {x / LENGTH for x in returns if x is not None}


def logged_wages(key="episodic_return"):
    return wages(row.get(key) for row in log_rows("run"))


def played_wages(script, **flags):
    return wages(script.play(script.Args(evaluate="run", **flags)))


def test_each_env_gets_its_own_copy_of_arguments_that_come_back_as_they_were_given():
    given = {"place": (1, 1), "config": {7: 1, (0, 1): "a secret garden"}}
    work(ppo, env_kwargs=given)
    resume(ppo)
    assert played_wages(ppo) == logged_wages() == {4}
    assert read("run/policy.pt")["args"]["env_kwargs"] == given


@over(EACH_FAMILY)
def test_arguments_are_laid_over_the_saved_ones_and_held_out_ones_are_not_trained_on(script):
    assert wages(work(script, eval_every=24, **HELD_OUT).eval_returns) == {5 - 1}
    assert played_wages(script) == played_wages(script, env_kwargs={"fee": 1}) == {5 - 1}
    assert played_wages(script, env_kwargs={"fee": 3}) == {5 - 3}
    assert played_wages(script, env_kwargs={"wage": 9}) == {9 - 1}
    assert played_wages(script, eval_env_kwargs={"fee": 2}) == {5 - 2}
    assert wages(resume(script, env_kwargs={"fee": 1}).eval_returns) == {5 - 1}
    if script.ALGORITHM != "bc":
        assert logged_wages() == {2 - 1} and logged_wages("eval_return") == {5 - 1}
    tuned = script.train(brief(script, init_from="run", env_kwargs={"fee": 0.5}))
    assert wages(tuned.eval_returns) == {5 - 0.5}


def test_another_env_drops_the_saved_arguments_and_limit():
    work(ppo, max_episode_steps=2, **HELD_OUT)
    assert ppo.play(ppo.Args(evaluate="run", env_id="awkward_envs:Paid-v0")) == WHOLE
    assert fit(ppo, Paid, init_from="run").eval_returns == WHOLE


@over(EACH_FAMILY)
def test_bad_settings_and_secrets_are_refused_before_anything_is_written(script):
    for flags, cause in [
        ({"eval_env_kwargs": {"wag": 1}}, "wag"),
        ({"eval_env_kwargs": {"lamps": 4}}, "4"),
        ({"env_kwargs": {"place": np.array([1, 1])}}, "env_fn"),
        ({"env_kwargs": {"api_key": "hunter2"}}, "environment variable"),
        ({"env_kwargs": {"place": "it's", "config": {"DB_Password": "hunter2"}}}, "environment"),
        ({"env_kwargs": {"config": [{"client_secret": "hunter2"}]}}, "environment"),
        ({"env_kwargs": {"apiKey": "hunter2"}}, "environment"),
        ({"env_kwargs": {"token": "hunter2"}}, "environment"),
        ({"env_kwargs": {"feed": {"authToken": "hunter2"}}}, "environment"),
        ({"eval_env_kwargs": {"access_token": "hunter2"}}, "environment"),
    ]:
        with pytest.raises(script.InputError, match=cause) as caught:
            work(script, **flags)
        assert "hunter2" not in str(caught.value) and not Path("run").exists()
    with pytest.raises(script.InputError, match="--env-id"):
        fit(script, Job, eval_env_kwargs={"wage": 2})


@over(EACH_FAMILY)
def test_a_resume_in_another_env_is_refused(script):
    before = files_of(work(script).run_dir)
    changes = HELD_OUT | {"env_id": "awkward_envs:Paid-v0", "max_episode_steps": 2}
    for name, value in changes.items():
        with pytest.raises(script.InputError, match="--init-from"):
            resume(script, **{name: value})
    with pytest.raises(script.InputError):
        resume(script, partial(Job, lamps=4))
    assert files_of("run") == before


@pytest.mark.parametrize(
    ("script", "heir"), [(ppo, ppo), (bc, bc), (bc, ppo)], ids=lambda script: script.ALGORITHM
)
def test_other_bounds_are_refused_until_init_from_aims_at_them(script, heir):
    first, wider = fit(script, Valve, run_dir="run"), partial(Valve, 100.0)
    with pytest.raises(script.InputError, match="--init-from"):
        resume(script, wider)
    with pytest.raises(script.InputError, match="--init-from"):
        script.play(script.Args(evaluate="run"), wider)
    args = brief(heir, Valve, init_from="run", learning_rate=1e-9, total_timesteps=0)
    aimed = heir.train(args, wider)
    assert aimed.policy(LAMPS[0]) == pytest.approx(100 * first.policy(LAMPS[0]), rel=1e-3)
    assert aimed.eval_returns == pytest.approx(first.eval_returns, rel=1e-3)
