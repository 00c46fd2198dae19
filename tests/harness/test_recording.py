"""The record command: demonstrations and videos from a saved policy."""

import itertools
import json
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from played_envs import Gate, recorded
from scripts import refusal, small

import bc
import ppo
from benchmarks import record
from benchmarks.base.script import import_script
from minimal import dqn as minimal_dqn


def test_the_file_holds_the_policys_episodes_and_no_other_file_is_touched():
    policy = ppo.train(small(ppo, run_dir="run")).policy
    Path("demos.tmp.npz").write_text("mine")
    data = recorded("run", "--episodes", 3, "--no-sample")
    assert [policy(x, None, True) for x in data["observations"]] == data["actions"].tolist()
    starts = np.flatnonzero(data["episode_starts"])
    assert np.diff([*starts, data["rewards"].sum()]).tolist() == data["episode_returns"].tolist()
    assert len(starts) == 3 and abs(data["observations"][starts]).max() <= 0.05  # as after a reset
    assert sorted(path.name for path in Path().iterdir()) == ["demos.npz", "demos.tmp.npz", "run"]
    assert Path("demos.tmp.npz").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["Blackjack-v1", "minigrid:MiniGrid-Empty-5x5-v0"])
def test_recordings_of_tuples_dicts_and_text_can_be_cloned(env_id):
    recorded("random", "--env-id", env_id, "--max-episode-steps", 5)
    clone = bc.train(small(bc, demos="demos.npz", env_id=env_id, max_episode_steps=5))
    assert len(clone.eval_returns) == 2


def test_record_drops_poor_episodes_and_overwrites_nothing(capsys):
    flags = ["random", "--env-id", "CartPole-v1"]
    returns = recorded(*flags)["episode_returns"]
    good = recorded(*flags, "--min-return", bar := np.median(returns))
    assert good["episode_returns"].tolist() == returns[returns >= bar].tolist() != returns.tolist()
    assert len(good["actions"]) == good["episode_returns"].sum()
    assert "exists" in refusal(record, capsys, *flags)
    flags += ["--out", "none.npz"]
    assert "--min-return" in refusal(record, capsys, *flags, "--min-return", 999)
    assert "fewer --episodes" in refusal(record, capsys, *flags, "--episodes", "1e13")
    assert not Path("none.npz").exists()


def test_record_refuses_a_video_of_an_env_that_draws_nothing(capsys):
    pytest.importorskip("imageio")
    flags = ["random", "--env-id", "Dial-v0", "--out", "none.npz", "--video", "a.gif"]
    assert "rgb_array" in refusal(record, capsys, *flags)
    assert not Path("none.npz").exists()


@pytest.mark.parametrize("name", ["play.gif", "play.mp4"])
def test_record_writes_a_video(name):
    imageio = pytest.importorskip("imageio.v3")
    pytest.importorskip("imageio_ffmpeg")
    flags = ["--env-id", "CartPole-v1", "--max-episode-steps", 6, "--episodes", 2]
    recorded("random", *flags, "--video", name)
    frames = imageio.imread(name)
    assert 1 < len(frames) <= 6 and frames.shape[1] == 400


class Wide(gym.Env):
    """Each step shows its number 5,000 times, and pays 0.00001. Only late steps have a mask."""

    observation_space = gym.spaces.Box(0, 1e4, (5000,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(5000, np.float32), {}

    def step(self, action):
        self.age += 1
        info = {"action_mask": np.array([1, 0], np.int8)} if 70 <= self.age < 100 else {}
        return np.full(5000, self.age, np.float32), 1e-5, False, False, info


gym.register("Wide-v0", Wide, max_episode_steps=2500)


@pytest.mark.slow
def test_record_holds_its_data_once(capsys):
    import_script("ppo")
    tracemalloc.start()
    try:
        assert record.main(["random", "--env-id", "Wide-v0", "--episodes", "1"]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    demos = np.load("demos.npz")
    assert peak < 1.7 * demos["observations"].nbytes  # numpy writes through a buffer of 16 MB
    assert demos["observations"][:, -1].tolist() == list(range(2500))
    assert np.flatnonzero(~demos["action_masks"][:, 1]).tolist() == list(range(70, 100))
    assert demos["action_masks"].shape == (2500, 2)
    assert "mean return 0.0250" in capsys.readouterr().out


class Dial(gym.Env):
    """Shows its step count, and scales each action in place."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self, start=0, fee=0):
        self.start = start

    def reset(self, *, seed=None, options=None):
        self.t = self.start
        return np.float32([self.t]), {}

    def step(self, action):
        action *= 0.05
        self.t += 1
        return np.float32([self.t]), 1.0, False, False, {}


gym.register("Dial-v0", Dial, max_episode_steps=3)
gym.register("LongDial-v0", Dial, max_episode_steps=5)


def negate(obs):
    obs *= -1
    return obs


def test_a_rule_is_recorded_with_what_it_saw_and_chose():
    demos = recorded(f"{__name__}:negate", "--env-id", "Dial-v0", "--episodes", 2)
    assert demos["observations"].tolist() == [[0], [1], [2]] * 2
    assert demos["actions"].tolist() == [[0], [-1], [-2]] * 2


def test_a_policy_is_recorded_in_its_training_env_and_another_env_drops_that_ones_flags():
    def seen(*flags):
        return recorded("run", "--episodes", 1, *flags)["observations"].ravel().tolist()

    settings = {"env_kwargs": {"start": 3}, "eval_env_kwargs": {"start": 5}, "max_episode_steps": 2}
    ppo.train(small(ppo, env_id="Dial-v0", run_dir="run", **settings))
    assert seen() == seen("--env-kwargs", '{"fee": 1}') == [3, 4]
    assert seen("--max-episode-steps", 4) == [3, 4, 5, 6]
    assert seen("--env-id", "LongDial-v0") == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_a_minimal_policy_is_recorded_in_the_envs_own_terms_and_with_no_masks():
    flags = {"total_timesteps": 32, "eval_episodes": 0, "run_dir": "run"}
    agent = minimal_dqn.train(minimal_dqn.Args(env_id="Taxi-v4", **flags))
    demos = recorded("run/weights.pt", "--max-episode-steps", 5)
    best = agent(torch.eye(500)).argmax(dim=1).numpy()
    assert np.array_equal(demos["actions"], best[demos["observations"]])
    assert "action_masks" not in demos


@pytest.mark.parametrize(
    ("mask", "sizes", "flags", "stored"),
    [
        ([0, 1, 1, 0], None, [], [0, 1, 1, 0]),
        ([0, 1, 0, 0, 0, 1], [2, 3], [], [0, 1, 0, 0, 0, 1]),
        ([0, 1] * 17, [2] * 17, [], [0, 1] * 17),
        ([1, 0, 1, 1], [2, 2], ["--joint-actions"], [1, 1, 0, 0]),
    ],
)
def test_bc_reads_the_recorded_masks_as_the_env_meant_them(mask, sizes, flags, stored, capsys):
    kwargs = {"mask": mask, "sizes": sizes, "by": "method"}
    env = ["--env-id", "Played/Gate-v0", "--env-kwargs", json.dumps(kwargs)]
    demos = recorded("random", *env)
    assert demos["action_masks"].tolist() == [stored] * 10
    assert ("--joint-actions" in capsys.readouterr().out) == bool(flags)
    clone = ["--demos", "demos.npz", "--epochs", "1", "--eval-episodes", "1", *env]
    assert not flags or "--joint-actions" in refusal(bc, capsys, *clone)
    assert bc.main([*clone, *flags, "--run-dir", "clone"]) == 0
    assert bc.load_policy("clone").needs_mask


class Switching(Gate):
    """Each episode gives the next of its masks."""

    def __init__(self, masks):
        super().__init__(sizes=[2, 3])
        self.masks = itertools.cycle(masks)

    def reset(self, **options):
        self.mask = next(self.masks)
        return super().reset(**options)


gym.register("Switching-v0", Switching, max_episode_steps=1)


@pytest.mark.parametrize("order", [1, -1])
def test_masks_in_both_forms_are_recorded_as_joint_ones(order):
    masks = [[1, 0, 0, 0, 0, 1], None, [0, 1, 1, 1, 0]][::order]
    flags = ["--env-id", "Switching-v0", "--env-kwargs", json.dumps({"masks": masks})]
    stored = recorded("random", *flags, "--episodes", 3)["action_masks"].tolist()
    assert stored[::order] == [[1, 0, 0, 0, 0, 1], [1] * 6, [0, 0, 0, 1, 1, 0]]


def test_a_space_that_is_no_array_is_refused(capsys, monkeypatch):
    monkeypatch.setattr(Dial, "action_space", gym.spaces.Dict(turn=Dial.action_space))
    assert "one array" in refusal(record, capsys, "random", "--env-id", "Dial-v0")
