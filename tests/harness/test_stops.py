"""Each run starts as if it were alone. A stop from outside fails no run and loses no work."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from processes import started
from scripts import alive, read, read_json, refusal, wait_until
from stand_ins import COMPARE_TOY, edit_toy, held, interrupt_once, outcomes, results, start, summary

from benchmarks import compare
from benchmarks.running import process, runner
from benchmarks.running.cluster import pack

pytestmark = [pytest.mark.posix, pytest.mark.usefixtures("toy")]

PROBE = """
import sys
warm = "numpy" in sys.modules
import atexit, json, os
import numpy as np
seen = {
    "warm": warm,
    "pid": os.getpid(),
    "leads its group": os.getpgrp() == os.getpid(),
    "input is free": os.path.samestat(os.fstat(0), os.stat(os.devnull)),
    "untouched": not hasattr(np, "touched"),
    "draw": np.random.random(),
}
np.touched = True
atexit.register(lambda: print(json.dumps(seen)))
"""


@pytest.mark.parametrize("fork", {False, runner.CAN_FORK})
def test_each_run_has_a_process_of_its_own_with_nothing_waiting_on_its_input(fork, monkeypatch):
    monkeypatch.setattr(runner, "CAN_FORK", fork)
    Path("toy.py").write_text(PROBE + "import gymnasium")  # which loads numpy.random
    compare.main([*COMPARE_TOY, "--seeds", "2"])
    first, second = map(read_json, Path("out").rglob("output.txt"))
    for name in ("pid", "draw"):
        assert first.pop(name) != second.pop(name)
    assert first.pop("warm") == second.pop("warm") == fork
    assert all(first.values()) and first == second


# A forked worker would inherit the mark from its parent, which imports the module first.
SPAWNED_ENV = """
import multiprocessing, os, pathlib
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
IMPORTED_BY = os.getpid()

def make():
    if multiprocessing.parent_process():
        pathlib.Path("spawned" if IMPORTED_BY == os.getpid() else "forked").touch()
    return CartPoleEnv()

gym.register("Spawned-v0", make, max_episode_steps=20)
"""


@pytest.mark.slow
def test_a_run_and_its_async_workers_can_be_spawned(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import multiprocessing.context as c\n"
        "c._default_context._default_context = c._concrete_contexts['spawn']\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)
    monkeypatch.setattr(runner, "CAN_FORK", False)
    Path("my_env.py").write_text(SPAWNED_ENV)
    line = ["--algos", "ppo --vector-mode async --num-envs 1", *COMPARE_TOY[2:]]
    assert compare.main([*line, "--env-ids", "my_env:Spawned-v0", "--total-timesteps", "64"]) == 0
    assert summary("entries")[0]["runs"][0]["steps"] >= 64
    assert Path("spawned").exists() and not Path("forked").exists()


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
        ("import signal; signal.raise_signal(signal.SIGTERM)", "unfinished", "Terminated"),
        ("import signal; signal.raise_signal(signal.SIGKILL)", "unfinished", "killed"),
        ("raise SystemExit(143)", "unfinished", "Terminated"),
        (OVER_THE_LIMIT, "unfinished", "size limit"),
        (f"raise OSError({os.strerror(errno.ENOSPC)!r})", "unfinished", "space"),
        ("raise SystemExit(3)", "failed", "exit 3"),
    ],
    ids=["terminated", "killed", "saved", "too large", "full disk", "its own fault"],
)
def test_only_a_runs_own_fault_fails_it(code, status, reason):
    Path("toy.py").write_text(code)
    assert compare.main(COMPARE_TOY) == 1
    assert [(x["status"], reason in x["reason"]) for x in outcomes()] == [(status, True)]


def test_a_run_that_will_not_stop_is_killed_with_its_children(monkeypatch):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.1)
    edit_toy("import tyro", "import signal, tyro; signal.signal(15, signal.SIG_IGN); os.fork()")
    Path("hold").touch()
    interrupt_once(lambda: len(held()) == 2)
    assert compare.main(COMPARE_TOY) == 130
    wait_until(lambda: not any(map(alive, held())))
    assert [x["status"] for x in outcomes()] == ["unfinished"]


@pytest.mark.slow
def test_a_folder_is_in_use_until_the_run_of_a_killed_harness_has_ended_and_that_is_kept(capsys):
    edit_toy("import tyro", "import signal, tyro; signal.signal(15, signal.SIG_IGN)")
    Path("hold").touch()
    try:
        with ExitStack() as stack:
            start(stack, "benchmarks.compare", *COMPARE_TOY)
            wait_until(held)
            assert "in use" in refusal(compare, capsys, *COMPARE_TOY, "--time-limit", 1)
        before = pack(Path("out"))
        assert "yet to stop" in refusal(compare, capsys, *COMPARE_TOY, "--time-limit", 1)
        assert pack(Path("out")) == before
    finally:
        Path("hold").unlink()
    wait_until(lambda: not alive(*held()))
    before = results()
    assert compare.main(COMPARE_TOY) == 0 and results() == before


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
    with started("-m", "benchmarks.compare", *COMPARE_TOY) as harness:
        wait_until(held)
        signal_all(harness, signal.SIGTERM)
    assert harness.returncode == 143 and Path("saved").exists()
    assert [x["status"] for x in outcomes()] == ["unfinished"]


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
STOPS = int(os.environ.get("STOPS", 2))  # a longer trial: STOPS=20 pytest -m slow -k random_stops


def logs():
    return {path: path.read_text() for path in Path("out").rglob("metrics.jsonl")}


def assert_nothing_failed():
    assert not any("failed" in path.read_text() for path in Path("out").rglob("outcome.json"))
    assert not list(Path("out").rglob("seed*.*"))  # no run was moved aside


def survive(*line):
    """Stop all of its processes again and again: mostly once a run has logged, or else early."""
    Path("sleepy.py").write_text(SLEEPY)
    rng, saved, finished = random.Random(0), {}, {}
    for i in range(STOPS):
        number, early, before = (signal.SIGTERM, signal.SIGKILL)[i % 2], i % 5 == 4, logs()
        with started("-m", *line, *SHARED, stdout=subprocess.DEVNULL) as harness:
            wait_until(lambda x=before, early=early: early or logs() != x)
            time.sleep(rng.uniform(0, 6 if early else 2))
            assert harness.poll() is None, "the command ended before its stop"
            signal_all(harness, number, rng.shuffle)
        assert_nothing_failed()
        finished = results() | finished
        for log, text in logs().items() - before.items() if number == signal.SIGTERM else ():
            steps = [json.loads(row)["step"] for row in text.splitlines()]
            assert read(log.with_name("checkpoint.pt"))["state"]["steps"] >= max(steps, default=0)
            saved[log] = text
    subprocess.run([sys.executable, "-m", *map(str, [*line, *SHARED])], check=True, timeout=600)
    assert_nothing_failed()
    assert finished.items() <= results().items()
    assert all(log.read_text().startswith(text) for log, text in saved.items())


@pytest.mark.slow
def test_a_comparison_survives_random_stops():
    survive("benchmarks.compare", "--algos", PPO, "dqn --num-envs 2", "--seeds", STOPS + 1)
    assert [x["status"] for x in outcomes()] == ["finished"] * 2 * (STOPS + 1)


@pytest.mark.slow
def test_a_search_survives_random_stops():
    pytest.importorskip("optuna")
    line = ["--algo", PPO, "--search", "learning-rate=1e-3:3e-2:log", "--trials", STOPS + 1]
    survive("benchmarks.tune", *line, "--seeds", 2, "--check-seeds", 1)
    assert (
        read_json("out/best.json")["verdict"] and '"fault"' not in Path("out/study.log").read_text()
    )
