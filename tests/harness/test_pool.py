"""EnvPool's envs behave as the scripts and the harness expect of a vector env."""

import importlib.util
import json
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scripts import ROOT, refusal

import ppo
from benchmarks import compare, record

LANDER = "benchmarks.pool:Pool/LunarLander-v3"
needs_envpool = pytest.mark.skipif(
    not importlib.util.find_spec("envpool"), reason="needs the envpool extra"
)


def make(task, count=2, **options):
    return closing(gym.make_vec(f"benchmarks.pool:Pool/{task}", count, **options))


def train(run_dir, env_id=LANDER, **flags):
    small = {"total_timesteps": 128, "num_envs": 2, "num_steps": 32, "eval_episodes": 3}
    return ppo.train(ppo.Args(env_id=env_id, run_dir=run_dir, **small | flags))


def test_without_the_package_a_line_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "envpool", None)
    monkeypatch.delitem(sys.modules, "benchmarks.pool", raising=False)
    assert ppo.main(["--env-id", LANDER]) == 2
    assert compare.main(["--env-ids", LANDER]) == 2
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 2 and all("the envpool extra" in line for line in lines)


@needs_envpool
@pytest.mark.parametrize("task", ["CartPole-v1", "LunarLander-v3"])
def test_a_seed_repeats_and_unseeded_resets_go_on_from_it(task):
    def starts(envs, seed):
        return np.concatenate([envs.reset(seed=seed)[0], envs.reset()[0], envs.reset()[0]])

    with make(task) as envs, make(task, num_threads=2) as threaded:
        first, other = starts(envs, 1), starts(envs, 2)
        assert np.array_equal(first, starts(envs, 1))
        assert np.array_equal(first, starts(threaded, 1))
    assert len(np.unique([*first, *other], axis=0)) == 12


@needs_envpool
@pytest.mark.parametrize("task, limit", [("Pendulum-v1", 250), ("Hopper-v5", 3), ("Pong-v5", 3)])
def test_the_limit_counts_steps_and_the_next_step_only_resets(task, limit):
    with make(task, 1, max_episode_steps=limit) as envs:
        action = np.zeros_like(envs.action_space.sample())
        envs.reset(seed=0)
        envs.step(action)
        envs.reset()  # in the middle of an episode, as reinforce.py does
        steps = [envs.step(action) for _ in range(2 * limit + 1)]
    assert [i for i, step in enumerate(steps) if step[3][0]] == [limit - 1, 2 * limit]
    assert steps[limit][1][0] == 0 and not any(step[2][0] for step in steps)


@needs_envpool
def test_atari_pays_the_games_own_points():
    with make("SpaceInvaders-v5", 1) as envs:
        envs.reset(seed=0)
        assert max(envs.step(np.array([1]))[1][0] for _ in range(200)) >= 5  # action 1 fires


@needs_envpool
def test_a_run_repeats_evaluates_and_resumes():
    returns = train("a").eval_returns
    assert len(set(returns)) == 3
    assert returns == train("b").eval_returns != train("c", seed=2).eval_returns
    assert ppo.play(ppo.Args(evaluate="a/policy.pt")) == returns
    assert ppo.train(ppo.Args(resume="a", total_timesteps=256)).steps >= 256


@needs_envpool
@pytest.mark.parametrize("option", ["seed", "batch_size", "reward_clip", "episodic_life", "wind"])
def test_an_option_that_is_unknown_or_would_change_the_returns_is_refused(option, capsys):
    flags = ["--env-id", "benchmarks.pool:Pool/Pong-v5", "--env-kwargs", json.dumps({option: 1})]
    assert option in refusal(ppo, capsys, *flags)


@needs_envpool
def test_record_plays_new_episodes_and_films_one():
    imageio = pytest.importorskip("imageio.v3")
    train("a", max_episode_steps=4)
    assert record.main(["a/policy.pt", "--episodes", "3", "--video", "a.gif"]) == 0
    with np.load("demos.npz") as demos:
        assert len(np.unique(demos["observations"], axis=0)) == 12
    assert imageio.imread("a.gif").shape[1:] == (400, 600, 3)


@pytest.mark.slow
@pytest.mark.posix
@needs_envpool
def test_compare_runs_it_under_the_installed_name(monkeypatch, tmp_path):
    Path("site").mkdir()
    Path("site/onefile_rl").symlink_to(ROOT)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    env_id = "onefile_rl.benchmarks.pool:Pool/CartPole-v1"
    flags = "--seeds 1 --total-timesteps 100 --evaluations 1 --eval-episodes 2 --out out"
    entry = "vpg --max-episode-steps 5"
    assert compare.main(["--algos", entry, "--env-ids", env_id, *flags.split()]) == 0
    assert json.loads(Path("out/summary.json").read_text())["entries"][0]["iqm"] == 5
    assert gym.spec("Pool/Hopper-v5").reward_threshold == gym.spec("Hopper-v5").reward_threshold
