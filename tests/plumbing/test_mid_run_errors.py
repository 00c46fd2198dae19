"""NaN, a broken env or a full disk ends a run, and leaves a sound checkpoint or a free folder."""

import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
from awkward_envs import PAID, Breaks, Paid, brief, fit
from scripts import (
    ANY,
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_LOOP,
    alive,
    assert_saved_up_to_the_log,
    files_of,
    follow_updates,
    log_rows,
    longer,
    over,
    parameters,
    python,
    read,
    resume,
    saved_steps,
    small,
    words,
)
from torch.testing import assert_close

import dqn
import ppo
import reinforce
import vpg


def tensors(value):
    if isinstance(value, dict):
        return [tensor for part in value.values() for tensor in tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def assert_no_saved_nan():
    assert all(x.isfinite().all() for path in Path("run").glob("*.pt") for x in tensors(read(path)))


def assert_a_rising_log():
    steps = [row["step"] for row in log_rows("run")]
    assert steps == sorted(set(steps))


@over(EACH_LOOP)
def test_a_nan_loss_stops_the_run(script, quick, capsys):
    args = quick(run_dir="run", learning_rate=1e30, max_grad_norm=0, layer_norm=False)
    assert script.main(words(args)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "NaN" in line
    assert_no_saved_nan()


@over(EACH_FAMILY)
def test_nan_weights_are_not_saved_though_the_loss_is_finite(script, monkeypatch):
    fit(script, Paid, run_dir="run", batch_size=20)  # for bc.py, one update in an epoch
    follow_updates(script, monkeypatch, lambda agent: next(agent.parameters()).data.div_(0))
    for seconds in (0, 120):
        with pytest.raises(script.RunError, match="NaN"):
            resume(script, Paid, checkpoint_seconds=seconds)
        assert_no_saved_nan()


@pytest.mark.parametrize(
    ("script", "fault", "mode", "error", "cause"),
    [
        *((x, "raise", "sync", ZeroDivisionError, "diverged") for x in (dqn, reinforce, vpg, ppo)),
        *((x, "reward", "sync", x.RunError, "reward.*NaN") for x in (dqn, ppo)),
        *((x, "observation", "sync", x.RunError, "observation.*NaN") for x in (dqn, ppo)),
        (dqn, "exit", "async", dqn.RunError, "died"),
        (ppo, "shape", "sync", ppo.InputError, "shape"),
    ],
    ids=lambda value: getattr(value, "__name__", None),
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

    assert resume(script, Breaks, vector_mode="sync").steps >= 120
    assert_a_rising_log()


@pytest.mark.posix
@over(ANY)
@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [("raise", ValueError, "the simulator broke"), ("die", RuntimeError, "died")],
)
def test_a_broken_worker_leaves_no_process(script, fault, error, cause):
    env = {"env_id": "toy_envs:Faulty-v0", "env_kwargs": {"fault": fault}}
    with pytest.raises(error, match=cause) as caught:
        script.train(small(script, vector_mode="async", **env))
    assert not isinstance(caught.value, script.InputError)  # which would hide the traceback
    workers = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    assert len(workers) == 2 and not any(map(alive, workers))


@over(EACH_LEARNER_FAMILY)
def test_a_fault_in_an_evaluation_saves_too(script):
    flags = {"total_timesteps": 60, "eval_every": 40, "eval_episodes": 20}
    with pytest.raises(ZeroDivisionError):
        fit(script, partial(Breaks, "raise"), run_dir="run", **flags)
    assert saved_steps() >= 40


@over(EACH_FAMILY)
def test_a_fault_in_on_log_saves_too(script):
    def fail(row):
        if any(key.endswith("loss") for key in row):
            raise KeyError("a bug in the callback")

    with pytest.raises(KeyError, match="callback"):
        script.train(brief(script, **PAID), on_log=fail)
    assert_saved_up_to_the_log()


@over(EACH_FAMILY)
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_run_that_crashed_before_it_trained_leaves_its_folder_free(script, error, monkeypatch):
    def crash(*_):
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(script, "update", crash)
        fit(script, Paid, run_dir="run", eval_every=8)
    assert fit(script, Paid, run_dir="run").steps == log_rows("run")[-1]["step"]
    assert_a_rising_log()


@pytest.mark.slow
@over(["dqn"])
def test_a_process_that_died_before_it_trained_leaves_its_folder_free(script):
    env = {"env_id": "awkward_envs:Breaks-v0", "env_kwargs": {"fault": "exit"}}
    args = brief(script, total_timesteps=400, learning_starts=200, run_dir="run", **env)
    assert python(script.__file__, *words(args)).returncode == 1 and log_rows("run")
    assert fit(script, Paid, run_dir="run").steps == log_rows("run")[-1]["step"]
    assert_a_rising_log()


@contextmanager
def files_of_at_most(size):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.posix
@over(EACH_FAMILY)
@pytest.mark.parametrize("policy_fits", [True, False])
def test_a_full_disk_spares_the_policy_and_the_last_checkpoint(script, policy_fits, capsys):
    script.train(brief(script, hidden_sizes=(128, 128), **PAID))
    old = files_of("run")
    line = words(script.Args(resume="run", **longer(script)))
    with files_of_at_most(len(old["policy.pt"]) + (5000 if policy_fits else -5000)):
        assert script.main(line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    new = files_of("run")
    assert "File too large" in message and new.keys() <= old.keys()
    assert new["checkpoint.pt"] == old["checkpoint.pt"]
    assert (new["policy.pt"] != old["policy.pt"]) == policy_fits
    assert script.load_policy("run")([1, 0, 0]) in range(3)
    assert script.main(line) == 0
    assert_a_rising_log()
