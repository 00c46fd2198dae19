"""NaN, a broken env or a full disk ends a run, and leaves a sound checkpoint or a free folder."""

import multiprocessing
from functools import partial
from pathlib import Path

import pytest
from awkward_envs import PAID, Breaks, Paid, brief, fit
from scripts import (
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    files_of,
    follow_updates,
    log_rows,
    over,
    parameters,
    read,
    resume,
    saved_steps,
    words,
)
from torch.testing import assert_close

import dqn
import ppo
import reinforce
import vpg


def assert_a_rising_log():
    steps = [row["step"] for row in log_rows("run")]
    assert steps == sorted(set(steps))


@over(EACH_FAMILY)
def test_nan_in_the_loss_or_only_in_the_weights_stops_the_run_and_is_not_saved(
    script, quick, capsys, monkeypatch
):
    args = quick(run_dir="wild", learning_rate=1e30, max_grad_norm=0, layer_norm=False)
    assert script.main(words(args)) == 1 and "NaN" in capsys.readouterr().err
    fit(script, Paid, run_dir="run", batch_size=20)  # for bc.py, one update in an epoch
    follow_updates(script, monkeypatch, lambda agent: next(agent.parameters()).data.div_(0))
    with pytest.raises(script.RunError, match="NaN"):
        resume(script, Paid, checkpoint_seconds=0)
    for path in Path().glob("*/*.pt"):
        assert all(x.isfinite().all() for x in read(path)["weights"].values())


@pytest.mark.parametrize(
    ("script", "fault", "mode", "error", "cause"),
    [
        *((x, "raise", "sync", ZeroDivisionError, "diverged") for x in (dqn, reinforce, vpg)),
        (dqn, "observation", "sync", dqn.RunError, "observation.*NaN"),
        (dqn, "exit", "async", dqn.RunError, "died"),
        (ppo, "raise", "async", ZeroDivisionError, "diverged"),
        (ppo, "reward", "sync", ppo.RunError, "reward.*NaN"),
        (ppo, "observation", "sync", ppo.RunError, "observation.*NaN"),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
@pytest.mark.slow
def test_an_envs_fault_saves_the_last_whole_turn_and_leaves_no_worker(
    script, fault, mode, error, cause, monkeypatch
):
    history, others = follow_updates(script, monkeypatch), {*multiprocessing.active_children()}
    with pytest.raises(error, match=cause):
        fit(script, partial(Breaks, fault), run_dir="run", total_timesteps=100, vector_mode=mode)
    assert saved_steps() >= log_rows("run")[-1]["step"] and not Path("run/result.json").exists()
    assert_close(parameters(script.load_policy("run").agent), history[-1], rtol=0, atol=0)
    assert {*multiprocessing.active_children()} <= others
    assert resume(script, Breaks, vector_mode="sync").steps >= 120
    assert_a_rising_log()


@over(EACH_LEARNER_FAMILY)
def test_a_fault_in_an_evaluation_saves_too(script):
    flags = {"total_timesteps": 60, "eval_every": 40, "eval_episodes": 20}
    with pytest.raises(ZeroDivisionError):
        fit(script, partial(Breaks, "raise"), run_dir="run", **flags)
    assert saved_steps() >= 40


@over(EACH_FAMILY)
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_run_that_crashed_before_it_trained_leaves_its_folder_free(script, error, monkeypatch):
    def crash(*_):
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(script, "update", crash)
        fit(script, Paid, run_dir="run", eval_every=8)
    assert log_rows("run") or script is not dqn  # which plays and logs before its first update
    assert fit(script, Paid, run_dir="run").steps == log_rows("run")[-1]["step"]
    assert_a_rising_log()


@pytest.mark.posix
@over(EACH_FAMILY)
def test_a_full_disk_spares_the_policy_and_the_last_checkpoint(script):
    import resource

    old = files_of(script.train(brief(script, hidden_sizes=(128, 128), **PAID)).run_dir)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for spare in (-5000, 5000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(old["policy.pt"]) + spare, limits[1]))
        try:
            with pytest.raises(script.RunError, match="File too large"):
                resume(script)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        new = files_of("run")
        assert new.keys() <= old.keys() and new["checkpoint.pt"] == old["checkpoint.pt"]
        assert (new["policy.pt"] != old["policy.pt"]) == (spare > 0)
        assert script.load_policy("run")([1, 0, 0]) in range(3)
    resume(script)
    assert_a_rising_log()
