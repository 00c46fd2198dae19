"""Work survives closed terminals, broken envs and mistaken commands."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import types
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest
import torch
from awkward_envs import LENGTH, Breaks, Paid, brief, fit
from processes import started, with_little_memory
from scripts import (
    ACTOR_CRITICS,
    ALL,
    LEARNERS,
    Q_LEARNERS,
    ROOT,
    log_rows,
    over,
    read,
    refusal,
    wait_until,
    words,
)
from torch.testing import assert_close

PAID = {"env_id": "awkward_envs:Paid-v0", "run_dir": "run"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")


def longer(script):
    return {"epochs": 4} if script.ALGORITHM == "bc" else {"total_timesteps": 120}


def assert_saved_up_to_the_log():
    assert read("run/checkpoint.pt")["steps"] >= log_rows("run")[-1]["step"] > 0


def parameters(agent):
    return [parameter.detach().clone() for parameter in agent.parameters()]


def follow_updates(script, monkeypatch, then=lambda agent: None):
    """A list that gains the agent's parameters after each update."""
    update, history = script.update, []

    def followed(agent, *args, **kwargs):
        losses = update(agent, *args, **kwargs)
        then(agent)
        history.append(parameters(agent))
        return losses

    monkeypatch.setattr(script, "update", followed)
    return history


# --- Terminals and pipes ---


@contextmanager
def on_hangup(handler):
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


def hang_up(row):
    signal.raise_signal(signal.SIGHUP)


@over(ALL)
def test_a_hangup_saves(script):
    def earlier_handler(number, frame):
        pytest.fail("the run did not take the signal")

    with on_hangup(earlier_handler):
        with pytest.raises(SystemExit, match="129"):
            script.train(brief(script, **PAID), on_log=hang_up)
        assert signal.getsignal(signal.SIGHUP) is earlier_handler
    assert_saved_up_to_the_log()


@over(ALL)
def test_under_nohup_a_hangup_is_ignored(script):
    with on_hangup(signal.SIG_IGN):
        assert script.train(brief(script, **PAID), on_log=hang_up).eval_returns == [LENGTH] * 2


@over(["ppo", "bc"])
def test_closing_the_terminal_saves(script):
    args = brief(script, vector_mode="async", total_timesteps=10**6, epochs=10**5, **PAID)
    line = words(args) + ([] if script.ALGORITHM == "bc" else ["--eval-every", "100"])
    window, terminal = os.openpty()
    log = Path("run/metrics.jsonl")
    with started(ROOT / f"{script.ALGORITHM}.py", *line, stdout=terminal, stderr=terminal) as run:
        os.close(terminal)
        wait_until(lambda: run.poll() is not None or (log.exists() and log.stat().st_size))
        run.send_signal(signal.SIGSTOP)  # so that both of the next two happen at once
        os.close(window)
        os.killpg(run.pid, signal.SIGHUP)
        run.send_signal(signal.SIGCONT)
        assert run.wait(60) == 129
    assert_saved_up_to_the_log()


@contextmanager
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with suppress(BrokenPipeError), open(writer, "w") as stream:
        yield stream


@over(ALL)
@pytest.mark.parametrize("closed", [True, False], ids=["closed", "broken"])
def test_training_needs_no_standard_output(script, closed, monkeypatch):
    monkeypatch.setattr(script.Progress, "due", lambda self: True)
    with broken_pipe() as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None if closed else stream)
        script.train(brief(script, **PAID))
    assert json.loads(Path("run/result.json").read_text())["eval_returns"] == [LENGTH] * 2


@over(["ppo", "bc"])
def test_a_command_whose_output_nobody_reads_ends_cleanly(script):
    line = [ROOT / f"{script.ALGORITHM}.py", *words(brief(script, **PAID))]
    with broken_pipe() as pipe, started(*line, stdout=pipe, stderr=subprocess.PIPE) as run:
        errors = run.communicate(timeout=90)[1]
    assert (run.returncode, errors) == (0, b"") and Path("run/result.json").exists()


# --- Errors in mid-run ---


@over(LEARNERS)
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


@over(LEARNERS)
def test_a_fault_in_an_evaluation_saves_too(script):
    flags = {"total_timesteps": 60, "eval_every": 30, "eval_episodes": 20}
    with pytest.raises(ZeroDivisionError):
        fit(script, partial(Breaks, "raise"), run_dir="run", **flags)
    assert read("run/checkpoint.pt")["steps"] >= 30


def fail(row):
    raise KeyError("a bug in the callback")


@over(ALL)
def test_a_fault_in_on_log_saves_too(script):
    with pytest.raises(KeyError, match="callback"):
        script.train(brief(script, **PAID), on_log=fail)
    assert_saved_up_to_the_log()


def tensors(value):
    if isinstance(value, dict):
        return [tensor for part in value.values() for tensor in tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


@over(ALL)
@pytest.mark.parametrize("checkpoint_seconds", [0, 120])
def test_no_part_of_a_checkpoint_is_ever_nan(script, checkpoint_seconds, monkeypatch):
    follow_updates(script, monkeypatch, lambda agent: next(agent.parameters()).data.div_(0))
    with pytest.raises(script.RunError, match="NaN"):
        script.train(brief(script, checkpoint_seconds=checkpoint_seconds, **PAID))
    for path in ("run/checkpoint.pt", "run/policy.pt"):
        assert all(tensor.isfinite().all() for tensor in tensors(read(path)))


# --- The best policy, and finished runs ---


@over(LEARNERS)
def test_a_best_pt_of_the_users_own_and_a_result_outlast_resuming(script):
    first = fit(script, Paid, eval_every=20, run_dir="run")
    assert script.train(script.Args(resume="run", eval_episodes=0), Paid).eval_returns == (
        first.eval_returns
    )
    shutil.copy("run/policy.pt", "run/best.pt")
    own = Path("run/best.pt").read_bytes()
    with pytest.warns(UserWarning, match="best.pt"):
        script.train(script.Args(resume="run", eval_episodes=1, total_timesteps=96), Paid)
    assert Path("run/best.pt").read_bytes() == own


@over(LEARNERS)
def test_best_pt_holds_the_best_evaluations_policy_across_resumes(script, monkeypatch):
    history, policies = follow_updates(script, monkeypatch), {}

    def train(args, wages):
        """Evaluation number i pays wages[i] a step."""

        def on_log(row):
            if "eval_return" in row:
                policies[wages.pop(0)] = history[-1]
                Paid.wage = wages[0] if wages else 0

        monkeypatch.setattr(Paid, "wage", wages[0])
        script.train(args, Paid, on_log)
        assert not wages
        return parameters(script.load_policy("run/best.pt").agent)

    flags = {"total_timesteps": 108, "eval_every": 36, "learning_starts": 0, "ent_coef": 0.1}
    best = train(brief(script, run_dir="run", baseline=False, **flags), [-9, -3, -5])
    assert_close(best, policies[-3], rtol=0, atol=0)
    assert not all(map(torch.equal, policies[-3], policies[-5]))
    shutil.copy("run/checkpoint.pt", "older.pt")

    best = train(script.Args(resume="run", total_timesteps=180), [-4, -6])
    assert_close(best, policies[-3], rtol=0, atol=0)
    best = train(script.Args(resume="run", total_timesteps=216), [-1])  # a final evaluation
    assert_close(best, policies[-1], rtol=0, atol=0)

    shutil.copy("older.pt", "run/checkpoint.pt")  # as after a kill between two checkpoints
    best = train(script.Args(resume="run", total_timesteps=144), [-2])
    assert_close(best, policies[-1], rtol=0, atol=0)


@over(LEARNERS)
def test_the_best_return_and_the_target_count_anew_in_a_changed_env(script):
    first = fit(
        script, Paid, target_return=LENGTH, eval_every=12, total_timesteps=96, run_dir="run"
    )
    assert first.steps < 96 and read("run/best.pt")["eval_return"] == LENGTH
    shorter = script.train(script.Args(resume="run", max_episode_steps=2), Paid)
    assert shorter.steps >= 96 and read("run/best.pt")["eval_return"] == 2


@over(LEARNERS)
def test_best_pt_is_written_only_with_evaluations_on(script):
    assert not (fit(script, Paid).run_dir / "best.pt").exists()
    best = fit(script, Paid, target_return=1).run_dir / "best.pt"
    assert script.play(script.Args(evaluate=best), Paid) == [LENGTH] * 2


@over(ALL)
def test_resuming_a_finished_run_without_evaluation_keeps_its_result(script):
    script.train(brief(script, **PAID))
    before = json.loads(Path("run/result.json").read_text())
    assert script.main(["--resume", "run", "--eval-episodes", "0"]) == 0
    after = json.loads(Path("run/result.json").read_text())
    for key in ("steps", "eval_returns", "eval_return_mean"):
        assert after[key] == before[key]

    script.train(script.Args(resume="run", eval_episodes=0, **longer(script)))
    assert json.loads(Path("run/result.json").read_text())["eval_returns"] == []  # a new policy


@over(LEARNERS)
def test_resuming_a_solved_run_says_why_it_does_not_train(script, capsys):
    steps = script.train(brief(script, target_return=1, **PAID)).steps
    capsys.readouterr()
    assert script.train(script.Args(resume="run", total_timesteps=500)).steps == steps
    assert "target" in capsys.readouterr().out


# --- Sizes that cannot be allocated ---

TOO_LARGE = [
    *[(name, "--hidden-sizes 100000 100000") for name in ALL],
    *[(name, "--num-steps 1e9") for name in ACTOR_CRITICS],
    *[(name, "--buffer-size 1e8") for name in Q_LEARNERS],  # 3 GB, which only the limit forbids
    *[(name, "--num-envs 1000000") for name in LEARNERS],
    *[(name, "--num-envs 1000000 --env-id awkward_envs:Counted-v0") for name in LEARNERS],
    *[(name, "--num-envs 1000000 --vector-mode async") for name in ("ppo", "dqn")],
]


@linux_only
@pytest.mark.parametrize(("name", "flags"), TOO_LARGE)
def test_what_cannot_be_allocated_gets_a_line_and_leaves_the_folder_free(name, flags, demos):
    line = [*flags.split(), "--run-dir", "run", *(["--demos", demos] if name == "bc" else [])]
    status, errors = with_little_memory(partial(sys.modules[name].main, line))
    assert status == 2 and len(errors.splitlines()) == 1 and line[0] in errors, errors
    assert not any(path.stat().st_size for path in Path().glob("run/*"))


@linux_only
@over([*Q_LEARNERS, "bc"])
def test_the_memory_check_heeds_an_address_space_limit(script):
    import resource

    def check():
        script.check_memory(2**20, "use less")
        with pytest.raises(script.InputError, match="use less"):
            script.check_memory(resource.getrlimit(resource.RLIMIT_AS)[0], "use less")

    assert with_little_memory(check) == (0, "")


# --- Notebooks, paths and flags ---


@over(ALL)
def test_a_script_pasted_into_a_notebook_trains_and_stops(script, monkeypatch):
    cell = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", cell)
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel-1.json"])
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    with suppress(SystemExit):
        exec(Path(script.__file__).read_text(), vars(cell))
    assert not Path("runs").exists()
    assert cell.train(brief(cell, **PAID)).eval_returns == [LENGTH] * 2
    with pytest.raises(KeyboardInterrupt):
        args = cell.Args(resume="run", **longer(script))
        cell.train(args, on_log=lambda row: signal.raise_signal(signal.SIGINT))
    assert_saved_up_to_the_log()


@over(ALL)
def test_a_leading_tilde_is_the_home_folder(script, quick, demos, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    shutil.move(demos, home)
    monkeypatch.setenv("HOME", str(home))
    flags = {"demos": "~/demos.npz", "total_timesteps": 32, "epochs": 1, "batch_size": 200}
    first = script.train(quick(run_dir="~/run", **flags))
    assert (home / "run" / "result.json").exists()
    assert script.train(script.Args(resume="~/run")).steps == first.steps
    assert script.play(script.Args(evaluate="~/run/policy.pt")) == first.eval_returns
    assert script.load_policy("~/run/policy.pt")([0, 0, 0, 0]) in (0, 1)
    script.train(quick(init_from="~/run/policy.pt", run_dir="~/next", **flags))
    assert (home / "next" / "result.json").exists() and not Path("~").exists()


@over(ALL)
def test_a_run_may_be_named_by_its_folder_or_its_file(script, capsys):
    steps = script.train(brief(script, **PAID)).steps
    more = words(script.Args(**longer(script)))
    assert script.main(["--resume", "run/checkpoint.pt", *more]) == 0
    assert json.loads(Path("run/result.json").read_text())["steps"] > steps
    capsys.readouterr()
    assert script.main(["--evaluate", "run"]) == 0
    assert "over 2 episodes" in capsys.readouterr().out
    assert script.train(brief(script, init_from="run")).eval_returns == [LENGTH] * 2


@over(ALL)
def test_bad_env_kwargs_get_an_example_of_good_json(script, capsys):
    for text in ("{'size': 2}", "size=2", "[2]"):
        message = refusal(script, capsys, "--env-kwargs", text)
        assert "--env-kwargs" in message and re.search(r'\{"\w+": .+\}', message), message
