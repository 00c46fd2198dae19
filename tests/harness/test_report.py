"""The report command on plain runs, and what it adds to a comparison for a paper."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scripts import ROOT, log_rows, read_json, refusal

from benchmarks import __main__ as listing
from benchmarks import report

RESULTS = ROOT / "tests/fixtures/v0_1_0/results"


@pytest.fixture(autouse=True)
def drawn(monkeypatch):
    """Each figure's panels, by the names of their y axes. It skips the slow painting."""
    figures = []

    def save(figure, path):
        figures.append({axes.get_ylabel().split()[0]: axes for axes in figure.axes})
        path.write_text(" ".join(text.get_text() for text in figure.legends[0].get_texts()))

    monkeypatch.setattr(Figure, "savefig", save)
    return figures


def write_log(folder, *rows, tail=""):
    Path(folder).mkdir()
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in rows) + tail)


def columns(path, *names):
    return [[row[x] for x in names] for row in csv.DictReader(Path(path).read_text().splitlines())]


def test_panels_lead_with_returns_and_losses_and_leave_out_the_counters(drawn):
    run = next(RESULTS.glob("runs/*/vpg*/*/run"))
    rows = [{"step": 1, "mine": 3, "none": None, "word": "a"}, {"step": 2, "mine": np.nan}]
    write_log("going", *rows, {"step": 3, "mine": 5}, tail='{"step": 4, "mi')
    assert report.main(["going", str(run)]) == 0
    (panels,) = drawn
    logged = {key for row in log_rows(run) for key in row} | {"mine", "none"}
    assert panels.keys() == logged - {"step", "seconds", "sps", "episodes"}
    assert list(panels)[:4] == ["eval_return", "episodic_return", "policy_loss", "value_loss"]
    np.testing.assert_equal(panels["mine"].lines[0].get_xydata(), [[1, 3], [2, np.nan], [3, 5]])
    result = read_json(run / "result.json")
    finished = ["finished", str(result["eval_return_mean"]), str(result["steps"])]
    rows = columns("going/report.csv", "status", "return", "steps")
    assert rows == [["unfinished", "", "3"], finished]


def test_runs_take_labels_keys_and_a_place(drawn):
    write_log("a", {"epoch": 1, "loss": 2, "sps": 7}, {"epoch": 2, "loss": 0})
    write_log("b", *({"epoch": epoch, "loss": 1e-4, "other": 1} for epoch in (1, 2)))
    flags = ["--labels", "=ours", "theirs", "--keys", "sps", "loss", "--formats", "pdf"]
    assert report.main(["a", "b", *flags, "--out", "paper/loss.svg"]) == 0
    assert list(drawn[0]) == ["sps", "loss"] and drawn[0]["loss"].get_xlabel() == "epochs"
    assert {"0", "0.001"} < {tick.get_text() for tick in drawn[0]["loss"].get_yticklabels()}
    assert Path("paper/loss.svg").read_text() == Path("paper/loss.pdf").read_text()
    assert columns("paper/loss-curves.csv", "label", "key", "value")[0] == ["'=ours", "sps", "7"]


def test_a_comparison_takes_labels_a_size_and_numbers_to_draw_across_seeds(drawn):
    flags = ["--labels", "Ours", "Base", "--keys", "entropy", "--against", "steps"]
    assert report.main([str(RESULTS), *flags, "--size", "5.5", "3", "--out", "."]) == 0
    for name in ("curves.png", "logs.png", "report.md"):
        assert "Base" in Path(name).read_text() and "vpg --" not in Path(name).read_text()
    assert read_json("summary.json")["entries"][0]["entry"].startswith("vpg")
    returns = [[str(read_json(x)["eval_return_mean"])] for x in RESULTS.rglob("result.json")]
    assert sorted(columns("report.csv", "return")) == sorted(returns)

    (axes,) = drawn[0]["evaluation"].figure.axes
    assert axes.figure.get_size_inches().tolist() == [5.5, 3] and axes.get_xlabel() == "env steps"
    points = np.array(columns("curves.csv", "step", "return", "low", "high"), float)
    np.testing.assert_equal(points[:, :2], np.vstack([x.get_xydata() for x in axes.lines[:2]]))
    assert all(low <= value <= high for _, value, low, high in points)

    logs = [log_rows(run) for run in RESULTS.glob("runs/*/reinforce*/*/run")]
    step, entropy = drawn[1]["entropy"].lines[1].get_xydata()[-1]
    assert step == min(log[-1]["step"] for log in logs)
    curves = [([x["step"] for x in log], [x["entropy"] for x in log]) for log in logs]
    assert entropy == pytest.approx(np.mean([np.interp(step, *curve) for curve in curves]), 1e-9)


def test_a_file_that_the_user_did_not_name_is_never_replaced(capsys):
    write_log("a", {"step": 1, "loss": 2})
    of_runs, comparison = ["a", "--out", "sales.png", "--formats", "pdf"], [RESULTS, "--out", "."]
    for name in ("sales.csv", "sales-curves.csv", "sales.pdf", "report.md", "aggregate.png"):
        Path(name).write_text("mine")
        assert name in refusal(report, capsys, *of_runs if "sales" in name else comparison)
        assert Path(name).read_text() == "mine"
        Path(name).unlink()
    Path("sales.png").write_text("named, and so replaced")
    assert report.main(of_runs) == report.main(of_runs) == 0
    Path("sales.csv").write_text("edited")
    assert "sales.csv" in refusal(report, capsys, *of_runs)


def test_bad_input_is_refused_in_a_line(capsys):
    write_log("a", {"step": 1, "loss": 2})
    write_log("empty")
    shutil.copytree(RESULTS, "results")
    Path("plan.json").write_text('{"format_version": 2}')
    for line, cause in {
        "nowhere": "metrics.jsonl",
        "empty": "logged",
        ".": "newer",
        "a --keys gain": "loss",
        "a --labels x y": "--labels",
        "a a": "twice",
        "a --size 0 3": "--size",
        "a --out figure.jpg": ".png",
        "a results": "alone",
        "results --labels x x": "--labels",
        "results --out figure.pdf": "folder",
    }.items():
        assert cause in refusal(report, capsys, *line.split())


def test_the_list_has_each_command(capsys):
    assert listing.main([]) == 0
    listed = [x.split()[0] for x in capsys.readouterr().out.splitlines() if x.startswith(" ")]
    modules = (ROOT / "benchmarks").glob("[a-z]*.py")
    assert set(listed) == {x.stem for x in modules if '__name__ == "__main__"' in x.read_text()}
