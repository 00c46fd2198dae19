"""A results file is made anew from the commands that it records."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from scripts import ROOT, read_json

from benchmarks import remake as command


def remake(*records):
    Path("figures.json").write_text(json.dumps(records))
    return command.main(["figures.json"]), read_json("figures.json")


@pytest.mark.slow
def test_a_record_gets_the_returns_of_its_runs_and_keeps_their_cost(toy):
    line = "python -m benchmarks.compare --algos 'toy.py --x 3' --seeds 2 --evaluations 2"
    status, (record,) = remake({"command": line, "old": 1})
    assert status == 0 and record["command"] == line and "old" not in record
    assert record["entries"][0]["returns_by_seed"] == {"101": 100.101, "102": 100.102}
    assert record["entries"][0]["evaluations_by_seed"]["102"] == [100.102] * 2
    assert record["cpu_seconds"] > 0 and 50 < record["peak_mb"] < 10_000
    assert remake(record | {"cpu_seconds": 5000}) == (0, [record | {"cpu_seconds": 5000}])


def test_a_command_of_another_program_is_refused_before_any_runs():
    records = [{"command": "python -m benchmarks.compare"}, {"command": "python ppo.py"}]
    assert remake(*records) == (2, records) and not Path("results").exists()


@pytest.mark.slow
@pytest.mark.posix
def test_it_works_under_the_installed_name(toy, monkeypatch):
    Path("site").mkdir()
    Path("site/onefile_rl").symlink_to(ROOT)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    line = "python -m benchmarks.compare --algos toy.py --seeds 1"
    Path("figures.json").write_text(json.dumps([{"command": line}]))
    words = [sys.executable, "-m", "onefile_rl.benchmarks.remake", "figures.json"]
    subprocess.run(words, check=True)
    assert list(read_json("figures.json")[0]["entries"][0]["returns_by_seed"]) == ["101"]
