"""An exported file turns an env's raw observations into the actions of load_policy."""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from played_envs import fit, set_chances
from scripts import ROOT, read, refusal, small
from torch.utils._pytree import tree_map

import bc
import dqn
import dueling_noisy_dqn
import ppo
import reinforce
from benchmarks import export
from benchmarks.playing.envs import part_at, parts
from benchmarks.playing.exported import Exported

ROWS = 24
SUFFIXES = [".pt2", ".onnx"]
VECTOR = Box(1e4, 2e4, (3,))
PIXELS = partial(Box, 0, 255, dtype=np.uint8)
UNSORTED = Dict(z=VECTOR, hour=Discrete(4, start=2), a=Box(-1, 1, (2, 2), np.float64))
NESTED = Dict(
    {"in": Tuple([MultiBinary(2), VECTOR]), "action": MultiDiscrete([2, 3]), "x y": VECTOR}
)
NESTED_NAMES = {"obs_action": ["action"], "in_0": ["in", 0], "in_1": ["in", 1], "x_y": ["x y"]}
PICTURES = Dict(last=PIXELS((36, 40, 3)), first=PIXELS((2, 36, 40)), grey=PIXELS((36, 40)))
# Each case: the script, the spaces, and the keys that lead to each input of a .pt2 file.
CASES = {
    "dict": (ppo, UNSORTED, Box(np.float32([[0, -5e4]]), np.float32([[1, 5e4]])), "a hour z"),
    "nested": (dqn, NESTED, Discrete(5, start=-2), NESTED_NAMES),
    "tuple": (
        reinforce,
        Tuple([Discrete(3), VECTOR]),
        MultiBinary(8),
        {"obs_0": [0], "obs_1": [1]},
    ),
    "pictures": (bc, PICTURES, MultiDiscrete([5, 4, 6], start=[1, 0, -3]), "first grey last"),
    "board": (
        dueling_noisy_dqn,
        Box(-1, 1, (4, 5, 2), np.int8),
        MultiDiscrete([2, 3]),
        {"obs": []},
    ),
    "text": (bc, Dict(mission=Text(3), cell=Discrete(9)), Box(-3, 300, (2,), np.int32), "cell"),
    "number": (ppo, Box(-9, 9, ()), Box(-np.inf, np.inf, (), np.float64), {"obs": []}),
}


def steady(obs):
    """Text that changes is refused."""
    return obs | {"mission": "go"} if isinstance(obs, dict) and "mission" in obs else obs


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        return steady(self.observation_space.sample()), {}

    def step(self, action):
        return steady(self.observation_space.sample()), 1.0, False, False, {}


def trained(script, observations, actions):
    """A policy in run/, with weights so large that its actions vary and pass the bounds."""
    env_fn = partial(Noise, observations, actions)
    seen = [observations.sample() for _ in range(8)]
    demos = {
        "/".join(map(str, ("observations", *path))): [part_at(x, path) for x in seen]
        for path, space in parts(observations)
        if not isinstance(space, Text)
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
    """Export, and give a function from raw batches to the file's actions, or to both outputs."""
    out, scores = f"policy{suffix}", "--scores" in flags
    if suffix == ".onnx":
        pytest.importorskip("onnxscript")
    assert export.main([str(policy), "--out", out, "--overwrite", *flags]) == 0
    content = Path(out).read_bytes().replace(b"%2F", b"/")
    for secret in (ROOT, Path.cwd(), Path(sys.prefix), Path("ppo.py")):
        assert secret.as_posix().encode() not in content
    if suffix == ".pt2":
        module = torch.export.load(out).module()
        return lambda feed: tree_map(np.asarray, module(**tree_map(torch.tensor, feed)))
    session = pytest.importorskip("onnxruntime").InferenceSession(out)
    assert {x.shape[0] for x in session.get_inputs() + session.get_outputs()} == {"batch"}
    return lambda feed: (
        session.run(["action", "scores"], feed) if scores else session.run(["action"], feed)[0]
    )


def typed(values, space):
    """A batch in the type that the manual gives for its space."""
    picture = len(space.shape) > 1 and space.dtype.itemsize == 1
    return np.array(
        values, space.dtype if picture or isinstance(space, Discrete | MultiDiscrete) else "f"
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("case", CASES)
def test_the_file_acts_as_the_policy_on_raw_observations(case, suffix):
    script, observations, actions, paths = CASES[case]
    paths = {key: [key] for key in paths.split()} if isinstance(paths, str) else paths
    policy = trained(script, observations, actions)
    run = exported("run", suffix)
    seen = [observations.sample() for _ in range(ROWS)]
    feed = {
        "x y" if (name, suffix) == ("x_y", ".onnx") else name: typed(
            [part_at(obs, path) for obs in seen], part_at(observations, path)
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
)
def test_a_mask_leaves_only_its_legal_action(script, actions, flag, width, legal, forced):
    trained(script, VECTOR, actions)
    mask = np.tile(np.isin(np.arange(width), legal), (ROWS, 1))
    feed = {"obs": np.array([VECTOR.sample() for _ in mask]), "action_mask": mask}
    assert exported("run", ".pt2", flag)(feed).tolist() == [forced] * ROWS


@pytest.mark.slow
def test_a_file_that_acts_or_draws_otherwise_is_not_kept(monkeypatch, capsys):
    Path("policy.pt2").write_text("an earlier export")
    trained(ppo, VECTOR, Box(-1, 1, (1,)))
    fit(ppo, "Gate", "drawing")
    set_chances([0.2, 0.4, 0.2, 0.2], True, "drawing/policy.pt")
    monkeypatch.setattr(Exported, "decode", lambda self, action: action)  # with no clipping
    assert export.main(["run", "--out", "policy.pt2", "--overwrite"]) == 1
    monkeypatch.setattr(export, "write_pt2", lambda *_: lambda batch: [np.ones(len(batch["obs"]))])
    assert export.main(["drawing", "--out", "policy.pt2", "--overwrite"]) == 1
    assert "draws otherwise" in capsys.readouterr().err
    assert [path.read_text() for path in Path().glob("*.pt2")] == ["an earlier export"]


def test_bad_input_is_refused_in_a_line(capsys):
    trained(ppo, VECTOR, Box(-1, 1, (1,)))
    Path("taken.pt2").touch()
    for line, cause in [
        (["run", "--out", "policy.zip"], ".onnx or .pt2"),
        (["run", "--out", "taken.pt2"], "exists"),
        (["run", "--out", "nowhere/policy.pt2"], "does not exist"),
        (["run", "--out", "policy.pt2", "--action-mask"], "no mask"),
        (["run", "--out", "policy.pt2", "--scores"], "discrete actions"),
        (["demos.npz", "--out", "policy.pt2"], "is no policy"),
        (["random", "--out", "policy.pt2"], "complete script"),
    ]:
        assert cause in refusal(export, capsys, *line)


@pytest.mark.slow
def test_masks_in_the_observation_and_beside_it_are_both_inputs():
    trained(ppo, Dict(x=VECTOR, action_mask=Box(1, 1, (3,), np.int8)), Discrete(3))
    torch.save(read("run/policy.pt") | {"needs_mask": True}, "run/policy.pt")
    feed = {"x": np.array([VECTOR.sample()] * 3), "action_mask": ~np.eye(3, dtype=bool)}
    feed["info_action_mask"] = np.roll(feed["action_mask"], 1, axis=1)
    assert exported("run", ".onnx")(feed).tolist() == [2, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kwargs", "joint", "mask", "words"),
    [
        ({"by": "method"}, False, [0, 1, 1, 0], "side by side"),
        ({}, True, [0, 0, 1, 0], "each combination"),
    ],
)
def test_a_mask_that_fits_both_forms_keeps_the_form_of_training(kwargs, joint, mask, words, capsys):
    fit(dqn, "Gate", env_kwargs={"mask": mask, "sizes": [2, 2]} | kwargs, joint_actions=joint)
    run = exported("run", ".pt2")
    assert words in capsys.readouterr().out
    assert run({"obs": np.zeros((1, 1), "f"), "action_mask": np.bool_([mask])}).tolist() == [[1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_policy_that_draws_is_exported_so_with_its_chances(suffix, capsys):
    fit(ppo, "Gate", env_kwargs={"mask": [1, 1, 1, 0]})
    set_chances([0.25, 0.15, 0.1, 0.5], draws=True)
    feed = {"obs": np.zeros((4000, 1), "f"), "action_mask": np.bool_([[1, 1, 1, 0]] * 4000)}
    run = exported("run", suffix, "--scores")
    actions, scores = run(feed)
    assert "draws its actions" in capsys.readouterr().out
    assert scores[0] == pytest.approx([0.5, 0.3, 0.2, 0], abs=1e-6)
    assert np.bincount(actions) / 4000 == pytest.approx([0.5, 0.3, 0.2], abs=0.04)
    assert not np.array_equal(run(feed)[0], actions)


@pytest.mark.slow
def test_flags_overrule_whether_the_file_draws(capsys):
    fit(ppo, "Gate")
    set_chances([0.2, 0.4, 0.2, 0.2], draws=True)
    feed = {"obs": np.zeros((500, 1), "f")}
    assert set(exported("run", ".pt2", "--no-sample")(feed)) == {1}
    assert "this file does not" in capsys.readouterr().out
    fit(ppo, "Knob", "knob")
    amounts = exported("knob", ".onnx", "--sample")(feed)
    assert amounts.min() == 0 and amounts.max() == 1 and amounts.std() > 0.2
    fit(dqn, "Gate", "q")
    assert "only to explore" in refusal(export, capsys, "q", "--out", "q.pt2", "--sample")


@pytest.mark.slow
def test_a_dqns_scores_are_its_q_values():
    policy = trained(dqn, VECTOR, Discrete(3))
    obs, mask = np.array([VECTOR.sample() for _ in range(4)]), np.bool_([[1, 0, 1]] * 4)
    run = exported("run", ".onnx", "--scores", "--action-mask")
    actions, scores = run({"obs": obs, "action_mask": mask})
    q = policy.agent(dqn.Obs(torch.tensor(obs), torch.zeros(4, 0, 0, 0), torch.tensor(mask)))
    np.testing.assert_allclose(scores, np.where(mask, q, -np.inf), rtol=1e-3, atol=1e-4)
    assert actions.tolist() == scores.argmax(axis=1).tolist()


@pytest.mark.slow
def test_the_chances_of_many_dimensions_lie_side_by_side():
    trained(ppo, VECTOR, MultiDiscrete([9, 8]))
    actions, scores = exported("run", ".pt2", "--scores")({"obs": VECTOR.sample()[None]})
    dimensions = np.split(scores[0], [9])
    assert [part.sum() for part in dimensions] == pytest.approx([1, 1]) and scores.shape == (1, 17)
    assert [part.argmax() for part in dimensions] == actions[0].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_an_input_that_float32_would_erase_is_float64(suffix, capsys):
    clock = Box(1.7e9, 1.7e9 + 30, (1,), np.float64)
    observations = Dict(clock=clock, level=Box(0, 1, (1,), np.float64))
    policy = trained(ppo, observations, Box(-9, 9, (1,)))
    run = exported("run", suffix)
    output = capsys.readouterr().out
    assert "clock: float64" in output and "level: float32" in output
    times = 1.7e9 + np.arange(0, 30, 5.0)[:, None]
    found = run({"clock": times, "level": np.full((6, 1), 0.5, "f")})
    wanted = [policy({"clock": time, "level": [0.5]}) for time in times]
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
    assert len(np.unique(found)) > 2
