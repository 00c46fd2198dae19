"""Reading demonstrations: the layouts that work, and the messages for those that do not."""

import json
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import Gives, Strict, fit
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from scripts import log_rows, read, refusal, same_weights, small
from toy_envs import Shows

import bc

OBS = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
STARTS = np.arange(20) % 5 == 0


ACTIONS = (OBS[:, 2] > 0).astype(np.int64)


def write(name="data.npz", **arrays):
    np.savez(name, **arrays)
    return name


def test_twenty_plain_rows_are_enough():
    assert bc.main(["--demos", write(observations=OBS, actions=ACTIONS), "--run-dir", "run"]) == 0
    policy = bc.load_policy("run/policy.pt")
    assert np.mean([policy(obs) for obs in OBS] == ACTIONS) >= 0.8


@pytest.mark.parametrize("env_id", ["", "CartPole-v1"])
@pytest.mark.parametrize(
    "arrays",
    [
        {"obs": OBS, "actions": ACTIONS},
        {"expert_observations": OBS, "expert_actions": ACTIONS[:, None]},
        {"observations": OBS.astype(np.float64), "actions": ACTIONS.astype(np.float32)},
        {"observations": OBS, "actions": ACTIONS[:, None] * 1.0, "infos": np.array([{}, None])},
        {"observations": OBS, "actions": ACTIONS.astype(bool), "indices": np.array([99, 3])},
    ],
)
def test_every_layout_gives_the_same_clone(arrays, env_id):
    plain = bc.train(small(bc, demos=write(observations=OBS, actions=ACTIONS), env_id=env_id))
    other = bc.train(small(bc, demos=write(**arrays), env_id=env_id))
    assert same_weights(plain.run_dir, other.run_dir)


def load(spaces=None, **arrays):
    return bc.load_demos(bc.Args(demos=write(**arrays)), spaces)


def all_rows(demos):
    return next(demos.batches(np.arange(len(demos.actions)), 10**6, torch.device("cpu")))


@pytest.mark.parametrize(("cuts", "extra"), [([5, 12], [5, 12, 20]), ([], [20])])
def test_the_extra_observation_of_each_episode_is_skipped(cuts, extra):
    obs = np.insert(OBS, extra, 99, axis=0)
    demos = load(obs=obs, acts=ACTIONS, indices=np.array(cuts), terminal=np.ones(len(extra)))
    assert np.array_equal(all_rows(demos).obs.vector, OBS)
    assert np.flatnonzero(np.diff(demos.episode)).tolist() == [cut - 1 for cut in cuts]


def test_dict_keys_are_matched_by_name():
    box = gym.spaces.Box(-9, 9, (2,))
    spaces = bc.Spaces.of(gym.spaces.Dict(z=box, a=box), gym.spaces.Discrete(2, start=-1))
    arrays = {"observations/z": OBS[:, 2:], "observations/a": OBS[:, :2], "actions": ACTIONS - 1}
    for demos in (load(spaces, **arrays), load(**arrays)):
        batch = all_rows(demos)
        assert np.array_equal(batch.obs.vector, OBS) and np.array_equal(batch.action, ACTIONS)
    with pytest.raises(ValueError, match="observations/b"):
        load(spaces, **arrays, **{"observations/b": OBS})


def test_action_spaces_are_told_from_the_data():
    joint = load(observations=OBS, actions=np.stack([ACTIONS, 2 * ACTIONS], axis=1))
    assert joint.spaces.action.sizes == (2, 3) and np.array_equal(joint.actions, 5 * ACTIONS)
    real = load(observations=OBS, actions=OBS[:, 0])
    assert real.spaces.continuous and np.array_equal(real.actions, OBS[:, :1])


def changed(array, row, value):
    array = array.astype(np.float64)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"actions": ACTIONS[:19]}, "'observations' has 20 rows: expected 19"),
        ({"observations": changed(OBS, 7, np.nan)}, "'observations' row 7"),
        ({"observations": changed(OBS, 8, 1e300)}, "'observations' row 8"),
        ({"actions": changed(ACTIONS, 3, 2)}, "'actions' row 3"),
        ({"actions": changed(ACTIONS, 4, 0.5)}, "'actions' row 4"),
        ({"observations": OBS[:, :3]}, "shape (3,): expected (4,)"),
        ({"observations": OBS[:0], "actions": ACTIONS[:0]}, "no rows"),
        ({"actions": ACTIONS.astype(object)}, "'actions' is damaged, or holds Python objects"),
        ({"actions": ACTIONS.astype(str)}, "expected numbers"),
        ({"action_masks": changed(np.ones((20, 2)), 6, 0)}, "'action_masks' row 6"),
        ({"action_masks": np.ones((20, 3))}, "3 columns"),
        ({"episode_starts": STARTS[:5]}, "'episode_starts' has 5"),
        ({"format_version": 2}, "format_version 2"),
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
        (b"", "empty"),
        (good[:300], "cut short"),
        (b"x,action\n0.5,1\n", "not an .npz"),
        (good[:250] + b"!" + good[251:], "damaged"),
        (Path(write(states=OBS, moves=ACTIONS)).read_bytes(), "states"),
    ]:
        Path("data.npz").write_bytes(content)
        assert cause in refusal(bc, capsys, "--demos", "data.npz")
    assert "no such file" in refusal(bc, capsys, "--demos", "missing.npz")


def test_with_no_demos_it_says_how_to_make_some(capsys):
    assert bc.main([]) == 2
    assert "python -m benchmarks.record" in capsys.readouterr().err


@pytest.mark.parametrize(
    "marks", [{"episode_starts": STARTS}, {"dones": np.roll(STARTS, -1)}], ids=["starts", "ends"]
)
def test_validation_holds_out_whole_episodes(marks):
    demos = load(observations=OBS, actions=ACTIONS, **marks)
    for seed in range(5):
        training, validation = demos.split(0.25, seed)
        assert len(validation) == 5 and len(set(validation // 5)) == 1
        assert sorted([*training, *validation]) == list(range(20))


def test_validation_of_one_episode_is_its_end():
    demos = load(observations=OBS, actions=ACTIONS, episode_starts=np.arange(20) == 0)
    assert demos.split(0.2, 1)[1].tolist() == [16, 17, 18, 19]
    assert len(demos.split(0, 1)[1]) == 0


def test_an_episode_that_is_most_of_the_data_is_never_held_out():
    demos = load(observations=OBS, actions=ACTIONS, episode_starts=np.arange(20) % 18 == 0)
    assert {tuple(demos.split(0.1, seed)[1]) for seed in range(9)} == {(18, 19)}


def test_resume_refuses_other_data(capsys):
    run = bc.train(small(bc, demos=write(observations=OBS, actions=ACTIONS))).run_dir
    steps = read(run / "checkpoint.pt")["steps"]
    write(observations=OBS, actions=1 - ACTIONS)
    assert "same --demos" in refusal(bc, capsys, "--resume", run, "--epochs", 9)
    assert read(run / "checkpoint.pt")["steps"] == steps


@pytest.mark.parametrize("by", ["id", "path"])
def test_a_minari_dataset_lines_up(by, tmp_path, monkeypatch, capsys):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    box = gym.spaces.Box(-99, 99, (2,))
    space, episodes = gym.spaces.Dict(z=box, a=box), []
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
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(2)}
    minari.create_dataset_from_buffers("toy/expert-v0", episodes, **spaces)

    source = "toy/expert-v0" if by == "id" else "sets/toy/expert-v0"
    demos = bc.load_demos(bc.Args(demos=source), None)
    batch = all_rows(demos)
    assert np.array_equal(batch.obs.vector, OBS) and np.array_equal(batch.action, ACTIONS)
    assert demos.episode.tolist() == [0] * 12 + [1] * 8
    result = bc.train(small(bc, demos=source, max_episode_steps=3), lambda: Shows(space))
    assert result.eval_returns == [3, 3]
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


def setpoints(scale):
    obs = np.random.default_rng(0).uniform(0, 1, (300, 2))
    return obs, write(observations=obs, actions=np.round(scale * obs))


@pytest.mark.parametrize("scale", [40, 2000])
def test_whole_floats_taken_for_choices_get_a_line_that_names_the_flag(scale, capsys, recwarn):
    status = bc.main(["--demos", setpoints(scale)[1], "--epochs", "1", "--hidden-sizes", "4"])
    said = capsys.readouterr().err if status == 2 else [str(x.message) for x in recwarn]
    assert "--continuous-actions" in str(said)


def test_a_flag_says_that_whole_numbers_are_continuous(recwarn):
    obs, demos = setpoints(2000)
    line = ["--demos", demos, "--continuous-actions", "--epochs", "30", "--run-dir", "run"]
    assert bc.main(line) == 0 and bc.main(["--resume", "run", "--epochs", "31"]) == 0
    policy = bc.load_policy("run/policy.pt")
    assert policy.spaces.continuous
    assert np.abs([policy(row) for row in obs] - 2000 * obs).mean() < 100
    assert not [x for x in recwarn if "--continuous-actions" in str(x.message)]


@pytest.fixture
def minari_set(tmp_path, monkeypatch):
    """Makes the Minari dataset toy/own-v0, of one episode with four actions."""
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))

    def make(action_space, actions):
        episode = minari.data_collector.EpisodeBuffer(
            id=0,
            observations=np.zeros((5, 2), np.float32),
            actions=actions,
            rewards=[0.0] * 4,
            terminations=[False, False, False, True],
            truncations=[False] * 4,
        )
        spaces = {"observation_space": Box(0, 1, (2,)), "action_space": action_space}
        minari.create_dataset_from_buffers("toy/own-v0", [episode], **spaces)
        return tmp_path / "sets" / "toy" / "own-v0"

    return make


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
