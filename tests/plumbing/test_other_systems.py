"""The rules of Windows and macOS, imposed on Linux."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest
from awkward_envs import LENGTH, Paid, brief, fit
from processes import started
from scripts import ANY, EACH_FAMILY, ROOT, log_rows, over, words


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")
@over(EACH_FAMILY)
def test_no_file_is_replaced_while_it_is_mapped(script, monkeypatch):
    def heeding_maps(move):
        def checked(source, target):
            maps = Path("/proc/self/maps").read_text()
            assert not any(str(x.resolve()) in maps for x in (source, target)), target
            return move(source, target)

        return checked

    for name in ("replace", "rename"):
        monkeypatch.setattr(Path, name, heeding_maps(getattr(Path, name)))
    first = fit(script, Paid, eval_every=16, run_dir="run")
    longer = {"epochs": 4} if script.ALGORITHM == "bc" else {"total_timesteps": 96}
    again = script.train(script.Args(resume="run", max_episode_steps=9, **longer), Paid)
    assert again.steps > first.steps


@over(ANY)
def test_a_script_on_another_drive_is_named_by_its_whole_path(script, monkeypatch):
    def across_drives(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        assert script.__file__ in script.command("--help")
    monkeypatch.chdir(ROOT)
    assert script.command("--help") == "python ppo.py --help"


@over(ANY)
def test_printed_commands_are_quoted_for_cmd_exe(script, monkeypatch):
    monkeypatch.chdir(ROOT)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        lines = [script.command("--resume", folder) for folder in (r"runs\a", r"my runs\a")]
    assert lines == [r"python ppo.py --resume runs\a", r'python ppo.py --resume "my runs\a"']


@pytest.fixture
def spawn():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@over(ANY)
def test_spawned_workers_are_counted_at_their_true_size(script, spawn, monkeypatch):
    def four_gigabytes(size, mend):
        script.require(size < 4e9, mend)

    monkeypatch.setattr(script, "check_memory", four_gigabytes)
    monkeypatch.setattr(script, "make_envs", lambda *_: pytest.fail("the workers are started"))
    with pytest.raises(script.InputError, match="--num-envs"):
        script.train(script.Args(vector_mode="async"))


def under_spawn(script, env_id):
    """The status and the errors of a command whose one async worker is spawned."""
    Path("sitecustomize.py").write_text("import multiprocessing as m\nm.set_start_method('spawn')")
    flags = {"vector_mode": "async", "num_envs": 1, "eval_episodes": 0, "run_dir": "run"}
    line = words(brief(script, env_id=env_id, **flags))
    env = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), os.environ["PYTHONPATH"]])}
    with started(script.__file__, *line, env=env, stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=75)[1]
    return process.returncode, errors


@pytest.mark.slow
@pytest.mark.posix
@over(ANY)
def test_async_envs_train_under_spawn(script):
    assert under_spawn(script, "awkward_envs:Paid-v0") == (0, "")
    assert log_rows("run")[-1]["episodic_return"] == LENGTH


@pytest.mark.slow
@pytest.mark.posix
@over(ANY)
def test_a_spawned_workers_complaint_reaches_the_user(script):
    status, errors = under_spawn(script, "settings_envs:Fumbles-v0")
    assert status == 2 and "shape" in errors.splitlines()[-1], errors
