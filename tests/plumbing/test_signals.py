"""Signals, closed terminals and broken pipes lose no work."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import pytest
from awkward_envs import PAID, WHOLE, Paid, brief, fit
from processes import started
from scripts import (
    ANY,
    EACH_FAMILY,
    EACH_RUN,
    alive,
    assert_saved_up_to_the_log,
    log_rows,
    over,
    read_json,
    refusal,
    saved_steps,
    wait_until,
    words,
)
from toy_envs import Faulty

ENDLESS = {"total_timesteps": 10**5, "epochs": 10**5, "eval_every": 100, "vector_mode": "async"}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


@contextmanager
def training(script, args, **options):
    """A script's process, once it has logged two rows and saved."""

    def under_way():
        saved = Path("run/checkpoint.pt").exists()
        return saved and Path("run/metrics.jsonl").read_bytes().count(b"\n") > 1

    with started(script.__file__, *words(args), **options) as process:
        wait_until(lambda: process.poll() is not None or under_way())
        assert process.poll() is None
        yield process


def resume_briefly(script):
    """Resume in this process, stop by Ctrl-C after two more rows, and give the first of them."""
    rows = []

    def on_log(row):
        rows.append(row)
        if len(rows) == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        script.train(script.Args(resume="run"), on_log=on_log)
    assert log_rows("run")[-2:] == rows
    for a, b in pairwise(log_rows("run")):
        assert a["step"] < b["step"] and a["seconds"] <= b["seconds"]
        assert a.get("episodes", 0) <= b.get("episodes", 0)
        assert all(a.get(name, 0) >= b.get(name, 0) for name in ("learning_rate", "epsilon"))
    return rows[0]


@pytest.mark.slow
@pytest.mark.posix
@over(EACH_FAMILY)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_a_run_and_its_workers_saves_and_resume_goes_on(script, number, capsys):
    with training(script, brief(script, **ENDLESS, **PAID), **PIPES) as process:
        assert "in use" in refusal(script, capsys, "--resume", "run")
        os.killpg(process.pid, number)
        output = process.communicate(timeout=60)[0]
    assert process.returncode == 128 + number
    assert "--resume run" in output and "Traceback" not in output
    assert_saved_up_to_the_log()
    saved, rows = saved_steps(), log_rows("run")
    assert resume_briefly(script)["step"] > saved and log_rows("run")[: len(rows)] == rows


@pytest.mark.slow
@pytest.mark.posix
@over(EACH_RUN)
def test_a_killed_run_leaves_no_worker_and_resumes_from_its_last_checkpoint(script):
    env = {"env_id": "toy_envs:Faulty-v0", "run_dir": "run", "checkpoint_seconds": 0.01}
    with training(script, brief(script, Faulty, **ENDLESS, **env), **PIPES) as process:
        process.kill()
    workers = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    wait_until(lambda: not any(map(alive, workers)))
    assert 0 < saved_steps() < resume_briefly(script)["step"]


@over(EACH_FAMILY)
def test_the_first_ctrl_c_waits_and_the_second_does_not(script):
    outlived = []

    def press_twice(row):
        for press in (1, 2):
            signal.raise_signal(signal.SIGINT)
            outlived.append(press)

    with pytest.raises(KeyboardInterrupt):
        script.train(brief(script, **PAID), on_log=press_twice)
    assert outlived == [1]


@over(EACH_FAMILY)
def test_a_stop_does_not_wait_for_an_evaluation_and_a_resume_repeats_it(script):
    class Interrupted(Paid):
        def reward(self, action):
            if Path("run/checkpoint.pt").exists() and saved_steps() >= 40:
                steps.append(self.t)
                signal.raise_signal(signal.SIGINT)
            return 1.0

    steps = []
    with pytest.raises(KeyboardInterrupt):
        fit(script, Interrupted, run_dir="run")
    assert steps == [0] and not Path("run/result.json").exists()
    result = script.train(script.Args(resume="run"), Paid)
    assert result.eval_returns == WHOLE and log_rows("run")[-1]["step"] == result.steps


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
@over(EACH_FAMILY)
def test_a_hangup_saves(script):
    def earlier_handler(number, frame):
        pytest.fail("the run did not take the signal")

    with on_hangup(earlier_handler):
        with pytest.raises(SystemExit, match="129"):
            script.train(brief(script, **PAID), on_log=hang_up)
        assert signal.getsignal(signal.SIGHUP) is earlier_handler
    assert_saved_up_to_the_log()


@pytest.mark.posix
@over(EACH_FAMILY)
def test_under_nohup_a_hangup_is_ignored(script):
    with on_hangup(signal.SIG_IGN):
        assert script.train(brief(script, **PAID), on_log=hang_up).eval_returns == WHOLE


@pytest.mark.slow
@pytest.mark.posix
@over(EACH_RUN)
def test_closing_the_terminal_saves(script):
    window, terminal = os.openpty()
    args = brief(script, **ENDLESS, **PAID)
    with training(script, args, stdout=terminal, stderr=terminal) as run:
        os.close(terminal)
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
    with broken_pipe() as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None if closed else stream)
        script.train(brief(script, eval_every=16, **PAID))
    assert read_json("run/result.json")["eval_returns"] == WHOLE


@pytest.mark.slow
@pytest.mark.posix
@over(ANY)
def test_a_command_whose_output_nobody_reads_ends_cleanly(script):
    line = [script.__file__, *words(brief(script, **PAID))]
    with broken_pipe() as pipe, started(*line, stdout=pipe, stderr=subprocess.PIPE) as run:
        errors = run.communicate(timeout=90)[1]
    assert (run.returncode, errors) == (0, b"") and Path("run/result.json").exists()
