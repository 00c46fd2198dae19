"""The rules of Windows and macOS, imposed on Linux."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from awkward_envs import LENGTH, Paid, brief, fit
from processes import started
from scripts import ANY, EACH_FAMILY, log_rows, over, resume, words


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
@over(EACH_FAMILY)
def test_no_file_is_replaced_while_it_is_mapped(script, monkeypatch):
    replace, replaced = os.replace, []

    def heeding_maps(source, target):
        maps = Path("/proc/self/maps").read_text()
        replaced.append(Path(target).name)
        assert not any(str(Path(x).resolve()) in maps for x in (source, target)), target
        replace(source, target)

    first = fit(script, Paid, eval_every=16, run_dir="run")
    monkeypatch.setattr(os, "replace", heeding_maps)
    assert resume(script, Paid).steps > first.steps and "checkpoint.pt" in replaced


@over(ANY)
def test_a_folder_that_the_output_cannot_spell_does_not_silence_the_process(script, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")  # as in a pipe on Windows
    monkeypatch.setattr(sys, "stdout", output)
    assert fit(script, Paid, run_dir="実験").eval_returns == [LENGTH] * 2
    assert sys.stdout is output


def under_spawn(script, **flags):
    """The status and the errors of a command whose one async worker is spawned."""
    Path("sitecustomize.py").write_text("import multiprocessing as m\nm.set_start_method('spawn')")
    flags |= {"vector_mode": "async", "num_envs": 1, "eval_episodes": 0, "run_dir": "run"}
    line = words(brief(script, env_id="awkward_envs:Breaks-v0", **flags))
    env = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), os.environ["PYTHONPATH"]])}
    with started(script.__file__, *line, env=env, stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=120)[1]
    return process.returncode, errors


@pytest.mark.slow
@pytest.mark.posix
@over(ANY)
def test_async_envs_train_under_spawn_until_one_gives_a_wrong_shape(script):
    status, errors = under_spawn(script, env_kwargs={"fault": "shape"})
    assert status == 2 and "shape" in errors.splitlines()[-1] and "Traceback" not in errors
    assert {row["episodic_length"] for row in log_rows("run")} - {None} == {LENGTH}
