"""An env gets the settings that were asked for, in training, in evaluation and from a saved run."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from awkward_envs import LAMPS, LENGTH, WHOLE, Paid, brief, fit
from scripts import (
    ANY,
    EACH_ACTOR,
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_RUN,
    files_of,
    log_rows,
    over,
    read,
    read_json,
    refusal,
    resume,
    words,
)
from settings_envs import JOB, Job, Valve

HELD_OUT = {"env_kwargs": {"wage": 2, "fee": 1}, "eval_env_kwargs": {"wage": 5}}


def wages(returns):
    return {x / LENGTH for x in returns if x is not None}


def logged_wages(key="episodic_return", run_dir="run"):
    return wages(row.get(key) for row in log_rows(run_dir))


def played_wages(script, **flags):
    return wages(script.play(script.Args(evaluate="run", **flags)))


@over(ANY)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_env_gets_its_own_copy_of_the_arguments(script, mode):
    args = brief(script, env_kwargs={"config": {"bonus": 2}}, vector_mode=mode, **JOB)
    assert wages(script.train(args).eval_returns) == logged_wages() == {3}
    assert read_json("run/args.json")["env_kwargs"] == args.env_kwargs == {"config": {"bonus": 2}}


@over(ANY)
def test_tuples_and_integer_keys_come_back_from_a_saved_run(script):
    given = {"place": (1, 1), "tips": {7: 1, (0, 1): 5}}
    script.train(brief(script, env_kwargs=given, **JOB))
    resume(script)
    assert played_wages(script) == logged_wages() == {4}
    assert read("run/policy.pt")["args"]["env_kwargs"] == given


@over(ANY)
def test_an_argument_that_cannot_come_back_is_refused(script):
    with pytest.raises(script.InputError, match="env_fn"):
        script.train(brief(script, env_kwargs={"place": np.array([1, 1])}, **JOB))


@over(EACH_LEARNER_FAMILY)
def test_held_out_settings_hold_in_every_evaluation_and_never_in_training(script):
    script.train(brief(script, eval_every=24, **HELD_OUT, **JOB))
    assert wages(resume(script).eval_returns) == logged_wages("eval_return") == {4}
    assert logged_wages() == {1} and read("run/best.pt")["eval_return"] == 4 * LENGTH


@over(EACH_FAMILY)
def test_given_arguments_are_laid_over_the_saved_ones(script):
    assert wages(script.train(brief(script, **HELD_OUT, **JOB)).eval_returns) == {5 - 1}
    assert played_wages(script) == played_wages(script, env_kwargs={"fee": 1}) == {5 - 1}
    assert played_wages(script, env_kwargs={"fee": 3}) == {5 - 3}
    assert played_wages(script, env_kwargs={"wage": 9}) == {9 - 1}
    assert played_wages(script, eval_env_kwargs={"fee": 2}) == {5 - 2}
    assert wages(resume(script, env_kwargs={"fee": 1}).eval_returns) == {5 - 1}

    tuned = script.train(brief(script, init_from="run", env_kwargs={"fee": 0.5}))
    assert wages(tuned.eval_returns) == {5 - 0.5}
    assert read_json(tuned.run_dir / "args.json")["env_kwargs"] == {"wage": 2, "fee": 0.5}


@over(EACH_FAMILY)
def test_another_env_drops_the_saved_arguments_and_limit(script):
    script.train(brief(script, max_episode_steps=2, **HELD_OUT, **JOB))
    other = "awkward_envs:Paid-v0"  # which takes no arguments
    assert script.play(script.Args(evaluate="run", env_id=other)) == WHOLE
    assert script.train(brief(script, init_from="run", env_id=other)).eval_returns == WHOLE
    assert fit(script, Paid, init_from="run").eval_returns == WHOLE


@over(EACH_FAMILY)
def test_bad_held_out_settings_are_refused_before_training(script, capsys):
    line = [*words(brief(script, **JOB)), "--eval-env-kwargs"]
    assert "--eval-env-kwargs" in refusal(script, capsys, *line, "[1]")
    assert "wag" in refusal(script, capsys, *line, '{"wag": 1}')
    assert "4" in refusal(script, capsys, *line, '{"lamps": 4}')
    with pytest.raises(script.InputError, match="--env-id"):
        fit(script, Job, eval_env_kwargs={"wage": 2}, run_dir="run")
    assert not files_of("run")


@over(EACH_FAMILY)
def test_a_resume_in_another_env_is_refused(script, capsys):
    script.train(brief(script, **JOB))
    before = files_of("run")
    for change in [
        ("--env-id", "awkward_envs:Paid-v0"),
        ("--env-kwargs", '{"wage": -1}'),
        ("--eval-env-kwargs", '{"wage": -1}'),
        ("--max-episode-steps", 2),
    ]:
        message = refusal(script, capsys, "--resume", "run", *change)
        assert change[0] in message and "--init-from" in message
    with pytest.raises(script.InputError):
        resume(script, partial(Job, lamps=4))
    assert files_of("run") == before


@over(EACH_ACTOR)
@pytest.mark.parametrize("by_id", [True, False], ids=["by id", "by env_fn"])
def test_other_bounds_are_refused_until_init_from_aims_at_them(script, by_id):
    env_fn, flags = partial(Valve, 100.0), {}
    if by_id:
        env_fn, flags = None, {"env_kwargs": {"high": 100}}
    args = brief(script, Valve, env_id="settings_envs:Valve-v0", run_dir="run")
    first = script.train(args, None if by_id else Valve)
    with pytest.raises(script.InputError, match="--init-from"):
        resume(script, env_fn, **flags)
    with pytest.raises(script.InputError, match="bounds"):
        script.play(script.Args(evaluate="run", **flags), env_fn)

    args = brief(script, Valve, init_from="run", learning_rate=1e-9, total_timesteps=0, **flags)
    aimed = script.train(args, env_fn)
    assert aimed.policy(LAMPS[0]) == pytest.approx(100 * first.policy(LAMPS[0]), rel=1e-3)
    assert aimed.eval_returns == pytest.approx(first.eval_returns, rel=1e-3)


@over(EACH_FAMILY)
def test_a_secret_among_the_arguments_is_refused_and_written_nowhere(script):
    for flags in [
        {"env_kwargs": {"api_key": "hunter2"}},
        {"env_kwargs": {"place": "it's", "config": {"DB_Password": "hunter2"}}},
        {"env_kwargs": {"tips": [{"client_secret": "hunter2"}]}},
        {"eval_env_kwargs": {"access_token": "hunter2"}},
    ]:
        with pytest.raises(script.InputError, match="environment variable") as caught:
            script.train(brief(script, **flags, **JOB))
        assert "hunter2" not in str(caught.value) and not Path("run").exists()


@over(EACH_RUN)
def test_a_value_may_look_like_a_secrets_name(script):
    args = brief(script, env_kwargs={"place": "secret garden"}, **JOB)
    assert script.train(args).eval_returns == WHOLE
