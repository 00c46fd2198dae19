"""A comparison's summary and report, on made-up results that are small enough to work out here."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scripts import spy
from stand_ins import BRIEF, write_toy

from benchmarks import compare, report
from benchmarks.analysis import overall, text
from benchmarks.analysis.summary import summarize

A, B = "A-v0", "B-v0"


def summarized(table, thresholds, random=(), **more):
    """Of {env: {entry: runs}}. A run is a status, a return, or its evaluations by step."""
    jobs = [(x, y, *run) for x in table for y in table[x] for run in enumerate(table[x][y])]
    plan = {"format_version": 1, "total_timesteps": 100, "evaluations": 4, "eval_episodes": 3}
    plan |= {"preset": False, "thresholds": thresholds, "runs": [], **more}
    plan |= {"random": {x: {"return": random[x]} for x in random}} if random else {}
    for index, (env_id, entry, seed, given) in enumerate(jobs):
        log = given if isinstance(given, dict) else {100: given}
        rows = [{"step": step, "seconds": step / 10, "eval_return": x} for step, x in log.items()]
        result = {"steps": max(log), "train_seconds": 9, "eval_return_mean": log[max(log)]}
        outcome = {"status": given if isinstance(given, str) else "finished", "reason": ""}
        (run := Path(f"out/{index}/run")).mkdir(parents=True)
        (run / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (run / "result.json").write_text(json.dumps(result))
        (run.parent / "outcome.json").write_text(json.dumps(outcome))
        job = {"entry": entry, "env_id": env_id, "seed": seed, "uses_demos": False}
        plan["runs"].append(job | {"folder": str(index)})
    Path("out/plan.json").write_text(json.dumps(plan))
    return summarize(Path("out"))


def test_logs_of_different_lengths_share_one_grid():
    dense, sparse = {step: step for step in range(10, 111, 10)}, {25: 5, 100: 20}
    summary = summarized({A: {"a": [dense, sparse, dense], "b": [sparse]}}, {A: 50})
    a, b = summary["entries"]
    assert a["curve"]["steps"] == b["curve"]["steps"] == [25, 50, 75, 100]
    assert b["curve"]["return"] == [5, 10, 15, 20] and b["curve"]["band"] is None
    assert a["curve"]["return"] == pytest.approx([55 / 3, 110 / 3, 55, 80])
    assert (a["iqm"], a["solved_share"], a["steps_per_second"]) == (80, 2 / 3, 110 / 9)
    assert (a["steps_to_threshold"], a["seconds_to_threshold"]) == (50, 5)
    assert b["interval"] is None and b["steps_to_threshold"] is None
    for page in (text.for_terminal(summary), text.markdown(summary)):
        assert page.count("too few seeds") == 1 and "against" not in page and "steps/s" in page


def test_tiny_returns_keep_their_digits_and_runs_that_overrun_share_a_line():
    summary = summarized({A: {"a": [{150: 0.000212}, {170: 0.000234}]}}, {A: 50})
    assert "0.000223 | [0.000122, 0.000324]" in text.for_terminal(summary)
    (caveat,) = summary["caveats"]
    assert "seed 0, 1" in caveat and "170" in caveat


def test_scores_their_iqm_and_the_chance_of_winning():
    table = {A: {"z": [20, 110], "y": [60, 60]}, B: {"z": [-150, -50], "y": [-200, -180]}}
    summary = summarized(table, {A: 110, B: None}, random={A: 10, B: -200})
    z, y = summary["aggregate"]
    # A runs from 10 to its threshold, and B from -200 to the best entry's -100.
    assert z["scores"] == {A: [0.1, 1], B: [0.5, 1.5]}
    assert y["scores"] == {A: [0.5, 0.5], B: [0, 0.2]}
    assert (z["iqm"], y["iqm"]) == pytest.approx((0.75, 0.35))
    # Each env keeps two runs in every redraw, so y's extremes are (0 + 0.5) / 2 and its own IQM.
    # Student's 12.7 in place of 1.96, and the root of 2 / 1, widen that.
    assert y["interval"] == pytest.approx([0.35 - 0.1 * 12.706 / 1.96 * 2**0.5, 0.35], abs=1e-3)
    assert summary["aggregate_pairs"][0]["probability"] == (2 / 4 + 4 / 4) / 2
    assert all("-0.57, 0.35" in page(summary) for page in (text.for_terminal, text.markdown))
    assert overall.profile(z["scores"], np.array([0, 0.5, 1.2, 2])).tolist() == [1, 0.5, 0.25, 0]


def test_envs_that_cannot_be_scored_are_left_out_and_named():
    runs = {A: (30, 10), B: (1, "skipped"), "Flat": (5, 4), "Unmeasured": (3, 2)}
    table = {env: {"a": [a], "b": [b], "broken": ["failed"]} for env, (a, b) in runs.items()}
    thresholds = dict.fromkeys(runs, 99) | {"Flat": None}
    summary = summarized(table, thresholds, random={A: 0, B: 0, "Flat": 5}, references={A: 20})
    assert [row["iqm"] for row in summary["aggregate"]] == [1.5, 0.5, None]
    assert all(f"{env} is left out" in text.for_terminal(summary) for env in list(runs)[1:])


def test_failed_runs_rank_last_so_an_entry_that_half_diverges_is_not_called_better():
    env = {"wild": [500, "failed", 499, np.nan] * 5, "tame": ["failed", *range(100, 119)]}
    summary = summarized({A: env, B: env}, {A: 475, B: 475}, random={A: 20, B: 20})
    for pair in [*summary["pairs"], *summary["aggregate_pairs"]]:
        assert (pair["probability"], pair["verdict"]) == (0.5125, "no clear difference")
    wild, tame = summary["entries"][:2]
    assert (wild["iqm"], wild["seeds"], wild["solved_share"], tame["iqm"]) == (None, 10, 0.5, 108.5)
    assert sorted(summary["aggregate"][0]["scores"][A])[:10] == [0] * 10


def test_names_stay_text_and_a_folder_without_random_play_reports(capsys):
    env = {"_my|<b>$\\frac$\nppo": [1]}
    summarized({"$a_^$": env, B: env}, {"$a_^$": 9, B: 9})
    assert report.main(["out"]) == 0  # as TeX, they would raise
    assert r"\_my\|&lt;b&gt;\$\\frac\$ ppo" in Path("out/report.md").read_text()
    header, _, row = capsys.readouterr().out.splitlines()[:3]
    assert row.replace(r"\|", "").count("|") == header.count("|")
    assert [path.name for path in Path("out").glob("*.png")] == ["curves.png"]


@pytest.mark.slow
def test_many_entries_and_long_labels_are_told_apart(monkeypatch):
    saved = spy(monkeypatch, Figure, "savefig")
    env = {label: [1] for label in [*"abcdefghijklmno", "ppo" + " --a-long-flag 0.123" * 12]}
    summarized({A: env, B: env}, {A: 9, B: 9}, random={A: 0, B: 0})
    assert report.main(["out", "--against", "steps"]) == 0 and len(saved) == 2
    for (figure, _), _ in saved:
        (legend,) = figure.legends
        box = legend.get_window_extent()
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
        assert not any(box.overlaps(axes.bbox) for axes in figure.axes)
        assert len({(x.get_color(), x.get_marker()) for x in legend.get_lines()}) > len(env)


@pytest.mark.slow
def test_compare_measures_random_play_and_survives_a_broken_env(capsys):
    write_toy()
    Path("sick.py").write_text("import gymnasium\ngymnasium.register('Env-v0', lambda: 1 / 0)")
    line = ["--algos", "toy.py", "--env-ids", "CartPole-v1", "sick:Env-v0", *BRIEF, "--seeds", "1"]
    assert compare.main([*line, "--references", "CartPole-v1=200"]) == 0
    (row,) = summarize(Path("out"))["aggregate"]
    assert row["iqm"] == pytest.approx((91.1 - 22) / (200 - 22), abs=0.02)
    assert "division by zero" in capsys.readouterr().out
