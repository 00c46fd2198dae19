"""A run is reused just as long as the files that it read are unchanged."""

import json
import pickle
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from scripts import ROOT, alive, python, refusal, spy, wait_until
from stand_ins import BRIEF, entries, held, planned, start, start_cluster, toy_line, write_toy

from benchmarks import compare, probes, tune
from benchmarks.base.script import import_script
from benchmarks.running import ask
from benchmarks.running.runner import Runner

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
    "data": ("prize.txt", "", "", []),
    "flag": ("prize.txt", "", " --resume-like prize.txt", []),
    "neighbour": ("knobs.py", "import knobs\n", "", []),
}


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize("kind", INPUTS)
def test_runs_that_met_an_edited_input_are_not_kept(kind, capsys):
    name, top, flags, line = INPUTS[kind]
    Path(name).write_text(ENV.format(1))
    Path("edit").touch()
    Path("new").write_text(ENV.format(100))
    edit = f"Path({name!r}).read_text(); Path('edit').exists() and os.system('cp new {name}')"
    write_script("mine.py", f"int(Path({name!r}).read_text().split()[-1])", top, edit)
    source = Path("mine.py").read_text()
    Path("mine.py").write_text(source.replace("    x: ", "    resume_like: str = ''\n    x: "))
    line = [*toy_line("mine.py" + flags), *line]
    assert compare.main(line) == 1
    assert returns() == [None]
    assert f"{name} changed" in capsys.readouterr().out

    Path("edit").unlink()
    Path(name).write_text(ENV.format(1))
    assert compare.main(line) == 0
    assert returns() == [1]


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
    assert len(list(Path("out").rglob("checkpoint.pt"))) == 2


@pytest.mark.slow
def test_a_search_ends_when_an_input_is_edited_and_goes_on_once_it_is_undone(capsys, monkeypatch):
    pytest.importorskip("optuna")
    Path("prize.txt").write_text("1")
    write_script("mine.py", "int(Path('prize.txt').read_text())")
    line = ["--algo", "mine.py", *BRIEF, "--seeds", "1", "--search", "x=9"]
    with monkeypatch.context() as patch:  # between two trials
        patch.setattr(tune, "describe", lambda _: str(Path("prize.txt").write_text("100")))
        assert "prize.txt changed" in refusal(tune, capsys, *line)
    Path("prize.txt").write_text("1")
    assert tune.main(line) == 0
    assert json.loads(Path("out/best.json").read_text())["trial"] == 0


PRICED = """
import gymnasium as gym

class Priced(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(open("prize.txt").read()), True, False, {}

gym.register("Priced-v0", Priced, max_episode_steps=1)
"""


@pytest.mark.slow
def test_random_play_is_measured_again_only_if_a_file_that_it_read_has_changed(monkeypatch):
    Path("prize_env.py").write_text(PRICED)
    calls = spy(monkeypatch, ask, "call")
    (job,), _ = planned(algos=("toy.py",), env_ids=("prize_env:Priced-v0",), seeds=1)
    with Runner(1) as runner:
        for prize in (1, 1, 100):
            Path("prize.txt").write_text(str(prize))
            assert ask.random_play(runner, Path("out"), job) == {"return": prize}
    assert len(calls) == 2


def results():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("result.json")}


@pytest.mark.slow
def test_a_run_is_reused_just_while_a_data_file_that_it_read_is_unchanged():
    write_script("mine.py", "int(Path('prize.txt').read_text())")
    for prize, runs in [(1, 1), (100, 2), (1, 2), (100, 2)]:
        Path("prize.txt").write_text(str(prize))
        before = results()
        assert compare.main(toy_line("mine.py")) == 0
        assert returns() == [prize]
        assert len(results()) == runs and before.items() <= results().items()


@pytest.mark.slow
def test_a_file_that_a_run_looked_for_in_vain_counts_once_it_is_there():
    read = "try: level = int(open('prize.txt').read())\n    except OSError: level = 1"
    write_script("mine.py", "level", first=read)
    assert compare.main(toy_line("mine.py")) == 0
    Path("prize.txt").write_text("100")
    assert compare.main(toy_line("mine.py")) == 0
    assert returns() == [100]


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    "writes",
    ["open('state', 'w').write(str(args.seed))", "time.sleep(0.1); os.system('echo $$ > state')"],
    ids=["itself", "by another program"],
)
def test_a_file_that_a_run_wrote_is_no_input(writes):
    write_script("mine.py", "1", first=f"{writes}; open('state').read()")
    line = [*toy_line("mine.py"), "--seeds", "2"]
    assert compare.main(line) == 0
    before = results()
    assert compare.main(line) == 0
    assert results() == before


@pytest.mark.slow
def test_a_probe_is_not_run_again_after_an_edit_to_code_that_it_never_read():
    shutil.copytree(ROOT / "benchmarks", "benchmarks")
    Path("mine.py").write_text(Path("toy.py").read_text().replace("args.eval_every", "5000"))
    line = ["--algos", "mine.py", "--tasks", "Catch"]
    assert probes.main(line) == 0
    before = results()
    for name in ("toy.py", "benchmarks/compare.py"):
        with open(name, "a") as file:
            file.write("# edited\n")
    assert probes.main(line) == 0
    assert results() == before and len(before) == 1


def test_demonstrations_of_an_env_that_was_edited_meanwhile_are_not_kept(monkeypatch):
    Path("prize.txt").write_text("1")
    (expert,) = planned(algos=("bc",), seeds=1, files=(Path("prize.txt"),))[1].values()
    monkeypatch.setattr(ask, "read_outcome", lambda _: {"status": "finished", "reason": ""})

    def record(runner, function, words):
        expert.prepare()
        Path(words[words.index("--out") + 1]).touch()
        Path("prize.txt").write_text("100")
        return ask.Answer(0, "", 0, [])

    monkeypatch.setattr(ask, "call", record)
    assert "prize.txt changed" in ask.record_demos(None, expert)[1]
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
    before = results()
    Path("a/knobs.py").write_text("LEVEL = 30")
    assert compare.main(experiments) == 0
    assert returns() == [30, 2] and len(results().items() - before.items()) == 1


def test_imported_scripts_have_their_own_neighbours(experiments):
    sys.path.insert(0, str(Path.cwd()))
    assert [import_script(f"{folder}/mine.py").knobs.LEVEL for folder in "ab"] == [1, 2]


def test_a_new_process_can_unpickle_what_an_imported_script_defines():
    write_script("my.dir/mine 2.py", "1")
    Path("args.pickle").write_bytes(pickle.dumps(import_script("my.dir/mine 2.py").Args(x=7)))
    done = python("-c", "import pickle; print(pickle.load(open('args.pickle', 'rb')).x)")
    assert done.stdout == "7\n", done.stderr
