"""A script works wherever it is put: alone, renamed, in a notebook or in another program."""

import hashlib
import runpy
import shutil
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import pytest
import torch
from awkward_envs import PAID, WHOLE, Paid, brief, fit
from processes import started
from scripts import (
    ALL,
    ANY,
    EACH_FAMILY,
    EACH_RUN,
    assert_saved_up_to_the_log,
    log_rows,
    longer,
    over,
    python,
    read,
    resume,
    same_weights,
    saved_steps,
    wait_until,
    words,
)


def rows_so_far():
    return sum(path.read_bytes().count(b"\n") for path in Path().glob("runs/*/metrics.jsonl"))


def terminate_when(ready, *line):
    with started(*line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: process.poll() is not None or ready())
        process.terminate()
        assert (process.communicate(timeout=90)[1], process.returncode) == ("", 143)


@pytest.mark.slow
@pytest.mark.posix
@over(ALL)
def test_a_copy_alone_trains_is_terminated_and_resumes_with_default_flags(
    script, demos, monkeypatch
):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    monkeypatch.delenv("PYTHONPATH")
    copy = shutil.copy(script.__file__, ".")
    flags = ["--demos", demos] if script.ALGORITHM == "bc" else []
    terminate_when(lambda: rows_so_far() and any(Path().glob("runs/*/checkpoint.pt")), copy, *flags)
    (folder,) = Path("runs").iterdir()
    before, rows = read(folder / "checkpoint.pt"), log_rows(folder)

    terminate_when(lambda: rows_so_far() > len(rows), copy, "--resume", folder)
    after = read(folder / "checkpoint.pt")
    assert saved_steps(folder) > before["state"]["steps"] >= rows[-1]["step"]
    assert after["parts"]["optimizer"]["steps"] > before["parts"]["optimizer"]["steps"] > 0
    assert after["args"] == before["args"] | {"resume": str(folder)}
    assert log_rows(folder)[: len(rows)] == rows


IMPORTED = """
import sys, my_copy
assert my_copy.main(sys.argv[1:]) == 0
assert my_copy.main(["--evaluate", "run"]) == 0
assert my_copy.load_policy("run")([0, 0, 0.1, 0]) in (0, 1)
assert not {"tensorboard", "minari", "torch._dynamo"} & set(sys.modules)
"""


@pytest.mark.slow
@over(EACH_FAMILY)
def test_a_renamed_copy_can_be_imported_and_loads_no_slow_package(script, quick, monkeypatch):
    shutil.copy(script.__file__, "my_copy.py")
    monkeypatch.delenv("PYTHONPATH")
    done = python("-c", IMPORTED, *words(quick(run_dir="run")))
    assert (done.returncode, done.stderr) == (0, "")


@over(ANY)
def test_a_policy_names_the_script_that_trained_it(script, monkeypatch):
    text = Path(script.__file__).read_text("utf-8")
    digest = hashlib.sha256(text.encode()).hexdigest()
    run = fit(script, Paid, eval_every=24).run_dir
    for name in ("policy.pt", "best.pt", "checkpoint.pt"):
        assert read(run / name)["script"] == {"name": "ppo.py", "sha256": digest}

    def named_by_a_copy(text, folder):
        Path("mine.py").write_bytes(text.encode())
        args = brief(script, total_timesteps=0, eval_episodes=0, run_dir=folder)
        monkeypatch.setattr(sys, "argv", ["mine.py", *words(args)])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_path("mine.py", run_name="__main__")
        return read(f"{folder}/policy.pt")["script"]

    monkeypatch.setattr("gc.freeze", lambda: None)
    on_windows = named_by_a_copy(text.replace("\n", "\r\n"), "windows")
    assert on_windows == {"name": "mine.py", "sha256": digest}
    assert named_by_a_copy(text + "# edited\n", "edited")["sha256"] != digest


@over(EACH_FAMILY)
def test_a_script_pasted_into_a_notebook_trains_and_stops(script, monkeypatch):
    cell = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", cell)
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel-1.json"])
    exec(Path(script.__file__).read_text("utf-8"), vars(cell))
    assert not Path("runs").exists()
    assert cell.train(brief(cell, **PAID)).eval_returns == WHOLE
    with pytest.raises(KeyboardInterrupt):
        resume(cell, on_log=lambda row: signal.raise_signal(signal.SIGINT))
    assert_saved_up_to_the_log()
    assert cell.main(words(cell.Args(resume="run", **longer(cell)))) == 0


@over(EACH_RUN)
def test_train_leaves_the_process_as_it_found_it_and_runs_in_a_thread(script):
    def state():
        return [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)), torch.get_num_threads()]

    torch.set_num_threads(2)
    before, results = state(), [fit(script, Paid)]
    thread = threading.Thread(target=lambda: results.append(fit(script, Paid)))
    thread.start()
    thread.join()
    assert state() == before and same_weights(results[0].run_dir, results[1].run_dir)
