"""The harness loses no work, and starts each run as if it were alone."""

import errno
import json
import os
import signal
import threading
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scripts import alive, refusal, small, wait_until
from stand_ins import BRIEF, held, start, start_cluster, write_toy

import ppo
from benchmarks import compare, execute, jobs, record, runners
from benchmarks.common import import_script

TOY = ["--algos", "toy.py", *BRIEF, "--seeds", "1"]


@pytest.fixture(autouse=True)
def toy(sandbox):
    write_toy()


def outcomes():
    return [execute.read_outcome(folder) for folder in sorted(Path("out").glob("runs/*/*/*"))]


def interrupt_once(condition):
    def interrupt():
        wait_until(condition)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()


def test_a_folder_in_use_is_refused_and_left_alone(capsys):
    Path("hold").touch()
    first = threading.Thread(target=compare.main, args=[TOY])
    first.start()
    try:
        wait_until(held)
        before = execute.pack(Path("out"))
        assert "in use" in refusal(compare, capsys, *TOY, "--time-limit", 1)
        assert execute.pack(Path("out")) == before
    finally:
        Path("hold").unlink()
        first.join()
    assert [x["status"] for x in outcomes()] == ["finished"]


def test_a_folder_is_in_use_until_the_run_of_a_killed_harness_has_saved(capsys):
    slow_to_save = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    Path("toy.py").write_text(slow_to_save + Path("toy.py").read_text())
    Path("hold").touch()
    try:
        with ExitStack() as stack:
            start(stack, "benchmarks.compare", *TOY)
            wait_until(held)
        before = execute.pack(Path("out"))
        assert "yet to stop" in refusal(compare, capsys, *TOY, "--time-limit", 1)
        assert execute.pack(Path("out")) == before
    finally:
        Path("hold").unlink()
    wait_until(lambda: not alive(*held()))
    assert compare.main(TOY) == 0


def test_a_cluster_run_stops_with_its_harness_or_scheduler_and_can_go_on():
    pytest.importorskip("distributed")
    Path("hold").touch()
    interrupt_once(held)
    assert compare.main(TOY) == 130
    (checkpoint,) = Path("out").rglob("checkpoint.pt")

    def next_run():
        known = set(held())
        wait_until(lambda: set(held()) - known)
        return (set(held()) - known).pop()

    with ExitStack() as stack:
        address, scheduler, (worker,) = start_cluster(stack, workers=1)
        harness = start(stack, "benchmarks.compare", *TOY, "--scheduler", address)
        run = next_run()
        harness.kill()
        wait_until(lambda: not alive(run))
        assert worker.poll() is None

        threading.Thread(target=lambda: next_run() and scheduler.kill()).start()
        assert compare.main([*TOY, "--scheduler", address]) == 1
        wait_until(lambda: not any(map(alive, held())))
    assert outcomes() == [{"status": "unfinished", "reason": "the scheduler was lost"}]
    assert checkpoint.exists()

    Path("hold").unlink()
    Path("resumed").unlink()
    assert compare.main(TOY) == 0
    assert Path("resumed").exists()


def test_a_failed_run_is_moved_aside_and_a_replaced_report_is_named(capsys):
    for _ in range(2):
        assert compare.main([*TOY, "--algos", "toy.py --crash"]) == 1
    assert "replaces" not in capsys.readouterr().err
    (aside,) = Path("out").glob("runs/*/*/*.failed-1")
    assert (aside / "run/checkpoint.pt").exists()
    assert "NaN" in (aside / "output.txt").read_text()
    assert not Path("resumed").exists()
    assert compare.main(TOY) == 0
    assert "replaces the report on toy.py --crash" in capsys.readouterr().err


def test_ids_are_read_as_the_scripts_read_them(capsys):
    assert jobs.threshold_of("CartPole") == gym.spec("CartPole-v1").reward_threshold
    for line, cause in [
        (["--env-ids", "./envs:Cue-v0"], "not a path"),
        (["--env-ids", ":Cue-v0"], "not a path"),
        (["--seeds", 1_000_000], "--seeds"),
        (["--references", "CartPole-v1"], "ENV=RETURN"),
        (["--references", "Other-v0=3"], "--env-ids"),
        (["--references", "CartPole-v1=nan"], "finite"),
        (["--out", "toy.py"], "cannot be written"),
    ]:
        assert cause in refusal(compare, capsys, *line)
    assert not Path("results").exists()


def test_a_full_disk_gets_a_line_and_fails_no_run(capsys, monkeypatch):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    Path("full.py").write_text(f"raise {full!r}")
    assert compare.main([*TOY, "--algos", "full.py"]) == 1
    assert outcomes() == [{"status": "unfinished", "reason": "the disk is full"}]

    def write_bytes(*_):
        raise full

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert full.strerror in refusal(compare, capsys, *TOY, "--algos", "full.py")


PROBE = """
import sys
warm = "numpy" in sys.modules
import atexit, json, os
import numpy as np
seen = {
    "warm": warm,
    "pid": os.getpid(),
    "leads its group": os.getpgrp() == os.getpid(),
    "input is free": os.path.samestat(os.fstat(0), os.stat(os.devnull)),
    "untouched": not hasattr(np, "touched"),
    "draw": np.random.random(),
}
np.touched = True
atexit.register(lambda: print(json.dumps(seen)))
"""


@pytest.mark.parametrize("fork", {False, runners.CAN_FORK})
def test_each_run_has_a_process_of_its_own_with_nothing_waiting_on_its_input(fork, monkeypatch):
    monkeypatch.setattr(runners, "CAN_FORK", fork)
    Path("probe.py").write_text(PROBE + "import gymnasium")  # which loads numpy.random
    planned = compare.plan(compare.Args(algos=("probe.py",), seeds=2))[0]
    for job in planned:
        job.prepare()
    ended = runners.run_locally(planned, None, threading.Event(), 1)
    first, second = (json.loads((job.folder / "output.txt").read_text()) for job in ended)
    for name in ("pid", "draw"):
        assert first.pop(name) != second.pop(name)
    assert first.pop("warm") == second.pop("warm") == fork
    assert all(first.values()) and first == second


def test_a_run_that_will_not_stop_is_killed_with_its_children(monkeypatch):
    monkeypatch.setattr(execute, "GRACE_SECONDS", 0.1)
    Path("deaf.py").write_text(
        "import os, pathlib, signal, time\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "os.fork()\n"
        "pathlib.Path(f'{os.getpid()}.pid').touch()\n"
        "time.sleep(600)\n"
    )
    interrupt_once(lambda: len(held()) == 2)
    assert compare.main([*TOY, "--algos", "deaf.py"]) == 130
    wait_until(lambda: not any(map(alive, held())))


class Wide(gym.Env):
    """Each step shows its number 5,000 times, and pays 0.00001. Only late steps have a mask."""

    observation_space = gym.spaces.Box(0, 1e4, (5000,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(5000, np.float32), {}

    def step(self, action):
        self.age += 1
        info = {"action_mask": np.array([1, 0], np.int8)} if 70 <= self.age < 100 else {}
        return np.full(5000, self.age, np.float32), 1e-5, False, False, info


gym.register("Wide-v0", Wide, max_episode_steps=20)


@pytest.fixture
def wide_policy():
    args = small(ppo, env_id="Wide-v0", total_timesteps=32, max_episode_steps=2500, eval_episodes=0)
    return str(ppo.train(args).run_dir / "policy.pt")


def test_record_holds_its_data_once(wide_policy, capsys):
    for name in ("ppo", "dqn"):
        import_script(name)
    tracemalloc.start()
    try:
        assert record.main([wide_policy, "--episodes", "1"]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    demos = np.load("demos.npz")
    assert peak < 1.7 * demos["observations"].nbytes  # numpy writes through a buffer of 16 MB
    assert demos["observations"][:, -1].tolist() == list(range(2500))
    assert np.flatnonzero(~demos["action_masks"][:, 1]).tolist() == list(range(70, 100))
    assert demos["action_masks"].shape == (2500, 2)
    assert "mean return 0.0250" in capsys.readouterr().out


def test_record_refuses_what_cannot_fit(capsys):
    policy = ppo.train(small(ppo, env_id="Wide-v0", total_timesteps=32)).run_dir / "policy.pt"
    assert "fewer --episodes" in refusal(record, capsys, policy, "--episodes", "1e9")
    assert not Path("demos.npz").exists()


@pytest.mark.parametrize(
    ("flags", "file", "travels"),
    [
        ("--demos ~/d.npz", "d.npz", True),
        ("--init-from old", "old/policy.pt", True),
        ("--init_from=~/old/policy.pt", "old/policy.pt", True),
        ("--demos set", "set/data/main.hdf5", True),
        ("--demos toy/own-v0", ".minari/datasets/toy/own-v0/data/main.hdf5", False),
    ],
)
def test_a_run_is_not_reused_once_its_input_changes(flags, file, travels, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    monkeypatch.delenv("MINARI_DATASETS_PATH", raising=False)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    folders = set()
    for content in ("old", "new"):
        Path(file).write_text(content)
        job = jobs.make_job(Path("out"), jobs.Entry.parse(f"bc {flags}"), "CartPole-v1", 1, [], [])
        folders.add(job.folder)
    assert len(folders) == 2
    inputs, there = runners.luggage(job)
    execute.unpack(inputs, Path("worker"))
    found = [path.read_text() for path in jobs.files_named(there[2], f"worker/{there[3]}")]
    assert found == ["new"] * travels
