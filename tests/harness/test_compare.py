"""The compare command: its plan, its refusals and its account of runs that went wrong."""

import errno
import os
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from scripts import ROOT, refusal
from stand_ins import COMPARE_TOY, QUICK, TINY, entries, outcomes, toy_line, write_toy

from benchmarks import compare
from benchmarks.base import common
from benchmarks.base.script import import_script
from benchmarks.presets import PRESETS
from benchmarks.running import execute, jobs, runners


@pytest.mark.slow
@pytest.mark.posix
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


@pytest.mark.slow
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


@pytest.fixture(autouse=True)
def toy(sandbox):
    write_toy()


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
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, os.getcwd())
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


@pytest.mark.slow
def test_a_failed_run_is_moved_aside_and_a_replaced_report_is_named(capsys):
    for _ in range(2):
        assert compare.main(toy_line("toy.py --crash")) == 1
    assert "replaces" not in capsys.readouterr().err
    (aside,) = Path("out").glob("runs/*/*/*.failed-1")
    assert (aside / "run/checkpoint.pt").exists()
    assert "NaN" in (aside / "output.txt").read_text()
    assert not Path("resumed").exists()
    assert compare.main(COMPARE_TOY) == 0
    assert "replaces the report on toy.py --crash" in capsys.readouterr().err


def test_a_full_disk_gets_a_line_and_fails_no_run(capsys, monkeypatch):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    Path("full.py").write_text(f"raise {full!r}")
    assert compare.main(toy_line("full.py")) == 1
    assert outcomes() == [{"status": "unfinished", "reason": "the disk is full"}]

    def write_bytes(*_):
        raise full

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert full.strerror in refusal(compare, capsys, *toy_line("full.py"))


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


@pytest.mark.slow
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


def test_every_preset_is_valid_and_in_the_docs():
    docs = " ".join((ROOT / "docs/results.md").read_text().replace("\\\n", " ").split())
    for (name, env_id), flags in PRESETS.items():
        assert (
            import_script(name).parse_args(["--env-id", env_id, *shlex.split(flags)]).env_id
            == env_id
        )
        assert f"python {name}.py --env-id {env_id} {flags}" in docs
