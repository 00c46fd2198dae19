"""The harness's statistics and reports, on made-up results whose answers are known."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from scripts import refusal

from benchmarks import report
from benchmarks.analysis import stats


def test_iqm_drops_the_outer_quarters():
    assert stats.iqm([900, 1, 2, 3, 6, -50, 7, 0]) == (1 + 2 + 3 + 6) / 4
    assert stats.iqm([1, 2, 3, 10, 100]) == 5


def test_intervals_of_ties_and_of_one_seed():
    assert stats.interval(stats.iqm, [500] * 5) == [500, 500]
    assert stats.interval(stats.iqm, [500]) is None


def test_the_interval_of_a_mean_matches_the_normal_formula():
    values = np.random.default_rng(0).normal(10, 2, 400)
    half = 1.96 * values.std() / 20
    expected = [values.mean() - half, values.mean() + half]
    assert stats.interval(np.mean, values) == pytest.approx(expected, abs=0.1 * half)


def test_the_chance_of_being_better_counts_pairs():
    assert stats.chance_better([1, 3], [1, 2]) == (0.5 + 0 + 1 + 1) / 4
    a, b = np.random.default_rng(0).integers(5, size=(2, 9))
    assert stats.chance_better(a, b) == pytest.approx(mannwhitneyu(a, b).statistic / 81)


def test_verdicts():
    low, high = [1, 2, 3, 4, 5], [6, 7, 8, 9, 10]  # 2 of the 252 splits are this extreme
    assert (stats.verdict(high, low), stats.verdict(low, high)) == ("better", "worse")
    assert (
        stats.verdict(low, [2, 3, 4, 5, 6])
        == stats.verdict([5] * 5, [5] * 5)
        == "no clear difference"
    )
    assert stats.verdict(high[:3], low) == "too few seeds to tell"


def test_runs_that_never_solve_count_against_the_median():
    assert stats.median_or_none([10, None, 30]) == 30
    assert stats.median_or_none([10, None, None]) is None


def made_up_results(entries, env_id="Env-v0"):
    """A results folder from {label: [a list of (step, return) for each seed]}."""
    runs = []
    for label, logs in entries.items():
        for seed, log in enumerate(logs):
            run = Path(f"out/{len(runs)}/run")
            run.mkdir(parents=True)
            rows = [{"step": step, "seconds": step / 10, "eval_return": x} for step, x in log]
            (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            result = {"steps": log[-1][0], "train_seconds": 9, "eval_return_mean": log[-1][1]}
            (run / "result.json").write_text(json.dumps(result))
            (run.parent / "outcome.json").write_text('{"status": "finished", "reason": ""}')
            job = {"entry": label, "env_id": env_id, "seed": seed, "uses_demos": False}
            runs.append(job | {"folder": run.parent.name})
    plan = {"format_version": 1, "total_timesteps": 100, "evaluations": 4, "eval_episodes": 3}
    plan |= {"preset": False, "thresholds": {env_id: 50}, "runs": runs}
    Path("out/plan.json").write_text(json.dumps(plan))
    assert report.main(["out"]) == 0
    return json.loads(Path("out/summary.json").read_text())


def test_logs_of_different_lengths_share_one_grid(capsys):
    dense, sparse = [(step, step) for step in range(10, 111, 10)], [(25, 5), (100, 20)]
    summary = made_up_results({"a": [dense, sparse, dense], "b": [sparse]})
    a, b = summary["entries"]
    assert a["curve"]["steps"] == b["curve"]["steps"] == [25, 50, 75, 100]
    assert b["curve"]["return"] == [5, 10, 15, 20] and b["curve"]["band"] is None
    assert a["curve"]["return"] == pytest.approx([55 / 3, 110 / 3, 55, a["iqm"]], abs=1e-3)
    assert (a["seeds"], a["iqm"], a["solved_share"]) == (3, 80, pytest.approx(2 / 3))
    assert (a["steps_to_threshold"], a["seconds_to_threshold"]) == (50, 5)
    assert b["interval"] is None and b["steps_to_threshold"] is None
    assert summary["pairs"][0]["probability"] == pytest.approx(2.5 / 3)
    assert "too few seeds" in capsys.readouterr().out


def test_tiny_returns_keep_their_digits(capsys):
    summary = made_up_results({"a": [[(100, 0.000212)], [(100, 0.000234)]]})
    assert summary["entries"][0]["curve"]["return"][-1] == pytest.approx(0.000223)
    assert "0.000223 | [0.000212, 0.000234]" in capsys.readouterr().out


def test_labels_stay_text():
    label = r"_my ppo|<b>$\frac$/x"
    summary = made_up_results({label: [[(100, 1)]], "b": [[(100, 2)]]}, env_id="$a_^$/E|v")
    assert summary["entries"][0]["entry"] == label
    text = Path("out/report.md").read_text()
    assert r"\_my ppo\|&lt;b&gt;\$\\frac\$/x" in text and "<b>" not in text
    assert Path("out/curves.png").read_bytes().startswith(b"\x89PNG")  # as TeX they would raise


def test_report_refuses_other_folders(capsys):
    assert "not a folder that compare wrote" in refusal(report, capsys, ".")
    Path("plan.json").write_text('{"format_version": 2}')
    assert "newer" in refusal(report, capsys, ".")
