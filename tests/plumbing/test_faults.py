"""Signals, full disks and broken envs, with real processes."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest
from scripts import (
    ALL,
    LEARNERS,
    Q_LEARNERS,
    ROOT,
    alive,
    log_rows,
    over,
    read,
    refusal,
    small,
    wait_until,
    words,
)

ENDLESS = {"total_timesteps": 10**6, "epochs": 10**5, "eval_every": 400, "run_dir": "run"}


@contextmanager
def running(script, *line):
    """A script in its own process group, which is killed at the end if it still runs."""
    command = [sys.executable, ROOT / f"{script.ALGORITHM}.py", *line]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_rows(process, more):
    def count():
        path = Path("run/metrics.jsonl")
        return path.read_bytes().count(b"\n") if path.exists() else 0

    goal = count() + more
    wait_until(lambda: process.poll() is not None or count() >= goal)
    assert process.poll() is None, process.stdout.read()


def assert_one_unbroken_log(script):
    rows = log_rows("run")
    for a, b in pairwise(rows):
        assert a["step"] < b["step"] and a["seconds"] <= b["seconds"]
        if script.ALGORITHM != "bc":
            assert a["learning_rate"] > b["learning_rate"] and a["episodes"] <= b["episodes"]
            assert a.get("epsilon", 0) >= b.get("epsilon", 0)
    return rows


def resume_briefly(script):
    """Resume in this process, and stop by a real Ctrl-C after two more rows."""
    rows = []

    def on_log(row):
        rows.append(row)
        if len(rows) == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        script.train(script.Args(resume="run"), on_log=on_log)
    assert assert_one_unbroken_log(script)[-2:] == rows
    return rows


@over(ALL)
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_resume_goes_on(script, quick, number, status, capsys):
    mode = "async" if number == signal.SIGINT else "auto"  # a terminal signals the workers too
    args = quick(vector_mode=mode, buffer_size=10**5, **ENDLESS)  # a full replay would not grow
    with running(script, *words(args)) as process:
        wait_for_rows(process, 2)
        assert "in use" in refusal(script, capsys, "--resume", "run")
        os.killpg(process.pid, number)
        output = process.communicate(timeout=60)[0]
    assert process.returncode == status and "--resume run" in output and "Traceback" not in output
    before, rows = read("run/checkpoint.pt"), log_rows("run")
    assert before["steps"] >= rows[-1]["step"]

    assert resume_briefly(script)[0]["step"] > before["steps"]
    after = read("run/checkpoint.pt")
    assert log_rows("run")[: len(rows)] == rows
    assert after["parts"]["optimizer"]["steps"] > before["parts"]["optimizer"]["steps"]
    if script.ALGORITHM in Q_LEARNERS:
        assert after["parts"]["replay"]["real"].sum() > before["parts"]["replay"]["real"].sum()


@over(ALL)
def test_a_killed_run_resumes_from_its_last_checkpoint(script, quick):
    with running(script, *words(quick(checkpoint_seconds=0.01, **ENDLESS))) as process:
        wait_for_rows(process, 2)
        process.kill()
    with open("run/metrics.jsonl", "a") as log:
        log.write('{"step": 999999999, "seconds": 1}\n{"step": 1, "sec')  # unsaved, and torn
    saved = read("run/checkpoint.pt")["steps"]
    assert 0 < saved < resume_briefly(script)[0]["step"]


@over(ALL)
def test_a_full_disk_spares_the_last_checkpoint(script, quick, capsys):
    resource = pytest.importorskip("resource")
    script.train(quick(run_dir="run", hidden_sizes=(256, 256)))
    good = {name: Path("run", name).read_bytes() for name in ("checkpoint.pt", "policy.pt")}
    longer = ["--epochs", "4"] if script.ALGORITHM == "bc" else ["--total-timesteps", "400"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))  # writes past this size fail
    try:
        status = script.main(["--resume", "run", *longer])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "File too large" in capsys.readouterr().err
    assert good == {name: Path("run", name).read_bytes() for name in good}
    assert not list(Path("run").glob("*.tmp"))
    assert script.main(["--resume", "run", *longer]) == 0
    steps = [row["step"] for row in log_rows("run")]
    assert steps == sorted(set(steps))


def faulty(script, fault, **flags):
    env = {"env_id": "toy_envs:Faulty-v0", "env_kwargs": {"fault": fault}}
    return small(script, run_dir="run", checkpoint_seconds=0, **env, **flags)


@over(LEARNERS)
@pytest.mark.parametrize("fault", ["reward", "observation"])
def test_nan_from_the_env_stops_the_run(script, fault, capsys):
    assert script.main(words(faulty(script, fault))) == 1
    assert f"{fault} at step 120" in capsys.readouterr().err
    assert 0 < read("run/checkpoint.pt")["steps"] < 120
    assert script.load_policy("run/policy.pt")([0]) in (0, 1)


@over(ALL)
def test_a_nan_loss_stops_the_run(script, quick, capsys):
    args = quick(run_dir="run", learning_rate=1e30, max_grad_norm=0, layer_norm=False)
    assert script.main(words(args)) == 1
    assert "loss is NaN or infinite at step" in capsys.readouterr().err
    assert all(x.isfinite().all() for x in read("run/checkpoint.pt")["weights"].values())


@over(LEARNERS)
@pytest.mark.parametrize(
    ("fault", "mode", "error", "cause"),
    [
        ("raise", "sync", ValueError, "the simulator broke"),
        ("raise", "async", ValueError, "the simulator broke"),
        ("die", "async", RuntimeError, "worker process died"),
    ],
)
def test_a_broken_env_ends_the_run_and_leaves_no_process(script, fault, mode, error, cause):
    with pytest.raises(error, match=cause) as caught:
        script.train(faulty(script, fault, vector_mode=mode))
    assert not isinstance(caught.value, script.InputError)  # which would hide the traceback
    workers = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    assert len(workers) == (4 if mode == "async" else 0)  # two each to train and to evaluate
    assert not any(map(alive, workers))
