"""The report command on plain runs, and what it adds to a comparison for a paper."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv, to_rgb
from matplotlib.figure import Figure
from scripts import ROOT, log_rows, refusal, small, spy

import ppo
from benchmarks import __main__ as listing
from benchmarks import report
from benchmarks.analysis.figures import styles_of
from minimal import ppo as minimal_ppo


@pytest.fixture
def figures(monkeypatch):
    """The panels of each figure that is saved, by the names of their y axes."""
    calls = spy(monkeypatch, Figure, "savefig")
    return lambda index: {axes.get_ylabel().split()[0]: axes for axes in calls[index][0][0].axes}


@pytest.fixture
def comparison():
    return str(shutil.copytree(ROOT / "tests/fixtures/v0_1_0/results", "results"))


def write_log(folder, *rows, tail=""):
    Path(folder).mkdir()
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in rows) + tail)


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_complete_and_a_minimal_run_get_panels_that_lead_with_returns(figures):
    result = ppo.train(small(ppo, run_dir="a"))
    minimal_ppo.train(
        minimal_ppo.Args(total_timesteps=64, num_envs=1, eval_episodes=1, run_dir="b")
    )
    assert report.main(["a", "b"]) == 0
    panels = figures(0)
    logged = {key for row in log_rows("a") + log_rows("b") for key in row}
    assert panels.keys() == logged - {"step", "seconds", "sps", "episodes"}
    assert list(panels)[:4] == ["eval_return", "episodic_return", "policy_loss", "value_loss"]
    for folder, line in zip("ab", panels["value_loss"].lines, strict=True):
        assert line.get_xydata().tolist() == [
            [x["step"], x["value_loss"]] for x in log_rows(folder)
        ]
    assert Path("a/report.png").read_bytes().startswith(b"\x89PNG")
    first, second = table("a/report.csv")
    assert float(first["return"]) == np.mean(result.eval_returns)
    assert (second["algorithm"], second["status"]) == ("minimal/ppo", "finished")


def test_a_run_that_is_going_is_drawn_with_the_users_own_numbers(figures):
    rows = [{"step": 1, "mine": 3, "none": None, "word": "a"}, {"step": 2, "mine": float("nan")}]
    write_log("going", *rows, {"step": 3, "mine": 5}, tail='{"step": 4, "mi')
    assert report.main(["going"]) == 0
    assert list(figures(0)) == ["mine", "none"]
    np.testing.assert_equal(figures(0)["mine"].lines[0].get_ydata(), [3, np.nan, 5])
    (row,) = table("going/report.csv")
    assert (row["status"], row["return"], row["steps"]) == ("unfinished", "", "3")


def test_a_loss_that_falls_manyfold_gets_a_readable_log_axis(figures):
    write_log("a", {"step": 1, "loss": 2}, {"step": 2, "loss": 1e-4})
    assert report.main(["a"]) == 0
    assert {"0.001", "0.1"} <= {tick.get_text() for tick in figures(0)["loss"].get_yticklabels()}


def test_runs_take_labels_keys_and_a_place(figures):
    write_log("a", {"epoch": 1, "loss": 2, "seconds": 1})
    write_log("b", {"epoch": 1, "loss": 3, "seconds": 1})
    flags = ["--labels", "=ours", "theirs", "--keys", "loss", "--formats", "pdf"]
    assert report.main(["a", "b", *flags, "--out", "paper/loss.svg"]) == 0
    assert list(figures(0)) == ["loss"] and figures(0)["loss"].get_xlabel() == "epochs"
    assert ">theirs<" in Path("paper/loss.svg").read_text()
    assert Path("paper/loss.pdf").read_bytes().startswith(b"%PDF")
    assert [row["label"] for row in table("paper/loss.csv")] == ["'=ours", "theirs"]
    assert not Path("a/report.png").exists()


def test_a_comparison_takes_labels_and_draws_a_number_across_seeds(comparison, figures):
    flags = ["--labels", "Ours", "Base", "--keys", "entropy", "--formats", "svg", "--out", "paper"]
    assert report.main([comparison, *flags]) == 0
    for name in ("curves.svg", "logs.svg", "report.md"):
        text = Path("paper", name).read_text()
        assert "Ours" in text and "Base" in text and "vpg --hidden" not in text
    summary = json.loads(Path("paper/summary.json").read_text())
    assert summary["entries"][0]["entry"].startswith("vpg")

    logs = [log_rows(run) for run in Path(comparison).glob("runs/*/reinforce*/*/run")]
    step, entropy = figures(-1)["entropy"].lines[1].get_xydata()[-1]
    assert step == min(log[-1]["step"] for log in logs)
    curves = [([x["step"] for x in log], [x["entropy"] for x in log]) for log in logs]
    assert entropy == pytest.approx(np.mean([np.interp(step, *curve) for curve in curves]), 1e-9)


def test_a_comparison_always_gets_a_table_of_its_runs(comparison):
    assert report.main([comparison]) == 0
    results = Path(comparison).glob("runs/*/*/*/run/result.json")
    wanted = sorted(json.loads(path.read_text())["eval_return_mean"] for path in results)
    assert sorted(float(row["return"]) for row in table("results/report.csv")) == wanted


def test_the_first_entries_differ_clearly_in_hue():
    styles = styles_of({name: name for name in "abc"})
    a, b, c = (rgb_to_hsv(to_rgb(style["color"]))[0] for style in styles.values())
    assert abs(a - b) > 0.4 and min(abs(c - a), abs(c - b)) > 0.1


def test_bad_input_is_refused_in_a_line(comparison, capsys):
    write_log("a", {"step": 1, "loss": 2})
    write_log("empty")
    for line, cause in [
        (["nowhere"], "no metrics.jsonl"),
        (["empty"], "nothing has been logged"),
        (["a", "--keys", "gain"], "choose from loss"),
        (["a", "--labels", "x", "y"], "--labels"),
        (["a", "a"], "twice"),
        (["a", "--size", 0, 3], "--size"),
        (["a", "--out", "figure.jpg"], ".png"),
        (["a", comparison], "give it alone"),
        ([comparison, "--labels", "x", "x"], "--labels"),
        ([comparison, "--out", "figure.pdf"], "a folder"),
    ]:
        assert cause in refusal(report, capsys, *line)


def test_the_list_has_a_line_for_each_command(capsys):
    assert listing.main([]) == 0
    lines = capsys.readouterr().out.splitlines()
    listed = [line.split()[0] for line in lines if line.startswith(" ")]
    assert listed.index("compare") < listed.index("peers")
    sources = {path.stem: path.read_text() for path in (ROOT / "benchmarks").glob("[a-z]*.py")}
    commands = {name for name, text in sources.items() if '__name__ == "__main__"' in text}
    assert set(listed) == commands
    assert "benchmarks.check" in refusal(listing, capsys, "check")


def test_returns_are_drawn_against_steps_alone_at_a_given_size(comparison, monkeypatch):
    saved = spy(monkeypatch, Figure, "savefig")
    assert report.main([comparison, "--against", "steps", "--size", "5.5", "3"]) == 0
    (((figure, _), _),) = saved
    (axes,) = figure.axes
    assert figure.get_size_inches().tolist() == [5.5, 3] and axes.get_xlabel() == "env steps"
    rows = table("results/curves.csv")
    drawn = [point for line in axes.lines[:2] for point in line.get_xydata().tolist()]
    assert [[float(row["step"]), float(row["return"])] for row in rows] == drawn
    assert all(float(row["low"]) <= float(row["return"]) <= float(row["high"]) for row in rows)


def test_a_runs_counters_are_drawn_when_asked_for_and_its_curves_are_written(figures):
    write_log("a", {"step": 1, "loss": 2, "sps": 7}, {"step": 2, "loss": 1, "sps": 8})
    assert report.main(["a"]) == report.main(["a", "--keys", "sps"]) == 0
    assert (list(figures(0)), list(figures(1))) == (["loss"], ["sps"])
    assert [float(row["value"]) for row in table("a/report-curves.csv")] == [7, 8]


@pytest.mark.parametrize("name", ["sales.csv", "sales-curves.csv", "sales.pdf"])
def test_a_file_that_the_user_did_not_name_is_never_replaced(name, capsys):
    write_log("a", {"step": 1, "loss": 2})
    line = ["a", "--out", "sales.png", "--formats", "pdf"]
    Path("sales.png").write_text("named, and so replaced")
    Path(name).write_text("mine")
    assert name in refusal(report, capsys, *line)
    assert Path(name).read_text() == "mine"
    Path(name).unlink()
    assert report.main(line) == report.main(line) == 0
    Path(name).write_text("edited")
    assert name in refusal(report, capsys, *line)


def test_a_comparisons_report_leaves_the_users_files_in_another_folder(comparison, capsys):
    Path("paper").mkdir()
    for name in ("report.md", "aggregate.png"):
        Path("paper", name).write_text("mine")
        assert name in refusal(report, capsys, comparison, "--out", "paper")
        assert Path("paper", name).read_text() == "mine"
        Path("paper", name).unlink()
