"""Runs on a Dask cluster on the loopback address, whose workers see none of the project's files."""

import os
import threading
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import Mock

import pytest
from scripts import alive, read_json, wait_until
from stand_ins import (
    BRIEF,
    COMPARE_TOY,
    ON_MY_ENV,
    edit_toy,
    held,
    interrupt_once,
    outcomes,
    planned,
    results,
    returns,
    set_level,
    start,
    toy_line,
)

from benchmarks import compare, tune
from benchmarks.running.cluster import Cluster

distributed = pytest.importorskip("distributed")
pytestmark = [pytest.mark.slow, pytest.mark.posix, pytest.mark.usefixtures("toy")]


def start_cluster(stack, workers):
    """Gives the flag that names it, its scheduler and its workers."""
    home = Path("elsewhere").resolve()
    home.mkdir()
    bare = {"cwd": home, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    card = home / "scheduler.json"
    line = ["dask", "scheduler", *loopback, "--port", "0", "--scheduler-file", card]
    scheduler = start(stack, *line, **bare)
    wait_until(lambda: card.exists() and card.read_text().strip().endswith("}"))
    address = read_json(card)["address"]
    line = ["dask", "worker", address, *loopback, "--nthreads", "1", "--no-nanny"]
    line += ["--local-directory", home]
    return (
        ["--scheduler", address],
        scheduler,
        [start(stack, *line, **bare) for _ in range(workers)],
    )


def test_a_runs_modules_and_files_travel_and_a_search_runs_there_too():
    pytest.importorskip("optuna")
    Path("knobs.py").write_text("LEVEL = 100")
    set_level("knobs.LEVEL", "import knobs", "a/mine.py")
    Path("a/knobs.py").write_text("LEVEL = 2")
    line = [*toy_line("a/mine.py", "ppo --num-envs 2"), *ON_MY_ENV, "--files", "prize.txt"]
    line += ["--env-kwargs", '{"reach": 1.0}', "--total-timesteps", "64"]
    search = ["--algo", "toy.py", *BRIEF, "--seeds", "1", "--check-seeds", "1", "--search", "x=3,5"]
    with ExitStack() as stack:
        remotely = start_cluster(stack, workers=1)[0]
        assert compare.main([*line, *remotely]) == 0 and returns() == [2, 1]
        assert tune.main([*search, *remotely, "--out", "search"]) == 0
    assert read_json("search/best.json")["flags"] == "--x 3"
    assert len(list(Path("out").rglob("policy.pt"))) == 1
    before = results()
    Path("a/knobs.py").write_text("LEVEL = 30")
    assert compare.main(line) == 0 and returns() == [30, 1]
    assert len(results().items() - before.items()) == 1


def next_run():
    known = set(held())
    wait_until(lambda: set(held()) - known)
    return (set(held()) - known).pop()


def test_a_run_outlives_a_lost_worker_stops_with_its_harness_or_scheduler_and_goes_on():
    edit_toy(
        "    score = args", "    (HOME / 'worker').write_text(str(os.getppid()))\n    score = args"
    )
    Path("hold").touch()
    interrupt_once(held)
    assert compare.main(COMPARE_TOY) == 130
    with ExitStack() as stack:
        remotely, scheduler, workers = start_cluster(stack, workers=2)
        harness = start(stack, "benchmarks.compare", *COMPARE_TOY, *remotely)
        first = next_run()
        next(x for x in workers if x.pid == int(Path("worker").read_text())).kill()
        second = next_run()
        harness.kill()
        wait_until(lambda: not alive(first) and not alive(second))

        threading.Thread(target=lambda: next_run() and scheduler.kill()).start()
        assert compare.main([*COMPARE_TOY, *remotely]) == 1
        wait_until(lambda: not any(map(alive, held())))
    assert outcomes() == [{"status": "unfinished", "reason": "the scheduler was lost"}]
    for name in ("hold", "resumed"):
        Path(name).unlink()
    assert compare.main(COMPARE_TOY) == 0 and Path("resumed").exists()


def test_a_run_under_which_the_workers_die_is_unfinished():
    cluster = Mock(call=Mock(side_effect=distributed.KilledWorker("a run", None, 3)))
    (job,) = planned(algos=("toy.py",), out=Path("out"))
    job.prepare()
    Cluster.execute(cluster, job, None, lambda: False)
    assert [(x["status"], "killed" in x["reason"]) for x in outcomes()] == [("unfinished", True)]
