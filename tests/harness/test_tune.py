"""The tune command: on a real script and env once, and otherwise on a toy with a known optimum."""

import json
import re
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from scripts import ALL, ROOT, alive, python, refusal, spy, wait_until
from stand_ins import BRIEF, held, start, start_cluster, write_toy

from benchmarks import tune
from benchmarks.running import ask
from benchmarks.running.entries import Entry

optuna = pytest.importorskip("optuna")
space = pytest.importorskip("benchmarks.running.space")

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


@pytest.fixture(autouse=True)
def toy(sandbox):
    write_toy()


def best():
    return json.loads(Path("out/best.json").read_text())


def trials():
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend("out/study.log")
    )
    return optuna.load_study(study_name="tune", storage=storage).trials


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
    assert "failed: exit 1: FloatingPointError" in capsys.readouterr().out


@pytest.mark.slow
def test_a_gain_that_was_luck_is_said_not_to_hold(capsys):
    assert tune.main([*TOY, "--search", "lucky=True", "--check-seeds", "5"]) == 0
    assert (best()["flags"], best()["gain_holds"]) == ("--lucky", False)
    assert "does not hold" in capsys.readouterr().out


def test_runs_that_fail_on_fresh_seeds_count_against_their_flags():
    best = [{"status": "finished", "return": 9}] * 5 + [{"status": "failed"}] * 25
    defaults = [{"status": "finished", "return": 1}] * 30
    rows = [{"env_id": "A", "entry": x, "runs": runs} for x, runs in enumerate([best, defaults])]
    assert tune.fresh_verdict(rows) == "worse"


@pytest.mark.slow
@pytest.mark.posix
def test_a_hopeless_trial_is_pruned_and_the_defaults_win_a_tie(capsys):
    Path("hold").touch()  # only pruning can end the run with x = 9
    line = [*TOY, "--algo", "toy.py --calm 8", "--search", "x=0,6,-1,7,-2,9", "--time-limit", "20"]
    assert tune.main(line) == 0
    assert [trial.state.name for trial in trials()][-1] == "PRUNED"
    assert not alive(*held())
    assert (best()["flags"], best()["trial"], best()["gain_holds"]) == ("--calm 8", 0, False)
    assert "No trial beat the defaults" in capsys.readouterr().out


@pytest.mark.slow
def test_trials_that_crashed_do_not_bring_pruning_forward():
    # Four crash, so only the defaults have completed when the slow starter begins.
    source = Path("toy.py").read_text().replace("if args.crash:", "if args.x < 0:")
    late = "    score += 1000 * (args.x == 9)\n    result = "
    slow = "time.sleep(0.3 * (args.x == 9))\n            if 2 * step"
    Path("toy.py").write_text(source.replace("    result = ", late).replace("if 2 * step", slow))
    assert tune.main([*TOY, "--search", "x=-1,-2,-3,-4,9"]) == 0
    assert best()["flags"] == "--x 9"


def test_queueing_a_grid_reads_the_study_a_few_times(monkeypatch):
    from benchmarks.running.search import Search

    Path("out").mkdir()
    base = tune.comparison_of(tune.Args(algo="toy.py", out=Path("out")))
    grid = space.Space(base.entries[0], ["x=" + ",".join(map(str, range(40)))])
    search = Search(base, grid, tune.Runner(1), prune=True)
    monkeypatch.setattr(search, "default_flags", dict)
    reads = spy(monkeypatch, search.storage, "get_all_trials")
    assert search.enqueue(99) == search.enqueue(99) == 40
    assert len(reads) < 12


@pytest.mark.slow
def test_the_defaults_of_a_search_are_those_of_its_budget():
    follows = "        self.width = self.width or self.total_timesteps\n        if self.width < 1"
    source = Path("toy.py").read_text().replace("width: int = 4", "width: int = 0")
    Path("toy.py").write_text(source.replace("        if self.width < 1", follows))
    assert tune.main([*TOY, "--total-timesteps", "8", "--search", "width=4,8"]) == 0
    assert [trial.user_attrs["flags"] for trial in trials()] == ["", "--width 4"]


@pytest.mark.slow
def test_the_printed_command_trains_a_minimal_script_on_a_local_env():
    Path("patience.py").write_text(PATIENCE)
    line = ["--algo", "minimal/ppo --num-envs 2 --num-steps 8", *TOY[2:], "--search", "gamma=0.1"]
    assert tune.main([*line, "--env-ids", "patience:Patience-v0", "--trials", "1"]) == 0
    done = python(*shlex.split(best()["command"])[1:])
    assert done.returncode == 0, done.stderr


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
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_search_goes_on(name, capsys):
    number = signal.Signals[name]
    Path("hold").touch()
    line = [*TOY, "--algo", "toy.py --calm 2", "--search", "x=1,3,5"]
    with ExitStack() as stack:
        search = start(stack, "benchmarks.tune", *line)
        wait_until(held)
        assert "in use" in refusal(tune, capsys, *line)
        search.send_signal(number)
        assert search.wait(60) == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not alive(*held()))
    written = {path: path.stat().st_mtime_ns for path in Path("out").rglob("result.json")}
    assert len(written) == 2

    Path("hold").unlink()
    assert "other --seeds" in refusal(tune, capsys, *line, "--seeds", 2)
    assert "other --time-limit" in refusal(tune, capsys, *line, "--time-limit", 99)
    assert tune.main(line) == 0
    assert [trial.value for trial in trials()] == [91.001, 96.001, 100.001, 96.001]
    assert Path("resumed").exists()
    assert all(path.stat().st_mtime_ns == time for path, time in written.items())


@pytest.mark.slow
def test_a_study_that_was_cut_off_while_it_wrote_goes_on():
    line = [*TOY, "--search", "x=-9:-1", "--trials"]
    assert tune.main([*line, "2"]) == 0
    before = [trial.value for trial in trials()]
    with open("out/study.log", "a") as file:
        file.write('{"op_code":4,"wor')
    Path("out/study.log.lock").touch()
    assert tune.main([*line, "3"]) == 0
    assert [trial.value for trial in trials()][:-1] == before


@pytest.mark.slow
def test_a_search_runs_on_a_cluster():
    pytest.importorskip("distributed")
    with ExitStack() as stack:
        address = start_cluster(stack, workers=1)[0]
        assert tune.main([*TOY, "--search", "x=3,5", "--scheduler", address]) == 0
    assert best()["flags"] == "--x 3"


@pytest.mark.slow
def test_a_search_in_which_all_fail_says_so_and_can_start_over(capsys):
    assert tune.main([*TOY, "--algo", "toy.py --crash", "--search", "x=1"]) == 1
    assert "every trial failed" in capsys.readouterr().err
    assert tune.main([*TOY, "--search", "sizes=8 8,16", "width=1:9:log", "--trials", "2"]) == 0
    assert trials()[0].params == {"sizes": "8 8", "width": 4}
    assert re.fullmatch(r"--sizes (8 8|16) --width \d", trials()[1].user_attrs["flags"])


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


@pytest.mark.slow
def test_a_default_that_the_script_chooses_as_it_runs_is_not_tried_again():
    chooses = """    args.width = args.width if "--width" in LINE else 2
    (args.run_dir / "args.json").write_text(json.dumps(dict(width=args.width)))
    score = """
    Path("toy.py").write_text(Path("toy.py").read_text().replace("    score = ", chooses))
    assert tune.main([*TOY, "--search", "width=2,4"]) == 0
    assert [trial.user_attrs["flags"] for trial in trials()] == ["", "--width 4"]
