"""The demonstrations that bc.py reads, and those that it refuses."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from awkward_envs import Strict
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scripts import log_rows, refusal, small, write_demos
from torch.testing import assert_close
from toy_envs import Bandit, Shows

import bc

RNG = np.random.default_rng(0)
OBS = RNG.normal(size=(20, 4)).astype(np.float32)
FRAMES = RNG.integers(256, size=(20, 5, 6, 3), dtype=np.uint8)
ACTIONS = (OBS[:, 2] > 0).astype(np.int64)
PLAIN = {"observations": OBS, "actions": ACTIONS}
PAIR = Box(-99, 99, (2,))


def clone(arrays, env_fn=None, **flags):
    demos = arrays if isinstance(arrays, str) else write_demos(**arrays)
    return bc.train(small(bc, demos=demos, **{"epochs": 1, "eval_episodes": 0} | flags), env_fn)


def assert_alike(first, second):
    a, b = (run.policy.agent.state_dict() for run in (first, second))
    assert_close(a, b, check_dtype=False)  # float64 inputs have float64 statistics


@pytest.mark.parametrize("env_id", ["", "CartPole-v1"])
def test_every_layout_gives_the_same_clone(env_id):
    plain = clone(PLAIN, env_id=env_id)
    for arrays in [
        {"expert_observations": OBS.astype(float), "expert_actions": ACTIONS[:, None] * 1.0},
        {"obs": np.asfortranarray(OBS), "acts": ACTIONS.astype(bool)},
        {"obs": np.insert(OBS, 20, 99, axis=0), "acts": ACTIONS, "indices": [], "terminal": [1]},
        PLAIN | {"infos": np.array([{}, None]), "done": ["a", "b"], "dones": np.zeros((20, 1))},
        PLAIN | {"action_mask": np.ones((20, 2)), "indices": [99, 3]},
    ]:
        assert_alike(plain, clone(arrays, env_id=env_id))


def test_the_imitation_layouts_indices_mark_its_episodes():
    marked = PLAIN | {"episode_starts": np.isin(np.arange(20), [0, 5, 12])}
    theirs = {"obs": np.insert(OBS, [5, 12, 20], 99, axis=0), "acts": ACTIONS, "indices": [5, 12]}
    assert_alike(*(clone(arrays, validation_fraction=0.2) for arrays in (marked, theirs)))
    for wrong in ({"obs": OBS}, {"indices": [12, 5]}):
        with pytest.raises(bc.InputError):
            clone(theirs | wrong)


@pytest.mark.parametrize(
    ("keys", "space"), [("az", Dict(z=PAIR, a=PAIR)), ("01", Tuple([PAIR] * 2))]
)
def test_the_parts_of_an_observation_are_matched_by_name(keys, space):
    arrays = {f"observations/{keys[1]}": OBS[:, 2:], f"observations/{keys[0]}": OBS[:, :2]}
    for env_fn in (partial(Shows, space), None):
        assert_alike(clone(PLAIN), clone(arrays | {"actions": ACTIONS}, env_fn))


def test_frames_may_have_their_channels_at_the_other_end_but_not_their_sides_swapped():
    def logged_as(*axes):
        arrays = PLAIN | {"observations": FRAMES.transpose(axes)}
        return clone(arrays, partial(Shows, Box(0, 255, (5, 6, 3), np.uint8)))

    assert_alike(logged_as(0, 1, 2, 3), logged_as(0, 3, 1, 2))
    with pytest.raises(bc.InputError, match=r"6, 5, 3.*5, 6, 3"):
        logged_as(0, 2, 1, 3)


@pytest.mark.parametrize(
    "actions",
    [3 * ACTIONS - 1, np.c_[ACTIONS, 2 * ACTIONS], np.c_[ACTIONS, ACTIONS], 0.5 + 4 * ACTIONS],
    ids=["from -1", "two dials", "two buttons", "amounts"],
)
def test_action_spaces_are_told_from_the_data(actions):
    flags = {"epochs": 60, "batch_size": 20, "learning_rate": 0.02}
    policy = clone({"obs": ACTIONS, "actions": actions}, **flags).policy
    played = np.reshape([policy(obs) for obs in ACTIONS], actions.shape)
    assert played.dtype.kind == actions.dtype.kind and np.allclose(played, actions, atol=0.3)


def test_an_axis_of_episodes_is_refused_and_rows_that_only_look_like_one_are_read():
    def arrays(*shapes):
        obs, actions = (np.random.default_rng(0).integers(3, size=x, dtype="u1") for x in shapes)
        return {"obs": obs, "actions": actions}

    for shapes in [((6, 31, 4), (6, 30, 1)), ((40, 5, 4), (40, 5)), ((6, 30), (6, 30))]:
        with pytest.raises(bc.InputError, match="episodes, steps"):
            clone(arrays(*shapes))
    for shape, size in [((4, 40, 40), 4), ((3, 3), 2), ((2,), 2)]:
        assert clone(arrays((20, *shape), (20, size))).policy(np.ones(shape)).shape == (size,)


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_one_hot_actions_are_refused_unless_the_env_has_such_buttons(dtype):
    arrays = {"observations": OBS[:, :1], "actions": np.eye(3, dtype=dtype)[np.arange(20) % 3]}
    with pytest.raises(bc.InputError, match="one-hot"):
        clone(arrays)
    assert clone(arrays, partial(Bandit, MultiBinary(3))).policy([0]).shape == (3,)


def test_actions_past_the_bounds_are_clipped_by_the_flag_that_the_refusal_names():
    raw, tidy = (
        {"obs": OBS[:, :3], "acts": x} for x in (3 * OBS[:, 0], (3 * OBS[:, 0]).clip(-2, 2))
    )
    with pytest.raises(bc.InputError, match="--clip-actions"):
        clone(raw, env_id="Pendulum-v1")
    assert_alike(*(clone(x, env_id="Pendulum-v1", clip_actions=x is raw) for x in (raw, tidy)))


def test_a_flag_says_that_whole_numbers_are_continuous():
    obs = np.random.default_rng(0).uniform(0, 1, (300, 2))
    demos = write_demos(obs=obs, actions=np.round(50_000 * obs))
    with pytest.raises(bc.InputError, match="--continuous-actions"):
        clone(demos)
    policy = bc.train(bc.Args(demos=demos, continuous_actions=True, epochs=30)).policy
    assert np.abs([policy(row) for row in obs] - 50_000 * obs).mean() < 2500


def test_demonstrations_may_hold_side_by_side_masks():
    actions = np.array([[0, 4], [1, 2]] * 10)
    masks = np.hstack([np.eye(2)[actions[:, 0]], np.eye(5)[actions[:, 1]]]).astype(bool)
    arrays = {"obs": np.ones((20, 3)), "actions": actions, "action_masks": masks}
    result = clone(arrays, partial(Strict, MultiDiscrete([2, 5]), "info"))
    assert log_rows(result.run_dir)[0]["loss"] == pytest.approx(0, abs=1e-6)  # there was no choice


def changed(array, row, value):
    array = array.astype(np.float64)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "env_id", "cause"),
    [
        ({"actions": ACTIONS[:19]}, "", "19 rows"),
        ({"observations": changed(OBS, 7, np.nan)}, "", "'observations' row 7"),
        ({"observations": changed(OBS, 8, 1e300)}, "CartPole-v1", "'observations' row 8"),
        ({"actions": changed(ACTIONS, 3, 2)}, "CartPole-v1", "'actions' row 3"),
        ({"actions": changed(ACTIONS, 4, 0.5)}, "CartPole-v1", "'actions' row 4"),
        ({"observations": OBS[:, :3]}, "CartPole-v1", "(3,)"),
        ({"observations": OBS[:0], "actions": ACTIONS[:0]}, "", "'actions'"),
        ({"observations": OBS[:, :0]}, "", "data.npz"),
        ({"actions": 1}, "", "data.npz"),
        ({"actions": ACTIONS.astype(object)}, "", "Object arrays"),
        ({"actions": ACTIONS.astype(str)}, "", "numbers"),
        ({"action_masks": changed(np.ones((20, 2)), 6, 0)}, "", "'action_masks' row 6"),
        ({"action_masks": np.ones((20, 3))}, "CartPole-v1", "3 entries"),
        ({"actions": OBS, "action_masks": np.ones((20, 4))}, "", "mask"),
        ({"episode_starts": np.ones(5)}, "", "'episode_starts'"),
        ({"format_version": 2}, "", "format_version"),
    ],
)
def test_bad_arrays_are_named(arrays, env_id, cause):
    with pytest.raises(bc.InputError) as caught:
        clone(PLAIN | arrays, env_id=env_id)
    assert cause in str(caught.value) and not Path("runs").exists()


def test_bad_files_are_named(capsys):
    good = Path(write_demos(**PLAIN)).read_bytes()
    for content, cause in [
        (good[:300], "data.npz"),
        (b"x,action\n0.5,1\n", "benchmarks.demos"),
        (good[:250] + b"!" + good[251:], "CRC"),
        (Path(write_demos(states=OBS, moves=ACTIONS)).read_bytes(), "states"),
    ]:
        Path("data.npz").write_bytes(content)
        assert cause in refusal(bc, capsys, "--demos", "data.npz")
    assert "benchmarks.record" in refusal(bc, capsys)


def test_a_resume_takes_moved_data_and_refuses_other_data():
    run = clone(PLAIN).run_dir
    Path("data.npz").rename("moved.npz")
    for other in ({"actions": 1 - ACTIONS}, {"observations": 2 * OBS}):
        write_demos(**PLAIN | other)
        with pytest.raises(bc.InputError, match="--init-from"):
            bc.train(bc.Args(resume=run, epochs=9))
    assert clone("data.npz", init_from=run).steps
    assert bc.main(["--resume", str(run), "--demos", "moved.npz", "--epochs", "2"]) == 0


@pytest.mark.parametrize("source", ["toy/own-v0", "sets/toy/own-v0"], ids=["id", "path"])
def test_a_minari_dataset_lines_up_with_its_masks_and_episodes(source, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    episodes, masks = [], np.c_[ACTIONS == 0, np.ones(20)].astype(np.int8)
    for i, rows in enumerate([np.arange(12), np.arange(12, 20)]):
        obs = np.concatenate([OBS[rows], np.full((1, 4), 99, np.float32)])
        episode = minari.data_collector.EpisodeBuffer(
            id=i,
            observations={"z": obs[:, 2:], "a": obs[:, :2]},
            actions=ACTIONS[rows],
            rewards=[0.0] * len(rows),
            terminations=[False] * len(rows),
            truncations=list(rows == rows[-1]),
            infos={"action_mask": masks[[*rows, 0]]},
        )
        episodes.append(episode)
    spaces = {"observation_space": Dict(z=PAIR, a=PAIR), "action_space": Discrete(2)}
    minari.create_dataset_from_buffers("toy/own-v0", episodes, **spaces)

    same = PLAIN | {"episode_starts": np.isin(np.arange(20), [0, 12]), "action_masks": masks}
    assert_alike(*(clone(demos, validation_fraction=0.2) for demos in (same, source)))
    with pytest.raises(bc.InputError, match="Minari"):
        clone("toy/other-v0")
