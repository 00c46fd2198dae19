"""The commands that measure speed give the right figures. No test here depends on a time."""

import sys

import pytest

from benchmarks import peers, shares


def test_ratios_are_taken_within_each_round():
    def runs(*rates):
        return [{"rate": rate, "peak_mb": 100, "score": 9} for rate in rates]

    rows = peers.summary_rows("ppo-work", {"ours": runs(40, 10, 90), "SB3": runs(10, 5, 30)})
    assert [row[2:4] for row in rows] == [["40 steps/s", "-"], ["10 steps/s", "3.00"]]


@pytest.mark.skipif(sys.platform != "linux", reason="peers needs Linux")
@pytest.mark.parametrize("name", ["ours", "SB3"])
def test_a_measurement_runs_in_its_own_process(name):
    pytest.importorskip("stable_baselines3")
    result = peers.run_once("dqn-work", name, peers.dqn_work(600, 8, 10, 50, [8])[name], seed=1)
    assert result["rate"] > 0 and result["peak_mb"] > 50 and 8 <= result["score"] <= 500


def test_shares_cover_each_part_of_the_loop(capsys):
    assert shares.main(["--algos", "dqn", "vpg", "--total-timesteps", "3000"]) == 0
    for line in capsys.readouterr().out.splitlines()[2:]:
        percents = [int(cell.strip(" %")) for cell in line.split("|")[3:7]]
        assert min(percents) >= 0 and abs(sum(percents) - 100) <= 2 and percents[2] > 0
