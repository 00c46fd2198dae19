"""Demonstrations as people log them: odd episodes, unclipped actions and other layouts."""

import json
import re
import sys
from functools import partial

import numpy as np
import pytest
import torch
from awkward_envs import Gives, fit
from gymnasium.spaces import Box, Dict, Discrete
from scripts import refusal, same_weights, small

import bc


def write(name="data.npz", **arrays):
    np.savez(name, **arrays)
    return name


def rule(obs):
    return (obs[:, 0] * obs[:, 1] > 0).astype(int)


@pytest.mark.parametrize("seed", [1, 4, 6, 13])
def test_one_long_odd_episode_does_not_decide_the_epoch(seed):
    """In the first episode the expert is stuck in one place, and mostly breaks its own rule."""
    rng = np.random.default_rng(0)
    stuck, ordinary = rng.normal(0.9, 0.02, (120, 2)), rng.uniform(-1, 1, (580, 2))
    demos = write(
        observations=np.concatenate([stuck, ordinary]),
        actions=np.concatenate([rng.random(120) < 0.2, rule(ordinary)]),
        episode_starts=np.concatenate([np.arange(120) == 0, np.arange(580) % 20 == 0]),
    )
    policy = bc.train(bc.Args(demos=demos, epochs=20, seed=seed)).policy
    fresh = rng.uniform(-1, 1, (200, 2))
    assert np.mean([policy(obs) for obs in fresh] == rule(fresh)) > 0.85


@pytest.mark.parametrize("fraction", [0.3, 0])
def test_the_last_lines_name_the_epoch_that_was_kept(fraction, capsys, monkeypatch):
    update, history = bc.update, []

    def followed(agent, *args):
        loss = update(agent, *args)
        history.append(agent.actor[0].weight.detach().clone())
        return loss

    def kept_epoch(result):
        last_lines = "\n".join(capsys.readouterr().out.splitlines()[-5:])
        epoch = int(re.search(r"kept epoch (\d+)", last_lines)[1])
        assert torch.equal(result.policy.agent.actor[0].weight, history[epoch - 1])
        return epoch

    monkeypatch.setattr(bc, "update", followed)
    rng = np.random.default_rng(0)
    noise = write(observations=rng.normal(size=(60, 9)), actions=rng.integers(2, size=60))
    flags = {"batch_size": 60, "learning_rate": 0.03, "validation_fraction": fraction}
    first = bc.train(small(bc, demos=noise, epochs=30, **flags))
    epoch = kept_epoch(first)
    assert epoch < 30 if fraction else epoch == 30
    resumed = bc.train(bc.Args(resume=first.run_dir, epochs=33))
    assert kept_epoch(resumed) == (epoch if fraction else 33)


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


def test_short_episodes_are_not_all_held_out():
    episode = np.repeat(np.arange(50), [5] * 30 + [100] * 20)
    demos = bc.Demos(None, {}, None, episode, None, episode)
    for seed in range(5):
        training, _ = demos.split(0.1, seed)
        assert np.sum(episode[training] < 30) > 75  # half of their rows


def test_a_short_tail_is_too_little_to_choose_the_epoch():
    episode = np.repeat([0, 1], [997, 3])
    demos = bc.Demos(None, {}, None, episode, None, episode)
    assert demos.split(0.1, 1)[1].tolist() == list(range(900, 1000))
    assert len(demos.split(0.1, 1, longest=np.inf)[1]) == 3  # as a run from version 0.1.0 needs
