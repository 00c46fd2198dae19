"""The figures in the docs are those of the files in benchmarks/results."""

import json
import re
import shlex
import statistics

import pytest
import tyro
from scripts import ROOT

from benchmarks import compare, peers, probes, tune

FILES = {path.stem: path for path in (ROOT / "benchmarks/results").glob("*.json")}
PAGE = (ROOT / "docs/results.md").read_text(encoding="utf-8")


def records(name):
    return json.loads(FILES[name].read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", sorted(FILES))
def test_a_result_file_is_cited_and_its_commands_still_parse(name):
    assert f"`{name}.json`" in PAGE
    programs = {module.__name__: module for module in (compare, peers, probes, tune)}
    for record in records(name):
        if record["command"].startswith("python -m pytest benchmarks"):
            continue
        program, *flags = shlex.split(record["command"])[2:]
        tyro.cli(programs[program].Args, args=flags)


def test_the_tables_of_returns_are_those_of_the_files():
    rows = [line.strip("| ").split(" | ") for line in PAGE.splitlines() if line.startswith("|")]
    stated = {
        (row[0], row[1].removesuffix(" --preset")): [float(x) for x in row[4:8]]
        for row in rows
        if len(row) >= 8 and "-v" in row[0]
    }
    measured = {}
    for record in records("returns") + records("minimal"):
        for entry in record["entries"]:
            seeds = entry["returns_by_seed"].values()
            figures = [entry["iqm"], len(seeds), min(seeds), max(seeds)]
            measured[entry["env_id"], entry["entry"]] = pytest.approx(figures, abs=0.051)
    assert stated == measured


def test_the_races_and_timings_are_those_of_the_file():
    for record in records("peers"):
        measures = [key for key in record if key.endswith(("work", "frames", "race"))]
        assert measures
        for measure in measures:
            for row in peers.summary_rows(measure, record[measure])[: len(record[measure])]:
                assert " | ".join(row[:5]) in PAGE


def test_the_picture_scores_are_those_of_the_file():
    cells = {}
    for record in records("pictures"):
        for row in record["rows"]:
            returns = ", ".join(f"{x:.2f}" for x in row["returns_by_seed"].values())
            cells.setdefault(row["entry"], []).append(returns)
    section = PAGE.partition("### Pictures")[2].partition("###")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")]
    assert {row[0]: row[2:] for row in rows[2:]} == cells


def test_the_curves_on_pong_are_those_of_the_file():
    for record in records("pong"):
        (curve,) = record["entries"][0]["evaluations_by_seed"].values()
        returns = ", ".join(f"{x:.1f}" for x in curve)
        assert f"| {returns} | {record['cpu_seconds'] / 60:.0f} | {record['peak_mb']:,} |" in PAGE


def test_the_readmes_throughput_is_that_of_the_file():
    (record,) = records("throughput")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for case in record["cases"]:
        if not case["work"].startswith("minimal/") and case["work"].endswith("update"):
            assert f"| {case['cpu']:,.0f} ({case['batch']:,}) |" in readme


def test_the_readmes_returns_are_those_of_the_file():
    entries = [entry for record in records("returns") for entry in record["entries"]]
    measured = {(entry["env_id"], entry["entry"]): entry["iqm"] for entry in entries}
    lines = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if " steps |" in line]
    assert len(rows) >= 6
    for env_id, *cells in rows:
        for script, cell in zip(("ppo", "dqn"), cells, strict=True):
            if cell.endswith("steps"):
                stated = float(cell.split()[0].replace(",", ""))
                assert stated == pytest.approx(measured[env_id, script], rel=0.01), (env_id, script)


def test_the_readmes_speeds_are_those_of_the_file():
    measured = {key: runs for record in records("peers") for key, runs in record.items()}
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for name in ("ppo", "dqn"):
        row = re.search(rf"^\| `{name}.py` \|.* times .*", readme, re.MULTILINE)[0]
        *speeds, ours, theirs = map(float, re.findall(r"\| ([\d.]+)", row))
        work, frames = (
            peers.summary_rows(key, measured[key])[:2] for key in (f"{name}-work", f"{name}-frames")
        )
        assert speeds == pytest.approx([float(work[1][3]), float(frames[1][3])], abs=0.051)
        returns = [statistics.median(map(float, side[5].split(", "))) for side in work]
        assert [ours, theirs] == returns
