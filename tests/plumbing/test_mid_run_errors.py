"""NaN, a broken env or a full disk ends a run, and leaves a sound checkpoint."""

import os
from functools import partial
from pathlib import Path

import pytest
import torch
from awkward_envs import PAID, Breaks, brief, fit
from scripts import (
    ALL,
    ANY,
    EACH_LEARNER_LOOP,
    EACH_LOOP,
    EACH_RUN,
    alive,
    assert_saved_up_to_the_log,
    follow_updates,
    log_rows,
    over,
    parameters,
    read,
    small,
    words,
)
from torch.testing import assert_close


def faulty(script, fault, **flags):
    env = {"env_id": "toy_envs:Faulty-v0", "env_kwargs": {"fault": fault}}
    return small(script, run_dir="run", checkpoint_seconds=0, **env, **flags)


@over(EACH_LEARNER_LOOP)
@pytest.mark.parametrize("fault", ["reward", "observation"])
def test_nan_from_the_env_stops_the_run(script, fault, capsys):
    assert script.main(words(faulty(script, fault))) == 1
    assert f"{fault} at step 120" in capsys.readouterr().err
    assert 0 < read("run/checkpoint.pt")["steps"] < 120
    assert script.load_policy("run/policy.pt")([0]) in (0, 1)


@over(ALL)
def test_a_nan_loss_stops_the_run(script, quick, capsys):
    args = quick(run_dir="run", learning_rate=1e30, max_grad_norm=0, layer_norm=False)
    assert script.main(words(args)) == 1
    assert "loss is NaN or infinite at step" in capsys.readouterr().err
    assert all(x.isfinite().all() for x in read("run/checkpoint.pt")["weights"].values())


@over(EACH_LOOP)
def test_nan_weights_are_not_saved_though_the_loss_is_finite(script, quick, monkeypatch):
    update = script.update

    def spoiling_update(agent, *args, **kwargs):
        losses = update(agent, *args, **kwargs)
        next(agent.parameters()).data[0] = float("nan")
        return losses

    monkeypatch.setattr(script, "update", spoiling_update)
    one_update_an_epoch = {"batch_size": 400, "validation_fraction": 0}
    with pytest.raises(script.RunError, match="NaN"):
        script.train(quick(run_dir="run", checkpoint_seconds=0, **one_update_an_epoch))
    for file in ("run/policy.pt", "run/checkpoint.pt"):
        assert all(x.isfinite().all() for x in read(file)["weights"].values())


def tensors(value):
    if isinstance(value, dict):
        return [tensor for part in value.values() for tensor in tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


@over(EACH_LOOP)
@pytest.mark.parametrize("checkpoint_seconds", [0, 120])
def test_no_part_of_a_checkpoint_is_ever_nan(script, checkpoint_seconds, monkeypatch):
    follow_updates(script, monkeypatch, lambda agent: next(agent.parameters()).data.div_(0))
    with pytest.raises(script.RunError, match="NaN"):
        script.train(brief(script, checkpoint_seconds=checkpoint_seconds, **PAID))
    for path in ("run/checkpoint.pt", "run/policy.pt"):
        assert all(tensor.isfinite().all() for tensor in tensors(read(path)))


@pytest.mark.posix
@over(ANY)
@pytest.mark.parametrize(
    ("fault", "mode", "error", "cause"),
    [
        ("raise", "sync", ValueError, "the simulator broke"),
        ("raise", "async", ValueError, "the simulator broke"),
        ("die", "async", RuntimeError, "worker process died"),
    ],
)
def test_a_broken_env_ends_the_run_and_leaves_no_process(script, fault, mode, error, cause):
    with pytest.raises(error, match=cause) as caught:
        script.train(faulty(script, fault, vector_mode=mode))
    assert not isinstance(caught.value, script.InputError)  # which would hide the traceback
    workers = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    assert len(workers) == (4 if mode == "async" else 0)  # two each to train and to evaluate
    assert not any(map(alive, workers))


@over(EACH_LEARNER_LOOP)
@pytest.mark.parametrize(
    ("fault", "mode", "error", "cause"),
    [
        ("raise", "sync", ZeroDivisionError, "the solver diverged"),
        ("exit", "async", RuntimeError, "died"),
        ("reward", "sync", RuntimeError, "NaN"),
        ("observation", "sync", RuntimeError, "NaN"),
        ("shape", "sync", ValueError, "shape"),
    ],
)
def test_the_last_whole_turn_is_saved_before_an_envs_fault_is_shown(
    script, fault, mode, error, cause, monkeypatch
):
    history = follow_updates(script, monkeypatch)
    with pytest.raises(error, match=cause):
        fit(script, partial(Breaks, fault), run_dir="run", total_timesteps=100, vector_mode=mode)
    assert_saved_up_to_the_log()
    saved = script.load_policy("run/policy.pt").agent
    assert_close(parameters(saved), history[-1], rtol=0, atol=0)
    assert not Path("run/result.json").exists()

    assert script.train(script.Args(resume="run", vector_mode="sync"), Breaks).steps >= 100
    steps = [row["step"] for row in log_rows("run")]
    assert steps == sorted(set(steps))


@over(ANY)
def test_a_fault_in_an_evaluation_saves_too(script):
    flags = {"total_timesteps": 60, "eval_every": 30, "eval_episodes": 20}
    with pytest.raises(ZeroDivisionError):
        fit(script, partial(Breaks, "raise"), run_dir="run", **flags)
    assert read("run/checkpoint.pt")["steps"] >= 30


def fail(row):
    raise KeyError("a bug in the callback")


@over(EACH_RUN)
def test_a_fault_in_on_log_saves_too(script):
    with pytest.raises(KeyError, match="callback"):
        script.train(brief(script, **PAID), on_log=fail)
    assert_saved_up_to_the_log()


@pytest.mark.posix
@over(EACH_RUN)
def test_a_full_disk_spares_the_last_checkpoint(script, quick, capsys):
    import resource

    script.train(quick(run_dir="run", hidden_sizes=(256, 256)))
    good = {name: Path("run", name).read_bytes() for name in ("checkpoint.pt", "policy.pt")}
    longer = ["--epochs", "4"] if script.ALGORITHM == "bc" else ["--total-timesteps", "400"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))  # writes past this size fail
    try:
        status = script.main(["--resume", "run", *longer])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "File too large" in capsys.readouterr().err
    assert good == {name: Path("run", name).read_bytes() for name in good}
    assert not list(Path("run").glob("*.tmp"))
    assert script.main(["--resume", "run", *longer]) == 0
    steps = [row["step"] for row in log_rows("run")]
    assert steps == sorted(set(steps))
