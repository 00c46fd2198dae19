"""The measures of speed give the right figures. No test here depends on a time."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from scripts import ROOT, python, read_json

from benchmarks import peers
from benchmarks.base.script import import_script
from benchmarks.speed import peer_runs
from benchmarks.speed.peer_settings import measures

linux = pytest.mark.skipif(sys.platform != "linux", reason="peers needs Linux")


def test_ratios_are_taken_within_each_round():
    runs = {"ours": [40, 10, 90], "SB3": [10, 5, 30]}
    keys = ("rate", "seconds", "solved", "peak_mb", "score")
    runs = {name: [dict.fromkeys(keys, x) for x in own] for name, own in runs.items()}
    assert peers.summary_rows("ppo-work", runs)[1][3] == "3.00"
    assert peers.summary_rows("ppo-race", runs)[1][3] == "0.33"


def test_equal_work_gives_both_sides_one_rule_and_keeps_our_scaling_on():
    measure = measures()["dqn-work"]
    args, peer = import_script("dqn").Args(**measure.contenders["ours"]), measure.contenders["SB3"]
    assert args.normalize_obs and args.scale_rewards and not args.layer_norm
    assert (args.n_step, args.gamma) == (peer["n_steps"], peer["gamma"])
    assert args.target_network_frequency == peer["target_update_interval"]
    assert args.anneal_lr and peer["learning_rate"] == [args.learning_rate]


@pytest.mark.slow
@linux
def test_ours_can_run_alone_and_the_default_file_never_replaces_the_users(monkeypatch):
    measure = measures()["dqn-work"]
    measure.contenders["ours"] |= {"total_timesteps": 600, "learning_starts": 500}
    monkeypatch.setattr(peers, "measures", lambda: {"brief": measure})
    flags, path = ["--alone", "--measures", "brief", "--rounds", "1"], Path("results/peers.json")
    assert peers.main(flags) == 0
    (figures,) = read_json(path)["brief"]["ours"]
    assert figures["rate"] > 0 and figures["peak_mb"] > 50 and 8 <= figures["score"] <= 500
    path.write_text("my own notes")
    assert peers.main(flags) == 2 and path.read_text() == "my own notes"


def race(run, capsys, goal, **settings):
    """The figures of a race of 96 steps on CartPole, with an evaluation after each 32."""
    task = measures()["ppo-race"]._replace(goal=goal, eval_every=32, episodes=1)._asdict()
    task["settings"] = {"total_timesteps": 96, "num_envs": 2, **settings}
    with pytest.raises(SystemExit):
        run(SimpleNamespace(**task, library=peers.SB3, seed=1, started=0))
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@linux
@pytest.mark.parametrize(("goal", "solved"), [(1, True), (475, False)])
def test_our_race_stops_at_the_goal_or_the_budget(goal, solved, capsys):
    figures = race(peer_runs.run_ours, capsys, goal, num_steps=16)
    assert figures["solved"] == solved and (figures["steps"] >= 96) != solved


@pytest.mark.slow
@linux
def test_a_peer_is_judged_after_its_update_on_a_clock_without_evaluations(monkeypatch, capsys):
    pytest.importorskip(peers.SB3)
    updates, play = [], peer_runs.evaluate_peer

    def evaluate(model, task):
        assert 8 <= play(model, task) <= 500
        updates.append(model._n_updates)
        return len(updates)

    monkeypatch.setattr(peer_runs, "evaluate_peer", evaluate)
    clock = dict.fromkeys(["time", "perf_counter"], lambda: 100 * len(updates))
    monkeypatch.setattr(peer_runs, "time", SimpleNamespace(**clock))
    figures = race(peer_runs.run_peer, capsys, 3, n_steps=16, n_epochs=1)
    assert updates == [1, 2, 3] and figures["solved"]
    assert (figures["seconds"], figures["train_seconds"]) == (300, 0)


@pytest.mark.slow
def test_the_throughput_tests_print_and_save_the_same_figures(tmp_path, monkeypatch):
    pytest.importorskip("pytest_benchmark")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # under which nothing is timed
    flags = ["-k", "vectors-bc or test_run", "--benchmark-max-time", "0.01", "--algos", "vpg"]
    flags += ["--total-timesteps", "3000", "--out", tmp_path / "out.json"]
    printed = python("-m", "pytest", "benchmarks", "-q", *flags, cwd=ROOT).stdout
    saved = read_json("out.json")
    update, run, *parts = saved["cases"][:5]
    assert saved["processor"] in printed
    assert f"bc update | vectors | 64 | {update['cpu']:,.0f} |" in " ".join(printed.split())
    assert ("no GPU" in printed) == (saved["gpu"] is None)
    assert 0.5 < sum(run["cpu"] / part["cpu"] for part in parts) < 1
