"""Reading demonstrations: the layouts that work, and the messages for those that do not."""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from awkward_envs import Gives, Strict, fit
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scripts import log_rows, refusal, same_weights, small
from torch.testing import assert_close
from toy_envs import Bandit, Shows

import bc

OBS = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
ACTIONS = (OBS[:, 2] > 0).astype(np.int64)


def write(name="data.npz", **arrays):
    np.savez(name, **arrays)
    return name


def clone(env_fn=None, flags=(), **arrays):
    args = small(bc, demos=write(**arrays), epochs=1, eval_episodes=0, **dict(flags))
    return bc.train(args, env_fn)


def assert_alike(first, second):
    a, b = (run.policy.agent.state_dict() for run in (first, second))
    assert_close(a, b, check_dtype=False)  # float64 inputs have float64 statistics


@pytest.mark.parametrize("env_id", ["", "CartPole-v1"])
@pytest.mark.parametrize(
    "arrays",
    [
        {"obs": OBS, "acts": ACTIONS},
        {"expert_observations": OBS, "expert_actions": ACTIONS[:, None]},
        {"observations": OBS.astype(np.float64), "actions": ACTIONS.astype(np.float32)},
        {"observations": OBS, "actions": ACTIONS[:, None] * 1.0, "infos": np.array([{}, None])},
        {"observations": OBS, "actions": ACTIONS.astype(bool), "indices": np.array([99, 3])},
        {"observations": OBS, "actions": ACTIONS.astype(np.uint8), "done": np.array(["a", "b"])},
        {"observations": OBS, "actions": ACTIONS, "action_mask": np.ones((20, 2))},
        {"observations": np.asfortranarray(OBS), "actions": ACTIONS, "dones": np.zeros((20, 1))},
        {"obs": np.insert(OBS, [5, 12, 20], 99, axis=0), "acts": ACTIONS, "indices": [5, 12]},
        {"obs": np.insert(OBS, 20, 99, axis=0), "acts": ACTIONS, "indices": [], "terminal": [1]},
    ],
)
def test_every_layout_gives_the_same_clone(arrays, env_id):
    plain = clone(flags={"env_id": env_id}, observations=OBS, actions=ACTIONS)
    other = clone(flags={"env_id": env_id}, **arrays)
    assert_alike(plain, other)


def test_the_imitation_layouts_indices_mark_its_episodes():
    flags, obs = {"validation_fraction": 0.2}, np.insert(OBS, [5, 12, 20], 99, axis=0)
    starts = np.isin(np.arange(20), [0, 5, 12])
    marked = clone(flags=flags, observations=OBS, actions=ACTIONS, episode_starts=starts)
    assert_alike(marked, clone(flags=flags, obs=obs, acts=ACTIONS, indices=[5, 12]))


@pytest.mark.parametrize("keys", ["az", "01"], ids=["Dict", "Tuple"])
def test_the_parts_of_an_observation_are_matched_by_name(keys):
    box = Box(-9, 9, (2,))
    make = partial(Shows, Dict(z=box, a=box) if keys == "az" else Tuple([box, box]))
    arrays = {f"observations/{keys[1]}": OBS[:, 2:], f"observations/{keys[0]}": OBS[:, :2]}
    plain = clone(observations=OBS, actions=ACTIONS)
    for env_fn in (make, None):
        assert_alike(plain, clone(env_fn, actions=ACTIONS, **arrays))
    with pytest.raises(bc.InputError, match="observations/b"):
        clone(make, actions=ACTIONS, **arrays, **{"observations/b": OBS})


@pytest.mark.parametrize(
    "actions",
    [3 * ACTIONS - 1, np.c_[ACTIONS, 2 * ACTIONS], np.c_[ACTIONS, ACTIONS], 0.5 + 4 * ACTIONS],
    ids=["from -1", "two dials", "two buttons", "amounts"],
)
def test_action_spaces_are_told_from_the_data(actions):
    flags = {"epochs": 60, "batch_size": 20, "learning_rate": 0.02}
    policy = bc.train(small(bc, demos=write(observations=ACTIONS, actions=actions), **flags)).policy
    played = np.reshape([policy(obs) for obs in ACTIONS], actions.shape)
    assert played.dtype.kind == actions.dtype.kind and np.allclose(played, actions, atol=0.3)


@pytest.mark.parametrize(
    ("obs_shape", "action_shape"),
    [
        ((6, 30, 4), (6, 30)),
        ((6, 31, 4), (6, 30, 1)),
        ((6, 30, 4), (6, 30, 2)),
        ((40, 5, 4), (40, 5)),
        ((6, 30), (6, 30)),
        ((2, 9, 8, 8, 3), (2, 9)),
    ],
)
def test_arrays_with_an_axis_of_episodes_are_refused(obs_shape, action_shape, capsys):
    rng = np.random.default_rng(0)
    obs = rng.integers(256, size=obs_shape, dtype=np.uint8)
    demos = write(observations=obs, actions=rng.integers(2, size=action_shape))
    assert "(episodes, steps" in refusal(bc, capsys, "--demos", demos)


@pytest.mark.parametrize(
    ("obs_shape", "dimensions"),
    [((3, 40, 40), 2), ((4, 40, 40), 4), ((3, 3), 2), ((2,), 2)],
    ids=["channels first", "stacked frames", "a board", "a vector"],
)
def test_rows_that_only_look_like_episodes_are_read(obs_shape, dimensions):
    rng = np.random.default_rng(0)
    obs = rng.integers(256, size=(20, *obs_shape), dtype=np.uint8)
    policy = clone(observations=obs, actions=rng.integers(3, size=(20, dimensions))).policy
    assert policy(obs[0]).shape == (dimensions,)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float32])
def test_one_hot_actions_are_refused_unless_the_env_has_such_buttons(dtype, capsys):
    arrays = {"observations": OBS[:, :1], "actions": np.eye(3, dtype=dtype)[np.arange(20) % 3]}
    assert "one-hot" in refusal(bc, capsys, "--demos", write(**arrays))
    assert clone(partial(Bandit, MultiBinary(3)), **arrays).policy([0]).shape == (3,)


def changed(array, row, value):
    array = array.astype(np.float64)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"actions": ACTIONS[:19]}, "19 rows"),
        ({"observations": changed(OBS, 7, np.nan)}, "'observations' row 7"),
        ({"observations": changed(OBS, 8, 1e300)}, "'observations' row 8"),
        ({"actions": changed(ACTIONS, 3, 2)}, "'actions' row 3"),
        ({"actions": changed(ACTIONS, 4, 0.5)}, "'actions' row 4"),
        ({"observations": OBS[:, :3]}, "shape (3,): expected (4,)"),
        ({"observations": OBS[:0], "actions": ACTIONS[:0]}, "no rows"),
        ({"actions": ACTIONS.astype(object)}, "Object arrays"),
        ({"actions": ACTIONS.astype(str)}, "expected numbers"),
        ({"action_masks": changed(np.ones((20, 2)), 6, 0)}, "'action_masks' row 6"),
        ({"action_masks": np.ones((20, 3))}, "3 entries"),
        ({"episode_starts": np.ones(5)}, "'episode_starts'"),
        ({"dones": np.ones((20, 2))}, "'dones'"),
        ({"format_version": 2}, "format_version"),
    ],
)
def test_bad_arrays_are_named(arrays, cause, capsys):
    path = write(**{"observations": OBS, "actions": ACTIONS} | arrays)
    assert cause in refusal(bc, capsys, "--demos", path, "--env-id", "CartPole-v1")
    assert not Path("runs").exists()


def test_a_box_action_out_of_bounds_is_named(capsys):
    path = write(observations=OBS[:, :3], actions=changed(ACTIONS, 9, 2.5))
    assert "'actions' row 9" in refusal(bc, capsys, "--demos", path, "--env-id", "Pendulum-v1")


def test_bad_files_are_named(capsys):
    good = Path(write(observations=OBS, actions=ACTIONS)).read_bytes()
    for content, cause in [
        (b"", "cut short"),
        (good[:300], "cut short"),
        (b"x,action\n0.5,1\n", "benchmarks.demos"),
        (good[:250] + b"!" + good[251:], "CRC"),
        (Path(write(states=OBS, moves=ACTIONS)).read_bytes(), "states"),
    ]:
        Path("data.npz").write_bytes(content)
        assert cause in refusal(bc, capsys, "--demos", "data.npz")
    assert "no such file" in refusal(bc, capsys, "--demos", "missing.npz")


@pytest.mark.parametrize(
    "arrays",
    [
        {"observations": OBS, "actions/steer": ACTIONS, "actions/brake": ACTIONS},
        {"observations": OBS, "actions": 1},
        {"observations": OBS[:, :0], "actions": ACTIONS},
        {"observations": OBS, "actions": OBS[:, :0]},
        {"observations": OBS.astype(complex), "actions": ACTIONS},
        {"observations": OBS, "actions": ACTIONS, "format_version": "1.0"},
        {"observations": OBS, "actions": OBS, "action_masks": np.ones((20, 4))},
        {"obs": OBS, "acts": ACTIONS, "indices": [5, 12]},
        {"obs": OBS, "acts": ACTIONS, "indices": [12, 5]},
    ],
)
def test_odd_arrays_end_in_a_line_with_no_env_too(arrays, capsys):
    assert "data.npz" in refusal(bc, capsys, "--demos", write(**arrays), "--epochs", 1)


def test_with_no_demos_it_says_how_to_make_some(capsys):
    assert bc.main([]) == 2
    assert "python -m benchmarks.record" in capsys.readouterr().err


@pytest.mark.parametrize(
    "other", [(OBS, 1 - ACTIONS), (2 * OBS, ACTIONS), (OBS[:19], ACTIONS[:19])]
)
def test_a_resume_refuses_other_data_and_names_the_way_that_works(other, capsys):
    run = clone(observations=OBS, actions=ACTIONS).run_dir
    saved = (run / "checkpoint.pt").read_bytes()
    write(observations=other[0], actions=other[1])
    assert "--init-from" in refusal(bc, capsys, "--resume", run, "--epochs", 9)
    assert (run / "checkpoint.pt").read_bytes() == saved
    assert bc.main(["--init-from", str(run), "--demos", "data.npz", "--epochs", "1"]) == 0
    moved = write("moved.npz", observations=OBS, actions=ACTIONS)
    assert bc.main(["--resume", str(run), "--demos", moved, "--epochs", "2"]) == 0


@pytest.mark.parametrize("by", ["id", "path"])
def test_a_minari_dataset_lines_up(by, tmp_path, monkeypatch, capsys):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    box = Box(-99, 99, (2,))
    space, episodes = Dict(z=box, a=box), []
    for i, rows in enumerate([slice(0, 12), slice(12, 20)]):
        obs = np.concatenate([OBS[rows], np.full((1, 4), 99, np.float32)])
        count = len(obs) - 1
        episode = minari.data_collector.EpisodeBuffer(
            id=i,
            observations={"z": obs[:, 2:], "a": obs[:, :2]},
            actions=ACTIONS[rows],
            rewards=[0.0] * count,
            terminations=[False] * count,
            truncations=list(np.arange(count) == count - 1),
        )
        episodes.append(episode)
    spaces = {"observation_space": space, "action_space": Discrete(2)}
    minari.create_dataset_from_buffers("toy/expert-v0", episodes, **spaces)

    source = "toy/expert-v0" if by == "id" else "sets/toy/expert-v0"
    flags = {"validation_fraction": 0.2, "max_episode_steps": 3}
    marks = {"episode_starts": np.isin(np.arange(20), [0, 12])}
    plain = clone(flags=flags, observations=OBS, actions=ACTIONS, **marks)
    for env_fn, returns in ((None, []), (partial(Shows, space), [3, 3])):
        result = bc.train(small(bc, demos=source, epochs=1, **flags), env_fn)
        assert_alike(plain, result)
        assert result.eval_returns == returns
    assert "Minari" in refusal(bc, capsys, "--demos", "toy/other-v0")


def test_actions_past_the_bounds_are_clipped_by_the_flag_that_the_refusal_names(capsys):
    obs = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    raw = write("raw.npz", observations=obs, actions=3 * obs[:, :1])
    tidy = write("tidy.npz", observations=obs, actions=np.clip(3 * obs[:, :1], -2, 2))
    line = ["--env-id", "Pendulum-v1", "--epochs", "2", "--eval-episodes", "0"]
    assert "--clip-actions" in refusal(bc, capsys, *line, "--demos", raw)
    assert bc.main([*line, "--demos", raw, "--clip-actions", "--run-dir", "clipped"]) == 0
    assert bc.main([*line, "--demos", tidy, "--run-dir", "tidy"]) == 0
    assert same_weights("clipped", "tidy")
    assert bc.main(["--resume", "clipped", "--epochs", "3"]) == 0


@pytest.mark.parametrize("key", ["", "camera"], ids=["plain", "in a Dict"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((5, 6, 3), (0, 3, 1, 2)), ((6, 6, 1), (0, 3, 1, 2)), ((3, 5, 6), (0, 2, 3, 1))],
    ids=["logged first", "one channel", "logged last"],
)
def test_frames_with_their_channels_at_the_other_end_give_the_same_clone(shape, axes, key):
    frames = np.random.default_rng(0).integers(256, size=(20, *shape), dtype=np.uint8)
    space, name = Box(0, 255, shape, np.uint8), "observations"
    if key:
        space, name = Dict({key: space}), f"observations/{key}"
    runs = []
    for logged in (frames, frames.transpose(axes)):
        demos = write(actions=np.arange(20) % 3, **{name: logged})
        runs.append(fit(bc, partial(Gives, space, space.sample()), demos=demos).run_dir)
    assert same_weights(*runs)


def test_frames_with_height_and_width_swapped_are_still_refused():
    space = Box(0, 255, (5, 6, 3), np.uint8)
    demos = write(observations=np.zeros((20, 6, 5, 3), np.uint8), actions=np.arange(20) % 3)
    with pytest.raises(bc.InputError, match=r"6, 5, 3.*5, 6, 3"):
        fit(bc, partial(Gives, space, space.sample()), demos=demos)


def test_a_flag_says_that_whole_numbers_are_continuous(capsys):
    obs = np.random.default_rng(0).uniform(0, 1, (300, 2))
    demos = write(observations=obs, actions=np.round(50_000 * obs))
    assert "--continuous-actions" in refusal(bc, capsys, "--demos", demos)
    line = ["--demos", demos, "--continuous-actions", "--epochs", "30", "--run-dir", "run"]
    assert bc.main(line) == 0 and bc.main(["--resume", "run", "--epochs", "31"]) == 0
    policy = bc.load_policy("run/policy.pt")
    assert np.abs([policy(row) for row in obs] - 50_000 * obs).mean() < 2500


@pytest.fixture
def minari_set(tmp_path, monkeypatch):
    """Makes the Minari dataset toy/own-v0, of one episode with four actions."""
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))

    def make(action_space, actions, infos=None):
        episode = minari.data_collector.EpisodeBuffer(
            id=0,
            observations=np.zeros((5, 2), np.float32),
            actions=actions,
            rewards=[0.0] * 4,
            terminations=[False, False, False, True],
            truncations=[False] * 4,
            infos=infos,
        )
        spaces = {"observation_space": Box(0, 1, (2,)), "action_space": action_space}
        minari.create_dataset_from_buffers("toy/own-v0", [episode], **spaces)
        return tmp_path / "sets" / "toy" / "own-v0"

    return make


@pytest.mark.parametrize("key", ["action_mask", "action_masks"])
def test_minaris_masks_enter_the_likelihood(key, minari_set):
    minari_set(Discrete(3), np.arange(4) % 3, {key: np.eye(3, dtype=np.int8)[np.arange(5) % 3]})
    assert log_rows(bc.train(small(bc, demos="toy/own-v0")).run_dir)[0]["loss"] == 0


def test_minari_with_dict_actions_is_refused_for_them(minari_set, capsys):
    minari_set(Dict(a=Discrete(2), b=Discrete(2)), dict.fromkeys("ab", np.zeros(4, int)))
    message = refusal(bc, capsys, "--demos", "toy/own-v0")
    assert "Dict" in message and "action" in message


def test_minari_stored_as_arrow_names_the_missing_package(minari_set, capsys, monkeypatch):
    about = minari_set(Discrete(2), np.zeros(4, int)) / "data" / "metadata.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"data_format": "arrow"}))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    message = refusal(bc, capsys, "--demos", "toy/own-v0")
    assert "arrow" in message.lower() and "no such file" not in message


def test_demonstrations_may_hold_side_by_side_masks():
    actions = np.array([[0, 4], [1, 2]] * 10)
    masks = np.hstack([np.eye(2)[actions[:, 0]], np.eye(5)[actions[:, 1]]]).astype(bool)
    np.savez("masked.npz", observations=np.ones((20, 3)), actions=actions, action_masks=masks)
    result = fit(bc, partial(Strict, MultiDiscrete([2, 5]), "info"), demos="masked.npz")
    assert log_rows(result.run_dir)[0]["loss"] == pytest.approx(0, abs=1e-6)  # there was no choice
