"""Each recipe in docs/recipes.md runs as written, in this process to save time."""

import importlib
import importlib.util
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scripts import ROOT

import dqn
from benchmarks import check

PAGE = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, tmp_path):
    """A recipe's modules are found in its folder, and forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def needs(*packages):
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def blocks(title, language):
    return re.findall(rf"```{language}\n(.*?)```", SECTIONS[title], re.DOTALL)


def write_files(title):
    for source in blocks(title, "python"):
        Path(source.splitlines()[0].removeprefix("# ")).write_text(source)
    importlib.invalidate_caches()


def commands(title):
    lines = "".join(blocks(title, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def follow(title):
    """Write a recipe's files and run its commands. Gives the globals of its own script, if any."""
    write_files(title)
    names = {}
    for program, script, *flags in commands(title):
        assert program == "python"
        if Path(script).exists():
            names = runpy.run_path(script, run_name="__main__")
        else:
            assert importlib.import_module(Path(script).stem).main(flags) == 0
    return names


def log_rows():
    (path,) = Path("runs").glob("*/metrics.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_table_leads_to_every_recipe():
    anchors = re.findall(r"^\|.*\(#(.+?)\)", PAGE, re.MULTILINE)
    assert anchors == [title.lower().replace(" ", "-") for title in SECTIONS]


@pytest.mark.slow
@needs("pettingzoo")
def test_a_board_game_is_learnt_with_no_illegal_move(monkeypatch):
    on_illegal_move = "pettingzoo.utils.env_logger.EnvLogger.warn_on_illegal_move"
    monkeypatch.setattr(on_illegal_move, lambda: pytest.fail("an illegal move"))
    follow("A PettingZoo board game")
    late = [row for row in log_rows() if row["step"] > 2_000]
    returns = [row["episodic_return"] for row in late]
    assert np.mean(returns) > 0.1  # random play from either seat scores 0
    wins = [row["success_rate"] for row in late]
    assert wins == pytest.approx([(x + 1) / 2 for x in returns], abs=0.05)  # draws are rare


@needs("pettingzoo")
def test_a_board_game_pays_for_the_agents_own_line_from_either_seat():
    write_files("A PettingZoo board game")
    env = gym.make("connect_four:ConnectFour-v0")
    env.unwrapped.opponent = lambda obs: 6
    results = set()
    for seed in range(8):
        obs, _ = env.reset(seed=seed)
        second = bool(obs["observation"].any())
        ended = False
        while not ended:  # both sides stack one column, so whoever starts wins
            obs, reward, ended, _, info = env.step(0)
        results.add((second, reward, info["is_success"]))
    assert results == {(False, 1, True), (True, -1, False)}


@pytest.mark.slow
@needs("minatar")
def test_minatar_trains_and_a_seed_fixes_an_episode():
    follow("MinAtar")
    assert log_rows()[-1]["episodes"] > 0
    for name in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"):
        env = gym.make(f"arcade:MinAtar/{name}-v0", sticky_action_prob=0.5)
        assert env.action_space.n == 6 and env.spec.max_episode_steps == 10_000
        for seed in range(5):
            boards = []
            for last in (1, 3):  # left and right, as the action that may stick
                env.unwrapped.game.last_action = last
                env.reset(seed=seed)
                boards.append([env.step(0)[0] for _ in range(5)])
            assert np.array_equal(*boards)


@pytest.mark.slow
@needs("highway_env")
def test_highway_gets_its_config():
    follow("highway-env")
    policy = dqn.load_policy("runs/highway/policy.pt")
    assert policy(np.zeros((3, 3, 10))) in range(5)  # the default observation is 5 x 5


def test_wrappers_take_their_arguments_from_the_command_line():
    follow("Wrappers from the command line")
    policy = dqn.load_policy("runs/stepped/policy.pt")
    assert policy([1, 0, 0], mask=[0, 0, 1]) == 2


@pytest.mark.slow
def test_stacked_frames_reveal_the_velocity():
    follow("Frame stacking")
    assert log_rows()[-1]["eval_return"] > 80  # one frame scores about 40


@pytest.mark.parametrize(
    ("title", "env_id"),
    [
        pytest.param(
            "A PettingZoo board game", "connect_four:ConnectFour-v0", marks=needs("pettingzoo")
        ),
        pytest.param("MinAtar", "arcade:MinAtar/Breakout-v0", marks=needs("minatar")),
        pytest.param(
            "highway-env",
            "highway_env:highway-fast-v0",
            marks=[needs("highway_env"), pytest.mark.slow],
        ),
        ("Wrappers from the command line", "wrapped:SteppedPendulum-v0"),
        ("Frame stacking", "stacked:StillCartPole-v0"),
    ],
)
def test_check_has_no_finding_in_a_recipes_env(title, env_id):
    write_files(title)
    assert check.main(["--env-id", env_id]) == 0


@needs("tensorboard")
def test_the_tracker_gets_the_log():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    follow("A tracker")
    rows = [(row["step"], row["episodes"]) for row in log_rows()]
    events = EventAccumulator("runs/board").Reload().Scalars("episodes")
    assert rows and [(event.step, event.value) for event in events] == rows
