"""What each release wrote still opens, acts as it did, resumes and is reported."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scripts import log_rows, read, read_json, small, spy
from torch.testing import assert_close
from waves import Waves, behaviour, parts_of, point

import bc
import dqn
import ppo
from benchmarks import migrate, report, tune
from benchmarks.base.upgrade import current_policy, opened

from .released import (
    FIXTURES,
    assert_behaves_as_recorded,
    contents,
    fetch,
    migrated,
    runs_with,
    second,
)


@runs_with("")
@pytest.mark.slow
def test_a_run_acts_as_recorded_is_restored_whole_and_goes_on(version, name):
    script, env_fn = migrated(version, name)
    assert_behaves_as_recorded(script.load_policy(name), version, name)
    returns = script.play(script.Args(evaluate=name), env_fn)
    assert returns == pytest.approx(read_json(f"{name}/result.json")["eval_returns"], rel=1e-4)

    before, rows = opened(Path(name, "checkpoint.pt.v1")), log_rows(name)
    unmoved = script.train(script.Args(resume=name, eval_episodes=0), env_fn)
    assert unmoved.steps == before["steps"] and log_rows(name) == rows
    assert_behaves_as_recorded(unmoved.policy, version, name)
    restored = read(f"{name}/checkpoint.pt")
    assert restored["rng"].equal(before["rng"]["cpu"])
    if "dueling" not in name or before["args"].get("own_streams"):  # else see the streams' test
        for part in before["parts"].keys() - {"replay"}:
            for key, value in before["parts"][part].items():
                assert_close(restored["parts"][part][key], value, rtol=0, atol=0)

    longer = {"epochs": 4} if script is bc else {"total_timesteps": 96}
    result = script.train(script.Args(resume=name, eval_episodes=1, **longer), env_fn)
    optimizer = read(f"{name}/checkpoint.pt")["parts"]["optimizer"]
    assert not optimizer["square"].equal(restored["parts"]["optimizer"]["square"])
    assert log_rows(name)[: len(rows)] == rows
    assert log_rows(name)[-1]["step"] == result.steps > before["steps"]


@runs_with("frames", "board", "wide", "bc-", "dueling_noisy_dqn-vector")
def test_the_harness_reads_an_old_policy_and_a_new_run_starts_from_it(version, name):
    fetch(version, name)
    (script, env_fn), before = parts_of(name), contents(name)
    heir = ppo if script is bc else script
    with current_policy(Path(name, "checkpoint.pt")) as path:
        policy = script.load_policy(path)
        args = heir.Args(init_from=path, total_timesteps=0, num_envs=2, eval_episodes=0)
        actions = behaviour(heir.train(args, env_fn).policy, env_fn())["actions"]
    assert_behaves_as_recorded(policy, version, name)
    assert_close(actions, behaviour(policy, env_fn())["actions"])
    assert contents(name) == before and not path.exists()


@pytest.mark.parametrize("name", ["dqn-dict", "dueling_noisy_dqn-dict", "reinforce-box"])
def test_an_ordinary_policy_of_the_last_release_needs_no_migration(name):
    fetch("v0_3_0", name)
    assert_behaves_as_recorded(parts_of(name)[0].load_policy(name), "v0_3_0", name)


@runs_with("dqn-vector", "dqn-board", "double_dqn-pair")
def test_the_replay_gives_the_steps_that_were_played(version, name, monkeypatch):
    """The env's reward tells a step's action and time, and so which observation must follow."""
    script, env_fn = migrated(version, name)
    old = opened(Path(name, "checkpoint.pt.v1"))["parts"]["replay"]
    script.train(script.Args(resume=name), env_fn)
    columns = read(f"{name}/checkpoint.pt")["parts"]["replay"]["columns"]
    kept = columns["real"]
    assert kept.sum() >= old["real"].sum() - old["stride"]  # a resume begins a slot in each env
    assert columns["cut"][kept].equal(old.get("strayed", old["real"])[kept])

    calls = spy(monkeypatch, script, "update")
    flags = {"total_timesteps": 68, "n_step": 1, "batch_size": 32}
    policy = script.train(script.Args(resume=name, **flags), env_fn).policy
    batch, space = calls[0][0][3], env_fn().observation_space
    actions = policy.spaces.choices[batch["action"]] + policy.spaces.action.starts
    for row, time in enumerate(batch["reward"].numpy() - 10 * actions.sum(axis=1)):
        assert np.allclose(batch["obs"].vector[row], point(space, time - 1).ravel())
        assert np.allclose(batch["next_obs"].vector[row], point(space, time).ravel())
        assert (batch["discount"][row] == 0) == (time == 8)


@pytest.mark.parametrize(
    ("version", "kind", "last"),
    [("v0_1_0", "dict", 3), ("v0_2_0", "vector", 3), ("v0_3_0", "vector", 0)],
)
def test_each_stream_takes_the_shared_layers_weights_and_optimiser_state(version, kind, last):
    def by_parameter(saved, key):
        names = [x for x in saved["weights"] if x.endswith(("weight", "bias"))]
        parts = saved["parts"]["optimizer"][key].split([saved["weights"][x].numel() for x in names])
        return dict(zip(names, parts, strict=True))

    name = f"dueling_noisy_dqn-{kind}"
    script, env_fn = migrated(version, name)
    script.train(script.Args(resume=name), env_fn)
    old, new = opened(Path(name, "checkpoint.pt.v1")), read(f"{name}/checkpoint.pt")
    for own in by_parameter(new, "mean"):
        shared = re.sub(r"\w+_stream\.(\d+)", lambda x: f"net.{last + int(x[1])}", own)
        assert new["parts"]["target"][own].equal(old["parts"]["target"][shared]), own
        for key in ("mean", "square"):
            assert by_parameter(new, key)[own].equal(by_parameter(old, key)[shared]), own


def test_a_default_dqn_run_resumes_from_the_command_line(capsys):
    fetch("v0_3_0", "default")
    steps = log_rows("default")[-1]["step"]
    assert dqn.main(["--resume", "default"]) == 2
    assert "benchmarks.migrate" in capsys.readouterr().err
    assert migrate.main(["default"]) == 0
    line = ["--resume", "default", "--target-return", "1e9", "--total-timesteps", "2400"]
    assert dqn.main(line) == 0
    saved = read("default/checkpoint.pt")
    assert saved["args"]["num_envs"] == 32 and steps < 2400 <= log_rows("default")[-1]["step"]
    assert saved["parts"]["replay"]["columns"]["real"].sum() == saved["state"]["steps"]


def test_an_edited_copy_keeps_its_own_column_and_part():
    fetch("v0_3_0", "edited")
    assert migrate.main(["edited"]) == 0
    old, new = opened(Path("edited/checkpoint.pt.v1")), read("edited/checkpoint.pt")
    assert_close(new["parts"]["curiosity"], old["parts"]["curiosity"])
    assert new["parts"]["replay"]["columns"]["priority"].equal(torch.arange(320).double() / 2)
    assert new["script"]["name"] == "mine.py"


def test_a_stopped_clone_keeps_its_split_its_epochs_and_its_place(monkeypatch):
    fetch("v0_3_0", "stopped")
    assert migrate.main(["stopped"]) == 0
    saved = read("stopped/checkpoint.pt")
    assert saved["args"]["epochs"] == 300
    calls = spy(monkeypatch, bc, "update")
    result = bc.train(bc.Args(resume="stopped", epochs=2, eval_episodes=0), lambda: Waves("box"))
    assert result.steps == 72 and len(calls) == 2  # the rest of the second epoch of 36 rows
    held_out = np.sort(np.random.default_rng(1).permutation(40)[:4])  # single rows, as it did then
    assert read("stopped/checkpoint.pt")["state"]["validation"].tolist() == held_out.tolist()


@pytest.mark.parametrize("logged", [True, False])
def test_the_last_episodes_before_a_resume_are_logged_once(logged):
    fetch("v0_3_0", "dqn-dict")
    *rows, last = log_rows("dqn-dict")
    rows += [last] * logged
    Path("dqn-dict/metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert migrate.main(["dqn-dict"]) == 0 and last["episodic_return"]
    dqn.train(dqn.Args(resume="dqn-dict", total_timesteps=128), lambda: Waves("dict"))
    first = log_rows("dqn-dict")[len(rows)]
    assert first["episodic_return"] == (None if logged else last["episodic_return"])


@pytest.mark.parametrize("flags", [{}, {"scale_rewards": True}])
def test_resumed_q_values_keep_their_units_with_or_without_reward_scaling(flags):
    name = "double_dqn-vector"  # its observations are not standardised, so nothing else moves
    script, env_fn = migrated("v0_1_0", name)
    args = script.Args(resume=name, total_timesteps=600, learning_rate=1e-12, **flags)
    policy = script.train(args, env_fn).policy
    assert (policy.agent.unit != 1) == bool(flags)
    assert_behaves_as_recorded(policy, "v0_1_0", name)


@pytest.mark.parametrize(("name", "epochs", "bonus"), [("ppo-board", 4, 0.01), ("ppo-wide", 8, 0)])
def test_flags_that_were_open_or_missing_keep_the_values_that_held(name, epochs, bonus):
    migrated("v0_1_0", name)
    for flags in (read_json(f"{name}/args.json"), vars(ppo.load_policy(name).args)):
        assert (flags["update_epochs"], flags["ent_coef"]) == (epochs, bonus)
        assert flags["critic_boost"] == 1


@pytest.mark.slow
@runs_with("frames")
def test_a_resumed_run_sees_frames_as_it_did(version, name):
    script, env_fn = migrated(version, name)
    before = behaviour(script.load_policy(name), env_fn())["outputs"]
    args = script.Args(resume=name, total_timesteps=600, learning_rate=1e-12)
    outputs = behaviour(script.train(args, env_fn).policy, env_fn())["outputs"]
    np.testing.assert_allclose(outputs, before, rtol=1e-4, atol=1e-6)


@runs_with("ppo-box", "ppo-grid")
def test_a_best_policy_scores_as_recorded(version, name):
    script, env_fn = migrated(version, name)
    best = max(row["eval_return"] for row in log_rows(name) if "eval_return" in row)
    returns = script.play(script.Args(evaluate=f"{name}/best.pt"), env_fn)
    assert np.mean(returns) == pytest.approx(best, rel=1e-4)
    assert read(f"{name}/best.pt")["eval_return"] == best and read(f"{name}/best.pt")["steps"]


def test_a_recording_is_cloned_row_for_row(monkeypatch):
    path = FIXTURES / "v0_1_0" / "recorded.npz"
    calls = spy(monkeypatch, bc, "update")
    flags = {"epochs": 1, "batch_size": 10_000, "validation_fraction": 0}
    result = bc.train(small(bc, demos=str(path), env_id="CartPole-v1", **flags))
    batch = calls[0][0][2]
    with np.load(path) as arrays:
        recorded = np.column_stack([arrays["observations"], arrays["actions"]])
    cloned = np.column_stack([batch.obs.vector, batch.action])
    assert sorted(cloned.tolist()) == sorted(recorded.tolist())
    assert len(result.eval_returns) == 2


def test_a_results_folder_gives_the_same_figures():
    fetch("v0_1_0", "results")
    summary = Path("results/summary.json")
    before = read_json(summary)
    summary.unlink()
    assert report.main(["results"]) == 0
    after = read_json(summary)
    assert after.keys() >= before.keys()
    for old, new in zip(before["entries"], after["entries"], strict=True):
        assert new.keys() >= old.keys() and new["curve"].keys() >= old["curve"].keys()
        for key in ("env_id", "entry", "seeds", "iqm", "solved_share", "threshold"):
            assert new[key] == old[key], key
        assert [run["return"] for run in new["runs"]] == [run["return"] for run in old["runs"]]
        assert old["entry"] in Path("results/report.md").read_text()
    assert after["pairs"][0]["probability"] == before["pairs"][0]["probability"]
    assert Path("results/curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", second.MINIMAL)
def test_a_minimal_scripts_weights_give_the_same_outputs(name):
    fetch("v0_2_0", "minimal")
    recorded = read_json(f"minimal-{name}/outputs.json")
    outputs = second.minimal_outputs(name, f"minimal-{name}/weights.pt")
    np.testing.assert_allclose(outputs, recorded, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_a_search_keeps_its_winner_and_its_runs_and_goes_on():
    def results():
        found = Path("search").rglob("result.json")  # of which questions/ holds no training runs
        return {path: path.stat().st_mtime_ns for path in found if "questions" not in path.parts}

    def trials():
        backend = optuna.storages.journal.JournalFileBackend("search/study.log")
        study = optuna.load_study(
            study_name="tune", storage=optuna.storages.JournalStorage(backend)
        )
        return [(trial.datetime_start, trial.params, trial.value) for trial in study.trials]

    best = partial(read_json, "search/best.json")
    optuna = pytest.importorskip("optuna")
    fetch("v0_2_0", "search", "hill.py")
    winner, written, tried = best(), results(), trials()
    Path("search/best.json").unlink()
    assert tune.main([*second.SEARCH, "--trials", "3"]) == 0
    assert results() == written and best().keys() >= winner.keys()
    for key in ("flags", "trial", "value", "verdict"):
        assert best()[key] == winner[key], key
    assert best()["fresh"][0]["returns"] == winner["fresh"][0]["returns"]

    assert tune.main([*second.SEARCH, "--trials", "5"]) == 0
    assert len(list(Path("search/runs").rglob("result.json"))) == 5
    assert len(trials()) == 5 and trials()[:3] == tried
    assert results().items() >= written.items() and best()["value"] >= winner["value"]
