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
VECTOR = Box(1e4, 2e4, (3,))
PIXELS = partial(Box, 0, 255, dtype=np.uint8)
CLOCK = Box(1.7e9, 1.7e9 + 30, (1,), np.float64)  # the one input that float32 would erase
UNSORTED = Dict(z=VECTOR, hour=Discrete(4, start=2), a=Box(-1, 1, (2, 2), np.float64), t=CLOCK)
PAIR = Tuple([MultiBinary(2), VECTOR])
NESTED = Dict({"in": PAIR, "action": MultiDiscrete([2, 3]), "x y": VECTOR})
PICTURES = Dict(last=PIXELS((36, 40, 3)), first=PIXELS((2, 36, 40)), grey=PIXELS((36, 40)))
BOARD, TEXT = Box(-1, 1, (4, 5, 2), np.int8), Dict(mission=Text(3), cell=Discrete(9))
# By the file: the script, the spaces, and the names of the inputs in the order of the parts.
CASES = {
    "dict.onnx": (ppo, UNSORTED, Box(np.float32([[0, -5e4]]), 5e4), "z hour a t"),
    "nested.pt2": (dqn, NESTED, Discrete(5, start=-2), "obs_action in_0 in_1 x_y"),
    "tuple.pt2": (reinforce, PAIR, MultiBinary(8), "obs_0 obs_1"),
    "pictures.onnx": (bc, PICTURES, MultiDiscrete([5, 4, 6], start=[1, 0, -3]), "last first grey"),
    "board.pt2": (dueling_noisy_dqn, BOARD, MultiDiscrete([2, 3]), "obs"),
    "text.pt2": (bc, TEXT, Box(-3, 300, (2,), np.int32), "cell"),
    "number.pt2": (ppo, Box(-9, 9, ()), Box(-np.inf, np.inf, (), np.float64), "obs"),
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
    """A batch in the type that the file takes for its space."""
    picture = len(space.shape) > 1 and space.dtype.itemsize == 1
    exact = picture or space is CLOCK or isinstance(space, Discrete | MultiDiscrete)
    return np.array(values, space.dtype if exact else "f")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_file_acts_as_the_policy_on_raw_observations(case):
    script, observations, actions, names = CASES[case]
    policy = trained(script, observations, actions)
    run = exported("run", Path(case).suffix)
    seen = [observations.sample() for _ in range(ROWS)]
    leaves = [(path, space) for path, space in parts(observations) if not isinstance(space, Text)]
    batches = [typed([part_at(obs, path) for obs in seen], space) for path, space in leaves]
    feed = dict(zip(names.split(), batches, strict=True))
    found, wanted = run(feed), np.array(list(map(policy, seen)))
    assert len(np.unique(wanted, axis=0)) > 1 and all(np.asarray(x) in actions for x in found)
    assert found.dtype == actions.dtype and found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)
    assert run({name: batch[:1] for name, batch in feed.items()}).shape == (1, *actions.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "flag", "width", "legal", "forced", "chosen"),
    [
        ([2, 3], "--action-mask", 5, [1, 2], [1, 0], [3]),
        ([2, 3], "--joint-mask", 6, [4], [1, 1], [4]),
        ([9, 8], "--action-mask", 17, [7, 12], [7, 3], [7, 12]),  # with a softmax for each
    ],
)
def test_a_mask_leaves_only_its_legal_action(sizes, flag, width, legal, forced, chosen):
    trained(ppo, VECTOR, MultiDiscrete(sizes))
    mask = np.tile(np.isin(np.arange(width), legal), (ROWS, 1))
    feed = {"obs": np.array([VECTOR.sample() for _ in mask]), "action_mask": mask}
    found, chances = exported("run", ".pt2", flag, "--scores")(feed)
    assert found.tolist() == [forced] * ROWS
    assert np.flatnonzero(chances[0]).tolist() == chosen and chances[0, chosen].min() == 1


@pytest.mark.slow
def test_a_file_that_acts_or_draws_otherwise_is_not_kept(monkeypatch):
    Path("policy.pt2").write_text("an earlier export")
    trained(ppo, VECTOR, Box(-1, 1, (1,)))
    fit(ppo, "Gate", "drawing")
    set_chances([0.2, 0.4, 0.2, 0.2], True, "drawing/policy.pt")
    monkeypatch.setattr(Exported, "decode", lambda self, action: action)  # with no clipping
    with pytest.raises(SystemExit, match="nothing is written"):
        export.main(["run", "--out", "policy.pt2", "--overwrite"])
    monkeypatch.setattr(export, "write_pt2", lambda *_: lambda batch: [np.ones(len(batch["obs"]))])
    with pytest.raises(SystemExit, match="draws otherwise"):
        export.main(["drawing", "--out", "policy.pt2", "--overwrite"])
    assert [path.read_text() for path in Path().glob("*.pt2")] == ["an earlier export"]


def test_bad_input_is_refused_in_a_line(capsys):
    trained(ppo, VECTOR, Box(-1, 1, (1,)))
    Path("taken.pt2").touch()
    for line, cause in [
        (["run", "--out", "policy.zip"], ".onnx or .pt2"),
        (["run", "--out", "taken.pt2"], "exists"),
        (["run", "--out", "policy.pt2", "--action-mask"], "no mask"),
        (["run", "--out", "policy.pt2", "--scores"], "discrete actions"),
        (["random", "--out", "policy.pt2"], "complete script"),
    ]:
        assert cause in refusal(export, capsys, *line)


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
def test_a_policy_that_draws_is_exported_so_with_its_chances():
    fit(ppo, "Gate", env_kwargs={"mask": [1, 1, 1, 0]})
    set_chances([0.25, 0.15, 0.1, 0.5], draws=True)
    feed = {"obs": np.zeros((4000, 1), "f"), "action_mask": np.bool_([[1, 1, 1, 0]] * 4000)}
    run = exported("run", ".onnx", "--scores")
    actions, scores = run(feed)
    assert scores[0] == pytest.approx([0.5, 0.3, 0.2, 0], abs=1e-6)
    assert np.bincount(actions) / 4000 == pytest.approx([0.5, 0.3, 0.2], abs=0.04)
    assert not np.array_equal(run(feed)[0], actions)
    assert set(exported("run", ".pt2", "--no-sample")(feed)) == {0}


@pytest.mark.slow
def test_a_box_policy_can_be_made_to_draw():
    fit(ppo, "Knob")
    amounts = exported("run", ".pt2", "--sample")({"obs": np.zeros((500, 1), "f")})
    assert amounts.min() == 0 and amounts.max() == 1 and amounts.std() > 0.2


@pytest.mark.slow
def test_a_dqn_obeys_both_of_its_masks_and_its_scores_are_its_q_values(capsys):
    policy = trained(dqn, Dict(x=VECTOR, action_mask=Box(1, 1, (3,), np.int8)), Discrete(3))
    torch.save(read("run/policy.pt") | {"needs_mask": True}, "run/policy.pt")
    feed = {"x": np.array([VECTOR.sample()] * 3), "action_mask": ~np.eye(3, dtype=bool)}
    feed["info_action_mask"] = np.roll(feed["action_mask"], 1, axis=1)
    actions, scores = exported("run", ".onnx", "--scores")(feed)
    legal = torch.tensor(feed["action_mask"] & feed["info_action_mask"])
    q = policy.agent(dqn.Obs(torch.tensor(feed["x"]), torch.zeros(3, 0, 0, 0), legal))
    assert actions.tolist() == [2, 0, 1]
    np.testing.assert_allclose(scores, np.where(legal, q, -np.inf), rtol=1e-3, atol=1e-4)
    assert "only to explore" in refusal(export, capsys, "run", "--out", "q.pt2", "--sample")
