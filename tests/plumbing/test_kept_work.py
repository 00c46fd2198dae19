"""A best policy is never destroyed, a folder has one run, and a policy names its script."""

import hashlib
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from awkward_envs import Paid, brief, fit
from scripts import ANY, ROOT, log_rows, over, python, read


def set_aside():
    (path,) = Path("run").glob("best-*.pt")
    return path.read_bytes()


@over(ANY)
@pytest.mark.parametrize("change", [{"max_episode_steps": 2}, {"env_kwargs": {"wage": 0.5}}])
def test_a_best_policy_from_another_env_is_moved_aside(script, change):
    script.train(brief(script, env_id="settings_envs:Job-v0", eval_every=24, run_dir="run"))
    best = Path("run/best.pt").read_bytes()
    with pytest.warns(UserWarning, match=r"best\.pt .* now .*best-\d+\.pt"):
        result = script.train(script.Args(resume="run", total_timesteps=96, **change))
    assert set_aside() == best and read("run/best.pt")["eval_return"] == result.eval_returns[0] < 6


@over(ANY)
def test_a_new_run_moves_aside_the_best_policy_that_it_finds(script, monkeypatch):
    old = fit(script, Paid, eval_every=24).run_dir / "best.pt"
    Path("run").mkdir()
    shutil.copy(old, "run")
    monkeypatch.setattr(Paid, "wage", 0.5)
    with pytest.warns(UserWarning, match=r"best\.pt"):
        fit(script, Paid, eval_every=24, run_dir="run")
    assert set_aside() == old.read_bytes() and read("run/best.pt")["eval_return"] == 3


@over(ANY)
def test_a_resume_leaves_a_file_of_the_users_own(script):
    fit(script, Paid, run_dir="run")
    Path("run/best.pt").write_text("mine")
    script.train(script.Args(resume="run", total_timesteps=96), Paid)
    assert Path("run/best.pt").read_text() == "mine"


TRY_LOCK = """
import fcntl
with open("run/metrics.jsonl", "a") as log:
    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
"""


@pytest.mark.posix
@over(ANY)
def test_the_folder_stays_locked_to_threads_and_processes_when_the_log_is_read(script):
    errors = []

    def intrude(row):
        if len(log_rows("run")) == 1:
            with ThreadPoolExecutor() as pool:
                second = pool.submit(script.train, script.Args(resume="run"), Paid)
            errors.extend([str(second.exception()), python("-c", TRY_LOCK).stderr])

    script.train(brief(script, run_dir="run"), Paid, intrude)
    assert "in use" in errors[0] and "BlockingIOError" in errors[1]
    assert python("-c", TRY_LOCK).returncode == 0


@over(ANY)
def test_a_policy_names_the_script_that_trained_it(script):
    text = (ROOT / "ppo.py").read_text("utf-8")
    stock = {"name": "ppo.py", "sha256": hashlib.sha256(text.encode()).hexdigest()}
    run = fit(script, Paid, eval_every=24).run_dir
    assert all(read(run / x)["script"] == stock for x in ("policy.pt", "best.pt", "checkpoint.pt"))

    def digest_of_copy(text, folder):
        Path("mine.py").write_bytes(text.encode())
        with pytest.raises(SystemExit, match="0"), pytest.MonkeyPatch.context() as patch:
            line = ["--total-timesteps", "0", "--eval-episodes", "0", "--run-dir", folder]
            patch.setattr("sys.argv", ["mine.py", *line])
            patch.setattr("gc.freeze", lambda: None)
            patch.setattr("warnings.formatwarning", None)
            runpy.run_path("mine.py", run_name="__main__")
        named = read(f"{folder}/policy.pt")["script"]
        assert named["name"] == "mine.py"
        return named["sha256"]

    assert digest_of_copy(text.replace("\n", "\r\n"), "windows") == stock["sha256"]
    assert (
        digest_of_copy(text.replace("nn.ReLU(inplace=True)", "nn.Tanh()"), "x") != stock["sha256"]
    )
