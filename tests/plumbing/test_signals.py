"""Signals, closed terminals and broken pipes lose no work."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import pytest
from awkward_envs import LENGTH, PAID, brief
from processes import started
from scripts import (
    EACH_FAMILY,
    EACH_LOOP,
    EACH_RUN,
    Q_LEARNERS,
    ROOT,
    assert_saved_up_to_the_log,
    log_rows,
    over,
    read,
    refusal,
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


@pytest.mark.slow
@pytest.mark.posix
@over(EACH_FAMILY)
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


@pytest.mark.slow
@pytest.mark.posix
@over(EACH_RUN)
def test_a_killed_run_resumes_from_its_last_checkpoint(script, quick):
    with running(script, *words(quick(checkpoint_seconds=0.01, **ENDLESS))) as process:
        wait_for_rows(process, 2)
        process.kill()
    with open("run/metrics.jsonl", "a") as log:
        log.write('{"step": 999999999, "seconds": 1}\n{"step": 1, "sec')  # unsaved, and torn
    saved = read("run/checkpoint.pt")["steps"]
    assert 0 < saved < resume_briefly(script)[0]["step"]


@over(EACH_RUN)
def test_the_first_ctrl_c_waits_and_the_second_does_not(script, quick):
    outlived = []

    def press_twice(row):
        for press in (1, 2):
            signal.raise_signal(signal.SIGINT)
            outlived.append(press)

    with pytest.raises(KeyboardInterrupt):
        script.train(quick(), on_log=press_twice)
    assert outlived == [1]


@contextmanager
def on_hangup(handler):
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


def hang_up(row):
    signal.raise_signal(signal.SIGHUP)


@pytest.mark.posix
@over(EACH_LOOP)
def test_a_hangup_saves(script):
    def earlier_handler(number, frame):
        pytest.fail("the run did not take the signal")

    with on_hangup(earlier_handler):
        with pytest.raises(SystemExit, match="129"):
            script.train(brief(script, **PAID), on_log=hang_up)
        assert signal.getsignal(signal.SIGHUP) is earlier_handler
    assert_saved_up_to_the_log()


@pytest.mark.posix
@over(EACH_RUN)
def test_under_nohup_a_hangup_is_ignored(script):
    with on_hangup(signal.SIG_IGN):
        assert script.train(brief(script, **PAID), on_log=hang_up).eval_returns == [LENGTH] * 2


@pytest.mark.slow
@pytest.mark.posix
@over(EACH_RUN)
def test_closing_the_terminal_saves(script):
    args = brief(script, vector_mode="async", total_timesteps=10**6, epochs=10**5, **PAID)
    line = words(args) + ([] if script.ALGORITHM == "bc" else ["--eval-every", "100"])
    window, terminal = os.openpty()
    log = Path("run/metrics.jsonl")
    with started(ROOT / f"{script.ALGORITHM}.py", *line, stdout=terminal, stderr=terminal) as run:
        os.close(terminal)
        wait_until(lambda: run.poll() is not None or (log.exists() and log.stat().st_size))
        run.send_signal(signal.SIGSTOP)  # so that both of the next two happen at once
        os.close(window)
        os.killpg(run.pid, signal.SIGHUP)
        run.send_signal(signal.SIGCONT)
        assert run.wait(60) == 129
    assert_saved_up_to_the_log()


@contextmanager
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with suppress(BrokenPipeError), open(writer, "w") as stream:
        yield stream


@pytest.mark.posix
@over(EACH_RUN)
@pytest.mark.parametrize("closed", [True, False], ids=["closed", "broken"])
def test_training_needs_no_standard_output(script, closed, monkeypatch):
    monkeypatch.setattr(script.Progress, "due", lambda self: True)
    with broken_pipe() as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None if closed else stream)
        script.train(brief(script, **PAID))
    assert json.loads(Path("run/result.json").read_text())["eval_returns"] == [LENGTH] * 2


@pytest.mark.slow
@pytest.mark.posix
@over(EACH_RUN)
def test_a_command_whose_output_nobody_reads_ends_cleanly(script):
    line = [ROOT / f"{script.ALGORITHM}.py", *words(brief(script, **PAID))]
    with broken_pipe() as pipe, started(*line, stdout=pipe, stderr=subprocess.PIPE) as run:
        errors = run.communicate(timeout=90)[1]
    assert (run.returncode, errors) == (0, b"") and Path("run/result.json").exists()
