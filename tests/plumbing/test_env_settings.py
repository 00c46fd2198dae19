"""An env gets the settings that were asked for, in training, in evaluation and from a saved run."""

import json
from pathlib import Path

import numpy as np
import pytest
from awkward_envs import LENGTH, brief
from scripts import ANY, ANY_Q_LEARNER, EACH_LEARNER_FAMILY, EACH_RUN, log_rows, over, read, refusal
from settings_envs import Job, notices

JOB = {"env_id": "settings_envs:Job-v0", "run_dir": "run"}


def wages(returns):
    return {x / LENGTH for x in returns if x is not None}


def training_wages():
    return wages(row["episodic_return"] for row in log_rows("run"))


@over(ANY)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_each_env_gets_its_own_copy_of_the_arguments(script, mode):
    args = brief(script, env_kwargs={"config": {"bonus": 2}}, vector_mode=mode, **JOB)
    assert wages(script.train(args).eval_returns) == training_wages() == {3}
    saved = json.loads(Path("run/args.json").read_text())
    assert saved["env_kwargs"] == args.env_kwargs == {"config": {"bonus": 2}}


@over(ANY)
def test_tuples_and_integer_keys_come_back_from_a_saved_run(script, capsys):
    given = {"place": (1, 1), "tips": {7: 1, (0, 1): 5}}
    with notices() as heard:
        script.train(brief(script, env_kwargs=given, **JOB))
        assert wages(script.play(script.Args(evaluate="run"))) == {4}
        assert script.main(["--resume", "run", "--total-timesteps", "96"]) == 0
    assert training_wages() == {4} and read("run/policy.pt")["args"]["env_kwargs"] == given
    assert not heard


@over(ANY)
def test_an_argument_that_cannot_come_back_gets_a_notice(script):
    with pytest.warns(UserWarning, match=r"--env-kwargs is saved as \{'place': \[1, 1\]\}"):
        script.train(brief(script, env_kwargs={"place": np.array([1, 1])}, **JOB))


@over(ANY)
@pytest.mark.parametrize("source", ["evaluate", "resume", "init_from"])
def test_dropped_arguments_are_named(script, source):
    script.train(brief(script, env_kwargs={"fee": 0.5, "wage": 2}, **JOB))
    flag = script.flag(source)
    line = [flag, "run", "--total-timesteps", "0", "--num-envs", "2", "--env-kwargs"]
    with notices() as heard:
        assert script.main([*line, '{"wage": 3, "fee": 0}']) == 0
    assert not heard
    with pytest.warns(UserWarning, match=r"drops \['fee'\]"):
        assert script.main([*line, '{"wage": 3}']) == 0


@over(ANY)
@pytest.mark.parametrize("source", ["evaluate", "resume", "init_from"])
def test_other_action_bounds_are_named_beside_the_old(script, source):
    script.train(brief(script, env_id="settings_envs:Valve-v0", run_dir="run"))
    line = [script.flag(source), "run", "--total-timesteps", "0", "--num-envs", "2"]
    with notices() as heard:
        assert script.main(line) == 0
    assert not heard
    with pytest.warns(UserWarning, match=r"bounds .*\b1\.0.* not .*100\.0"):
        assert script.main([*line, "--env-kwargs", '{"high": 100}']) == 0


@over(ANY_Q_LEARNER)
def test_a_replay_from_another_env_gets_a_notice(script):
    script.train(brief(script, **JOB))
    with notices() as heard:
        script.train(script.Args(resume="run", max_episode_steps=40))
    assert not heard
    with pytest.warns(UserWarning, match="replay is from the old env"):
        script.train(script.Args(resume="run", env_kwargs={"wage": 2}))


@over(EACH_LEARNER_FAMILY)
def test_evaluations_and_the_best_policy_use_the_held_out_settings(script):
    flags = {"env_kwargs": {"wage": 2, "fee": 1}, "eval_env_kwargs": {"wage": 5}}
    result = script.train(brief(script, eval_every=24, **flags, **JOB))
    assert training_wages() == {1}
    assert wages(row.get("eval_return") for row in log_rows("run")) == {4}
    assert read("run/best.pt")["eval_return"] == 4 * LENGTH
    assert script.play(script.Args(evaluate="run")) == result.eval_returns
    assert wages(script.play(script.Args(evaluate="run", env_kwargs={"wage": 9, "fee": 1}))) == {8}
    assert wages(script.play(script.Args(evaluate="run", eval_env_kwargs={"fee": 2}))) == {3}
    assert wages(script.train(script.Args(resume="run", total_timesteps=96)).eval_returns) == {4}
    assert training_wages() == {1}


@over(ANY)
def test_bad_held_out_settings_are_refused_before_training(script, capsys):
    line = ["--env-id", JOB["env_id"], "--num-envs", "1", "--eval-env-kwargs"]
    for text, cause in [("[1]", "JSON object"), ('{"wag": 1}', "wag"), ('{"lamps": 4}', "spaces")]:
        assert cause in refusal(script, capsys, *line, text)
    with pytest.raises(script.InputError, match="--env-id"):
        script.train(brief(script, eval_env_kwargs={"wage": 2}), Job)
    assert not Path("runs").exists()


@over(EACH_RUN)
def test_ataris_aids_are_off_in_evaluations(script):
    aids = ["reward_clipping", "episodic_life", "life_loss_info"]
    args = script.Args(env_kwargs=dict.fromkeys(aids, True))
    assert script.for_evaluation(args).env_kwargs == dict.fromkeys(aids, False)
