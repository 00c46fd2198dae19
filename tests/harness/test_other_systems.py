"""The rules of Windows and macOS, imposed on whatever system runs the tests."""

import json
import os
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from scripts import ROOT
from stand_ins import BRIEF, entries, write_toy

from benchmarks import compare, tune
from benchmarks.base import cli
from benchmarks.running import runner
from benchmarks.running.entries import Entry


@pytest.fixture
def windows(monkeypatch):
    """For the harness's own quoting alone: the libraries would fail if they believed it."""
    monkeypatch.setattr(cli, "sys", SimpleNamespace(**vars(sys) | {"platform": "win32"}))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"data\demos.npz", r"data\demos.npz"),
        (r'"C:\my data\#1.npz"', r"C:\my data\#1.npz"),
        (r"\\server\share", r"\\server\share"),
        (r'"{\"a\": 1}"', '{"a": 1}'),
        (r"""'{"a": "\"b\""}'""", r'{"a": "\"b\""}'),
    ],
)
def test_an_entry_keeps_its_backslashes_on_windows(windows, text, value):
    assert Entry.parse(f"bc --demos {text}").flags == ("--demos", value)


def test_the_command_of_a_search_is_quoted_for_cmd(windows):
    pytest.importorskip("optuna")
    write_toy()
    Path("toy.py").rename("my toy.py")
    assert tune.main(["--algo", "my toy.py", *BRIEF, "--seeds", "1", "--search", "x=9"]) == 0
    assert json.loads(Path("out/best.json").read_text())["command"].startswith('python "my toy.py"')


@pytest.mark.parametrize(("version", "wanted"), [("3.13", True), ("3.14", False)])
def test_box2d_is_asked_for_only_where_it_has_a_build(version, wanted):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    (box2d,) = (x for x in map(Requirement, extras["envs"]) if x.name == "box2d")
    assert (not box2d.marker or box2d.marker.evaluate({"python_version": version})) == wanted


# A forked worker would inherit the mark from its parent, which imports the module first.
SPAWNED_ENV = """
import multiprocessing, os, pathlib
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv
IMPORTED_BY = os.getpid()

def make():
    if multiprocessing.parent_process():
        pathlib.Path("spawned" if IMPORTED_BY == os.getpid() else "forked").touch()
    return CartPoleEnv()

gym.register("Spawned-v0", make, max_episode_steps=20)
"""
ASYNC = "ppo --vector-mode async --num-envs 1 --num-steps 32"
LINE = ["--env-ids", "spawned_env:Spawned-v0", "--total-timesteps", "64", "--evaluations", "2"]
LINE += ["--eval-episodes", "1", "--seeds", "1", "--workers", "1", "--out", "out"]


@pytest.fixture
def spawning(monkeypatch):
    """Nothing forks: each run is a new interpreter, and so is each of its async workers."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import multiprocessing.context as c\n"
        "c._default_context._default_context = c._concrete_contexts['spawn']\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)
    monkeypatch.setattr(runner, "CAN_FORK", False)
    Path("spawned_env.py").write_text(SPAWNED_ENV)
    yield
    assert Path("spawned").exists() and not Path("forked").exists()


@pytest.mark.slow
def test_compare_works_where_processes_are_spawned(spawning):
    assert compare.main(["--algos", ASYNC, *LINE]) == 0
    assert entries()[0]["runs"][0]["steps"] >= 64


@pytest.mark.slow
def test_tune_works_where_processes_are_spawned(spawning):
    pytest.importorskip("optuna")
    line = ["--algo", ASYNC, *LINE, "--search", "gamma=0.9", "--check-seeds", "1"]
    assert tune.main(line) == 0
    assert json.loads(Path("out/best.json").read_text())["value"] > 0
    assert len(list(Path("out/runs").rglob("result.json"))) == 2
