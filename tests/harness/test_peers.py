"""The commands that measure speed give the right figures. No test here depends on a time."""

import json
import sys
from types import SimpleNamespace

import pytest
from scripts import ROOT, python

from benchmarks import peers, shares
from benchmarks.base.script import import_script
from benchmarks.speed import peer_runs
from benchmarks.speed.peer_settings import dqn_work

linux = pytest.mark.skipif(sys.platform != "linux", reason="peers needs Linux")


def test_ratios_are_taken_within_each_round():
    def runs(*rates):
        return [{"rate": rate, "peak_mb": 100, "score": 9} for rate in rates]

    rows = peers.summary_rows("ppo-work", {"ours": runs(40, 10, 90), "SB3": runs(10, 5, 30)})
    assert [row[2:4] for row in rows] == [["40 steps/s", "-"], ["10 steps/s", "3.00"]]


def test_the_whole_call_has_rows_of_its_own():
    def runs(rate, call_rate):
        return [{"rate": rate, "call_rate": call_rate, "peak_mb": 100, "score": 9}]

    rows = peers.summary_rows("dqn-work", {"ours": runs(40, 30), "SB3": runs(10, 20)})
    assert rows[1][:4] == ["dqn-work", "SB3", "10 steps/s", "4.00"]
    assert rows[3][:4] == ["dqn-work, whole call", "SB3", "20 steps/s", "1.50"]


@pytest.mark.parametrize(
    "measure, ratio", [("ppo-race", "3.00"), ("lander-race", "5.00"), ("picture-race", "5.00")]
)
def test_only_the_long_races_count_training_alone(measure, ratio):
    def runs(seconds, train_seconds):
        rest = {"solved": True, "peak_mb": 100, "score": 9}
        return [{"seconds": seconds, "train_seconds": train_seconds} | rest]

    assert peers.summary_rows(measure, {"ours": runs(4, 2), "SB3": runs(12, 10)})[1][3] == ratio


@pytest.mark.parametrize("measure", ["ppo-work", "dqn-work", "double-dqn-work", "ppo-frames"])
def test_equal_work_keeps_our_scaling_on(measure):
    script = import_script(measure.rsplit("-", 1)[0].replace("-", "_"))
    args = script.Args(**peers.contenders(measure)["ours"])
    assert args.normalize_obs and getattr(args, "scale_rewards", True)
    assert not getattr(args, "layer_norm", False)


def test_both_dqns_get_the_same_rule_at_equal_work():
    ours, peer = map(peers.contenders("dqn-work").get, ("ours", "SB3"))
    assert ours["n_step"] == peer["n_steps"] > 1 and ours["gamma"] == peer["gamma"]
    assert ours["target_network_frequency"] == peer["target_update_interval"]
    assert ours["anneal_lr"] and peer["learning_rate"] == [ours["learning_rate"]]


@linux
def test_each_library_gets_its_task_and_the_processor_is_named(monkeypatch, tmp_path, capsys):
    for package in ("stable_baselines3", "Box2D"):
        pytest.importorskip(package)
    tasks = []

    def run(command, **_):
        tasks.append(json.loads(command[-1]))
        figures = dict.fromkeys(["rate", "train_seconds", "solved", "peak_mb", "score"], 1)
        return SimpleNamespace(returncode=0, stdout=json.dumps(figures))

    monkeypatch.setattr(peers, "subprocess", SimpleNamespace(run=run))
    assert peers.main(["--measures", "double-dqn-work", "lander-race", "--rounds", "1"]) == 0
    assert [task["algorithm"] for task in tasks[:2]] == ["double_dqn", "dqn"]
    assert [task["algorithm"] for task in tasks if task["lander"]] == ["ppo"] * 10
    name = json.loads((tmp_path / "results/peers.json").read_text())["processor"]
    assert name and f"processor: {name}" in capsys.readouterr().out


@linux
def test_the_default_file_never_replaces_one_of_the_users(monkeypatch, tmp_path, capsys):
    pytest.importorskip("stable_baselines3")
    figures = dict.fromkeys(["rate", "peak_mb", "score"], 1)
    monkeypatch.setattr(peers, "run_once", lambda *_: figures)
    flags = ["--measures", "ppo-work"]
    assert peers.main(flags) == peers.main(flags) == 0
    path = tmp_path / "results/peers.json"
    path.write_text("my own notes")
    assert peers.main(flags) == 2 and path.read_text() == "my own notes"
    assert peers.main([*flags, "--out", str(path)]) == 0 and "ppo-work" in path.read_text()


def race(runner, task, capsys):
    with pytest.raises(SystemExit):
        runner({"algorithm": "ppo", "seed": 1, "started": 0, "race": True, "frames": False} | task)
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@linux
@pytest.mark.parametrize("goal, solved", [(-1e4, True), (200, False)])
def test_our_lander_race_stops_at_the_goal_or_the_budget(goal, solved, monkeypatch, capsys):
    pytest.importorskip("Box2D")
    monkeypatch.setattr(peer_runs, "LANDER", peer_runs.LANDER._replace(goal=goal, eval_every=32))
    monkeypatch.setattr(peer_runs, "EVAL_EPISODES", 1)
    settings = {"total_timesteps": 64, "num_envs": 2, "num_steps": 16}
    result = race(peer_runs.run_ours, {"lander": True, "settings": settings}, capsys)
    assert (result["solved"], result["steps"]) == (solved, 32 if solved else 64)
    assert result["score"] % 1  # an episode of CartPole would score a whole number


@linux
def test_a_peer_is_judged_after_its_update_on_a_clock_without_evaluations(monkeypatch, capsys):
    for package in ("stable_baselines3", "Box2D"):
        pytest.importorskip(package)
    clock, updates = [0], []

    def evaluate(model, task, seed):
        env = model.env.envs[0]
        assert (env.spec.id, env.render_mode) == ("LunarLander-v3", None)
        updates.append(model._n_updates)
        clock[0] += 100
        return 200 if len(updates) == 3 else 199

    monkeypatch.setattr(peer_runs, "evaluate_peer", evaluate)
    monkeypatch.setattr(peer_runs, "LANDER", peer_runs.LANDER._replace(eval_every=32))
    timer = SimpleNamespace(time=lambda: clock[0], perf_counter=lambda: clock[0])
    monkeypatch.setattr(peer_runs, "time", timer)
    settings = {"total_timesteps": 96, "num_envs": 2, "n_steps": 16, "n_epochs": 1}
    task = {"library": peers.SB3, "lander": True, "settings": settings}
    result = race(peer_runs.run_peer, task, capsys)
    assert updates == [1, 2, 3] and result["solved"]
    assert (result["seconds"], result["train_seconds"]) == (300, 0)


def test_the_picture_race_gives_the_peer_convolutions_on_the_still_picture(monkeypatch):
    pytest.importorskip("stable_baselines3")
    tasks = []

    def run(command, **_):
        tasks.append(json.loads(command[-1]))
        return SimpleNamespace(returncode=0, stdout="{}")

    monkeypatch.setattr(peers, "subprocess", SimpleNamespace(run=run))
    for name, settings in peers.contenders("picture-race").items():
        peers.run_once("picture-race", name, settings, seed=1)
    ours, peer = tasks
    assert (ours["algorithm"], ours["settings"]) == ("ppo", {})
    assert peer_runs.course(ours) == peer_runs.course(peer)
    assert peer_runs.course(peer)[:2] == ("benchmarks.probe_tasks:Probe/Meadow-v0", 0.9)
    model, _ = peer_runs.build_peer(peer)
    assert type(model.policy.features_extractor).__name__ == "NatureCNN"
    assert 0 < peer_runs.evaluate_peer(model, peer, 1) < 0.5


@pytest.mark.slow
@linux
@pytest.mark.parametrize("name", ["ours", "SB3"])
def test_a_measurement_runs_in_its_own_process(name):
    pytest.importorskip("stable_baselines3")
    result = peers.run_once("dqn-work", name, dqn_work(600, 8, 10, 50, [8])[name], seed=1)
    assert result["rate"] > 0 and result["peak_mb"] > 50 and 8 <= result["score"] <= 500
    assert result["call_rate"] > 0


@pytest.mark.slow
def test_shares_cover_each_part_of_the_loop(capsys):
    assert shares.main(["--algos", "dqn", "vpg", "--total-timesteps", "3000"]) == 0
    for line in capsys.readouterr().out.splitlines()[2:]:
        percents = [int(cell.strip(" %")) for cell in line.split("|")[3:7]]
        assert min(percents) >= 0 and abs(sum(percents) - 100) <= 2 and min(percents[:3]) > 0


@pytest.mark.parametrize("name", ["bc", "minimal/ppo"])
def test_shares_refuse_a_script_that_they_cannot_time(name, capsys):
    assert shares.main(["--algos", name]) == 2
    assert "complete script" in capsys.readouterr().err


@pytest.mark.slow
def test_the_throughput_tests_end_with_one_narrow_table_and_save_it(tmp_path, monkeypatch):
    pytest.importorskip("pytest_benchmark")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # under which nothing is timed
    out = tmp_path / "throughput.json"
    flags = ["-k", "test_update and vectors and (ppo or bc)", "--benchmark-max-time", "0.01"]
    done = python("-m", "pytest", "benchmarks", "-q", *flags, "--out", out, cwd=ROOT)
    lines = done.stdout.splitlines()
    saved = json.loads(out.read_text())
    assert [case["work"] for case in saved["cases"]] == ["ppo update", "bc update"]
    assert saved["processor"] in done.stdout and max(map(len, lines)) <= 80
    row = [cell.strip() for cell in lines[-2].split("|")[1:-1]]
    assert row[:4] == ["bc update", "vectors", "64", f"{saved['cases'][1]['cpu']:,.0f}"]
    assert (row[4] == "no GPU") == (saved["gpu"] is None) and "Median" not in done.stdout
