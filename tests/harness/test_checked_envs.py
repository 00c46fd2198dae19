"""compare and tune check each env once, show the findings beside their results, and go on."""

import json
import sys
from pathlib import Path

import pytest
from scripts import spy
from stand_ins import BRIEF, entries, toy_line, write_toy

from benchmarks import compare, tune
from benchmarks.running import ask

STUCK = """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

def make(reach=0.0):
    env = PendulumEnv()
    env.action_space = gym.spaces.Box(-reach, reach, (1,))
    return env

gym.register("Stuck-v0", make, max_episode_steps=5)
"""
ENV_ID = "stuck_env:Stuck-v0"


@pytest.fixture(autouse=True)
def checks(sandbox, monkeypatch):
    """The calls that start a check. It takes the place of the fixture in conftest.py."""
    write_toy()
    source = Path("toy.py").read_text()
    Path("toy.py").write_text(source.replace("    x: ", "    env_kwargs: str = ''\n    x: "))
    Path("stuck_env.py").write_text(STUCK)
    yield spy(monkeypatch, ask, "call")
    sys.modules.pop("stuck_env", None)


@pytest.mark.slow
def test_a_comparison_checks_each_form_of_an_env_once(checks, capsys):
    line = [*toy_line("toy.py", "toy.py --x 1"), "--env-ids", ENV_ID]
    for _ in range(2):
        assert compare.main(line) == 0
        assert "no width" in capsys.readouterr().out.split("| env ")[-1]
    assert len(checks) == 1 and entries()[0]["seeds"] == 1
    assert "no width" in Path("out/report.md").read_text()

    assert compare.main([*line, "--env-kwargs", '{"reach": 1.0}']) == 0
    assert len(checks) == 2 and "no width" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_search_and_its_final_comparison_share_one_check(checks, capsys):
    pytest.importorskip("optuna")
    line = ["--algo", "toy.py", *BRIEF, "--seeds", "1", "--check-seeds", "1", "--search", "x=3"]
    assert tune.main([*line, "--env-ids", ENV_ID]) == 0
    (finding,) = json.loads(Path("out/best.json").read_text())["findings"][ENV_ID]
    assert len(checks) == 1 and "no width" in finding
    assert finding in capsys.readouterr().out.split("| env ")[-1]


@pytest.mark.slow
def test_a_check_that_was_cut_short_is_tried_again(monkeypatch, capsys):
    line = [*toy_line("toy.py"), "--env-ids", ENV_ID]
    with monkeypatch.context() as patch:
        patch.setattr(ask, "CHECK_SECONDS", 0)
        assert compare.main(line) == 0
    assert "no width" not in capsys.readouterr().out
    assert compare.main(line) == 0
    assert "no width" in capsys.readouterr().out
