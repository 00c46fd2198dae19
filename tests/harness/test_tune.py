"""The tune command: on a real script and env once, and otherwise on a toy with a known optimum."""

import re
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from scripts import ALL, ROOT, alive, python, read_json, refusal, wait_until
from stand_ins import BRIEF, edit_toy, held, results, set_level, start

from benchmarks import tune
from benchmarks.running import ask, runner
from benchmarks.running.entries import Entry

optuna = pytest.importorskip("optuna")
space = pytest.importorskip("benchmarks.running.space")
pytestmark = pytest.mark.usefixtures("toy")

TOY = ["--algo", "toy.py", *BRIEF, "--seeds", "1", "--check-seeds", "1"]

# Taking pays 1 at once, and waiting pays 2 a step later. So only a gamma above 0.5 waits.
PATIENCE = """
import gymnasium as gym

class Patience(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.waited = False
        return 0, {}

    def step(self, action):
        if self.waited:
            return 0, 2.0, True, False, {}
        self.waited = bool(action)
        return int(action), float(not action), not action, False, {}

gym.register("Patience-v0", Patience, max_episode_steps=5)
"""


def best():
    return read_json("out/best.json")


def trials():
    journal = optuna.storages.journal.JournalFileBackend("out/study.log")
    return optuna.load_study(
        study_name="tune", storage=optuna.storages.JournalStorage(journal)
    ).trials


@pytest.mark.slow
def test_it_finds_the_gamma_that_an_env_needs(capsys):
    Path("patience.py").write_text(PATIENCE)
    source = re.sub(r"gamma: float = \S+", "gamma: float = 0.1", (ROOT / "ppo.py").read_text())
    Path("hasty.py").write_text(source)
    fixed = "--num-envs 8 --num-steps 16 --num-minibatches 2 --learning-rate 0.01"
    line = ["--algo", f"hasty.py {fixed}", "--env-ids", "patience:Patience-v0", *TOY[2:]]
    line += ["--total-timesteps", "640", "--evaluations", "1", "--eval-episodes", "1"]
    assert tune.main([*line, "--search", "gamma=0.1,0.9,0.2", "--check-seeds", "5"]) == 0
    assert [trial.value for trial in trials()] == [1, 2, 1]
    assert best()["flags"] == f"{fixed} --gamma 0.9" and best()["gain_holds"]
    assert [row["returns"] for row in best()["fresh"]] == [[2] * 5, [1] * 5]
    command = f"python hasty.py --env-id patience:Patience-v0 --total-timesteps 640 {fixed}"
    assert f"{command} --gamma 0.9\n" in capsys.readouterr().out
    assert Path("out/trials.png").exists()


@pytest.mark.slow
def test_it_closes_in_on_an_optimum_past_trials_that_diverge(capsys):
    line = [*TOY, "--search", "x=0:10", "crash=False,True", "--trials", "20", "--no-prune"]
    assert tune.main(line) == 0
    assert trials()[0].params == {"x": 0, "crash": "False"} and trials()[0].value == 91.001
    crashed = [trial for trial in trials() if trial.params["crash"] == "True"]
    assert len(trials()) == 20 and {trial.state.name for trial in crashed} == {"PRUNED"}
    x = re.fullmatch(r"--x (\S+) --no-crash", best()["flags"])[1]
    assert float(x) == pytest.approx(3, abs=1)
    assert best()["value"] == pytest.approx(100.001 - (float(x) - 3) ** 2)
    assert "FloatingPointError" in capsys.readouterr().out


@pytest.mark.slow
def test_a_gain_that_was_luck_does_not_hold_and_the_printed_command_trains(monkeypatch):
    monkeypatch.setattr(runner, "CAN_FORK", False)
    Path("toy.py").rename("my toy.py")
    line = [*TOY, "--algo", "my toy.py", "--search", "lucky=True", "--env-kwargs", '{"a":1}']
    assert tune.main([*line, "--check-seeds", "5"]) == 0
    assert best()["flags"].endswith(" --lucky") and best()["verdict"] == "worse"
    assert not best()["gain_holds"] and python(*shlex.split(best()["command"])[1:]).returncode == 0


def test_runs_that_fail_on_fresh_seeds_count_against_their_flags():
    best = [{"status": "finished", "return": 9}] * 5 + [{"status": "failed"}] * 25
    defaults = [{"status": "finished", "return": 1}] * 30
    rows = [{"env_id": "A", "entry": x, "runs": runs} for x, runs in enumerate([best, defaults])]
    assert tune.fresh_verdict(rows) == "worse"


@pytest.mark.slow
@pytest.mark.posix
def test_a_hopeless_trial_is_pruned_and_the_defaults_win_a_tie():
    Path("hold").touch()  # only pruning can end the run with x = 9
    line = [*TOY, "--algo", "toy.py --calm 8", "--search", "x=0,6,-1,7,-2,9", "--time-limit", "20"]
    assert tune.main(line) == 0
    assert [trial.state.name for trial in trials()][-1] == "PRUNED"
    assert not alive(*held())
    assert (best()["flags"], best()["trial"], best()["gain_holds"]) == ("--calm 8", 0, False)


@pytest.mark.slow
def test_trials_that_crashed_do_not_bring_pruning_forward():
    # Four crash, so only the defaults have completed when the slow starter begins.
    edit_toy("if args.crash:", "if args.x < 0:")
    edit_toy("    result = ", "    score += 1000 * (args.x == 9)\n    result = ")
    edit_toy("if 2 * step", "time.sleep(0.3 * (args.x == 9))\n            if 2 * step")
    assert tune.main([*TOY, "--search", "x=-1,-2,-3,-4,9"]) == 0 and best()["flags"] == "--x 9"


@pytest.mark.slow
@pytest.mark.parametrize("in_args", [True, False])
def test_a_default_that_the_script_chooses_is_not_tried_again(in_args):
    if in_args:
        edit_toy("width: int = 4", "width: int = 0")
        edit_toy("(self):", "(self):\n        self.width = self.width or self.total_timesteps")
    else:
        set_level(1, """(args.run_dir / "args.json").write_text('{"width": 8}')""")
    assert tune.main([*TOY, "--total-timesteps", "8", "--search", "width=4,8"]) == 0
    assert [trial.user_attrs["flags"] for trial in trials()] == ["", "--width 4"]


@pytest.fixture
def known_random_play(monkeypatch):
    monkeypatch.setattr(ask, "random_play", lambda *_: {"return": 1.001})


@pytest.mark.slow
def test_a_trial_that_is_behind_on_the_first_env_alone_is_not_pruned(known_random_play):
    envs = ["--env-ids", "CartPole-v1", "CartPole-v0"]
    assert tune.main([*TOY, *envs, "--seeds", "2", "--search", "tilt=0,1,2,3,4,5"]) == 0
    assert best()["flags"] == "--tilt 5"
    assert "given reference" not in Path("out/check/report.md").read_text()


@pytest.mark.slow
def test_several_envs_are_scored_against_fixed_references(known_random_play, capsys):
    envs = ["--env-ids", "CartPole-v1", "Pendulum-v1", "Acrobot-v1"]
    assert tune.main([*TOY, *envs, "--references", "CartPole-v1=199.001", "--search", "x=3"]) == 0
    # Pendulum has no threshold, so the defaults' 91 scores 1. Acrobot's is below "random" play.
    expected = [(90 / 198 + 1) / 2, (99 / 198 + 99 / 90) / 2]
    assert [trial.value for trial in trials()] == pytest.approx(expected)
    assert "Acrobot-v1 is left out of the search" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_stopped_search_goes_on_under_the_same_settings(name, status, capsys):
    Path("hold").touch()
    line = [*TOY, "--algo", "toy.py --calm 2", "--search", "x=1,3,5"]
    with ExitStack() as stack:
        search = start(stack, "benchmarks.tune", *line)
        wait_until(held)
        search.send_signal(signal.Signals[name])
        assert search.wait(60) == status
    wait_until(lambda: not alive(*held()))
    before = results()
    assert len(list(Path("out/runs").rglob("result.json"))) == 2
    with open("out/study.log", "a") as file:  # as if it was cut off while it wrote
        file.write('{"op_code":4,"wor')
    Path("out/study.log.lock").touch()

    Path("hold").unlink()
    assert "other --seeds" in refusal(tune, capsys, *line, "--seeds", 2)
    assert "other --time-limit" in refusal(tune, capsys, *line, "--time-limit", 99)
    assert tune.main(line) == 0
    assert [trial.value for trial in trials()] == [91.001, 96.001, 100.001, 96.001]
    assert Path("resumed").exists() and before.items() <= results().items()


@pytest.mark.slow
@pytest.mark.posix
def test_of_the_stops_from_outside_only_three_kills_fail_a_trial(capsys, monkeypatch):
    kill = "os.kill(0, int(args.x == 3 and os.environ['SIGNAL']))"
    edit_toy("    if args.crash:", f"    {kill}\n    if args.crash:")
    for out, numbers, winner in [("out", [15, 15, 15, 0], "--x 3"), ("other", [9, 9, 9], "")]:
        for i, number in enumerate(numbers, 1):
            monkeypatch.setenv("SIGNAL", str(number))
            status = tune.main([*TOY, "--search", "x=3", "--out", out])
            assert status == (0 if i == len(numbers) else 2)
        assert read_json(f"{out}/best.json")["flags"] == winner
    assert "killed" in capsys.readouterr().out


@pytest.mark.slow
def test_a_search_in_which_all_fail_can_start_over_and_be_extended():
    assert tune.main([*TOY, "--algo", "toy.py --crash", "--search", "x=1"]) == 1
    assert tune.main([*TOY, "--search", "sizes=8 8,16", "width=1:9:log", "--trials", "2"]) == 0
    assert trials()[0].params == {"sizes": "8 8", "width": 4}
    assert re.fullmatch(r"--sizes (8 8|16) --width \d", trials()[1].user_attrs["flags"])
    before = trials()
    assert tune.main([*TOY, "--search", "sizes=8 8,16", "width=1:9:log", "--trials", "3"]) == 0
    assert trials()[:-1] == before


def test_bad_input_is_refused_before_any_run(capsys, monkeypatch):
    for line, cause in [
        (["--search", "widht=1,2"], "no such flag, but it has width"),
        (["--search", "x"], "FLAG=A,B,C"),
        (["--search", "x=5:1"], "below HIGH"),
        (["--search", "x=0:1:log"], "above 0"),
        (["--search", "x=0:1:lin"], "LOW:HIGH"),
        (["--search", "x=1,,2"], "empty"),
        (["--search", "x=1,one"], "one"),
        (["--search", "x=1,2", "x=3,4"], "once"),
        (["--search", "width=0:4"], "at least 1"),
        (["--search", "width=1.5:4"], "1.5"),
        (["--search", "sizes=1:4"], "list its values"),
        (["--search", "seed=1,2"], "same for every trial"),
        (["--algo", "toy.py --x 1", "--search", "x=1,2"], "already sets"),
        (["--algo", "toy.py --widht 1"], "widht"),
        (["--algo", "ppo", "--search", "gamma=0.9,2"], "gamma"),
        (["--algo", "bc"], "--demos"),
        ([], "name some in --search"),
        (["--trials", 0], "--trials"),
        (["--first-seed", 1], "fresh"),
    ]:
        assert cause in refusal(tune, capsys, *TOY, *line)
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "pip install optuna" in refusal(tune, capsys, *TOY)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ALL)
def test_every_script_accepts_its_usual_space(name):
    for path in (ROOT / f"{name}.py", *ROOT.glob(f"minimal/{name}.py")):
        entry = Entry.parse(str(path))
        usual = space.Space(entry.with_flags(name, "--demos x.npz" * entry.is_clone), ())
        assert "learning-rate" in usual.defaults({}) and len(usual.distributions) > 1
