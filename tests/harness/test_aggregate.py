"""Scores over many envs, on tables small enough to work out here, and how they are drawn."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from scripts import spy
from stand_ins import BRIEF, write_toy

from benchmarks import compare, report
from benchmarks.analysis import plot, stats
from benchmarks.playing import random_play

A = "A-v0"
B = "B-v0"


def reported(table, thresholds, **more):
    """The summary of {env: {entry: [a return, or None for a failed run]}}."""
    runs = []
    for env_id, entries in table.items():
        for entry, returns in entries.items():
            for seed, value in enumerate(returns):
                run = Path(f"out/{len(runs)}/run")
                run.mkdir(parents=True)
                (run / "metrics.jsonl").touch()
                result = {"steps": 9, "train_seconds": 1, "eval_return_mean": value}
                (run / "result.json").write_text(json.dumps(result))
                outcome = {"status": "failed" if value is None else "finished", "reason": ""}
                (run.parent / "outcome.json").write_text(json.dumps(outcome))
                job = {"entry": entry, "env_id": env_id, "seed": seed, "uses_demos": False}
                runs.append(job | {"folder": run.parent.name})
    plan = {"format_version": 1, "total_timesteps": 9, "evaluations": 1, "eval_episodes": 3}
    plan |= {"preset": False, "thresholds": thresholds, "runs": runs, **more}
    Path("out/plan.json").write_text(json.dumps(plan))
    report.main(["out"])
    return json.loads(Path("out/summary.json").read_text())


def random(returns):
    return {env_id: {"return": value} for env_id, value in returns.items()}


def test_scores_their_iqm_and_the_chance_of_winning(capsys):
    table = {A: {"z": [20, 110], "y": [60, 60]}, B: {"z": [-150, -50], "y": [-200, -180]}}
    summary = reported(table, {A: 110, B: None}, random=random({A: 10, B: -200}))
    z, y = summary["aggregate"]
    # A runs from 10 to its threshold, and B from -200 to the best entry's -100.
    assert z["scores"] == {A: [0.1, 1], B: [0.5, 1.5]}
    assert y["scores"] == {A: [0.5, 0.5], B: [0, 0.2]}
    assert (z["entry"], z["iqm"], y["iqm"]) == ("z", pytest.approx(0.75), pytest.approx(0.35))
    # Each env keeps two runs in every redraw, so y's extremes are (0 + 0.5) / 2 and its own IQM.
    assert y["interval"] == pytest.approx([0.25, 0.35])
    assert summary["aggregate_pairs"][0]["probability"] == (2 / 4 + 4 / 4) / 2
    for text in (capsys.readouterr().out, Path("out/report.md").read_text()):
        assert "0.25, 0.35" in text and "reward threshold" in text and "best entry's" in text
    assert Path("out/aggregate.png").exists()
    assert plot.profile(z["scores"], np.array([0, 0.5, 1.2, 2])).tolist() == [1, 0.5, 0.25, 0]


def test_envs_that_cannot_be_scored_are_left_out_and_named(capsys):
    table = {
        A: {"a": [30, None], "b": [10, 10], "broken": [None, None]},
        B: {"a": [1, 1], "b": [None, float("nan")], "broken": [None, None]},
        "Flat-v0": {"a": [5, 5], "b": [4, 4], "broken": [None, None]},
    }
    thresholds = {A: 99, B: 1, "Flat-v0": None}
    zeros = random({A: 0, B: 0, "Flat-v0": 5})
    summary = reported(table, thresholds, random=zeros, references={A: 20})
    assert [row["iqm"] for row in summary["aggregate"]] == [1.5, 0.5, None]
    assert summary["aggregate"][0]["interval"] is None
    text = capsys.readouterr().out
    assert "B-v0 is left out of the overall score: no run of b finished" in text
    assert "Flat-v0 is left out" in text and "no better than random" in text
    assert "given reference" in text


def test_a_folder_without_random_play_still_reports(capsys):
    summary = reported({A: {"a": [3]}, B: {"a": [4]}}, {A: 9, B: 9})
    assert [row["iqm"] for row in summary["entries"]] == [3, 4]
    assert summary["aggregate"][0]["iqm"] is None
    assert "run compare again" in capsys.readouterr().out
    assert not Path("out/aggregate.png").exists()


def test_the_pooled_iqm_weighs_envs_alike():
    scores = np.random.default_rng(0).normal(size=(3, 7))
    assert stats.pooled_iqm(*scores) == pytest.approx(stats.iqm(scores.ravel()))
    # Were runs to weigh alike, losing the hard env's runs would raise this to 1.
    assert stats.pooled_iqm([1] * 7, [0]) == pytest.approx(0.5)


def test_the_pooled_verdict_compares_within_envs():
    low, high = [1, 2, 3, 4, 5], [2.5, 3.5, 4.5, 5.5, 6.5]
    assert stats.pooled_verdict([high], [low]) == "no clear difference"
    ours, theirs = ([np.add(runs, 100 * env) for env in range(4)] for runs in (high, low))
    assert stats.pooled_verdict(ours, theirs) == "better"
    assert stats.pooled_verdict(theirs, ours) == "worse"
    assert stats.pooled_verdict([[1] * 5] * 2, [[1] * 5] * 2) == "no clear difference"
    assert stats.pooled_verdict([high, high[:4]], [low, low]) == "too few seeds to tell"


@pytest.mark.slow
def test_the_interval_covers_the_true_iqm():
    # Envs at 0, 0.4, 0.6 and 1 with the same noise are symmetric about 0.5, the true IQM.
    centres = np.array([0, 0.4, 0.6, 1])[:, None]
    tables = np.random.default_rng(0).normal(centres, 0.2, (300, 4, 10))
    ends = np.array([stats.interval(stats.pooled_iqm, *table) for table in tables])
    coverage = np.mean((ends[:, 0] <= 0.5) & (ends[:, 1] >= 0.5))
    assert 0.9 <= coverage <= 0.98


class Dice(gym.Env):
    """One step, which pays the sum of the action."""

    observation_space = gym.spaces.Discrete(1)

    def __init__(self, mask=None, joint=False, scale=1):
        self.action_space = gym.spaces.MultiDiscrete([2, 3]) if joint else gym.spaces.Discrete(3)
        self.info = {"action_mask": np.array(mask, np.int8)} if mask else {}
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        return 0, self.scale * float(np.sum(action)), True, False, self.info


gym.register("Dice-v0", Dice, max_episode_steps=1, reward_threshold=2)


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({}, pytest.approx(1, abs=0.25)),
        ({"mask": [0, 0, 1], "scale": 5}, 10),
        ({"mask": [0, 0, 0, 0, 0, 1], "joint": True}, 3),
        ({"mask": [0, 1, 0, 1, 0], "joint": True}, 2),
    ],
)
def test_random_play_draws_legal_actions(kwargs, expected):
    assert random_play.random_return("Dice-v0", ["--env-kwargs", json.dumps(kwargs)]) == expected


def test_random_play_is_measured_where_the_entries_are_evaluated():
    entry = """ppo --env-kwargs '{"mask": [0, 0, 1]}' --eval-env-kwargs '{"scale": 5}'"""
    assert random_play.random_return("Dice-v0", compare.env_flags(compare.Entry.parse(entry))) == 10


def test_a_mask_per_dimension_is_drawn_from_without_listing_the_combinations():
    rng = np.random.default_rng(0)
    dials = tuple(np.eye(30, dtype=bool))
    assert random_play.legal_choice(dials, [30] * 30, rng).tolist() == list(range(30))
    # Side by side, these four entries would read as a joint mask.
    assert random_play.legal_choice(([1, 0], [0, 1]), [2, 2], rng).tolist() == [0, 1]


@pytest.mark.slow
def test_compare_measures_random_play_once_and_survives_a_broken_env(monkeypatch, capsys):
    write_toy()
    gym.register("Broken-v0", lambda: 1 / 0)
    calls = spy(monkeypatch, random_play, "random_return")
    line = ["--algos", "toy.py", "--env-ids", "Dice-v0", "Broken-v0", *BRIEF, "--seeds", "1"]
    for reference in (50, 200):
        assert compare.main([*line, "--references", f"Dice-v0={reference}"]) == 0
    ((_, zero),) = calls
    (row,) = json.loads(Path("out/summary.json").read_text())["aggregate"]
    assert row["iqm"] == pytest.approx((91.101 - zero) / (200 - zero))
    assert "random play failed: ZeroDivisionError" in capsys.readouterr().out


@pytest.mark.slow
def test_many_entries_and_long_labels_are_told_apart(monkeypatch):
    figures = spy(monkeypatch, Figure, "savefig")
    labels = [*(f"entry {i}" for i in range(15)), "ppo" + " --a-long-flag 0.123" * 12]
    entries = {label: [i + 1] for i, label in enumerate(labels)}
    reported({A: entries, B: entries}, {A: 9, B: 9}, random=random({A: 0, B: 0}))
    assert len(figures) == 2
    for (figure, _), _ in figures:
        (legend,) = figure.legends
        box = legend.get_window_extent()
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
        assert not any(box.overlaps(axes.bbox) for axes in figure.axes)
    for clones in (False, True):
        styles = plot.styles_of([{"entry": label, "uses_demos": clones} for label in labels])
        assert len({(x["color"], x["linestyle"]) for x in styles.values()}) == len(labels)
