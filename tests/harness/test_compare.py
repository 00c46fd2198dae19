"""The compare command: its plan, its refusals and its account of runs that went wrong."""

import errno
import json
import os
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from scripts import ROOT, refusal
from stand_ins import (
    BRIEF,
    COMPARE_TOY,
    QUICK,
    TINY,
    entries,
    outcomes,
    planned,
    toy_line,
    write_toy,
)

from benchmarks import compare, probes, report, tune
from benchmarks.base import script
from benchmarks.base.script import import_script
from benchmarks.presets import PRESETS
from benchmarks.running import cluster, inputs, jobs
from benchmarks.running.comparison import threshold_of
from benchmarks.running.entries import Entry


@pytest.mark.slow
@pytest.mark.posix
def test_crashes_and_skips_are_shown_and_the_rest_finish(capsys):
    odd = Path("my $dir/<a>|b.py")
    odd.parent.mkdir()
    odd.write_text('raise KeyError("my bug")')
    algos = [
        "--algos",
        str(odd),
        "dqn",
        f"ppo {QUICK}",
        "bc --epochs 2",
        "--env-ids",
        "Pendulum-v1",
    ]
    assert compare.main([*algos, *TINY, "--seeds", "1"]) == 1
    statuses = [row["runs"][0]["status"] for row in entries()]
    assert statuses == ["failed", "skipped", "finished", "finished"]
    assert [row["uses_demos"] for row in entries()] == [False, False, False, True]
    for text in (capsys.readouterr().out, Path("out/report.md").read_text()):
        assert "KeyError: 'my bug'" in text and "discrete actions" in text and "0 of 1" in text


def test_minimal_scripts_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(script, "ROOT", tmp_path / "package")
    ours = tmp_path / "package/minimal/dqn.py"
    ours.parent.mkdir(parents=True)
    ours.write_text('raise SystemExit("a DQN needs discrete actions")')
    algos = ["--algos", "minimal/dqn", "minimal/dqn.py --gamma 0.9"]
    assert compare.main([*algos, *TINY, "--seeds", "1"]) == 0
    assert [row["runs"][0]["status"] for row in entries()] == ["skipped", "skipped"]
    shutil.copytree(ours.parent, "minimal")
    assert script.script_path("minimal/dqn.py") == Path("minimal/dqn.py")
    assert script.script_path("minimal/dqn") == ours


def test_a_jobs_folder_follows_its_script_and_flags(monkeypatch):
    def folder(entry="toy.py", **flags):
        return planned(algos=(entry,), **flags)[0][0].folder

    monkeypatch.setitem(PRESETS, ("", "CartPole-v1"), "--x 0.5")
    folders = [folder(), folder("toy.py --x 1"), folder(total_timesteps=5), folder(preset=True)]
    assert folder(seeds=9, workers=7) == folders[0]
    with open("toy.py", "a") as file:
        file.write("# edited\n")
    assert len({*folders, folder()}) == 5
    assert jobs.slug("../a b|<$c") == "a-b-c"


@pytest.fixture(autouse=True)
def toy(sandbox):
    write_toy()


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
        job = jobs.make_job(Path("out"), Entry.parse(f"bc {flags}"), "CartPole-v1", 1, [], [])
        folders.add(job.folder)
    assert len(folders) == 2
    places, request = cluster.luggage(job)
    cluster.unpack({place: path.read_bytes() for place, path in places.items()}, Path("worker"))
    flag, word = request["words"][2:4]
    found = [path.read_text() for path in inputs.files_named(flag, f"worker/{word}")]
    assert found == ["new"] * travels


@pytest.mark.slow
def test_a_failed_run_is_moved_aside_and_a_replaced_report_is_named(capsys):
    for _ in range(2):
        assert compare.main(toy_line("toy.py --crash")) == 1
    assert "replaces" not in capsys.readouterr().err
    (aside,) = Path("out").glob("runs/*/*/*.failed-1")
    assert (aside / "run/checkpoint.pt").exists()
    assert "NaN" in (aside / "output.txt").read_text()
    assert not Path("resumed").exists()
    assert compare.main(COMPARE_TOY) == 0
    assert "replaces the report on toy.py --crash" in capsys.readouterr().err


def test_a_full_disk_gets_a_line_and_fails_no_run(capsys, monkeypatch):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    Path("full.py").write_text(f"raise {full!r}")
    assert compare.main(toy_line("full.py")) == 1
    assert outcomes() == [{"status": "unfinished", "reason": "the disk is full"}]

    def write_bytes(*_):
        raise full

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert full.strerror in refusal(compare, capsys, *toy_line("full.py"))


def test_bad_input_is_refused_before_any_run(capsys):
    for line, cause in [
        (["--algos", "sarsa"], "sarsa"),
        (["--algos", "ppo", "ppo"], "each once"),
        (["--algos", "ppo --seed=3"], "--seed"),
        (["--algos", "ppo 'open"], "cannot read"),
        (["--algos", ""], "cannot read"),
        (["--env-ids", "CartPol-v1"], "CartPole"),
        (["--seeds", 0], "--seeds"),
    ]:
        assert cause in refusal(compare, capsys, *line)
    assert not Path("results").exists()


@pytest.mark.slow
def test_ids_are_read_as_the_scripts_read_them(capsys):
    assert threshold_of("CartPole") == gym.spec("CartPole-v1").reward_threshold
    for line, cause in [
        (["--env-ids", "./envs:Cue-v0"], "not a path"),
        (["--env-ids", ":Cue-v0"], "not a path"),
        (["--seeds", 1_000_000], "--seeds"),
        (["--references", "CartPole-v1"], "ENV=RETURN"),
        (["--references", "Other-v0=3"], "--env-ids"),
        (["--references", "CartPole-v1=nan"], "finite"),
        (["--out", "toy.py"], "cannot be written"),
    ]:
        assert cause in refusal(compare, capsys, *line)
    assert not Path("results").exists()


def test_every_preset_is_valid_and_in_the_docs():
    docs = " ".join((ROOT / "docs/results.md").read_text().replace("\\\n", " ").split())
    for (name, env_id), flags in PRESETS.items():
        assert (
            import_script(name).parse_args(["--env-id", env_id, *shlex.split(flags)]).env_id
            == env_id
        )
        assert f"python {name}.py --env-id {env_id} {flags}" in docs


@pytest.mark.parametrize(
    "line",
    [
        ["--algos", """toy.py --env-kwargs '{"api_key": "hunter2"}'"""],
        ["--algos", """toy.py --eval_env_kwargs='{"shop": [{"DB_Password": "hunter2"}]}'"""],
        ["--algos", "toy.py --env-kwargs '{api_key: hunter2}'"],
        ["--algos", "toy.py --access-token hunter2"],
        ["--algos", "toy.py", "--env-kwargs", '{"client_secret": "hunter2"}'],
    ],
)
def test_a_secret_is_refused_before_anything_is_written(line, capsys):
    for command, flag in [(compare, "--algos"), (tune, "--algo"), (probes, "--algos")]:
        if command is not probes or len(line) == 2:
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


@pytest.mark.slow
def test_a_short_runs_report_gives_the_values_that_the_script_chose(capsys):
    line = ["--algos", "ppo --gamma 0.9", "--total-timesteps", "300", "--evaluations", "1"]
    assert compare.main([*line, "--eval-episodes", "1", "--seeds", "1", "--out", "out"]) == 0
    saved = json.loads(next(Path("out").rglob("args.json")).read_text())
    chosen = entries()[0]["chosen"]
    assert chosen["num_envs"] == saved["num_envs"] < 32 and "gamma" not in chosen
    for text in (capsys.readouterr().out, Path("out/report.md").read_text()):
        assert f"--num-envs {saved['num_envs']}" in text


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
    assert entries()[0]["iqm"] == 20
    assert report.main(["out"]) == report.main([str(next(Path("out").rglob("run")))]) == 0
    assert probes.main(["--algos", "bandit.py", "--tasks", "TimeLimit"]) == 0
    assert json.loads(Path("results/probes/probes.json").read_text())["rows"][0]["score"] == 1
    assert tune.main(["--algo", "bandit.py", *env, "--search", "arms=1,2"]) == 0
    assert json.loads(Path("results/tune/best.json").read_text())["value"] == 20
