"""Signals, closed terminals and broken pipes lose no work."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest
from awkward_envs import PAID, WHOLE, Paid, brief, fit
from processes import started
from scripts import (
    ALL,
    EACH_FAMILY,
    EACH_RUN,
    follow_updates,
    log_rows,
    over,
    read,
    refusal,
    saved_steps,
    wait_until,
    words,
)

import dqn
import ppo

ENDLESS = words(brief(ppo, total_timesteps=10**5, eval_every=100, vector_mode="async", **PAID))
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


@contextmanager
def training(*line, **options):
    """A script's process, once it has logged two rows and saved."""

    def under_way():
        saved = Path("run/checkpoint.pt").exists()
        return saved and Path("run/metrics.jsonl").read_bytes().count(b"\n") > 1

    with started(*line, **options) as process:
        wait_until(lambda: process.poll() is not None or under_way())
        assert process.poll() is None
        yield process


def terminated(script, monkeypatch, *line):
    """The checkpoint of a command line that gets SIGTERM in its first update."""
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        follow_updates(script, patch, lambda agent: signal.raise_signal(signal.SIGTERM))
        script.main(list(line))
    return read("run/checkpoint.pt")


def assert_it_goes_on(script, monkeypatch):
    before = read("run/checkpoint.pt")
    rows = [row for row in log_rows("run") if row["step"] <= before["state"]["steps"]]
    after = terminated(script, monkeypatch, "--resume", "run")
    assert after["state"]["steps"] > before["state"]["steps"] > 0
    assert after["args"] == before["args"] | {"resume": "run", "run_dir": None}
    assert log_rows("run")[: len(rows)] == rows
    for a, b in pairwise(log_rows("run")):
        assert a["step"] < b["step"] and a["seconds"] <= b["seconds"]
        assert a.get("episodes", 0) <= b.get("episodes", 0)
        assert all(a.get(name, 0) >= b.get(name, 0) for name in ("learning_rate", "epsilon"))


@over(ALL)
def test_a_default_run_is_terminated_and_resumes_with_no_flag_but_its_folder(
    script, demos, monkeypatch
):
    flags = ["--demos", demos] if script.ALGORITHM == "bc" else []
    terminated(script, monkeypatch, "--run-dir", "run", *flags)
    assert_it_goes_on(script, monkeypatch)


@pytest.mark.slow
@pytest.mark.posix
def test_so_does_a_copy_that_stands_alone_in_a_process_of_its_own(monkeypatch, capsys):
    monkeypatch.delenv("PYTHONPATH")
    with training(shutil.copy(dqn.__file__, "."), "--run-dir", "run", **PIPES) as process:
        assert "in use" in refusal(dqn, capsys, "--resume", "run")
        process.terminate()
        assert "--resume run" in process.communicate(timeout=60)[0] and process.returncode == 143
    assert saved_steps() >= log_rows("run")[-1]["step"]
    assert_it_goes_on(dqn, monkeypatch)


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    ("stop", "number", "status", "seconds"),
    [("killpg", "SIGINT", 130, "120"), ("kill", "SIGKILL", -9, "0.01")],
)
def test_ctrl_c_or_a_kill_leaves_no_worker_and_a_checkpoint(
    stop, number, status, seconds, monkeypatch
):
    with training(ppo.__file__, *ENDLESS, "--checkpoint-seconds", seconds, **PIPES) as process:
        getattr(os, stop)(process.pid, signal.Signals[number])
        output = process.communicate(timeout=60)[0]  # the workers hold the pipe too
    assert process.returncode == status
    if number == "SIGINT":
        assert "Traceback" not in output and saved_steps() >= log_rows("run")[-1]["step"]
    assert_it_goes_on(ppo, monkeypatch)


@pytest.mark.slow
@pytest.mark.posix
def test_closing_the_terminal_saves():
    window, terminal = os.openpty()
    with training(ppo.__file__, *ENDLESS, stdout=terminal, stderr=terminal) as run:
        os.close(terminal)
        run.send_signal(signal.SIGSTOP)  # so that both of the next two happen at once
        os.close(window)
        os.killpg(run.pid, signal.SIGHUP)
        run.send_signal(signal.SIGCONT)
        assert run.wait(60) == 129
    assert saved_steps() >= log_rows("run")[-1]["step"]


@pytest.mark.posix
@over(EACH_RUN)
def test_a_hangup_saves_but_under_nohup_is_ignored(script):
    def hung_up(handler):
        previous = signal.signal(signal.SIGHUP, handler)
        try:
            return script.train(brief(script), Paid, lambda row: signal.raise_signal(signal.SIGHUP))
        finally:
            assert signal.signal(signal.SIGHUP, previous) is handler

    with pytest.raises(SystemExit, match="129"):
        hung_up(lambda *_: pytest.fail("the run did not take the signal"))
    assert saved_steps(*Path("runs").iterdir()) > 0
    assert hung_up(signal.SIG_IGN).eval_returns == WHOLE


def test_the_first_ctrl_c_waits_and_the_second_does_not():
    def press_twice(row):
        for press in (1, 2):
            signal.raise_signal(signal.SIGINT)
            outlived.append(press)

    outlived = []
    with pytest.raises(KeyboardInterrupt):
        ppo.train(brief(ppo, **PAID), on_log=press_twice)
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


@pytest.mark.slow
@pytest.mark.posix
def test_a_command_whose_output_nobody_reads_ends_cleanly():
    reader, writer = os.pipe()
    os.close(reader)
    line = [ppo.__file__, *words(brief(ppo, eval_every=16, **PAID))]
    with open(writer) as pipe, started(*line, stdout=pipe, stderr=subprocess.PIPE) as run:
        errors = run.communicate(timeout=90)[1]
    assert (run.returncode, errors) == (0, b"") and Path("run/result.json").exists()
