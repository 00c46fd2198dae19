"""A run reads the files after which its folder is named, and finds modules as it does alone."""

import json
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from scripts import alive, python, refusal, wait_until
from stand_ins import BRIEF, entries, held, start, start_cluster, toy_line, write_toy

from benchmarks import compare, tune
from benchmarks.base.script import import_script
from benchmarks.playing.random_play import random_play
from benchmarks.running import jobs

ENV = 'import gymnasium\ngymnasium.register("Prize-v0", "none:None")\nPRIZE = {}\n'


@pytest.fixture(autouse=True)
def toy(sandbox, monkeypatch):
    write_toy()
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # edits here come within one second
    yield
    for name in ("prize_env", "knobs"):
        sys.modules.pop(name, None)


def write_script(path, level, top="", first=""):
    """A toy whose level is this expression. It runs `first` at the start of training."""
    source = Path("toy.py").read_text().replace("args.level -", f"{level} -")
    source = source.replace("def train(args):\n", f"def train(args):\n    {first}\n")
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(top + source.replace("args.seed / 1000", "9"))


def returns():
    return [run.get("return") for row in entries() for run in row["runs"]]


# Each gives a file, how a run reads it, and how the command line names it.
INPUTS = {
    "env": ("prize_env.py", "", "", ["--env-ids", "prize_env:Prize-v0"]),
    "files": ("prize.txt", "", "", ["--files", "prize.txt"]),
    "flag": ("prize.txt", "", " --resume-like prize.txt", []),
    "neighbour": ("knobs.py", "import knobs\n", "", []),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", INPUTS)
def test_runs_that_met_an_edited_input_are_not_kept(kind, capsys):
    name, top, flags, line = INPUTS[kind]
    Path(name).write_text(ENV.format(1))
    Path("edit").touch()
    edit = f"Path('edit').exists() and Path({name!r}).write_text({ENV.format(100)!r})"
    write_script("mine.py", f"int(Path({name!r}).read_text().split()[-1])", top, edit)
    source = Path("mine.py").read_text()
    Path("mine.py").write_text(source.replace("    x: ", "    resume_like: str = ''\n    x: "))
    line = [*toy_line("mine.py" + flags), "--seeds", "2", *line]
    assert compare.main(line) == 1
    assert returns() == [None, None]
    assert f"{name} changed" in capsys.readouterr().out

    Path("edit").unlink()
    Path(name).write_text(ENV.format(1))
    assert compare.main(line) == 0
    assert returns() == [1, 1]


def test_an_edit_that_is_undone_within_a_run_is_seen():
    Path("prize.txt").write_text("1")
    edit = "p = Path('prize.txt'); p.write_text('100'); seen = p.read_text(); p.write_text('1')"
    write_script("mine.py", "int(seen)", first=edit)
    assert compare.main([*toy_line("mine.py"), "--files", "prize.txt"]) == 1
    assert returns() == [None]


@pytest.mark.slow
@pytest.mark.posix
def test_an_edit_under_a_killed_harness_is_seen():
    Path("prize.txt").write_text("1")
    Path("hold").touch()
    line = [*toy_line("toy.py"), "--files", "prize.txt"]
    with ExitStack() as stack:
        start(stack, "benchmarks.compare", *line)
        wait_until(held)
        Path("prize.txt").write_text("100")
    wait_until(lambda: not alive(*held()))
    Path("hold").unlink()
    Path("prize.txt").write_text("1")
    assert compare.main(line) == 0
    assert not Path("resumed").exists()
    assert list(Path("out").glob("runs/*/*/*.changed-1/run/checkpoint.pt"))


@pytest.mark.slow
def test_a_search_ends_when_an_input_is_edited_and_goes_on_once_it_is_undone(capsys, monkeypatch):
    pytest.importorskip("optuna")
    Path("prize.txt").write_text("1")
    write_script("mine.py", "int(Path('prize.txt').read_text())")
    line = ["--algo", "mine.py", *BRIEF, "--seeds", "1", "--files", "prize.txt", "--search", "x=9"]
    with monkeypatch.context() as patch:  # between two trials
        patch.setattr(tune, "describe", lambda _: str(Path("prize.txt").write_text("100")))
        assert "prize.txt changed" in refusal(tune, capsys, *line)
    Path("prize.txt").write_text("1")
    assert tune.main(line) == 0
    assert json.loads(Path("out/best.json").read_text())["trial"] == 0


def test_random_play_of_an_env_that_was_edited_since_its_import_is_not_kept():
    env = ENV.replace("none:None", "gymnasium.envs.classic_control:CartPoleEnv")
    Path("prize_env.py").write_text(env.format(1))
    jobs.threshold_of("prize_env:Prize-v0")
    Path("prize_env.py").write_text(env.format(100))
    assert "changed" in random_play(Path("out"), "prize_env:Prize-v0", [], [])["reason"]
    assert not Path("out").exists()


def test_demonstrations_of_an_env_that_was_edited_meanwhile_are_not_kept(monkeypatch):
    Path("prize.txt").write_text("1")
    (expert,) = compare.plan(compare.Args(("bc",), seeds=1, files=(Path("prize.txt"),)))[1].values()
    monkeypatch.setattr(compare, "read_outcome", lambda _: {"status": "finished"})

    def record(command, **_):
        expert.prepare()
        Path(command[command.index("--out") + 1]).touch()
        Path("prize.txt").write_text("100")
        return SimpleNamespace(returncode=0, stderr="")

    monkeypatch.setattr(compare, "subprocess", SimpleNamespace(run=record))
    assert "prize.txt changed" in compare.record_demos(expert)
    assert not (expert.folder / "demos.npz").exists()


@pytest.fixture
def experiments():
    """Two scripts with neighbours of one name, and a third namesake in the current folder."""
    Path("knobs.py").write_text("LEVEL = 100")
    for folder, level in (("a", 1), ("b", 2)):
        write_script(f"{folder}/mine.py", "knobs.LEVEL", top="import knobs\n")
        Path(folder, "knobs.py").write_text(f"LEVEL = {level}")
    return toy_line("a/mine.py", "b/mine.py")


@pytest.mark.slow
def test_each_script_imports_its_own_neighbours_and_is_run_again_if_they_change(experiments):
    assert compare.main(experiments) == 0
    assert returns() == [1, 2]
    Path("a/knobs.py").write_text("LEVEL = 30")
    assert compare.main(experiments) == 0
    assert returns() == [30, 2]


@pytest.mark.slow
def test_neighbours_travel_to_a_cluster(experiments):
    pytest.importorskip("distributed")
    with ExitStack() as stack:
        address = start_cluster(stack, workers=1)[0]
        assert compare.main([*experiments, "--scheduler", address]) == 0
    assert returns() == [1, 2]


def test_imported_scripts_have_their_own_neighbours(experiments):
    sys.path.insert(0, str(Path.cwd()))
    assert [import_script(f"{folder}/mine.py").knobs.LEVEL for folder in "ab"] == [1, 2]


def test_a_new_process_can_unpickle_what_an_imported_script_defines():
    write_script("my.dir/mine 2.py", "1")
    Path("args.pickle").write_bytes(pickle.dumps(import_script("my.dir/mine 2.py").Args(x=7)))
    done = python("-c", "import pickle; print(pickle.load(open('args.pickle', 'rb')).x)")
    assert done.stdout == "7\n", done.stderr
