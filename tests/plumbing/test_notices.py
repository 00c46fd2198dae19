"""A run says when its figures mislead, and says nothing when they do not."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import LENGTH, Paid, brief, fit, random_demos
from scripts import ALL, ANY, EACH_RUN, Q_LEARNERS, log_rows, over
from settings_envs import OwnDice, Shifts, Still, notices


@over(ANY)
def test_a_run_in_which_no_episode_ended_says_so(script):
    with pytest.warns(UserWarning, match="no training episode ended in 24 steps .* --num-envs"):
        script.train(brief(script, env_id="MountainCar-v0"))


@over(EACH_RUN)
@pytest.mark.parametrize(("env", "mode"), [(Shifts, "sync"), (OwnDice, "sync"), (Shifts, "async")])
def test_copies_that_play_the_same_episode_count_as_one(script, env, mode):
    with pytest.warns(UserWarning, match="count as one: --num-envs 1"):
        result = fit(script, env, vector_mode=mode)
    with pytest.warns(UserWarning, match="count as one"):
        assert script.play(script.Args(evaluate=result.run_dir), env) == result.eval_returns
    with notices() as heard:
        in_turn = script.play(script.Args(evaluate=result.run_dir, num_envs=1), env)
    assert not heard and in_turn[0] == result.eval_returns[0] != in_turn[1]


@over(ANY)
@pytest.mark.parametrize("env", [Still, Paid])
def test_episodes_that_truly_tie_get_no_notice(script, env):
    with notices() as heard:
        assert fit(script, env).eval_returns == [LENGTH] * 2
    assert not heard


@over(ANY)
def test_evaluate_says_that_it_writes_nothing(script):
    run = fit(script, Paid).run_dir
    with pytest.warns(UserWarning, match="writes nothing"):
        script.play(script.Args(evaluate=run, run_dir="out"), Paid)
    assert not Path("out").exists()


@over(ANY)
def test_each_evaluation_is_printed_and_the_best_policy_named(script, capsys):
    rows = log_rows(fit(script, Paid, eval_every=16).run_dir)
    *earlier, _ = (row["step"] for row in rows if "eval_return" in row)
    out = capsys.readouterr().out
    assert earlier and all(f"step {step} | evaluation 6.00\n" in out for step in earlier)
    assert "best.pt" in out
    fit(script, Paid)
    assert "best.pt" not in capsys.readouterr().out


@pytest.mark.slow
@over(ALL)
def test_help_starts_with_the_env(script, capsys):
    with pytest.raises(SystemExit):
        script.main(["--help"])
    out = capsys.readouterr().out
    places = [out.index(x) for x in ("--env-id", "--run-dir", "--learning-rate")]
    assert places == sorted(places) and "seeds all randomness" in out


@pytest.mark.slow
@over(ALL)
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"])
def test_a_plain_env_gets_no_notice(script, env_id):
    """The flags are the defaults, but for a budget that just lets the longest episode end."""
    if env_id == "Pendulum-v1" and script.ALGORITHM in Q_LEARNERS:
        pytest.skip("the DQNs need discrete actions")
    env = gym.make(env_id)
    flags = {"total_timesteps": script.Args.num_envs * env.spec.max_episode_steps}
    if script.ALGORITHM == "bc":
        flags = {"demos": random_demos(env.observation_space, env.action_space), "epochs": 3}
    with notices() as heard:
        script.train(script.Args(env_id=env_id, **flags))
    assert not heard


def drift(**ends):
    np.savez("drift.npz", observations=np.arange(200.0)[:, None], actions=[0, 1] * 100, **ends)
    return "drift.npz"


@over(["bc"])
@pytest.mark.parametrize("name", ["terminated", "truncated", "done"])
def test_gymnasiums_own_names_mark_the_episodes_of_demonstrations(script, name, capsys):
    args = brief(script, demos=drift(**{name: np.arange(200) % 10 == 9}), epochs=1)
    assert script.load_demos(args, None).episode.tolist() == [row // 10 for row in range(200)]
    script.train(args)
    assert "not whole episodes" not in capsys.readouterr().out


@over(["bc"])
@pytest.mark.parametrize(
    "ends", [{}, {"done": True}, {"dones": np.zeros(200)}], ids=["none", "no array", "one"]
)
def test_a_clone_says_when_it_holds_out_rows(script, ends, capsys):
    script.train(brief(script, demos=drift(**ends), epochs=1))
    assert "rows are held out, not whole episodes" in capsys.readouterr().out


@over(["bc"])
def test_a_clone_that_missed_the_episodes_resumes_on_its_split(script):
    first = script.train(brief(script, demos=drift(), epochs=1))
    drift(terminated=np.arange(200) % 10 == 9)
    assert script.train(script.Args(resume=first.run_dir, epochs=2)).steps == 2 * first.steps


@over(ANY)
def test_equal_returns_are_shown_with_no_spread(script, capsys):
    script.report([0.1] * 3)  # their mean is not quite 0.1
    assert "0.1 +/- 0.00 " in capsys.readouterr().out
