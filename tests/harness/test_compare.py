"""The compare command: its plan, its refusals, and its account of runs that are not alike."""

import importlib.util
import json
import os
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from scripts import ROOT, read_json, refusal
from stand_ins import (
    BRIEF,
    COMPARE_TOY,
    ON_MY_ENV,
    edit_toy,
    outcomes,
    planned,
    results,
    summary,
    toy_line,
)

from benchmarks import compare, probes, report, tune
from benchmarks.base import cli, script
from benchmarks.presets import PRESETS
from benchmarks.running import ask
from benchmarks.running.ask import findings_in
from benchmarks.running.entries import Entry

pytestmark = pytest.mark.usefixtures("toy")


@pytest.mark.slow
@pytest.mark.posix
def test_crashes_skips_and_chosen_values_are_shown_and_a_clone_gets_an_expert(capsys):
    odd = Path("my $dir/<a>|b.py")
    odd.parent.mkdir()
    odd.write_text('raise KeyError("my bug")')
    line = [*toy_line(str(odd), "dqn", "ppo --gamma 0.9", "bc --epochs 2"), "--eval-episodes", "1"]
    assert compare.main([*line, "--env-ids", "Pendulum-v1", "--total-timesteps", "300"]) == 1
    rows = summary("entries")
    assert [x["runs"][0]["status"] for x in rows] == ["failed", "skipped", "finished", "finished"]
    assert [x["uses_demos"] for x in rows] == [False, False, False, True]
    envs = read_json(next(Path("out").glob("runs/*/ppo-gamma*/*/run/args.json")))["num_envs"]
    assert rows[2]["chosen"]["num_envs"] == envs < 32 and "gamma" not in rows[2]["chosen"]
    for text in (capsys.readouterr().out, Path("out/report.md").read_text()):
        assert "KeyError: 'my bug'" in text and "discrete actions" in text
        assert f"--num-envs {envs}" in text


# It shares nothing with the project's scripts: it keeps the best of some fixed actions.
BANDIT = """
import json, pathlib, time
from dataclasses import dataclass
import gymnasium, tyro

@dataclass
class Args:
    env_id: str = ""
    seed: int = 0
    threads: int = 1
    total_timesteps: int = 100
    eval_every: int = 0
    eval_episodes: int = 1
    run_dir: str = ""
    arms: int = 1

def play(env, action, seed):
    env.reset(seed=seed)
    total, ended = 0.0, False
    while not ended:
        _, reward, terminated, truncated, _ = env.step(action)
        total, ended = total + reward, terminated or truncated
    return total

if __name__ == "__main__":
    args, start = tyro.cli(Args), time.time()
    env = gymnasium.make(args.env_id)
    best = max(play(env, action, args.seed) for action in range(args.arms))
    steps, seconds, folder = args.total_timesteps, time.time() - start, pathlib.Path(args.run_dir)
    folder.mkdir()
    row = dict(step=steps, seconds=seconds, eval_return=best)
    (folder / "metrics.jsonl").write_text(json.dumps(row))
    result = dict(steps=steps, train_seconds=seconds, eval_return_mean=best)
    (folder / "result.json").write_text(json.dumps(result))
"""


@pytest.mark.slow
def test_a_script_that_only_keeps_the_contract_passes_through_every_command():
    pytest.importorskip("optuna")
    Path("bandit.py").write_text(BANDIT)
    env = ["--env-ids", "benchmarks.probe_tasks:Probe/TimeLimit-v0", "--seeds", "1"]
    assert compare.main(["--algos", "bandit.py", *env, *BRIEF]) == 0
    assert summary("entries")[0]["iqm"] == 20
    assert report.main(["out"]) == report.main([str(next(Path("out").rglob("run")))]) == 0
    assert probes.main(["--algos", "bandit.py", "--tasks", "TimeLimit"]) == 0
    assert read_json("results/probes/probes.json")["rows"][0]["score"] == 1
    assert tune.main(["--algo", "bandit.py", *env, "--search", "arms=1,2"]) == 0
    assert read_json("results/tune/best.json")["value"] == 20


def test_a_scripts_name_means_ours_and_a_path_the_users():
    shutil.copytree(ROOT / "minimal", "minimal")
    assert script.script_path("minimal/dqn.py") == Path("minimal/dqn.py")
    assert script.script_path("minimal/dqn") == ROOT / "minimal/dqn.py"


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
def test_an_entry_keeps_its_backslashes_on_windows(text, value, monkeypatch):
    monkeypatch.setattr(cli, "sys", SimpleNamespace(platform="win32"))
    assert Entry.parse(f"bc --demos {text}").flags == ("--demos", value)
    assert cli.join_words(["my toy.py"]) == '"my toy.py"'


def test_a_clone_is_known_by_its_args_however_they_are_written(monkeypatch):
    monkeypatch.delenv("LEAK", raising=False)
    Path("mine.py").write_text(
        "import dataclasses, os, tyro\n"
        "os.environ['LEAK'] = '1'\n"
        "Args = dataclasses.make_dataclass('Args', [('demos', str, '')])\n"
        "tyro.cli(Args)\n"  # with no main guard
        "open('trained', 'w')\n"
    )
    assert Entry.parse("mine.py").is_clone
    assert "LEAK" not in os.environ and not Path("trained").exists()
    edit_toy("    x: ", "    demos: str = ''\n    x: ")
    assert not Entry.parse("toy.py").is_clone  # it has a budget of steps


def test_an_envs_settings_reach_every_entry_and_its_expert():
    algos = ("toy.py", """toy.py --env-kwargs '{"b": 3}'""", "bc --joint-actions --epochs 2")
    jobs = planned(algos=algos, env_kwargs='{"a": 1, "b": 2}')
    flags = [script.flag_values(job.flags) for job in (*jobs, jobs[2].expert)]
    assert [json.loads(x["env-kwargs"]) for x in flags] == [{"a": 1, "b": b} for b in (2, 3, 2, 2)]
    assert "joint-actions" in flags[3] and "epochs" not in flags[3]


def test_every_preset_is_valid_reaches_its_runs_and_is_in_the_docs():
    docs = " ".join((ROOT / "docs/results.md").read_text().replace("\\\n", " ").split())
    for (name, env_id), flags in PRESETS.items():
        script.import_script(name).parse_args(["--env-id", env_id, *shlex.split(flags)])
        assert flags in " ".join(planned(algos=(name,), env_ids=(env_id,), preset=True)[0].flags)
        assert f"python {name}.py --env-id {env_id} {flags}" in docs


@pytest.mark.slow
def test_a_failed_run_starts_anew_and_a_replaced_report_is_named(capsys):
    for _ in range(2):
        assert compare.main(toy_line("toy.py --crash")) == 1
    assert "replaces" not in capsys.readouterr().err and not Path("resumed").exists()
    assert "NaN" in next(Path("out").glob("runs/*/*/*.failed-1/output.txt")).read_text()
    assert compare.main(COMPARE_TOY) == 0
    assert "replaces the report on toy.py --crash" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_that_timed_out_gets_only_the_time_that_it_has_left():
    Path("hold").touch()
    line = [*COMPARE_TOY, "--time-limit"]
    assert compare.main([*line, "3"]) == compare.main([*line, "3"]) == 1
    assert outcomes()[0]["status"] == "timed out" and not Path("resumed").exists()
    next(Path("out").rglob("seconds.txt")).write_text("9999.8")
    assert compare.main([*line, "1e4"]) == 1
    Path("hold").unlink()
    assert compare.main([*line, "2e4"]) == 0
    assert Path("resumed").exists() and summary("caveats") == []
    assert compare.main([*line, "1"]) == 0
    assert "limit of 1 s" in summary("caveats")[0]


@pytest.mark.slow
def test_a_run_with_another_budget_or_env_is_named():
    changes = [
        ("args.json", {"total_timesteps": 400}, "budget of 400"),
        ("result.json", {"steps": 400}, "overran"),
        ("result.json", {"steps": 2}, "fell short"),
        ("result.json", {"eval_episodes_cut": 3}, "cut short"),
    ]
    assert compare.main([*COMPARE_TOY, "--seeds", "5"]) == 0
    assert summary("caveats") == []
    *runs, last = sorted(Path("out").glob("runs/*/*/*/run"))
    for run, (name, change, _) in zip(runs, changes, strict=True):
        old = read_json(run / name) if (run / name).exists() else {}
        (run / name).write_text(json.dumps(old | change))
    (last / "args.json").write_text('{"env_kwargs": {"easy": true}}')  # as from a first policy
    report.main(["out"])
    assert any("--env-kwargs" in line for line in summary("caveats"))
    for seed, (*_, words) in enumerate(changes, 101):
        assert any(f"seed {seed}" in line and words in line for line in summary("caveats"))


@pytest.mark.slow
def test_entries_on_unequal_envs_get_no_verdict(capsys):
    same = ["""toy.py --env-kwargs '{"a": 1, "b": 2}'""", """toy.py --env_kwargs='{"b":2,"a":1}'"""]
    more = ["--algos", "toy.py", f"--algos={same[0]} --max-episode-steps 5"]  # a list adds up
    assert compare.main([*toy_line(*same), *more]) == 0
    first, second = summary("caveats")
    assert "--env-kwargs" in first and "--max-episode-steps" in second
    assert first in capsys.readouterr().out
    verdicts = [pair["verdict"] for pair in summary("pairs")]
    assert verdicts == ["too few seeds to tell"] + ["unequal envs"] * 5


@pytest.mark.slow
def test_each_form_of_an_env_is_checked_once_and_stops_nothing(monkeypatch, capsys):
    pytest.importorskip("optuna")
    monkeypatch.setattr(ask, "findings_in", findings_in)
    line = [*toy_line("toy.py", "toy.py --x 1"), *ON_MY_ENV]
    with monkeypatch.context() as patch:
        patch.setattr(ask, "CHECK_SECONDS", 0.01)
        assert compare.main(line) == 0 and "no width" not in capsys.readouterr().out
    assert compare.main(line) == 0 and "no width" in Path("out/report.md").read_text()
    before = results()
    assert compare.main(line) == 0 and "no width" in capsys.readouterr().out.split("| env ")[-1]
    assert results() == before and len(before) == 3
    assert compare.main([*line, "--env-kwargs", '{"reach": 1.0}']) == 0
    assert "no width" not in capsys.readouterr().out

    line = ["--algo", "toy.py", *ON_MY_ENV, "--seeds", "1", "--check-seeds", "1", "--search", "x=3"]
    assert tune.main(line) == 0
    assert "no width" in read_json("results/tune/best.json")["findings"][ON_MY_ENV[1]][0]
    assert len(list(Path("results").glob("**/questions/runs/*/*/*"))) == 1


def test_bad_input_is_refused_before_any_run(capsys):
    for line, cause in [
        (["--algos", "sarsa"], "sarsa"),
        (["--algos", "ppo", "ppo"], "each once"),
        (["--algos", "ppo --seed=3"], "--seed"),
        (["--algos", "ppo 'open"], "cannot read"),
        (["--algos", ""], "cannot read"),
        (["--env-ids", "CartPol-v1"], "CartPole"),
        (["--env-ids", "./envs:Cue-v0"], "not a path"),
        (["--env-ids", "CartPole", "--seeds", 0], "--seeds"),  # an id needs no version
        (["--seeds", 1_000_000], "--seeds"),
        (["--references", "CartPole-v1"], "ENV=RETURN"),
        (["--references", "Other-v0=3"], "--env-ids"),
        (["--references", "CartPole-v1=nan"], "finite"),
        (["--env-kwargs", "{a: 1}"], "JSON object"),
        (["--env-kwargs", "[1]"], "JSON object"),
        (["--algos", "minimal/ppo", "--env-kwargs", "{}"], "has no --env-kwargs"),
        (["--out", "toy.py"], "cannot be written"),
    ]:
        assert cause in refusal(compare, capsys, *line)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "line",
    [
        ["--algos", """toy.py --env-kwargs '{"api_key": "hunter2"}'"""],
        ["--algos", """toy.py --eval_env_kwargs='{"shop": [{"DB_Password": "hunter2"}]}'"""],
        ["--algos", "toy.py --env-kwargs '{api_key: hunter2}'"],
        ["--algos", "toy.py --access-token hunter2"],
        ["--algos", "toy.py --token hunter2"],
        ["--algos", "toy.py", "--env-kwargs", '{"client_secret": "hunter2"}'],
    ],
)
def test_a_secret_is_refused_before_anything_is_written(line, capsys):
    commands = {compare: "--algos"}
    if len(line) == 2:  # probes has no --env-kwargs
        commands[probes] = "--algos"
    if importlib.util.find_spec("optuna"):
        commands[tune] = "--algo"
    for command, flag in commands.items():
        message = refusal(command, capsys, flag, *line[1:])
        assert "environment variable" in message and "hunter2" not in message
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((compare, x) for x in ("plan.json", "summary.json", "report.md", "curves.csv")),
        *((tune, x) for x in ("study.log", "best.json", "trials.png")),
        *((probes, x) for x in ("probes.json", "probes.png")),
    ],
)
def test_a_file_of_the_users_in_the_results_folder_is_kept(command, name, capsys):
    line = {compare: COMPARE_TOY, probes: ["--algos", "toy.py", "--out", "out"]}.get(command)
    if command is tune:
        pytest.importorskip("optuna")
        line = ["--algo", "toy.py", *BRIEF, "--search", "x=3"]
    Path("out").mkdir()
    Path("out", name).write_text("my notes")
    refusal(command, capsys, *line)
    assert Path("out", name).read_text() == "my notes" and not Path("out/runs").exists()
