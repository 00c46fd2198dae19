"""The compare command, with real subprocesses and a real cluster on the loopback address."""

import json
import shlex
import shutil
import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from scripts import ROOT, alive, log_rows, refusal, wait_until
from stand_ins import start, start_cluster

from benchmarks import common, compare, jobs
from benchmarks.common import import_script
from benchmarks.presets import PRESETS

TINY = ["--total-timesteps", "600", "--evaluations", "3", "--eval-episodes", "3", "--out", "out"]
QUICK = "--num-envs 4 --num-steps 25 --update-epochs 1"

# An env that the harness has never seen. While the file `hold` exists, it stalls in mid-run.
MY_ENV = """
import os, pathlib, time
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Stalling(CartPoleEnv):
    age = 0

    def step(self, action):
        self.age += 1
        if self.age >= 60 and os.path.exists({folder!r} + "/hold"):
            pathlib.Path({folder!r}, f"{{os.getpid()}}-{{os.getppid()}}.pid").touch()
            time.sleep(0.02)
        return super().step(action)

gym.register("Stalling-v0", Stalling, max_episode_steps=30, reward_threshold=25)
"""


@pytest.fixture
def my_env(tmp_path):
    Path("my_env.py").write_text(MY_ENV.format(folder=str(tmp_path)))
    return ["--env-ids", "my_env:Stalling-v0"]


def entries(out="out"):
    return json.loads(Path(out, "summary.json").read_text())["entries"]


def stalled():
    """The process ids of the runs that have stalled, each with its parent's."""
    return [tuple(map(int, path.stem.split("-"))) for path in Path().glob("*.pid")]


def test_crashes_and_skips_are_shown_and_the_rest_finish(capsys):
    odd = Path("my $dir/<a>|b.py")
    odd.parent.mkdir()
    odd.write_text('raise KeyError("my bug")')
    algos = [
        "--algos",
        str(odd),
        "dqn",
        f"ppo {QUICK}",
        "bc --epochs 2",
        "--env-ids",
        "Pendulum-v1",
    ]
    assert compare.main([*algos, *TINY, "--seeds", "1"]) == 1
    statuses = [row["runs"][0]["status"] for row in entries()]
    assert statuses == ["failed", "skipped", "finished", "finished"]
    assert [row["uses_demos"] for row in entries()] == [False, False, False, True]
    for text in (capsys.readouterr().out, Path("out/report.md").read_text()):
        assert "KeyError: 'my bug'" in text and "discrete actions" in text and "0 of 1" in text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_comparison_leaves_no_process_and_goes_on(my_env, number):
    line = ["--algos", f"ppo {QUICK}", *my_env, *TINY]
    assert compare.main([*line, "--seeds", "1"]) == 0
    (kept,) = Path("out").rglob("result.json")
    written = kept.stat().st_mtime_ns

    Path("hold").touch()
    with ExitStack() as stack:
        harness = start(stack, "benchmarks.compare", *line, "--seeds", "2")
        wait_until(stalled)
        harness.send_signal(number)
        assert harness.wait(60) == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not alive(stalled()[0][0]))
    (run,) = Path("out").glob("runs/*/*/seed102-*/run")
    rows = log_rows(run)
    assert rows and not (run / "result.json").exists()

    Path("hold").unlink()
    assert compare.main([*line, "--seeds", "2"]) == 0
    assert log_rows(run)[: len(rows)] == rows and kept.stat().st_mtime_ns == written
    assert entries()[0]["seeds"] == 2 and entries()[0]["threshold"] == 25


def test_a_signal_that_lands_on_another_thread_stops_the_runs():
    Path("slow.py").write_text("import pathlib, time; pathlib.Path('up').touch(); time.sleep(20)")

    def interrupt():
        wait_until(Path("up").exists)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=interrupt).start()
    assert compare.main(["--algos", "slow.py", *TINY, "--seeds", "1"]) == 143
    assert "unfinished" in next(Path("out").rglob("outcome.json")).read_text()


def test_minimal_scripts_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "ROOT", tmp_path / "package")
    ours = tmp_path / "package/minimal/dqn.py"
    ours.parent.mkdir(parents=True)
    ours.write_text('raise SystemExit("a DQN needs discrete actions")')
    algos = ["--algos", "minimal/dqn", "minimal/dqn.py --gamma 0.9"]
    assert compare.main([*algos, *TINY, "--seeds", "1"]) == 0
    assert [row["runs"][0]["status"] for row in entries()] == ["skipped", "skipped"]
    shutil.copytree(ours.parent, "minimal")
    assert common.script_path("minimal/dqn.py") == Path("minimal/dqn.py")
    assert common.script_path("minimal/dqn") == ours


def test_a_run_past_its_time_limit_is_stopped():
    Path("slow.py").write_text("import time; time.sleep(60)")
    assert compare.main(["--algos", "slow.py", *TINY, "--seeds", "1", "--time-limit", "0.3"]) == 1
    assert entries()[0]["runs"][0]["status"] == "timed out"


def test_a_run_is_reused_only_if_nothing_that_it_depends_on_differs(my_env, monkeypatch):
    def folder(entry="mine.py", **flags):
        args = compare.Args(algos=(entry,), env_ids=(my_env[1],), **flags)
        return compare.plan(args)[0][0].folder

    shutil.copy(ROOT / "ppo.py", "mine.py")
    monkeypatch.setitem(PRESETS, ("ppo", my_env[1]), "--gamma 0.5")
    folders = [
        folder(),
        folder("mine.py --gamma 0.9"),
        folder(total_timesteps=5),
        folder(preset=True),
    ]
    assert folder(seeds=9, workers=7) == folders[0]
    for name in ("mine.py", "my_env.py"):
        with open(name, "a") as file:
            file.write("# edited\n")
        folders.append(folder())
    assert len(set(folders)) == len(folders)
    assert jobs.slug("../a b|<$c") == "a-b-c"


def test_bad_input_is_refused_before_any_run(capsys):
    for line, cause in [
        (["--algos", "sarsa"], "sarsa"),
        (["--algos", "ppo", "ppo"], "each once"),
        (["--algos", "ppo --seed=3"], "--seed"),
        (["--algos", "ppo 'open"], "cannot read"),
        (["--algos", ""], "cannot read"),
        (["--env-ids", "CartPol-v1"], "CartPole"),
        (["--seeds", 0], "--seeds"),
    ]:
        assert cause in refusal(compare, capsys, *line)
    assert not Path("results").exists()


def test_every_preset_is_valid_and_in_the_docs():
    docs = " ".join((ROOT / "docs/results.md").read_text().replace("\\\n", " ").split())
    for (name, env_id), flags in PRESETS.items():
        assert (
            import_script(name).parse_args(["--env-id", env_id, *shlex.split(flags)]).env_id
            == env_id
        )
        assert f"python {name}.py --env-id {env_id} {flags}" in docs


def test_a_cluster_that_loses_a_worker_gives_the_local_returns(my_env):
    pytest.importorskip("distributed")
    shutil.copy(ROOT / "ppo.py", "mine.py")
    line = ["--algos", f"mine.py {QUICK}", *my_env, *TINY, "--seeds", "2"]
    assert compare.main([*line, "--out", "local"]) == 0

    Path("hold").touch()
    with ExitStack() as stack:
        address, _, workers = start_cluster(stack, workers=2)
        harness = start(stack, "benchmarks.compare", *line, "--scheduler", address)
        wait_until(stalled)
        run, parent = stalled()[0]
        next(process for process in workers if process.pid == parent).kill()
        Path("hold").unlink()
        assert harness.wait(120) == 0
    wait_until(lambda: not alive(run))
    local, remote = (entries(out)[0] for out in ("local", "out"))
    assert [x["return"] for x in remote["runs"]] == [x["return"] for x in local["runs"]]
    assert remote["curve"]["return"] == local["curve"]["return"]
    assert len(list(Path("out").rglob("policy.pt"))) == 2
