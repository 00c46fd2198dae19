"""A run is reused just while its script, its flags and the files that it read are unchanged."""

import json
import os
import pickle
import shutil
import sys
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

import pytest
from scripts import ROOT, alive, python, read_json, refusal, wait_until
from stand_ins import (
    BRIEF,
    COMPARE_TOY,
    MY_ENV,
    ON_MY_ENV,
    edit_toy,
    held,
    planned,
    results,
    returns,
    set_level,
    start,
    toy_line,
)

from benchmarks import compare, probes, tune
from benchmarks.base.script import import_script
from benchmarks.running import ask, cluster, comparison, inputs, released
from benchmarks.running.process import write_outcome
from benchmarks.running.runner import Runner

pytestmark = pytest.mark.usefixtures("toy")
PRIZE = "int(Path('prize.txt').read_text())"


def test_a_jobs_folder_follows_its_script_and_flags():
    def folder(entry="toy.py", **flags):
        return planned(algos=(entry,), **flags)[0].folder

    folders = [folder(), folder("toy.py --x 1"), folder(total_timesteps=5)]
    assert folder(seeds=9, workers=7) == folders[0]
    set_level(1)
    assert len({*folders, folder()}) == 4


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
        job = planned(algos=(f"toy.py {flags}",))[0]
        folders.add(job.folder)
    assert len(folders) == 2
    places, request = cluster.luggage(job)
    cluster.unpack({place: path.read_bytes() for place, path in places.items()}, Path("worker"))
    flag, word = request["words"][-6:-4]
    found = [path.read_text() for path in inputs.files_named(flag, f"worker/{word}")]
    assert found == ["new"] * travels


@pytest.mark.slow
def test_a_run_is_reused_just_while_a_file_that_it_read_or_missed_is_as_it_was():
    set_level("level", f"try: level = {PRIZE}\n    except OSError: level = 7")
    Path("prize.txt").unlink()
    assert compare.main(COMPARE_TOY) == 0 and returns() == [7]
    for prize, runs in [(1, 2), (100, 3), (1, 3)]:
        Path("prize.txt").write_text(str(prize))
        before = results()
        assert compare.main(COMPARE_TOY) == 0 and returns() == [prize]
        assert len(results()) == runs and before.items() <= results().items()


@pytest.mark.slow
@pytest.mark.posix
def test_a_file_that_a_run_or_its_child_wrote_is_no_input():
    writes = "open('a', 'w').write(str(args.seed)); time.sleep(0.1); os.system('echo $$ > b')"
    set_level(1, f"{writes}; open('a').read(); open('b').read()")
    assert compare.main([*COMPARE_TOY, "--seeds", "2"]) == 0
    before = results()
    assert compare.main([*COMPARE_TOY, "--seeds", "2"]) == 0 and results() == before


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("prize.txt", COMPARE_TOY),
        ("prize.txt", toy_line("toy.py --table prize.txt")),
        ("my_env.py", [*COMPARE_TOY, *ON_MY_ENV]),
    ],
)
def test_a_run_that_met_an_edited_input_is_not_kept(name, line, capsys):
    Path(name).write_text(f"{MY_ENV}# 1")
    Path("new").write_text(f"{MY_ENV}# 100")
    edit = f"Path({name!r}).read_text(); Path('new').exists() and os.system('cp new {name}')"
    set_level(f"int(Path({name!r}).read_text().split()[-1])", edit)
    assert compare.main(line) == 1 and returns() == [None]
    assert f"{name} changed" in capsys.readouterr().out
    Path("new").unlink()
    Path(name).write_text(f"{MY_ENV}# 1")
    assert compare.main(line) == 0 and returns() == [1]


def test_an_edit_that_is_undone_within_a_run_is_seen():
    set_level(
        "seen", f"p = Path('prize.txt'); p.write_text('9'); seen = {PRIZE}; p.write_text('1')"
    )
    assert compare.main([*COMPARE_TOY, "--files", "prize.txt"]) == 1 and returns() == [None]


@pytest.mark.slow
@pytest.mark.posix
def test_an_edit_under_a_killed_harness_is_seen():
    Path("hold").touch()
    line = [*COMPARE_TOY, "--files", "prize.txt"]
    with ExitStack() as stack:
        start(stack, "benchmarks.compare", *line)
        wait_until(held)
        Path("prize.txt").write_text("100")
    wait_until(lambda: not alive(*held()))
    Path("hold").unlink()
    Path("prize.txt").write_text("1")
    assert compare.main(line) == 0
    assert not Path("resumed").exists()
    assert len(list(Path("out").rglob("checkpoint.pt"))) == 2


@pytest.mark.slow
def test_a_search_ends_when_an_input_is_edited_and_goes_on_once_it_is_undone(capsys, monkeypatch):
    pytest.importorskip("optuna")
    set_level(PRIZE)
    line = ["--algo", "toy.py", *BRIEF, "--seeds", "1", "--search", "x=9"]
    with monkeypatch.context() as patch:  # between two trials
        patch.setattr(tune, "describe", lambda _: str(Path("prize.txt").write_text("100")))
        assert "prize.txt changed" in refusal(tune, capsys, *line)
    Path("prize.txt").write_text("1")
    assert tune.main(line) == 0 and read_json("out/best.json")["trial"] == 0


@pytest.mark.slow
def test_random_play_is_measured_again_only_if_a_file_that_it_read_has_changed():
    (job,) = planned(algos=("toy.py",), env_ids=ON_MY_ENV[1:], env_kwargs='{"reach": 1.0}')
    with Runner(Path("out"), 1) as runner:
        for prize, answers in [(1, 1), (1, 1), (100, 2)]:
            Path("prize.txt").write_text(str(prize))
            before = results()
            assert ask.random_play(runner, Path("out"), job) == {"return": prize}
            assert len(results()) == answers and before.items() <= results().items()


@pytest.mark.slow
def test_a_probe_is_not_run_again_after_an_edit_to_code_that_it_never_read():
    shutil.copytree(ROOT / "benchmarks", "benchmarks")
    edit_toy("args.eval_every", "5000", "mine.py")
    line = ["--algos", "mine.py", "--tasks", "Catch"]
    assert probes.main(line) == 0
    before = results()
    for name in ("toy.py", "benchmarks/compare.py"):
        Path(name).write_text("# edited")
    assert probes.main(line) == 0 and results() == before and len(before) == 1


def test_demonstrations_of_an_env_that_was_edited_meanwhile_are_not_kept(monkeypatch):
    def record(*_):
        Path("prize.txt").write_text("100")
        return {"value": 0}

    expert = planned(algos=("bc",), files=(Path("prize.txt"),))[0].expert
    monkeypatch.setattr(ask, "read_outcome", lambda _: {"status": "finished", "reason": ""})
    monkeypatch.setattr(ask, "call", record)
    assert "prize.txt changed" in ask.record_demos(None, expert)[1] and not expert.demos.exists()


@pytest.mark.slow
def test_each_script_has_its_own_neighbours_and_is_run_again_if_they_change():
    edit_toy("import tyro", "import tyro, knobs")
    for folder, level in [("a", 1), ("b.b", 2), (".", 100)]:
        set_level("knobs.LEVEL", path=f"{folder}/my copy.py")
        Path(folder, "knobs.py").write_text(f"LEVEL = {level}")
    names = ["a/my copy.py", "b.b/my copy.py"]
    sys.path.insert(0, str(Path.cwd()))
    assert [import_script(name).knobs.LEVEL for name in names] == [1, 2]
    assert compare.main(toy_line(*names)) == 0 and returns() == [1, 2]
    Path("a/knobs.py").write_text("LEVEL = 30")
    assert compare.main(toy_line(*names)) == 0 and returns() == [30, 2]

    Path("args.pickle").write_bytes(pickle.dumps(import_script(names[1]).Args(x=7)))  # as for spawn
    assert (
        python("-c", "import pickle; print(pickle.load(open('args.pickle', 'rb')).x)").stdout
        == "7\n"
    )


# --- The runs that an earlier release left --------------------------------------------------------

OLD_LINE = [*COMPARE_TOY, *ON_MY_ENV, "--seeds", "2"]


@pytest.fixture
def old_folder(toy):
    """As version 0.3.0 left it: a finished run and a stopped one, named after the env's module."""
    assert compare.main(OLD_LINE) == 0
    plan = read_json("out/plan.json")
    del plan["inherits"]
    code = Path("toy.py").read_bytes() + sha256(Path("my_env.py").read_bytes()).digest()
    for run in plan["runs"]:
        name = sha256(json.dumps([run["entry"], run["flags"]]).encode() + code).hexdigest()[:12]
        old = run["folder"][:-12] + name
        Path("out", run["folder"], "reads.jsonl").unlink()
        Path("out", run["folder"]).rename(f"out/{old}")
        run["folder"] = old
    Path("out/plan.json").write_text(json.dumps(plan))
    for name in (".written", "curves.csv", f"{old}/run/result.json"):
        Path("out", name).unlink()


@pytest.fixture
def upgraded(old_folder, monkeypatch):
    """The toy is one of the project's scripts, and a new release has changed it."""
    start = sha256(Path("toy.py").read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:8]
    monkeypatch.setattr(released, "SCRIPTS", {"0.3.0": start})
    monkeypatch.setattr(released, "ROOT", Path.cwd())
    runs = []
    monkeypatch.setattr(released, "upgrade", lambda run, flags: runs.append(run))
    set_level(200)
    return runs


@pytest.mark.slow
def test_old_runs_are_kept_until_their_env_is_edited(old_folder):
    assert compare.main(OLD_LINE) == 0 and len(results()) == 2 and Path("resumed").exists()
    Path("my_env.py").write_text(f"{MY_ENV}# edited")
    assert compare.main(OLD_LINE) == 0 and len(results()) == 4


@pytest.mark.slow
def test_old_runs_of_a_users_own_script_are_not_inherited_by_its_next_form(old_folder):
    set_level(200)
    assert compare.main(OLD_LINE) == 0 and returns() == [200, 200]


@pytest.mark.slow
def test_the_same_command_goes_on_with_our_new_script_until_that_is_edited(upgraded, capsys):
    for _ in range(2):
        assert compare.main(OLD_LINE) == 0 and returns() == [91, 200] and len(results()) == 2
        assert "version 0.3.0" in capsys.readouterr().out
    assert [run.parent.name[:7] for run in upgraded] == ["seed102"]
    edit_toy("200", "300")
    assert compare.main(OLD_LINE) == 0 and returns() == [300, 300]


def test_a_finished_clone_of_an_earlier_release_is_marked_as_such():
    (clone,) = planned(algos=("bc",), out=Path("out"))
    for job in (clone, clone.expert):
        (job.folder / "run").mkdir(parents=True)
        (job.folder / "run/result.json").write_text("{}")
        write_outcome(job.folder, "finished")
    clone.expert.demos.touch()
    clone.heritage = {"version": "0.3.0"}
    with Runner(Path("out"), 1) as runner:
        comparison.train(runner, [clone])
    assert read_json(clone.folder / released.HERITAGE) == clone.heritage


@pytest.mark.slow
def test_another_command_never_sets_the_old_scripts_runs_beside_new_ones(upgraded):
    for _ in range(2):
        assert compare.main([*OLD_LINE, "--seeds", "3"]) == 0 and returns() == [200] * 3
