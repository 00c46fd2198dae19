"""The runs that an earlier release left in a results folder go on, and are not made again."""

import json
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from stand_ins import entries, toy_line, write_toy

from benchmarks import compare
from benchmarks.running import released

pytestmark = pytest.mark.slow
ENV = 'import gymnasium\ngymnasium.register("Old-v0", "none:None")\n'
LINE = [*toy_line("toy.py"), "--env-ids", "old_env:Old-v0", "--seeds", "2"]


@pytest.fixture(autouse=True)
def old_folder(sandbox, monkeypatch):
    """As version 0.3.0 left it: a finished run and a stopped one, named after the env's module."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_toy()
    Path("old_env.py").write_text(ENV)
    assert compare.main(LINE) == 0
    plan = json.loads(Path("out/plan.json").read_text())
    del plan["inherits"]
    source, module = Path("toy.py").read_bytes(), Path("old_env.py").read_bytes()
    for run in plan["runs"]:
        text = json.dumps([run["entry"], run["flags"]]).encode() + source + sha256(module).digest()
        folder = Path("out", run["folder"])
        folder = folder.rename(
            folder.with_name(f"seed{run['seed']}-{sha256(text).hexdigest()[:12]}")
        )
        (folder / "reads.jsonl").unlink()
        run["folder"] = folder.relative_to("out").as_posix()
    (folder / "run/result.json").unlink()
    Path("out/plan.json").write_text(json.dumps(plan))
    for name in (".written", "curves.csv"):
        Path("out", name).unlink()
    yield
    sys.modules.pop("old_env", None)


def folders():
    return len(list(Path("out").glob("runs/*/*/*")))


def returns():
    return [round(run["return"]) for run in entries()[0]["runs"]]


def set_level(level):
    source = Path("toy.py").read_text()
    start = source.index("level: float = ")
    end = source.index("\n", start)
    Path("toy.py").write_text(f"{source[:start]}level: float = {level}{source[end:]}")


def test_its_runs_are_kept_until_the_env_is_edited():
    assert compare.main(LINE) == 0
    assert folders() == 2 and Path("resumed").exists()
    Path("old_env.py").write_text(ENV + "# edited\n")
    assert compare.main(LINE) == 0
    assert folders() == 4


@pytest.fixture
def upgraded(monkeypatch):
    """The toy is one of the project's scripts, and a new release has changed it."""
    start = sha256(Path("toy.py").read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:8]
    monkeypatch.setattr(released, "SCRIPTS", {"0.3.0": start})
    monkeypatch.setattr(released, "ROOT", Path.cwd())
    runs = []
    monkeypatch.setattr(released, "upgrade", lambda run, flags: runs.append(run))
    set_level(200)
    return runs


def test_the_same_command_goes_on_with_the_new_script_until_that_is_edited(upgraded, capsys):
    for _ in range(2):
        assert compare.main(LINE) == 0
        assert returns() == [91, 191] and folders() == 2
        assert "by version 0.3.0's script" in capsys.readouterr().out
    assert [run.parent.name[:7] for run in upgraded] == ["seed102"]
    set_level(300)
    assert compare.main(LINE) == 0
    assert returns() == [291, 291]


def test_another_command_never_sets_the_old_scripts_runs_beside_new_ones(upgraded):
    for _ in range(2):
        assert compare.main([*LINE, "--algos", "toy.py --x 1"]) == 0
        assert returns() == [191, 191]


def test_the_runs_of_a_users_own_script_are_not_inherited_by_its_next_form():
    set_level(200)
    assert compare.main(LINE) == 0
    assert returns() == [191, 191]
