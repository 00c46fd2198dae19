"""Atari games are preprocessed for training, and scored as the game scores them."""

import numpy as np
import pytest
from awkward_envs import brief, random_demos
from gymnasium.spaces import Box, Discrete
from scripts import EACH_FAMILY, EACH_LEARNER_LOOP, over, small

import bc

ale_py = pytest.importorskip("ale_py")
pytestmark = pytest.mark.slow
TINY_FRAMES = {"img_height": 8, "img_width": 8}


@over(["ppo", "dqn"])
def test_atari_is_preprocessed_and_its_returns_are_unclipped(script):
    flags = {"env_id": "ale_py:ALE/MsPacman-v5", "max_episode_steps": 100, "num_envs": 1}
    args = small(script, total_timesteps=16, eval_episodes=1, buffer_size=99, **flags)
    result = script.train(args)
    assert result.policy.spaces.image_shape == (4, 84, 84)
    assert result.eval_returns[0] >= 10 and result.eval_returns[0] % 10 == 0  # a dot pays 10


@over(EACH_FAMILY)
def test_training_aids_stay_out_of_evaluations_and_threads_are_bound(script, monkeypatch):
    aids = ["reward_clipping", "episodic_life", "life_loss_info"]
    interface, made = ale_py.ALEVectorInterface, []

    def noted(**options):
        made.append(sum(options[aid] for aid in aids))
        assert options["num_threads"] == 1
        return interface(**options)

    monkeypatch.setattr(ale_py, "ALEVectorInterface", noted)
    options = dict.fromkeys(aids, True) | TINY_FRAMES
    flags = {"num_envs": 1, "eval_episodes": 1, "max_episode_steps": 100, "total_timesteps": 8}
    demos = random_demos(Box(0, 255, (4, 8, 8), np.uint8), Discrete(9))
    game = {"env_id": "ale_py:ALE/MsPacman-v5", "env_kwargs": options, "demos": demos}
    result = script.train(brief(script, **game, **flags))
    assert set(made) == ({0} if script is bc else {0, 3})
    assert result.eval_returns[0] >= 10 and result.eval_returns[0] % 10 == 0

    made.clear()
    args = script.Args(evaluate=result.run_dir, threads=1)
    assert script.play(args) == result.eval_returns and set(made) == {0}


@over(EACH_LEARNER_LOOP)
def test_no_played_step_is_dropped_at_a_lost_life(script, monkeypatch):
    def serve_and_stand_still(envs, actions):  # which loses a life in about 25 steps
        answers.append(step(envs, np.ones_like(actions)))
        return answers[-1]

    step, answers = ale_py.AtariVectorEnv.step, []
    monkeypatch.setattr(ale_py.AtariVectorEnv, "step", serve_and_stand_still)
    game = {"env_id": "ale_py:ALE/Breakout-v5", "max_episode_steps": 999}
    options = {"life_loss_info": True} | TINY_FRAMES
    flags = {"num_envs": 1, "total_timesteps": 80, "eval_episodes": 0}
    result = script.train(brief(script, env_kwargs=options, **game, **flags))
    assert any(terminated[0] for _, _, terminated, _, _ in answers[:-1])
    assert all(info["lives"][0] > 0 for *_, info in answers)  # so no step was a reset
    assert result.steps == len(answers)
