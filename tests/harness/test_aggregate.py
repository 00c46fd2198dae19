"""Scores over many envs, on tables small enough to work out here, and how they are drawn."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scripts import spy
from stand_ins import BRIEF, write_toy

from benchmarks import compare, report
from benchmarks.analysis import curves, figures, stats
from benchmarks.running import ask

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
                status = {None: "failed", "skip": "skipped"}.get(value, "finished")
                outcome = {"status": status, "reason": ""}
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
    # Student's 12.7 in place of 1.96, and the root of 2 / 1, widen that.
    assert y["interval"] == pytest.approx([0.35 - 0.1 * 12.706 / 1.96 * 2**0.5, 0.35], abs=1e-3)
    assert summary["aggregate_pairs"][0]["probability"] == (2 / 4 + 4 / 4) / 2
    for text in (capsys.readouterr().out, Path("out/report.md").read_text()):
        assert "-0.57, 0.35" in text and "reward threshold" in text and "best entry's" in text
    assert Path("out/aggregate.png").exists()
    assert curves.profile(z["scores"], np.array([0, 0.5, 1.2, 2])).tolist() == [1, 0.5, 0.25, 0]


def test_envs_that_cannot_be_scored_are_left_out_and_named(capsys):
    table = {
        A: {"a": [30, 30], "b": [10, 10], "broken": [None, None]},
        B: {"a": [1, 1], "b": ["skip", "skip"], "broken": [None, None]},
        "Flat-v0": {"a": [5, 5], "b": [4, 4], "broken": [None, None]},
    }
    thresholds = {A: 99, B: 1, "Flat-v0": None}
    zeros = random({A: 0, B: 0, "Flat-v0": 5})
    summary = reported(table, thresholds, random=zeros, references={A: 20})
    assert [row["iqm"] for row in summary["aggregate"]] == [1.5, 0.5, None]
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
    assert stats.iqm(*scores) == pytest.approx(stats.iqm(scores.ravel()))
    # Were runs to weigh alike, losing the hard env's runs would raise this to 1.
    assert stats.iqm([1] * 7, [0]) == pytest.approx(0.5)


def test_an_entry_that_diverges_on_half_of_its_seeds_is_not_called_better(capsys):
    env = {"wild": [500, None, 499, float("nan")] * 5, "tame": list(range(100, 120))}
    summary = reported({A: env, B: env}, {A: 475, B: 475}, random=random({A: 20, B: 20}))
    for pair in [*summary["pairs"], *summary["aggregate_pairs"]]:
        assert (pair["probability"], pair["verdict"]) == (0.5, "no clear difference")
    wild = summary["entries"][0]
    assert (wild["iqm"], wild["seeds"], wild["solved_share"]) == (None, 10, 0.5)
    assert sorted(summary["aggregate"][0]["scores"][A])[:10] == [0] * 10
    assert "Failed runs rank last" in capsys.readouterr().out


def test_a_few_failed_runs_lower_the_return():
    summary = reported({A: {"a": [None, 1, 2, 3, 4]}}, {A: 9})
    assert summary["entries"][0]["iqm"] == 2


DICE = """
import gymnasium as gym

class Dice(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}

gym.register("Thrown-v0", Dice, max_episode_steps=1, reward_threshold=2)
gym.register("Broken-v0", lambda: 1 / 0)
"""


@pytest.mark.slow
def test_compare_measures_random_play_once_and_survives_a_broken_env(monkeypatch, capsys):
    write_toy()
    Path("thrown.py").write_text(DICE)
    calls = spy(monkeypatch, ask, "call")
    line = ["--algos", "toy.py", "--env-ids", "thrown:Thrown-v0", "thrown:Broken-v0", *BRIEF]
    for reference in (50, 200):
        references = ["--references", f"thrown:Thrown-v0={reference}"]
        assert compare.main([*line, "--seeds", "1", *references]) == 0
    (zero,) = (answer.value for _, answer in calls if answer.value is not None)
    assert zero == pytest.approx(1, abs=0.25)
    (row,) = json.loads(Path("out/summary.json").read_text())["aggregate"]
    assert row["iqm"] == pytest.approx((91.101 - zero) / (200 - zero))
    assert "division by zero" in capsys.readouterr().out


@pytest.mark.slow
def test_many_entries_and_long_labels_are_told_apart(monkeypatch):
    saved = spy(monkeypatch, Figure, "savefig")
    labels = [*(f"entry {i}" for i in range(15)), "ppo" + " --a-long-flag 0.123" * 12]
    entries = {label: [i + 1] for i, label in enumerate(labels)}
    reported({A: entries, B: entries}, {A: 9, B: 9}, random=random({A: 0, B: 0}))
    assert len(saved) == 2
    for (figure, _), _ in saved:
        (legend,) = figure.legends
        box = legend.get_window_extent()
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
        assert not any(box.overlaps(axes.bbox) for axes in figure.axes)
    styles = figures.styles_of({label: label for label in labels})
    assert len({(x["color"], x["linestyle"]) for x in styles.values()}) == len(labels)
