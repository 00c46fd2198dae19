"""A script works wherever it is put: renamed, in a notebook or a thread, on Windows or macOS."""

import hashlib
import io
import os
import signal
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from awkward_envs import LENGTH, PAID, WHOLE, Paid, brief, fit
from processes import started
from scripts import EACH_FAMILY, ROOT, log_rows, over, python, read, resume, same_weights, words

import ppo

IMPORTED = """
import sys, my_bc, my_dqn, my_ppo
assert my_bc.main("--demos demos.npz --epochs 1 --run-dir bc".split()) == 0
for copy in (my_dqn, my_ppo):
    copy.train(copy.Args(total_timesteps=64, eval_episodes=1, run_dir=copy.ALGORITHM))
assert not {"tensorboard", "minari", "torch._dynamo"} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_renamed_copy_loads_no_slow_package_and_signs_its_policy(demos, monkeypatch):
    texts = {name: (ROOT / f"{name}.py").read_text("utf-8") + "# mine\n" for name in EACH_FAMILY}
    for name, text in texts.items():
        Path(f"my_{name}.py").write_text(text, "utf-8", newline="\r\n")
    monkeypatch.delenv("PYTHONPATH")
    done = python("-c", IMPORTED)
    assert (done.returncode, done.stderr) == (0, "")
    for name, text in texts.items():
        digest = hashlib.sha256(text.encode()).hexdigest()  # whatever its line ends
        assert read(f"{name}/policy.pt")["script"] == {"name": f"my_{name}.py", "sha256": digest}


def test_a_script_pasted_into_a_notebook_waits_to_be_called(monkeypatch):
    cell = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", cell)
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel-1.json"])
    exec(Path(ppo.__file__).read_text("utf-8"), vars(cell))
    assert cell.train(brief(cell, **PAID)).eval_returns == WHOLE and not Path("runs").exists()


@over(EACH_FAMILY)
def test_train_leaves_the_process_as_it_found_it_and_runs_in_a_thread(script):
    def state():
        return [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)), torch.get_num_threads()]

    torch.set_num_threads(2)
    before, first = state(), fit(script, Paid)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(fit, script, Paid).result()
    assert state() == before and same_weights(first.run_dir, second.run_dir)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
@over(EACH_FAMILY)
def test_no_file_is_replaced_while_it_is_mapped_which_windows_forbids(script, monkeypatch):
    replace, replaced = os.replace, []

    def heeding_maps(source, target):
        replaced.append(Path(target).name)
        assert str(Path(target).resolve()) not in Path("/proc/self/maps").read_text(), target
        replace(source, target)

    first = fit(script, Paid, eval_every=16, run_dir="run")
    monkeypatch.setattr(os, "replace", heeding_maps)
    assert resume(script, Paid).steps > first.steps and "checkpoint.pt" in replaced


def test_a_folder_that_the_output_cannot_spell_does_not_silence_the_process(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")  # as in a pipe on Windows
    monkeypatch.setattr(sys, "stdout", output)
    assert fit(ppo, Paid, run_dir="実験").eval_returns == WHOLE and sys.stdout is output


@pytest.mark.slow
@pytest.mark.posix
def test_async_envs_train_under_spawn_until_one_gives_a_wrong_shape(monkeypatch):
    Path("sitecustomize.py").write_text("import multiprocessing as m\nm.set_start_method('spawn')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
    env = {"env_id": "awkward_envs:Breaks-v0", "env_kwargs": {"fault": "shape"}}
    line = words(brief(ppo, vector_mode="async", num_envs=1, run_dir="run", **env))
    with started(ppo.__file__, *line, stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "shape" in errors and "Traceback" not in errors
    assert {row["episodic_length"] for row in log_rows("run")} - {None} == {LENGTH}
