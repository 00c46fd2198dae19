"""Atari games are preprocessed for training, and scored as the game scores them."""

import warnings

import awkward_envs as envs
import numpy as np
import pytest
from awkward_envs import brief
from gymnasium.spaces import Box, Discrete
from scripts import EACH_FAMILY, over, small

import bc
import dqn
import ppo


@pytest.mark.slow
@over(["ppo", "dqn"])
def test_atari_is_preprocessed_and_its_returns_are_unclipped(script):
    pytest.importorskip("ale_py")
    flags = {"env_id": "ale_py:ALE/MsPacman-v5", "max_episode_steps": 100, "num_envs": 1}
    result = script.train(
        small(script, total_timesteps=16, eval_episodes=1, buffer_size=99, **flags)
    )
    assert result.policy.spaces.image_shape == (4, 84, 84)
    assert result.eval_returns[0] >= 10 and result.eval_returns[0] % 10 == 0  # a dot pays 10


@pytest.mark.slow
@over(EACH_FAMILY)
def test_atari_training_aids_stay_out_of_evaluations_and_threads_are_bound(script, monkeypatch):
    ale_py = pytest.importorskip("ale_py")
    interface, made = ale_py.ALEVectorInterface, []

    def noted(**options):
        made.append((options["reward_clipping"], options["episodic_life"], options["num_threads"]))
        return interface(**options)

    monkeypatch.setattr(ale_py, "ALEVectorInterface", noted)
    options = {"reward_clipping": True, "episodic_life": True, "img_height": 8, "img_width": 8}
    flags = {"num_envs": 1, "eval_episodes": 1, "max_episode_steps": 100, "total_timesteps": 8}
    demos = envs.random_demos(Box(0, 255, (4, 8, 8), np.uint8), Discrete(9))
    game = {"env_id": "ale_py:ALE/MsPacman-v5", "env_kwargs": options, "demos": demos}
    result = script.train(brief(script, **game, **flags))
    assert set(made) == {(False, False, 1)} | (set() if script is bc else {(True, True, 1)})
    assert result.eval_returns[0] >= 10 and result.eval_returns[0] % 10 == 0  # a dot pays 10

    made.clear()
    args = script.Args(evaluate=result.run_dir / "policy.pt", threads=1)
    assert script.play(args) == result.eval_returns and set(made) == {(False, False, 1)}


@pytest.mark.parametrize(
    ("script", "name", "mode"),
    [(ppo, "PongNoFrameskip-v4", "auto"), (dqn, "ALE/Pong", "auto"), (bc, "ALE/Pong-v5", "sync")],
    ids=["an old id", "no version", "sync"],
)
def test_raw_atari_frames_get_a_notice(script, name, mode):
    pytest.importorskip("ale_py")
    demos = envs.random_demos(Box(0, 255, (210, 160, 3), np.uint8), Discrete(6))
    flags = {"num_envs": 1, "total_timesteps": 0, "eval_episodes": 0, "buffer_size": 16}
    args = brief(script, env_id=f"ale_py:{name}", vector_mode=mode, demos=demos, **flags)
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="210x160"):
        warnings.filterwarnings("error", ".*210x160")  # which spares building the large network
        script.train(args)
