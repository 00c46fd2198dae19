"""Some defaults follow the budget or the spaces. A flag that is given never does."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from scripts import ACTOR_CRITICS, EACH_LEARNER_FAMILY, Q_LEARNERS, over, read_json
from toy_envs import Shows, Toy

import dqn
import dueling_noisy_dqn
import ppo
import reinforce
import vpg
from benchmarks.base.script import import_script

COUNTS = ("num_envs", "learning_starts", "train_frequency", "target_network_frequency")
FRAME, BOARD = Box(0, 255, (36, 36, 1), np.uint8), Box(0, 1, (4, 4, 2), bool)


def chosen(script, space=Toy.observation_space, actions=Toy.action_space, **flags):
    """The Args of a run on an env with these spaces and short episodes."""

    def make():
        env = Shows(space)
        env.action_space = actions
        return env

    with script.open_run(script.Args(**{"max_episode_steps": 2} | flags), make, None) as run:
        return run.args


@pytest.mark.parametrize(
    ("budget", "counts"),
    [
        (1e6, [32, 2000, 64, 128]),
        (25_000, [6, 330, 11, 22]),
        (5_000, [2, 125, 4, 8]),
    ],
)
def test_q_learnings_counts_shrink_with_a_short_budget(budget, counts):
    args = chosen(dqn, total_timesteps=budget)
    assert [getattr(args, name) for name in COUNTS] == counts


@over(ACTOR_CRITICS)
@pytest.mark.parametrize(("share", "envs"), [(10, 32), (0.25, 8), (0.001, 2)])
def test_a_short_run_of_rollouts_takes_fewer_envs(script, share, envs):
    assert chosen(script, total_timesteps=share * script.Args.total_timesteps).num_envs == envs


@over(ACTOR_CRITICS)
def test_a_rollout_keeps_its_size_where_long_episodes_allow_few_envs(script):
    usual, few = chosen(script), chosen(script, max_episode_steps=script.Args.total_timesteps // 2)
    assert few.num_envs == 2 and 2 * few.num_steps == usual.num_envs * usual.num_steps


def test_a_generous_time_limit_leaves_reinforce_its_baseline():
    assert chosen(reinforce, max_episode_steps=10**6).num_envs == 2


def saved_num_envs(folder):
    return read_json(Path(folder, "args.json"))["num_envs"]


@over(EACH_LEARNER_FAMILY)
def test_a_given_count_stays_even_if_it_equals_the_default(script):
    flags = {"total_timesteps": 0, "eval_episodes": 0}
    typed = script.parse_args(["--total-timesteps=0", "--eval-episodes=0", "--num-envs", "32"])
    assigned = script.Args(**flags)
    assigned.num_envs = 32
    for args in (script.Args(num_envs=32, **flags), typed, assigned):
        assert saved_num_envs(script.train(args).run_dir) == 32


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize("given", [{}, {"num_envs": 32}])
def test_a_resumed_run_keeps_its_counts_under_a_new_budget(script, given):
    script.train(script.Args(total_timesteps=0, eval_episodes=0, run_dir="run", **given))
    first = saved_num_envs("run")
    with script.open_run(script.Args(resume="run", total_timesteps=20_000), None, None) as run:
        assert run.args.num_envs == first


@pytest.mark.parametrize(
    ("script", "flag", "on_boards", "on_frames"),
    [
        (dqn, "n_step", 1, 8),
        (dqn, "gamma", 0.99, 0.995),
        (dueling_noisy_dqn, "batch_size", 256, 128),
        (dueling_noisy_dqn, "train_frequency", 64, 32),
        (ppo, "num_minibatches", 4, 8),
        *((x, "learning_rate", x.Args.learning_rate, 1e-3) for x in (dqn, ppo)),
        *((x, "learning_rate", 1e-3, 1e-3) for x in (reinforce, vpg)),
    ],
    ids=lambda value: getattr(value, "ALGORITHM", None),
)
def test_a_default_follows_the_kind_of_image_unless_it_is_given(script, flag, on_boards, on_frames):
    usual = getattr(script.Args, flag)
    assert getattr(chosen(script), flag) == usual
    for space, expected in [(BOARD, on_boards), (FRAME, on_frames)]:
        assert getattr(chosen(script, space), flag) == expected
        if expected != usual:
            assert getattr(chosen(script, space, **{flag: usual}), flag) == usual


@over(Q_LEARNERS)
def test_a_long_dqn_run_takes_shorter_steps_on_small_images_alone(script):
    assert chosen(script, BOARD, total_timesteps=200_000).learning_rate == 3e-3
    assert chosen(script, total_timesteps=200_000).learning_rate == script.Args.learning_rate


@pytest.mark.parametrize(
    ("actions", "given", "expected"),
    [
        (Discrete(2), {}, (4, 0.01, 0.95)),
        (MultiDiscrete([8, 8, 8]), {}, (8, 0, 0.8)),
        (Box(-1, 1, (2,)), {}, (8, 0, 0.95)),
        (Box(-1, 1, (2,)), {"update_epochs": 4, "ent_coef": 0.01}, (4, 0.01, 0.95)),
    ],
)
def test_ppos_defaults_follow_the_kind_of_action(actions, given, expected):
    args = chosen(ppo, actions=actions, **given)
    assert (args.update_epochs, args.ent_coef, args.gae_lambda) == expected


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Discrete(16), (0.05, 0.8)),
        (Dict(observation=Discrete(16), action_mask=MultiBinary(2)), (0.05, 0.8)),
        (Dict(day=Discrete(7), stock=Box(0, 1, (1,))), (0.01, 0.95)),
        (MultiBinary(16), (0.01, 0.95)),
    ],
)
def test_ppo_explores_more_and_trusts_its_critic_sooner_in_a_table(space, expected):
    args = chosen(ppo, space)
    assert (args.ent_coef, args.gae_lambda) == expected


def test_frames_do_not_raise_the_low_default_rate_of_an_edited_copy():
    source = Path(ppo.__file__).read_text(encoding="utf-8")
    edited = source.replace("learning_rate: float = 1.5e-3", "learning_rate: float = 2.5e-4")
    Path("slower.py").write_text(edited, encoding="utf-8")
    assert chosen(import_script("slower.py"), FRAME).learning_rate == 2.5e-4
