"""The harness's statistics and reports, on made-up results whose answers are known."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, trim_mean, ttest_ind
from scripts import refusal

from benchmarks import report
from benchmarks.analysis import stats
from benchmarks.analysis.verdicts import judge


def test_iqm_drops_the_outer_quarters():
    assert stats.iqm([900, 1, 2, 3, 6, -50, 7, 0]) == (1 + 2 + 3 + 6) / 4
    values = np.random.default_rng(0).normal(size=11)
    assert stats.iqm(values) == pytest.approx(trim_mean(values, 0.25))


def test_intervals_of_ties_and_of_one_seed():
    assert stats.interval([500] * 5) == [500, 500]
    assert stats.interval([500]) is None


# Returns as runs give them: spread evenly, with a long tail, at a ceiling, or solved or not.
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "capped": lambda rng, size: rng.normal(size=size).clip(max=0.3),
    "two peaks": lambda rng, size: rng.integers(2, size=size) + rng.normal(0, 0.03, size),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("centres", [[0], [0, 0.5, 1, 1.5]], ids=["one env", "four envs"])
def test_the_interval_covers_the_truth_at_five_seeds(shape, centres):
    rng = np.random.default_rng(0)
    truth = stats.iqm(*(x + SHAPES[shape](rng, 100_000) for x in centres))
    tables = [x + SHAPES[shape](rng, (1500 // len(centres), 5)) for x in centres]
    low, high = np.array(stats.interval(*tables))
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.99


def verdicts(*envs):
    """Those of a report on these tables of entries by seeds: on each env, and then over all."""
    returns = {env: dict(enumerate(map(list, table))) for env, table in enumerate(envs)}
    tables = [{env: returns[env]} for env in returns] + [returns] * (len(envs) > 1)
    return [pair["verdict"] for pairs in judge(tables) for pair in pairs]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "envs", "entries"),
    [*((x, 1, 7) for x in SHAPES), ("normal", 1, 2), ("two peaks", 3, 7)],
)
def test_at_most_one_report_in_20_on_equal_entries_gives_any_verdict(shape, envs, entries):
    tables = SHAPES[shape](np.random.default_rng(0), (1000 // envs, envs, entries, 5))
    assert np.mean([set(verdicts(*table)) != {"no clear difference"} for table in tables]) <= 0.05


def test_a_clearly_better_entry_among_seven_gets_its_verdicts_at_five_seeds():
    tables = np.random.default_rng(0).normal(size=(100, 7, 5))
    tables[:, 0] += 6
    found = [verdicts(table) for table in tables]
    assert np.mean([x[:6] == ["better"] * 6 for x in found]) >= 0.95
    assert np.mean([set(x[6:]) != {"no clear difference"} for x in found]) <= 0.05


def test_entries_that_solve_an_env_are_told_from_those_that_do_not():
    env = [[500] * 5] * 3 + list(np.random.default_rng(0).normal(20, 2, (4, 5)))
    assert verdicts(env, env).count("better") == 3 * 3 * 4


def test_the_test_of_a_pair_is_welchs():
    a, b = np.array([1.0, 2, 4, 8, 9]), np.array([0.0, 1, 1, 2, 3, 2])
    assert stats.welch([[a, b]])[1][0, 1] == pytest.approx(ttest_ind(a, b, equal_var=False).pvalue)


def test_holms_rule_stops_at_the_first_that_fails():
    assert stats.holm([0.03, 0.001, 0.04, 0.015]).tolist() == [False, True, False, True]


def test_the_overall_verdict_compares_within_envs():
    envs = [np.add([[2.5, 3.5, 4.5, 5.5, 6.5], [1, 2, 3, 4, 5]], 100 * env) for env in range(4)]
    assert verdicts(*envs) == ["no clear difference"] * 4 + ["better"]


def test_the_chance_of_being_better_counts_pairs():
    assert stats.chance_better([1, 3], [1, 2]) == (0.5 + 0 + 1 + 1) / 4
    a, b = np.random.default_rng(0).integers(5, size=(2, 9))
    assert stats.chance_better(a, b) == pytest.approx(mannwhitneyu(a, b).statistic / 81)


def test_verdicts():
    low, high = [1, 2, 3, 4, 5], [6, 7, 8, 9, 10]
    assert verdicts([high, low]) + verdicts([low, high]) == ["better", "worse"]
    assert verdicts([[2] * 5, [1] * 5]) == verdicts([low, [-np.inf] * 5]) == ["better"]
    assert verdicts([low, [2, 3, 4, 5, 6]]) == verdicts([[5] * 5] * 2) == ["no clear difference"]
    assert verdicts([high[:3], low]) == ["too few seeds to tell"]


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
    assert a["steps_per_second"] == 110 / 9
    for text in (capsys.readouterr().out, Path("out/report.md").read_text()):
        assert text.count("too few seeds") == 1 and "against" not in text and "steps/s" in text


def test_tiny_returns_keep_their_digits(capsys):
    summary = made_up_results({"a": [[(100, 0.000212)], [(100, 0.000234)]]})
    assert summary["entries"][0]["curve"]["return"][-1] == pytest.approx(0.000223)
    assert "0.000223 | [0.000122, 0.000324]" in capsys.readouterr().out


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


def test_a_bar_or_a_newline_in_a_name_stays_in_its_cell(capsys):
    made_up_results({"a|b\nc": [[(100, 1)]]})
    header, _, row = capsys.readouterr().out.splitlines()[:3]
    assert r"a\|b c" in row and row.replace(r"\|", "").count("|") == header.count("|")
