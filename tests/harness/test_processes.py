"""Each run starts as if it were alone, and stops with its harness, here or on a cluster."""

import json
import shutil
import signal
import threading
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from scripts import ROOT, alive, log_rows, refusal, wait_until
from stand_ins import (
    COMPARE_TOY,
    QUICK,
    TINY,
    entries,
    held,
    outcomes,
    planned,
    start,
    start_cluster,
    toy_line,
    write_toy,
)

from benchmarks import compare
from benchmarks.running import launch, process, runner
from benchmarks.running.cluster import pack


@pytest.fixture(autouse=True)
def toy(sandbox):
    write_toy()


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


@pytest.mark.posix
@pytest.mark.parametrize("fork", {False, runner.CAN_FORK})
def test_each_run_has_a_process_of_its_own_with_nothing_waiting_on_its_input(fork, monkeypatch):
    monkeypatch.setattr(runner, "CAN_FORK", fork)
    Path("probe.py").write_text(PROBE + "import gymnasium")  # which loads numpy.random
    jobs, _ = planned(algos=("probe.py",), seeds=2)
    with runner.Runner(1) as local:
        local.run_all(jobs)
    first, second = (json.loads((job.folder / "output.txt").read_text()) for job in jobs)
    for name in ("pid", "draw"):
        assert first.pop(name) != second.pop(name)
    assert first.pop("warm") == second.pop("warm") == fork
    assert all(first.values()) and first == second


@pytest.mark.parametrize(("name", "needed"), [("ppo.py", False), ("minimal/ppo.py", True)])
def test_torchs_compiler_is_imported_ahead_only_where_it_is_needed(name, needed, monkeypatch):
    imported = []
    monkeypatch.setattr(launch, "importlib", SimpleNamespace(import_module=imported.append))
    monkeypatch.setattr(launch.gc, "freeze", lambda: None)
    launch.import_ahead((ROOT / name).read_bytes())
    assert "torch" in imported and ("torch._dynamo" in imported) == needed


def test_a_run_past_its_time_limit_is_stopped():
    Path("slow.py").write_text("import time; time.sleep(60)")
    assert compare.main(["--algos", "slow.py", *TINY, "--seeds", "1", "--time-limit", "0.3"]) == 1
    assert entries()[0]["runs"][0]["status"] == "timed out"


def stalled():
    """The process ids of the runs that have stalled, each with its parent's."""
    return [tuple(map(int, path.stem.split("-"))) for path in Path().glob("*.pid")]


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_comparison_leaves_no_process_and_goes_on(my_env, name):
    number = signal.Signals[name]
    line = ["--algos", f"ppo {QUICK}", *my_env, *TINY]
    assert compare.main([*line, "--seeds", "1"]) == 0
    (kept,) = Path("out").rglob("result.json")
    written = kept.stat().st_mtime_ns

    Path("hold").touch()
    with ExitStack() as stack:
        harness = start(stack, "benchmarks.compare", *line, "--seeds", "2")
        wait_until(stalled)
        harness.send_signal(number)
        assert harness.wait(60) == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not alive(stalled()[0][0]))
    (run,) = Path("out").glob("runs/*/*/seed102-*/run")
    rows = log_rows(run)
    assert rows and not (run / "result.json").exists()

    Path("hold").unlink()
    assert compare.main([*line, "--seeds", "2"]) == 0
    assert log_rows(run)[: len(rows)] == rows and kept.stat().st_mtime_ns == written
    assert entries()[0]["seeds"] == 2 and entries()[0]["threshold"] == 25


def test_a_signal_that_lands_on_another_thread_stops_the_runs():
    Path("slow.py").write_text("import pathlib, time; pathlib.Path('up').touch(); time.sleep(20)")

    def interrupt():
        wait_until(Path("up").exists)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=interrupt).start()
    assert compare.main(["--algos", "slow.py", *TINY, "--seeds", "1"]) == 143
    assert "unfinished" in next(Path("out").rglob("outcome.json")).read_text()


def interrupt_once(condition):
    def interrupt():
        wait_until(condition)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()


@pytest.mark.posix
def test_a_run_that_will_not_stop_is_killed_with_its_children(monkeypatch):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.1)
    Path("deaf.py").write_text(
        "import os, pathlib, signal, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "os.fork()\n"
        "pathlib.Path(f'{os.getpid()}.pid').touch()\n"
        "time.sleep(600)\n"
    )
    interrupt_once(lambda: len(held()) == 2)
    assert compare.main(toy_line("deaf.py")) == 130
    wait_until(lambda: not any(map(alive, held())))


def test_a_folder_in_use_is_refused_and_left_alone(capsys):
    Path("hold").touch()
    first = threading.Thread(target=compare.main, args=[COMPARE_TOY])
    first.start()
    try:
        wait_until(held)
        before = pack(Path("out"))
        assert "in use" in refusal(compare, capsys, *COMPARE_TOY, "--time-limit", 1)
        assert pack(Path("out")) == before
    finally:
        Path("hold").unlink()
        first.join()
    assert [x["status"] for x in outcomes()] == ["finished"]


@pytest.mark.slow
@pytest.mark.posix
def test_a_folder_is_in_use_until_the_run_of_a_killed_harness_has_saved(capsys):
    slow_to_save = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    Path("toy.py").write_text(slow_to_save + Path("toy.py").read_text())
    Path("hold").touch()
    try:
        with ExitStack() as stack:
            start(stack, "benchmarks.compare", *COMPARE_TOY)
            wait_until(held)
        before = pack(Path("out"))
        assert "yet to stop" in refusal(compare, capsys, *COMPARE_TOY, "--time-limit", 1)
        assert pack(Path("out")) == before
    finally:
        Path("hold").unlink()
    wait_until(lambda: not alive(*held()))
    assert compare.main(COMPARE_TOY) == 0


@pytest.mark.slow
@pytest.mark.posix
def test_a_cluster_that_loses_a_worker_gives_the_local_returns(my_env):
    pytest.importorskip("distributed")
    shutil.copy(ROOT / "ppo.py", "mine.py")
    line = ["--algos", f"mine.py {QUICK}", *my_env, *TINY, "--seeds", "2"]
    assert compare.main([*line, "--out", "local"]) == 0

    Path("hold").touch()
    with ExitStack() as stack:
        address, _, workers = start_cluster(stack, workers=2)
        harness = start(stack, "benchmarks.compare", *line, "--scheduler", address)
        wait_until(stalled)
        run, parent = stalled()[0]
        next(worker for worker in workers if worker.pid == parent).kill()
        Path("hold").unlink()
        assert harness.wait(120) == 0
    wait_until(lambda: not alive(run))
    local, remote = (entries(out)[0] for out in ("local", "out"))
    assert [x["return"] for x in remote["runs"]] == [x["return"] for x in local["runs"]]
    assert remote["curve"]["return"] == local["curve"]["return"]
    assert len(list(Path("out").rglob("policy.pt"))) == 2


@pytest.mark.slow
@pytest.mark.posix
def test_a_cluster_run_stops_with_its_harness_or_scheduler_and_can_go_on():
    pytest.importorskip("distributed")
    Path("hold").touch()
    interrupt_once(held)
    assert compare.main(COMPARE_TOY) == 130
    (checkpoint,) = Path("out").rglob("checkpoint.pt")

    def next_run():
        known = set(held())
        wait_until(lambda: set(held()) - known)
        return (set(held()) - known).pop()

    with ExitStack() as stack:
        address, scheduler, (worker,) = start_cluster(stack, workers=1)
        harness = start(stack, "benchmarks.compare", *COMPARE_TOY, "--scheduler", address)
        run = next_run()
        harness.kill()
        wait_until(lambda: not alive(run))
        assert worker.poll() is None

        threading.Thread(target=lambda: next_run() and scheduler.kill()).start()
        assert compare.main([*COMPARE_TOY, "--scheduler", address]) == 1
        wait_until(lambda: not any(map(alive, held())))
    assert outcomes() == [{"status": "unfinished", "reason": "the scheduler was lost"}]
    assert checkpoint.exists()

    Path("hold").unlink()
    Path("resumed").unlink()
    assert compare.main(COMPARE_TOY) == 0
    assert Path("resumed").exists()


@pytest.mark.slow
def test_a_run_that_ended_after_its_harness_was_killed_is_kept():
    assert compare.main(COMPARE_TOY) == 0
    (result,) = Path("out").rglob("result.json")
    written = result.stat().st_mtime_ns
    (result.parent.parent / "outcome.json").unlink()
    assert compare.main(COMPARE_TOY) == 0
    assert result.stat().st_mtime_ns == written
