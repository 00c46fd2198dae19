"""A results file is made anew from the commands that it records."""

import json
from pathlib import Path

import pytest
from scripts import read_json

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
