"""Atari games are preprocessed for training, and scored as the game scores them."""

import numpy as np
import pytest
from awkward_envs import brief
from scripts import EACH_LEARNER_FAMILY, over

import ppo

ale_py = pytest.importorskip("ale_py")
pytestmark = pytest.mark.slow


def test_frames_are_stacked_and_aids_to_training_stay_out_of_evaluations(monkeypatch):
    aids = dict.fromkeys(["reward_clipping", "episodic_life", "life_loss_info"], True)
    interface, made = ale_py.ALEVectorInterface, []

    def noted(**options):
        made.append((sum(options[aid] for aid in aids), options["num_threads"]))
        return interface(**options)

    monkeypatch.setattr(ale_py, "ALEVectorInterface", noted)
    flags = {"num_envs": 1, "eval_episodes": 1, "max_episode_steps": 100, "total_timesteps": 8}
    result = ppo.train(brief(ppo, env_id="ale_py:ALE/MsPacman-v5", env_kwargs=aids, **flags))
    assert result.policy.spaces.image_shape == (4, 84, 84) and set(made) == {(0, 1), (3, 1)}
    assert result.eval_returns[0] >= 10 and result.eval_returns[0] % 10 == 0  # a dot pays 10


@over(EACH_LEARNER_FAMILY)
def test_rewards_are_whole_and_no_played_step_is_dropped_at_a_lost_life(script, monkeypatch):
    def serve_and_stand_still(envs, actions):  # which loses a life in about 25 steps
        assert envs.spec.kwargs["reward_clipping"] is False
        answers.append(step(envs, np.ones_like(actions)))
        return answers[-1]

    step, answers = ale_py.AtariVectorEnv.step, []
    monkeypatch.setattr(ale_py.AtariVectorEnv, "step", serve_and_stand_still)
    game = {"env_id": "ale_py:ALE/Breakout-v5", "max_episode_steps": 999}
    options = {"life_loss_info": True, "img_height": 8, "img_width": 8}
    flags = {"num_envs": 1, "total_timesteps": 80, "eval_episodes": 0}
    result = script.train(brief(script, env_kwargs=options, **game, **flags))
    assert any(terminated[0] for _, _, terminated, _, _ in answers[:-1])
    assert all(info["lives"][0] > 0 for *_, info in answers)  # so no step was a reset
    assert result.steps == len(answers)
