"""Which rows bc.py holds out, and which epoch it keeps by them."""

import re

import numpy as np
import pytest
import torch
from networks import caught_batches
from scripts import follow_updates, log_rows, small, write_demos

import bc

END_MARKS = ["dones", "terminals", "timeouts", "terminations", "truncations"]
END_MARKS += ["done", "terminated", "truncated"]
STARTS = np.arange(20) % 5 == 0


@pytest.fixture
def held_out(monkeypatch):
    """Gives the rows that no update saw, of so many rows with these marks."""
    batches = caught_batches(bc, monkeypatch)

    def run(rows, marks, **flags):
        demos = write_demos(observations=np.arange(rows), actions=np.arange(rows) % 2, **marks)
        batches.clear()
        bc.train(small(bc, demos=demos, epochs=1, batch_size=rows, **flags))
        return sorted(set(range(rows)) - set(batches[0].obs.vector.flatten().tolist()))

    return run


@pytest.mark.parametrize("key", ["episode_starts", *END_MARKS])
def test_whole_episodes_are_held_out(key, held_out):
    marks = {key: STARTS if key == "episode_starts" else np.roll(STARTS, -1)}
    firsts = set()
    for seed in range(3):
        rows = held_out(20, marks, validation_fraction=0.2, seed=seed)
        assert len(rows) == 5 and len({row // 5 for row in rows}) == 1
        firsts.add(rows[0])
    assert len(firsts) > 1


@pytest.mark.parametrize(
    "starts", [None, [0], [0, 997]], ids=["no marks", "one episode", "and a short tail"]
)
def test_without_episodes_to_spare_a_stretch_is_held_out(starts, held_out):
    marks = {"episode_starts": np.isin(np.arange(1000), starts)} if starts else {}
    assert held_out(1000, marks) == list(range(900, 1000))
    assert held_out(1000, marks, validation_fraction=0) == []


def test_an_episode_that_is_most_of_the_data_is_never_held_out(held_out):
    marks = {"episode_starts": np.arange(20) % 18 == 0}
    for seed in range(5):
        assert held_out(20, marks, validation_fraction=0.1, seed=seed) == [18, 19]


def test_short_episodes_are_not_all_held_out(held_out):
    episode = np.repeat(np.arange(50), [5] * 30 + [100] * 20)
    for seed in range(5):
        rows = held_out(2150, {"episode_starts": np.diff(episode, prepend=-1)}, seed=seed)
        assert np.sum(episode[rows] < 30) < 75  # half of their rows


@pytest.mark.slow
def test_neighbouring_rows_do_not_leak_into_the_validation():
    """A slow scene gives stretches of 20 like rows, and a coin chooses each stretch's action."""
    rng = np.random.default_rng(0)
    scenes = rng.normal(size=(150, 12)).repeat(20, axis=0) + rng.normal(0, 0.01, (3000, 12))
    demos = write_demos(observations=scenes, actions=rng.integers(2, size=150).repeat(20))
    rows = log_rows(bc.train(bc.Args(demos=demos)).run_dir)
    assert rows[-1]["loss"] < 0.01 and max(row["validation_accuracy"] for row in rows) < 0.85


def rule(obs):
    return (obs[:, 0] * obs[:, 1] > 0).astype(int)


@pytest.mark.parametrize("seed", [1, 4, 6, 13])
def test_one_long_odd_episode_does_not_decide_the_epoch(seed):
    """In the first episode the expert is stuck in one place, and mostly breaks its own rule."""
    rng = np.random.default_rng(0)
    stuck, ordinary = rng.normal(0.9, 0.02, (120, 2)), rng.uniform(-1, 1, (580, 2))
    demos = write_demos(
        observations=np.concatenate([stuck, ordinary]),
        actions=np.concatenate([rng.random(120) < 0.2, rule(ordinary)]),
        episode_starts=np.concatenate([np.arange(120) == 0, np.arange(580) % 20 == 0]),
    )
    policy = bc.train(bc.Args(demos=demos, epochs=20, validation_fraction=0.1, seed=seed)).policy
    fresh = rng.uniform(-1, 1, (200, 2))
    assert np.mean([policy(obs) for obs in fresh] == rule(fresh)) > 0.85


@pytest.mark.parametrize("fraction", [0.3, 0])
def test_the_best_epoch_is_kept_and_the_last_lines_name_it(fraction, capsys, monkeypatch):
    history = follow_updates(bc, monkeypatch)  # one to an epoch

    def kept_epoch(result):
        last_lines = "\n".join(capsys.readouterr().out.splitlines()[-5:])
        epoch = int(re.findall(r"kept epoch (\d+)", last_lines)[-1])
        assert all(map(torch.equal, result.policy.agent.parameters(), history[epoch - 1]))
        return epoch

    rng = np.random.default_rng(0)
    noise = write_demos(observations=rng.normal(size=(60, 9)), actions=rng.integers(2, size=60))
    flags = {"batch_size": 60, "learning_rate": 0.03, "validation_fraction": fraction}
    first = bc.train(small(bc, demos=noise, epochs=30, **flags))
    epoch, rows = kept_epoch(first), log_rows(first.run_dir)
    if fraction:
        assert epoch == min(rows, key=lambda row: row["validation_loss"])["epoch"] < 30
    resumed = bc.train(bc.Args(resume=first.run_dir, epochs=33))
    assert (epoch, kept_epoch(resumed)) == ((epoch, epoch) if fraction else (30, 33))
