"""What versions 0.1.0 and 0.2.0 wrote still opens, acts as it did, resumes and is reported."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scripts import ROOT, log_rows, read, small
from torch.testing import assert_close
from waves import behaviour, parts_of

import bc
import ppo
from benchmarks import report, tune
from tests.fixtures.v0_1_0 import make as first
from tests.fixtures.v0_2_0 import make as second

FILES = ROOT / "tests" / "fixtures" / "v0_1_0"
ARCHIVE = ROOT / "tests" / "fixtures" / "v0_2_0" / "files.zip"
EXPECTED = json.loads((FILES / "expected.json").read_text())
EXPECTED |= json.loads(zipfile.Path(ARCHIVE, "expected.json").read_text())
each_run = pytest.mark.parametrize("name", [*first.RUNS, *second.RUNS])


def copied(name):
    """Bring a run and its demonstrations here, and give its script and env_fn."""
    if name in second.RUNS:
        shutil.unpack_archive(ARCHIVE)
    else:
        shutil.copytree(FILES / name, name)
        if name.startswith("bc"):
            shutil.copy(FILES / f"{name}.npz", ".")
    return parts_of(name)


def assert_behaves_as_recorded(policy, name):
    found = behaviour(policy, parts_of(name)[1]())
    for key, recorded in EXPECTED[name].items():
        np.testing.assert_allclose(found[key], recorded, rtol=1e-4, atol=1e-6, err_msg=key)


@each_run
def test_a_policy_acts_and_scores_as_recorded(name):
    script, env_fn = copied(name)
    for file in ("policy.pt", "checkpoint.pt"):
        assert_behaves_as_recorded(script.load_policy(f"{name}/{file}"), name)
    recorded = json.loads(Path(name, "result.json").read_text())["eval_returns"]
    returns = script.play(script.Args(evaluate=f"{name}/policy.pt"), env_fn)
    assert returns == pytest.approx(recorded, rel=1e-4)


@each_run
def test_a_checkpoint_is_restored_whole_and_goes_on(name):
    script, env_fn = copied(name)
    before, rows = read(f"{name}/checkpoint.pt"), log_rows(name)
    unmoved = script.train(script.Args(resume=name), env_fn)
    assert unmoved.steps == before["steps"]
    assert_behaves_as_recorded(unmoved.policy, name)
    parts = read(f"{name}/checkpoint.pt")["parts"]
    for part in before["parts"].keys() - {"replay"}:
        for key, value in before["parts"][part].items():
            assert_close(parts[part][key], value, rtol=0, atol=0)

    longer = {"epochs": 4} if script is bc else {"total_timesteps": 128}
    result = script.train(script.Args(resume=name, **longer), env_fn)
    after = read(f"{name}/checkpoint.pt")
    assert result.steps == after["steps"] > before["steps"]
    assert not after["parts"]["optimizer"]["square"].equal(before["parts"]["optimizer"]["square"])
    assert log_rows(name)[: len(rows)] == rows and log_rows(name)[-1]["step"] == result.steps
    assert after["format_version"] == 1 and after.keys() >= before.keys()
    assert all(after["weights"][key].shape == x.shape for key, x in before["weights"].items())


def test_resumed_q_values_keep_their_units():
    name = "double_dqn-vector"  # its observations are not standardised, so nothing else moves
    script, env_fn = copied(name)
    args = script.Args(resume=name, total_timesteps=128, learning_rate=1e-12)
    assert_behaves_as_recorded(script.train(args, env_fn).policy, name)


def test_a_resumed_critic_keeps_its_step_size():
    name = next(name for name in first.RUNS if name.startswith("ppo"))
    script, env_fn = copied(name)
    script.train(script.Args(resume=name, total_timesteps=600), env_fn)
    assert read(f"{name}/checkpoint.pt")["args"]["critic_boost"] == 1 != ppo.Args().critic_boost


@each_run
def test_a_new_run_starts_from_a_policy(name):
    script, env_fn = copied(name)
    heir = ppo if script is bc else script
    args = heir.Args(init_from=f"{name}/policy.pt", total_timesteps=0, num_envs=2, eval_episodes=0)
    actions = behaviour(heir.train(args, env_fn).policy, env_fn())["actions"]
    np.testing.assert_allclose(actions, EXPECTED[name]["actions"], rtol=1e-4, atol=1e-5)


def test_a_recording_is_read_row_for_row_and_cloned():
    path = str(FILES / "recorded.npz")
    demos = bc.load_demos(bc.Args(demos=path), None)
    with np.load(path) as arrays:
        (batch,) = demos.batches(np.arange(len(arrays["actions"])), 10**6, "cpu")
        assert np.array_equal(batch.obs.vector, arrays["observations"])
        assert np.array_equal(batch.action, arrays["actions"])
        assert np.bincount(demos.episode).tolist() == arrays["episode_returns"].tolist()
    assert len(bc.train(small(bc, demos=path, env_id="CartPole-v1")).eval_returns) == 2


def test_a_results_folder_gives_the_same_figures():
    shutil.copytree(FILES / "results", "results")
    summary = Path("results/summary.json")
    before = json.loads(summary.read_text())
    summary.unlink()
    assert report.main(["results"]) == 0
    after = json.loads(summary.read_text())
    assert after.keys() >= before.keys()
    for old, new in zip(before["entries"], after["entries"], strict=True):
        assert new.keys() >= old.keys() and new["curve"].keys() >= old["curve"].keys()
        for key in ("env_id", "entry", "seeds", "iqm", "solved_share", "threshold"):
            assert new[key] == old[key], key
        assert [run["return"] for run in new["runs"]] == [run["return"] for run in old["runs"]]
        assert old["entry"] in Path("results/report.md").read_text()
    assert after["pairs"][0]["probability"] == before["pairs"][0]["probability"]
    assert Path("results/curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", [name for name in first.RUNS if "dqn" in name])
def test_q_values_stay_as_they_were_when_reward_scaling_is_turned_on(name):
    script, env_fn = copied(name)
    flags = {"scale_rewards": True, "total_timesteps": 600, "learning_rate": 1e-12}
    before = script.load_policy(f"{name}/policy.pt")
    after = script.train(script.Args(resume=name, **flags), env_fn).policy
    assert before.agent.unit == 1 and after.agent.unit != 1
    after.agent.encoder.load_state_dict(before.agent.encoder.state_dict())
    assert_behaves_as_recorded(after, name)
    after.agent.load_state_dict(read(FILES / name / "policy.pt")["weights"])
    assert_behaves_as_recorded(after, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn-frames", "ppo-frames"])
def test_a_resumed_run_sees_frames_as_it_did(name):
    script, env_fn = copied(name)
    args = script.Args(resume=name, total_timesteps=600, learning_rate=1e-12)
    outputs = behaviour(script.train(args, env_fn).policy, env_fn())["outputs"]
    np.testing.assert_allclose(outputs, EXPECTED[name]["outputs"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["dueling_noisy_dqn-vector", "ppo-box"])
def test_a_best_policy_scores_as_recorded(name):
    script, env_fn = copied(name)
    best = max(row["eval_return"] for row in log_rows(name) if "eval_return" in row)
    returns = script.play(script.Args(evaluate=f"{name}/best.pt"), env_fn)
    assert np.mean(returns) == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize("name", second.MINIMAL)
def test_a_minimal_scripts_weights_give_the_same_outputs(name):
    shutil.unpack_archive(ARCHIVE)
    recorded = json.loads(Path(f"minimal-{name}/outputs.json").read_text())
    outputs = second.minimal_outputs(name, f"minimal-{name}/weights.pt")
    np.testing.assert_allclose(outputs, recorded, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_a_search_keeps_its_winner_and_its_runs_and_goes_on():
    def results():
        return {path: path.stat().st_mtime_ns for path in Path("search").rglob("result.json")}

    def best():
        return json.loads(Path("search/best.json").read_text())

    def trials():
        backend = optuna.storages.journal.JournalFileBackend("search/study.log")
        study = optuna.load_study(
            study_name="tune", storage=optuna.storages.JournalStorage(backend)
        )
        return [(trial.datetime_start, trial.params, trial.value) for trial in study.trials]

    optuna = pytest.importorskip("optuna")
    shutil.unpack_archive(ARCHIVE)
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
