"""Entries have equal budgets and envs, or the summary says that they do not."""

import json
import os
from pathlib import Path

import pytest
from scripts import refusal
from stand_ins import BRIEF, entries, outcomes, planned, toy_line, write_toy

from benchmarks import compare, report, tune
from benchmarks.running.entries import Entry
from benchmarks.running.runner import Runner

MORE_FLAGS = """
    env_kwargs: str = "{}"
    max_episode_steps: int | None = None
    x: """


@pytest.fixture(autouse=True)
def toy(sandbox):
    write_toy()
    edit("\n    x: ", MORE_FLAGS)


def edit(old, new):
    Path("toy.py").write_text(Path("toy.py").read_text().replace(old, new))


def caveats():
    return json.loads(Path("out/summary.json").read_text())["caveats"]


def test_a_learner_with_a_demos_field_gets_the_budget():
    edit("    x: ", "    demos: str = ''\n    x: ")
    (job,), experts = planned(algos=("toy.py",), seeds=1, total_timesteps=77)
    assert "77" in job.flags and not experts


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


@pytest.mark.slow
def test_a_run_that_timed_out_gets_no_fresh_clock():
    Path("hold").touch()
    line = [*toy_line("toy.py"), "--time-limit"]
    assert compare.main([*line, "3"]) == 1
    assert list(Path("out").rglob("checkpoint.pt"))
    Path("hold").unlink()
    assert compare.main([*line, "3"]) == 1
    assert outcomes() == [{"status": "timed out", "reason": "after 3 s"}]
    assert compare.main([*line, "60"]) == 0
    assert Path("resumed").exists() and caveats() == []
    assert compare.main([*line, "1"]) == 0
    assert "more time than the limit of 1 s" in caveats()[0]


def test_a_resumed_run_gets_only_the_time_that_it_has_left():
    Path("slow.py").write_text("import time; time.sleep(30); open('woke', 'w')")
    (job,), _ = planned(algos=("slow.py",), seeds=1, out=Path("out"))
    job.prepare()
    (job.folder / "run").mkdir()
    (job.folder / "run/checkpoint.pt").touch()
    (job.folder / "seconds.txt").write_text("999.8")
    with Runner(1, time_limit=1000) as runner:
        runner.run_all([job])
    assert outcomes()[0]["status"] == "timed out" and not Path("woke").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("args.json", {"total_timesteps": 400}, "resumed with a budget of 400 in place of 4 steps"),
        ("result.json", {"steps": 400}, "overran its 4 steps, and ended at step 400"),
        ("result.json", {"eval_episodes_cut": 3}, "3 of its final episodes cut short"),
        ("result.json", {"steps": 2}, "fell short of its 4 steps"),
    ],
)
def test_a_run_with_another_budget_is_named(file, change, words, capsys):
    assert compare.main([*toy_line("toy.py"), "--seeds", "2"]) == 0
    assert caveats() == []
    path = next(Path("out").glob("runs/*/*/seed102-*/run")) / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | change))
    report.main(["out"])
    (caveat,) = caveats()
    assert "seed 102" in caveat and words in caveat
    assert caveat in capsys.readouterr().out


@pytest.mark.slow
def test_entries_on_other_envs_are_named(capsys):
    same = ["""toy.py --env-kwargs '{"a": 1, "b": 2}'""", """toy.py --env_kwargs='{"b":2,"a":1}'"""]
    others = ["toy.py", f"{same[0]} --max-episode-steps 5"]
    assert compare.main(toy_line(*same, *others)) == 0
    first, second = caveats()
    assert "and toy.py differ in --env-kwargs," in first
    assert "differ in --max-episode-steps," in second
    assert first in capsys.readouterr().out
    verdicts = [x["verdict"] for x in json.loads(Path("out/summary.json").read_text())["pairs"]]
    assert verdicts == ["too few seeds to tell"] + ["unequal envs"] * 5


@pytest.mark.slow
def test_an_env_that_came_from_a_policy_or_a_default_is_named():
    assert compare.main(toy_line("toy.py", "toy.py --x 1")) == 0
    run = next(Path("out").glob("runs/*/toy-py/*/run"))
    (run / "args.json").write_text('{"env_kwargs": {"easy": true}}')
    report.main(["out"])
    assert "--env-kwargs" in caveats()[0]


def test_env_kwargs_reach_every_entry_and_its_expert():
    algos = ("toy.py", """toy.py --env-kwargs '{"b": 3}'""", "bc")
    jobs, experts = planned(algos=algos, seeds=1, env_kwargs='{"a": 1, "b": 2}')
    last = [dict(zip(x.flags, x.flags[1:], strict=False)) for x in (*jobs, *experts.values())]
    kwargs = [json.loads(flags["--env-kwargs"]) for flags in last]
    assert kwargs == [{"a": 1, "b": b} for b in (2, 3, 2, 2)]


def test_env_kwargs_that_cannot_be_used_are_refused(capsys):
    for entry, text, cause in [
        ("toy.py", "{a: 1}", "JSON object"),
        ("toy.py", "[1]", "JSON object"),
        ("minimal/ppo", "{}", "has no --env-kwargs"),
    ]:
        assert cause in refusal(compare, capsys, *toy_line(entry), "--env-kwargs", text)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_repeated_list_flag_adds_to_the_list():
    assert (
        compare.main([*toy_line("toy.py"), "--algos", "toy.py --x 1", "--algos=toy.py --x=2"]) == 0
    )
    assert [row["entry"] for row in entries()] == ["toy.py", "toy.py --x 1", "toy.py --x=2"]


@pytest.mark.slow
def test_a_search_takes_repeated_flags_and_env_kwargs():
    pytest.importorskip("optuna")
    line = ["--algo", "toy.py", "--search", "x=3", *BRIEF, "--search", "level=200", "--seeds", "1"]
    assert tune.main([*line, "--check-seeds", "1", "--env-kwargs", '{"a":1}']) == 0
    flags = json.loads(Path("out/best.json").read_text())["flags"]
    assert flags == """--env-kwargs '{"a": 1}' --x 3 --level 200"""


def test_an_expert_reads_masks_as_its_clone_does():
    (expert,) = planned(algos=("bc --joint-actions --epochs 2",), seeds=1)[1].values()
    assert "--joint-actions" in expert.flags and "--epochs" not in expert.flags
