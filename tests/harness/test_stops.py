"""A stop from outside, as a scheduler or a limit makes it, fails no run and loses no work."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest
from processes import started
from scripts import alive, read, refusal, wait_until
from stand_ins import BRIEF, held, outcomes, planned, toy_line, write_toy

from benchmarks import compare, tune
from benchmarks.running.cluster import Cluster

pytestmark = pytest.mark.posix


@pytest.fixture(autouse=True)
def toy(sandbox):
    write_toy()


def family(pid):
    """This process and all that descend from it."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], text=True)
    pairs = [tuple(map(int, line.split())) for line in table.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found


def signal_all(process, number, shuffle=lambda pids: None):
    pids = family(process.pid)
    shuffle(pids)
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
    process.wait(90)
    wait_until(lambda: not any(map(alive, pids)))


SLOW_TO_SAVE = """
import pathlib, signal, sys, time
def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(0.5)
    pathlib.Path("saved").touch()
    sys.exit(143)
signal.signal(signal.SIGTERM, save)
"""


@pytest.mark.slow
def test_a_run_has_time_to_save_when_every_process_gets_sigterm():
    Path("toy.py").write_text(SLOW_TO_SAVE + Path("toy.py").read_text())
    Path("hold").touch()
    with started("-m", "benchmarks.compare", *toy_line("toy.py")) as harness:
        wait_until(held)
        signal_all(harness, signal.SIGTERM)
    assert harness.returncode == 143 and Path("saved").exists()
    assert [x["status"] for x in outcomes()] == ["unfinished"]


# As torch.save does, it hides the system's error behind one of its own.
OVER_THE_LIMIT = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    open("large", "wb", buffering=0).writelines([bytes(5000)] * 2)
except OSError:
    raise RuntimeError("unexpected position") from None
"""


@pytest.mark.parametrize(
    ("code", "status", "reason"),
    [
        ("import signal; signal.raise_signal(signal.SIGTERM)", "unfinished", "SIGTERM"),
        ("import signal; signal.raise_signal(signal.SIGKILL)", "unfinished", "killed"),
        ("raise SystemExit(143)", "unfinished", "SIGTERM"),
        (OVER_THE_LIMIT, "unfinished", "size limit"),
        ("raise SystemExit(3)", "failed", "exit 3"),
    ],
    ids=["terminated", "killed", "saved", "too large", "its own fault"],
)
def test_only_a_runs_own_fault_fails_it(code, status, reason):
    Path("ends.py").write_text(code)
    assert compare.main(toy_line("ends.py")) == 1
    (outcome,) = outcomes()
    assert outcome["status"] == status and reason in outcome["reason"]


@pytest.mark.slow
def test_a_run_whose_workers_died_is_unfinished():
    distributed = pytest.importorskip("distributed")
    cluster = Mock(call=Mock(side_effect=distributed.KilledWorker("a run", None, 3)))
    (job,), _ = planned(algos=("toy.py",), seeds=1, out=Path("out"))
    job.prepare()
    Cluster.execute(cluster, job, None, lambda: False)
    assert [(x["status"], "killed" in x["reason"]) for x in outcomes()] == [("unfinished", True)]


def signal_the_best_trial(name):
    """Makes the toy's run with x = 3 get a signal, for as long as the file `signal` exists."""
    stop = f"    if args.x == 3 and (HOME / 'signal').exists():\n        os.kill(0, {name.value})\n"
    source = Path("toy.py").read_text()
    Path("toy.py").write_text(source.replace("    if args.crash:\n", f"{stop}    if args.crash:\n"))
    Path("signal").touch()
    return ["--algo", "toy.py", *BRIEF, "--seeds", "1", "--check-seeds", "1", "--search", "x=3"]


@pytest.mark.slow
def test_a_trial_that_was_stopped_from_outside_can_still_win(capsys):
    pytest.importorskip("optuna")
    line = signal_the_best_trial(signal.SIGTERM)
    assert "cut short" in refusal(tune, capsys, *line)
    Path("signal").unlink()
    assert tune.main(line) == 0
    assert json.loads(Path("out/best.json").read_text())["flags"] == "--x 3"


@pytest.mark.slow
def test_a_trial_that_is_killed_every_time_does_not_block_the_search(capsys):
    pytest.importorskip("optuna")
    line = signal_the_best_trial(signal.SIGKILL)
    assert [tune.main(line) for _ in range(3)] == [2, 2, 0]
    assert "trial 1: failed: it was killed" in capsys.readouterr().out


# It takes its time without using the processor.
SLEEPY = """
import time
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Sleepy(CartPoleEnv):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)

gym.register("Sleepy-v0", Sleepy, max_episode_steps=40)
"""
SHARED = ["--env-ids", "sleepy:Sleepy-v0", "--total-timesteps", 640, "--evaluations", 2]
SHARED += ["--eval-episodes", 2, "--workers", 2, "--out", "out"]
PPO = "ppo --num-envs 2 --num-steps 16 --update-epochs 1"
COMPARISON = ["benchmarks.compare", *SHARED, "--algos", PPO, "dqn --num-envs 2"]
SEARCH = ["benchmarks.tune", *SHARED, "--algo", PPO, "--search", "learning-rate=1e-3:3e-2:log"]


def logs():
    return {path: path.stat().st_mtime_ns for path in Path("out").rglob("metrics.jsonl")}


def assert_nothing_failed():
    for path in Path("out").rglob("outcome.json"):
        assert "failed" not in path.read_text(), path
    assert not list(Path("out").rglob("seed*.*"))  # no run was moved aside
    for path in Path("out").glob("study.log"):
        assert "fault" not in path.read_text().replace("default", "")


def assert_saved(log):
    steps = [json.loads(line)["step"] for line in log.read_text().splitlines()]
    assert read(log.with_name("checkpoint.pt"))["state"]["steps"] >= max(steps, default=0), log


def stop_once(line, number, rng, early):
    """Start the command and stop it: early in its start, or else once a run has logged."""
    before = logs()
    with started("-m", *line, stdout=subprocess.DEVNULL) as harness:
        wait_until(lambda: early or logs() != before or harness.poll() is not None)
        time.sleep(rng.uniform(0, 6 if early else 2))
        assert harness.poll() is None, "the command ended before its stop"
        signal_all(harness, number, rng.shuffle)
    assert_nothing_failed()
    if number == signal.SIGTERM:
        for log, _ in logs().items() - before.items():
            assert_saved(log)


def survive(line, stops):
    Path("sleepy.py").write_text(SLEEPY)
    rng = random.Random(0)
    for i in range(stops):
        stop_once(line, (signal.SIGTERM, signal.SIGKILL)[i % 2], rng, early=i % 5 == 4)
    subprocess.run([sys.executable, "-m", *map(str, line)], check=True, timeout=600)
    assert_nothing_failed()


STOPS = int(os.environ.get("STOPS", 2))  # a longer trial: STOPS=20 pytest -m slow -k random_stops


@pytest.mark.slow
def test_a_comparison_survives_random_stops():
    survive([*COMPARISON, "--seeds", STOPS + 2], STOPS)
    assert [x["status"] for x in outcomes()] == ["finished"] * 2 * (STOPS + 2)


@pytest.mark.slow
def test_a_search_survives_random_stops():
    pytest.importorskip("optuna")
    survive([*SEARCH, "--trials", STOPS + 2, "--seeds", 2, "--check-seeds", 2], STOPS)
    assert json.loads(Path("out/best.json").read_text())["verdict"]
