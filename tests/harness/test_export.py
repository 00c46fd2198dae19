"""An exported file turns an env's raw observations into the actions of load_policy."""

import shutil
from functools import partial, reduce
from operator import getitem
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from scripts import ROOT, read, refusal, small
from waves import parts_of, point

import bc
import dqn
import dueling_noisy_dqn
import ppo
import reinforce
from benchmarks import export
from benchmarks.playing import graph as _graph

ROWS = 24
VECTOR = Box(1e4, 2e4, (3,))
PIXELS = partial(Box, 0, 255, dtype=np.uint8)
UNSORTED = Dict(z=VECTOR, hour=Discrete(4, start=2), a=Box(-1, 1, (2, 2), np.float64))
NESTED = Dict(
    {"in": Tuple([MultiBinary(2), VECTOR]), "action": MultiDiscrete([2, 3]), "x y": VECTOR}
)
# Each case: the script, the spaces, and the keys that lead to each input of a .pt2 file.
CASES = {
    "dict to box": (
        ppo,
        UNSORTED,
        Box(np.float32([[0, -5e4]]), np.float32([[1, 5e4]])),
        {"a": ["a"], "hour": ["hour"], "z": ["z"]},
    ),
    "nested to discrete": (
        dqn,
        NESTED,
        Discrete(5, start=-2),
        {"obs_action": ["action"], "in_0": ["in", 0], "in_1": ["in", 1], "x_y": ["x y"]},
    ),
    "tuple to buttons": (
        reinforce,
        Tuple([Discrete(3), VECTOR]),
        MultiBinary(8),
        {"obs_0": [0], "obs_1": [1]},
    ),
    "pictures to dials": (
        bc,
        Dict(last=PIXELS((36, 40, 3)), first=PIXELS((2, 36, 40)), grey=PIXELS((36, 40))),
        MultiDiscrete([5, 4, 6], start=[1, 0, -3]),
        {"first": ["first"], "grey": ["grey"], "last": ["last"]},
    ),
    "board to joint": (
        dueling_noisy_dqn,
        Box(-1, 1, (4, 5, 2), np.int8),
        MultiDiscrete([2, 3]),
        {"obs": []},
    ),
    "text and cell to whole numbers": (
        bc,
        Dict(mission=Text(3), cell=Discrete(9)),
        Box(-3, 300, (2,), np.int32),
        {"cell": ["cell"]},
    ),
    "number to open box": (ppo, Box(-9, 9, ()), Box(-np.inf, np.inf, (), np.float64), {"obs": []}),
}


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def trained(script, observations, actions):
    """A policy in run/, with weights so large that its actions vary and pass the bounds."""
    env_fn = partial(Noise, observations, actions)
    seen = [observations.sample() for _ in range(8)]
    demos = {
        "/".join(map(str, ("observations", *leaf.path))): [
            reduce(getitem, leaf.path, x) for x in seen
        ]
        for leaf in ppo.leaves(observations)
    }
    np.savez("demos.npz", actions=[actions.sample() for _ in seen], **demos)
    flags = {"total_timesteps": 48, "max_episode_steps": 4, "eval_episodes": 0, "epochs": 1}
    script.train(small(script, demos="demos.npz", run_dir="run", **flags), env_fn)
    saved = read("run/policy.pt")
    for name, weights in saved["weights"].items():
        if name.endswith("weight") and weights.ndim == 2:
            weights.normal_(0, 2 / weights.shape[1] ** 0.5)
    torch.save(saved, "run/policy.pt")
    return script.load_policy("run")


def exported(policy, suffix, *flags):
    """Export, and give a function from raw batches to the file's actions."""
    out = f"policy{suffix}"
    if suffix == ".onnx":
        pytest.importorskip("onnxscript")
    assert export.main([str(policy), "--out", out, "--overwrite", *flags]) == 0
    if suffix == ".pt2":
        module = torch.export.load(out).module()
        return lambda feed: module(**{k: torch.tensor(x) for k, x in feed.items()}).numpy()
    import onnxruntime

    return lambda feed: onnxruntime.InferenceSession(out).run(["action"], feed)[0]


def typed(values, space):
    """A batch in the type that the manual gives for its space."""
    if isinstance(space, Discrete | MultiDiscrete):
        return np.array(values, np.int64)
    return np.array(
        values, space.dtype if len(space.shape) > 1 and space.dtype.itemsize == 1 else "f"
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pt2", pytest.param(".onnx", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_the_file_acts_as_the_policy_on_raw_observations(case, suffix):
    script, observations, actions, paths = CASES[case]
    policy = trained(script, observations, actions)
    run = exported("run", suffix)
    seen = [observations.sample() for _ in range(ROWS)]
    feed = {
        "x y" if (name, suffix) == ("x_y", ".onnx") else name: typed(
            [reduce(getitem, path, obs) for obs in seen], reduce(getitem, path, observations)
        )
        for name, path in paths.items()
    }
    found, wanted = run(feed), np.array(list(map(policy, seen)))
    assert len(np.unique(wanted, axis=0)) > 1 and all(np.asarray(x) in actions for x in found)
    assert found.dtype == actions.dtype and found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
    assert run({name: batch[:1] for name, batch in feed.items()}).shape == (1, *actions.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "actions", "flag", "width", "legal", "forced"),
    [
        (dqn, Discrete(3, start=1), "--action-mask", 3, [2], 3),
        (ppo, MultiDiscrete([2, 3]), "--action-mask", 5, [1, 2], [1, 0]),
        (ppo, MultiDiscrete([2, 3]), "--joint-mask", 6, [4], [1, 1]),
        (ppo, MultiDiscrete([9, 9]), "--action-mask", 18, [7, 12], [7, 3]),
    ],
    ids=["discrete", "per dimension", "joint", "factored"],
)
def test_a_mask_leaves_only_its_legal_action(script, actions, flag, width, legal, forced):
    trained(script, VECTOR, actions)
    mask = np.tile(np.isin(np.arange(width), legal), (ROWS, 1))
    feed = {"obs": np.array([VECTOR.sample() for _ in mask]), "action_mask": mask}
    assert exported("run", ".pt2", flag)(feed).tolist() == [forced] * ROWS


@pytest.mark.slow
def test_a_mask_in_the_observation_is_obeyed_unasked():
    legal = Box(1, 1, (3,), np.int8)
    trained(ppo, Dict(x=VECTOR, action_mask=legal), Discrete(3))
    feed = {"x": np.array([VECTOR.sample()] * 3), "action_mask": np.eye(3, dtype=bool)}
    assert exported("run", ".onnx")(feed).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("dqn-board", np.float32),  # of version 0.1.0, in which a board was part of the vector
        ("ppo-buttons", np.float32),
        ("bc-wide", np.float32),
        ("dueling_noisy_dqn-vector", np.float32),  # of version 0.2.0
        ("ppo-frames", np.uint8),
    ],
)
def test_policies_of_earlier_versions_are_exported(name, dtype):
    shutil.unpack_archive(ROOT / "tests/fixtures/v0_2_0/files.zip")
    folder = Path(name) if Path(name).exists() else ROOT / "tests/fixtures/v0_1_0" / name
    script, env_fn = parts_of(name)
    seen = [point(env_fn().observation_space, t) for t in range(16)]
    found = exported(folder, ".pt2")({"obs": np.array(seen, dtype)})
    np.testing.assert_allclose(found, list(map(script.load_policy(folder), seen)), rtol=1e-4)


def test_a_file_that_acts_otherwise_is_not_kept(monkeypatch, capsys):
    trained(ppo, VECTOR, Box(-1, 1, (1,)))
    Path("policy.pt2").write_text("an earlier export")
    monkeypatch.setattr(_graph.Graph, "decode", lambda self, action: action)  # with no clipping
    assert export.main(["run", "--out", "policy.pt2", "--overwrite"]) == 1
    assert "nothing is written" in capsys.readouterr().err
    assert [path.read_text() for path in Path().glob("*.pt2")] == ["an earlier export"]


def test_bad_input_is_refused_in_a_line(capsys):
    trained(ppo, VECTOR, Box(-1, 1, (1,)))
    Path("taken.pt2").touch()
    for line, cause in [
        (["run", "--out", "policy.zip"], ".onnx or .pt2"),
        (["run", "--out", "taken.pt2"], "exists"),
        (["run", "--out", "nowhere/policy.pt2"], "does not exist"),
        (["run", "--out", "policy.pt2", "--action-mask"], "no mask"),
        (["demos.npz", "--out", "policy.pt2"], "not a policy"),
        (["random", "--out", "policy.pt2"], "complete script"),
    ]:
        assert cause in refusal(export, capsys, *line)
