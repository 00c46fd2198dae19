"""Some defaults follow the budget or the kind of observation. A flag that is given never does."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from awkward_envs import Gives
from gymnasium.spaces import Box
from scripts import ACTOR_CRITICS, ANY_Q_LEARNER, EACH_LEARNER_FAMILY, over

import dqn
import dueling_noisy_dqn
import ppo
from benchmarks.base.script import import_script

COUNTS = ("num_envs", "learning_starts", "train_frequency", "target_network_frequency")
FRAME, BOARD = Box(0, 255, (36, 36, 1), np.uint8), Box(0, 1, (4, 4, 2), bool)


@pytest.mark.parametrize(
    ("budget", "counts"),
    [
        (1e6, [32, 2000, 64, 128]),
        (25_000, [16, 1000, 32, 64]),
        (5_000, [4, 250, 8, 16]),
        (0, [2, 125, 4, 8]),
    ],
)
def test_q_learnings_counts_shrink_with_a_short_budget(budget, counts):
    for args in (dqn.Args(budget), dqn.parse_args(["--total-timesteps", str(budget)])):
        assert [getattr(args, name) for name in COUNTS] == counts


@over(ACTOR_CRITICS)
@pytest.mark.parametrize(("share", "envs"), [(10, 32), (0.25, 8), (0.001, 2)])
def test_a_short_run_of_rollouts_takes_fewer_envs(script, share, envs):
    assert script.Args(total_timesteps=share * script.Args.total_timesteps).num_envs == envs


@over(EACH_LEARNER_FAMILY)
def test_a_given_count_stays_even_if_it_equals_the_default(script):
    assert script.Args(total_timesteps=100, num_envs=32).num_envs == 32
    assert script.parse_args(["--total-timesteps", "100", "--num-envs", "32"]).num_envs == 32


@over(EACH_LEARNER_FAMILY)
def test_so_does_a_count_that_is_assigned_later(script):
    args = script.Args(total_timesteps=0, eval_episodes=0, run_dir="run")
    args.num_envs = 32
    assert json.loads((script.train(args).run_dir / "args.json").read_text())["num_envs"] == 32


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("given", [{}, {"num_envs": 32}])
def test_a_resumed_run_keeps_its_counts_under_a_new_budget(script, given):
    first = script.Args(total_timesteps=0, eval_episodes=0, run_dir="run", **given)
    script.train(first)
    resumed = script.Args(resume="run", total_timesteps=20_000)
    assert script.with_saved_flags(resumed).num_envs == first.num_envs
    typed = script.parse_args(["--resume", "run", "--total-timesteps", "2e4"])
    assert typed.num_envs == first.num_envs


def flags_used(script, space, *words):
    args = script.parse_args(["--total-timesteps", "0", "--eval-episodes", "0", *words])
    folder = script.train(args, partial(Gives, space, space.high)).run_dir
    return json.loads((folder / "args.json").read_text())


@over(ANY_Q_LEARNER)
def test_only_small_images_get_returns_of_one_step(script):
    assert flags_used(script, Box(0, 1, (3,)))["n_step"] == 8
    assert flags_used(script, FRAME)["n_step"] == 8
    assert flags_used(script, BOARD)["n_step"] == 1
    assert flags_used(script, BOARD, "--n-step", "5")["n_step"] == 5


def test_on_frames_the_dueling_script_makes_twice_the_updates_at_half_the_size():
    def sizes(space, *words):
        stop_at_once = ["--eval-episodes=1", "--eval-every=1", "--target-return=-1e9"]
        flags = flags_used(dueling_noisy_dqn, space, "--total-timesteps=1e5", *stop_at_once, *words)
        return flags["batch_size"], flags["train_frequency"]

    assert sizes(BOARD) == (256, 64)
    assert sizes(FRAME) == (128, 32)
    assert sizes(FRAME, "--batch-size", "256") == (256, 64)
    assert sizes(FRAME, "--train-frequency", "64") == (256, 64)


def test_on_frames_ppo_makes_twice_the_updates_at_half_the_size():
    assert flags_used(ppo, BOARD)["num_minibatches"] == 4
    assert flags_used(ppo, FRAME)["num_minibatches"] == 8
    assert flags_used(ppo, FRAME, "--num-minibatches", "4")["num_minibatches"] == 4


@over(EACH_LEARNER_FAMILY)
def test_frames_get_a_lower_rate(script):
    usual = script.Args().learning_rate
    assert flags_used(script, BOARD)["learning_rate"] == usual
    assert flags_used(script, FRAME)["learning_rate"] == 1e-3
    assert flags_used(script, FRAME, "--learning-rate", str(usual))["learning_rate"] == usual


def test_frames_do_not_raise_the_low_default_rate_of_an_edited_copy():
    source = Path(ppo.__file__).read_text(encoding="utf-8")
    edited = source.replace("learning_rate: float = 1.5e-3", "learning_rate: float = 2.5e-4")
    Path("slower.py").write_text(edited, encoding="utf-8")
    assert flags_used(import_script("slower.py"), FRAME)["learning_rate"] == 2.5e-4
