"""A results file is made anew from the commands that it records."""

import json
from pathlib import Path

import pytest
from stand_ins import write_toy

from benchmarks import remake as command


def remake(*commands):
    Path("figures.json").write_text(json.dumps([{"command": x, "old": 1} for x in commands]))
    status = command.main(["figures.json"])
    return status, json.loads(Path("figures.json").read_text())


@pytest.mark.slow
def test_a_record_gets_the_returns_of_its_runs():
    line = "python -m benchmarks.compare --algos 'ppo --num-envs 2' --seeds 2"
    line += " --total-timesteps 256 --evaluations 2 --eval-episodes 3"
    status, (record,) = remake(line)
    assert status == 0 and record["command"] == line and "old" not in record
    results = sorted(Path("results/remake").rglob("result.json"))
    first, second = (json.loads(path.read_text())["eval_return_mean"] for path in results)
    assert record["entries"][0]["returns_by_seed"] == {"101": first, "102": second}
    assert record["cpu_seconds"] > 0 and 100 < record["peak_mb"] < 10_000
    curves = record["entries"][0]["evaluations_by_seed"]
    assert len(curves["101"]) == 2 and (curves["101"][-1], curves["102"][-1]) == (first, second)


def test_a_command_of_another_program_is_refused_before_any_runs(capsys):
    status, records = remake("python -m benchmarks.compare", "python ppo.py")
    assert status == 2 and "python ppo.py starts with none of" in capsys.readouterr().err
    assert all("old" in record for record in records) and not Path("results").exists()


@pytest.mark.slow
def test_remaking_a_file_twice_keeps_the_cost_of_its_runs():
    write_toy()
    _, (record,) = remake("python -m benchmarks.compare --algos toy.py --seeds 1 --evaluations 2")
    Path("figures.json").write_text(json.dumps([record | {"cpu_seconds": 5000}]))
    assert command.main(["figures.json"]) == 0
    assert json.loads(Path("figures.json").read_text()) == [record | {"cpu_seconds": 5000}]
