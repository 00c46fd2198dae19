"""The record command: demonstrations and videos from a saved policy."""

import json
import tracemalloc
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, WHOLE, Strict, brief, fit
from gymnasium.spaces import MultiBinary
from played_envs import fit as fit_in
from played_envs import set_chances
from scripts import ALL, over, refusal, small

import bc
import ppo
from benchmarks import record
from benchmarks.base.script import import_script
from minimal import dqn as minimal_dqn


@over(ALL)
def test_record_takes_any_scripts_policy(script, quick):
    result = script.train(quick())
    flags = ["--episodes", "3", "--out", "out.npz", "--no-sample"]
    assert record.main([str(result.run_dir / "policy.pt"), *flags]) == 0
    data = np.load("out.npz")
    assert [result.policy(x, None, True) for x in data["observations"]] == data["actions"].tolist()
    starts = np.flatnonzero(data["episode_starts"])
    assert np.diff([*starts, len(data["actions"])]).tolist() == data["episode_returns"].tolist()
    assert len(starts) == 3 and abs(data["observations"][starts]).max() <= 0.05  # as after a reset


@pytest.mark.slow
@pytest.mark.parametrize(
    "env_id", ["Taxi-v4", "Blackjack-v1", "Pendulum-v1", "minigrid:MiniGrid-Empty-5x5-v0"]
)
def test_recordings_of_other_spaces_can_be_cloned(env_id):
    expert = ppo.train(small(ppo, env_id=env_id, max_episode_steps=10))
    assert record.main([str(expert.run_dir / "policy.pt"), "--out", "out.npz", "--sample"]) == 0
    assert ("action_masks" in np.load("out.npz")) == (env_id == "Taxi-v4")
    clone = bc.train(small(bc, demos="out.npz", env_id=env_id, max_episode_steps=10))
    assert str(clone.policy.spaces) == str(expert.policy.spaces) and len(clone.eval_returns) == 2


def test_record_drops_poor_episodes_and_overwrites_nothing(capsys):
    policy = str(ppo.train(small(ppo)).run_dir / "policy.pt")
    assert record.main([policy, "--out", "all.npz", "--sample"]) == 0
    returns = np.load("all.npz")["episode_returns"]
    bar = str(np.median(returns))
    assert record.main([policy, "--out", "good.npz", "--sample", "--min-return", bar]) == 0
    kept = np.load("good.npz")["episode_returns"].tolist()
    assert kept == [x for x in returns if x >= float(bar)] and len(kept) < 10
    for line, cause in [
        ([policy, "--out", "all.npz"], "exists"),
        ([policy, "--out", "none.npz", "--min-return", 999], "--min-return"),
        ([policy, "--out", "none.npz", "--env-id", "Acrobot-v1"], "the env"),
        (["all.npz", "--out", "none.npz"], "is no policy"),
    ]:
        assert cause in refusal(record, capsys, *line)
    assert not Path("none.npz").exists()


@pytest.mark.parametrize("name", ["play.gif", "play.mp4"])
def test_record_writes_a_video(name):
    imageio = pytest.importorskip("imageio.v3")
    pytest.importorskip("imageio_ffmpeg")
    policy = str(ppo.train(small(ppo, max_episode_steps=6)).run_dir / "policy.pt")
    assert record.main([policy, "--out", "out.npz", "--episodes", "2", "--video", name]) == 0
    frames = imageio.imread(name)
    assert 1 < len(frames) <= 6 and frames.shape[1] == 400


def test_record_obeys_and_keeps_the_methods_masks():
    run = ppo.train(brief(ppo, env_id="awkward_envs:Strict-v0")).run_dir
    assert record.main([str(run / "policy.pt"), "--episodes", "2", "--out", "out.npz"]) == 0
    with np.load("out.npz") as arrays:
        assert np.array_equal(arrays["action_masks"], np.eye(3, dtype=bool)[arrays["actions"]])


def test_masks_of_many_dimensions_are_recorded_side_by_side_and_cloned(monkeypatch):
    spec = gym.envs.registration.EnvSpec(
        "Keys-v0", partial(Strict, MultiBinary(17)), None, False, 9
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    policy = fit(ppo, None, env_id=spec.id).run_dir / "policy.pt"
    assert record.main([str(policy), "--episodes", "2", "--out", "keys.npz"]) == 0
    assert np.load("keys.npz")["action_masks"].shape == (2 * LENGTH, 34)
    assert fit(bc, None, env_id=spec.id, demos="keys.npz").eval_returns == WHOLE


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


gym.register("Wide-v0", Wide, max_episode_steps=20)


@pytest.fixture
def wide_policy():
    args = small(ppo, env_id="Wide-v0", total_timesteps=32, max_episode_steps=2500, eval_episodes=0)
    return str(ppo.train(args).run_dir / "policy.pt")


@pytest.mark.slow
def test_record_holds_its_data_once(wide_policy, capsys):
    import_script("ppo")
    tracemalloc.start()
    try:
        assert record.main([wide_policy, "--episodes", "1"]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    demos = np.load("demos.npz")
    assert peak < 1.7 * demos["observations"].nbytes  # numpy writes through a buffer of 16 MB
    assert demos["observations"][:, -1].tolist() == list(range(2500))
    assert np.flatnonzero(~demos["action_masks"][:, 1]).tolist() == list(range(70, 100))
    assert demos["action_masks"].shape == (2500, 2)
    assert "mean return 0.0250" in capsys.readouterr().out


def test_record_refuses_what_cannot_fit(capsys):
    policy = ppo.train(small(ppo, env_id="Wide-v0", total_timesteps=32)).run_dir / "policy.pt"
    assert "fewer --episodes" in refusal(record, capsys, policy, "--episodes", "1e9")
    assert not Path("demos.npz").exists()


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


def negate(obs):
    obs *= -1
    return obs


def test_a_rule_is_recorded_with_what_it_saw_and_chose():
    assert record.main([f"{__name__}:negate", "--env-id", "Dial-v0", "--episodes", "2"]) == 0
    demos = np.load("demos.npz")
    assert demos["observations"].tolist() == [[0], [1], [2]] * 2
    assert demos["actions"].tolist() == [[0], [-1], [-2]] * 2
    assert bc.train(small(bc, demos="demos.npz", env_id="Dial-v0")).eval_returns == [3, 3]


def test_a_policy_is_recorded_in_its_training_env_with_the_actions_that_it_chose():
    settings = {"env_kwargs": {"start": 1}, "eval_env_kwargs": {"start": 5}}
    policy = ppo.train(small(ppo, env_id="Dial-v0", run_dir="run", **settings)).policy
    assert record.main(["run", "--episodes", "1"]) == 0
    demos = np.load("demos.npz")
    assert demos["observations"].tolist() == [[1], [2], [3]]
    assert np.array_equal(demos["actions"], list(map(policy, demos["observations"])))
    assert record.main(["run", "--env-kwargs", '{"fee": 1}', "--overwrite"]) == 0
    assert np.load("demos.npz")["observations"][0] == 1


def test_a_minimal_scripts_weights_are_recorded_in_the_envs_own_terms():
    flags = {"total_timesteps": 32, "eval_episodes": 0, "run_dir": "run"}
    agent = minimal_dqn.train(minimal_dqn.Args(env_id="FrozenLake-v1", **flags))
    assert record.main(["run/weights.pt"]) == 0
    demos = np.load("demos.npz")
    best = agent(torch.eye(16)).argmax(dim=1).numpy()
    assert np.array_equal(demos["actions"], best[demos["observations"]])


def recorded(*flags):
    assert record.main([*map(str, flags), "--overwrite"]) == 0
    with np.load("demos.npz") as arrays:
        return dict(arrays)


gym.register("LongDial-v0", Dial, max_episode_steps=5)


def test_another_env_keeps_neither_the_old_time_limit_nor_the_old_arguments():
    ppo.train(
        small(ppo, env_id="Dial-v0", run_dir="run", max_episode_steps=2, env_kwargs={"start": 3})
    )
    flags = ["run", "--episodes", 1]
    assert recorded(*flags)["observations"].ravel().tolist() == [3, 4]
    other = recorded(*flags, "--env-id", "LongDial-v0")
    assert other["observations"].ravel().tolist() == [0, 1, 2, 3, 4]
    assert len(recorded(*flags, "--max-episode-steps", 4)["actions"]) == 4


def test_a_policy_is_recorded_by_its_own_rule_and_never_against_other_bounds(capsys):
    fit_in(ppo, "Gate")
    set_chances([0.4, 0.2, 0.2, 0.2], draws=True)
    assert set(recorded("run", "--episodes", 30)["actions"]) == {0, 1, 2, 3}
    assert set(recorded("run", "--no-sample")["actions"]) == {0}
    fit_in(ppo, "Knob", "knob")
    flags = ["knob", "--out", "knob.npz", "--env-kwargs", '{"top": 9}']
    assert "bounds" in refusal(record, capsys, *flags)


def test_episodes_that_our_own_cap_ends_are_counted(capsys):
    recorded("played_envs:zero", "--env-id", "Played/Treadmill-v0", "--episodes", 1)
    assert "1 were cut short" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kwargs", "flags", "stored"),
    [
        ({"mask": [0, 1, 1, 0], "by": "action_masks"}, [], [0, 1, 1, 0]),
        ({"mask": [0, 1, 1, 0, 1], "sizes": [2, 3], "by": "method"}, [], [0, 1, 1, 0, 1]),
        ({"mask": [0, 1, 0, 0, 0, 1], "sizes": [2, 3]}, [], [0, 1, 0, 0, 0, 1]),
        (
            {"mask": [1, 0, 1, 1], "sizes": [2, 2], "by": "method"},
            ["--joint-actions"],
            [1, 1, 0, 0],
        ),
    ],
    ids=["discrete", "side by side", "joint", "fits both forms"],
)
def test_bc_reads_the_recorded_masks_as_the_env_meant_them(kwargs, flags, stored, capsys):
    env = ["--env-id", "Played/Gate-v0", "--env-kwargs", json.dumps(kwargs)]
    demos = recorded("random", *env)
    assert demos["action_masks"].tolist() == [stored] * 10
    assert ("--joint-actions" in capsys.readouterr().out) == bool(flags)
    clone = ["--demos", "demos.npz", "--epochs", "1", "--eval-episodes", "1", *env]
    assert not flags or "--joint-actions" in refusal(bc, capsys, *clone)
    assert bc.main([*clone, *flags, "--run-dir", "clone"]) == 0
    assert bc.load_policy("clone").needs_mask


def test_a_minimal_policy_takes_no_masks_so_none_are_stored():
    flags = {"total_timesteps": 32, "eval_episodes": 0, "run_dir": "run"}
    minimal_dqn.train(minimal_dqn.Args(env_id="Taxi-v4", **flags))
    assert "action_masks" not in recorded("run", "--episodes", 1)


def test_no_file_but_the_named_ones_is_touched():
    Path("demos.tmp.npz").write_text("mine")
    recorded("random", "--env-id", "Played/Coin-v0")
    assert sorted(path.name for path in Path().iterdir()) == ["demos.npz", "demos.tmp.npz"]
    assert Path("demos.tmp.npz").read_text() == "mine"
