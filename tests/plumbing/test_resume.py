"""Going on from a saved run, with --resume or --init-from."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from awkward_envs import PAID, Quiz, brief, fit
from scripts import (
    ANY_Q_LEARNER,
    EACH_FAMILY,
    LEARNERS,
    files_of,
    log_rows,
    over,
    read,
    read_json,
    refusal,
    resume,
    saved_steps,
    words,
)
from torch.testing import assert_close

import bc
import dqn
import ppo


@over(LEARNERS)
def test_resume_restores_everything_and_typed_flags_win(script):
    first = script.train(brief(script, gamma=0.5, learning_rate=0.004, anneal_lr=False, **PAID))
    saved, rows = read("run/checkpoint.pt"), log_rows("run")
    script.train(script.Args(resume="run"))  # nothing is left to do
    again = read("run/checkpoint.pt")
    for checkpoint in (saved, again):
        checkpoint["parts"].pop("replay", None)  # which gains the new episodes' first states
    assert again["state"] == saved["state"] and log_rows("run") == rows
    for name in ("weights", "rng", "parts"):
        assert_close(again[name], saved[name], rtol=0, atol=0)

    default = script.Args.gamma
    line = f"--resume run --total-timesteps 1.2e2 --gamma={default} --anneal-lr"
    assert script.main(line.split()) == 0
    flags = read_json("run/args.json")
    assert (flags["gamma"], flags["learning_rate"], flags["num_envs"]) == (default, 0.004, 2)
    longer = log_rows("run")
    assert longer[: len(rows)] == rows and longer[-1]["step"] >= 120
    assert longer[len(rows)]["learning_rate"] == pytest.approx(0.004 * (1 - first.steps / 120))


@pytest.mark.posix
@over(ANY_Q_LEARNER)
def test_a_default_run_resumes_with_no_flag_but_its_folder(script):
    def stop(row):
        if any(key.endswith("loss") for key in row):
            signal.raise_signal(signal.SIGTERM)

    steps = [0]
    for flags in ({"run_dir": "run"}, {"resume": "run"}):
        with pytest.raises(SystemExit, match="143"):
            script.train(script.Args(**flags), on_log=stop)
        assert saved_steps() > steps[-1]
        steps.append(saved_steps())


@over(ANY_Q_LEARNER)
def test_a_resumed_replay_holds_all_that_the_first_run_played(script):
    first = fit(script, Quiz, run_dir="run", total_timesteps=100, end_e=0.5)
    old = read("run/checkpoint.pt")["parts"]["replay"]["columns"]
    second = resume(script, Quiz)
    new = read("run/checkpoint.pt")["parts"]["replay"]["columns"]
    assert (old["real"].sum(), new["real"].sum()) == (first.steps, second.steps)
    assert old["terminated"].any() and old["reward"].any()
    assert_close({name: new[name][: len(old[name])] for name in new}, old, rtol=0, atol=0)


EDITS = {
    "a BOM": lambda text: "\ufeff" + text,
    "compact JSON": lambda text: text.replace(": ", ":").replace(", ", ","),
    "rows past the checkpoint": lambda text: text + '{"step": 9999}\n{"step": 1, "sec',
}


@over(EACH_FAMILY)
@pytest.mark.parametrize("edit", EDITS)
def test_a_resume_keeps_each_row_of_a_log_however_it_was_saved(script, edit):
    script.train(brief(script, **PAID))
    log, rows = Path("run/metrics.jsonl"), log_rows("run")
    log.write_text(EDITS[edit](log.read_text()), "utf-8")
    steps = resume(script).steps
    new = [json.loads(line) for line in log.read_text("utf-8-sig").splitlines()]
    assert len(rows) > 1 and new[: len(rows)] == rows
    assert all(rows[-1]["step"] < row["step"] <= steps for row in new[len(rows) :])


@over(EACH_FAMILY)
def test_a_result_stays_as_long_as_the_policy_that_it_speaks_of(script):
    first = script.train(brief(script, **PAID))
    before = read_json("run/result.json")
    again = script.train(script.Args(resume="run", eval_episodes=0))
    assert read_json("run/result.json") == before and again.eval_returns == first.eval_returns

    with pytest.raises(KeyboardInterrupt):
        resume(script, on_log=lambda row: signal.raise_signal(signal.SIGINT))
    assert saved_steps() > first.steps and not Path("run/result.json").exists()
    assert resume(script).eval_returns == read_json("run/result.json")["eval_returns"] == []


@pytest.mark.parametrize(
    ("script", "change", "cause"),
    [
        (ppo, "--hidden-sizes 9", "network"),
        (ppo, "--no-normalize-obs", "network"),
        (ppo, "--run-dir elsewhere", "--run-dir"),
        (ppo, "--init-from run", "--init-from"),
        (dqn, "--no-layer-norm", "network"),
        (dqn, "--num-envs 3", "--num-envs"),
        (dqn, "--buffer-size 999", "--buffer-size"),
        (bc, "--demos other.npz", "--init-from"),
        (bc, "--validation-fraction 0.5", "--validation-fraction"),
        (bc, "--seed 2", "--seed"),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_a_resume_that_cannot_go_on_is_refused_and_changes_no_file(script, change, cause, capsys):
    script.train(brief(script, **PAID))
    if script is bc:
        with np.load("random.npz") as old:
            np.savez("other.npz", observations=old["observations"] / 2, actions=old["actions"])
    before = files_of("run")
    assert cause in refusal(script, capsys, "--resume", "run", *change.split())
    assert files_of("run") == before


@over(EACH_FAMILY)
def test_init_from_takes_the_weights_the_env_and_the_network(script):
    first = script.train(brief(script, max_episode_steps=4, hidden_sizes=(5, 6), seed=3, **PAID))
    flags = {"demos": "random.npz", "epochs": 1} if script is bc else {"total_timesteps": 1}
    second = script.train(script.Args(init_from="run/policy.pt", learning_rate=1e-12, **flags))
    assert set(second.eval_returns) == {4} and second.run_dir != first.run_dir
    weights = (dict(run.policy.agent.named_parameters()) for run in (first, second))
    assert_close(*([x for key, x in named.items() if "critic" not in key] for named in weights))


@pytest.mark.parametrize(
    ("trainer", "script", "env_id"),
    [(dqn, ppo, "CartPole-v1"), (ppo, dqn, "CartPole-v1"), (ppo, dqn, "Pendulum-v1")],
    ids=["dqn to ppo", "ppo to dqn", "a Gaussian to dqn"],
)
def test_init_from_another_family_is_refused(trainer, script, env_id, capsys):
    trainer.train(brief(trainer, env_id=env_id, total_timesteps=0, eval_episodes=0, run_dir="run"))
    refusal(script, capsys, *words(script.Args(init_from="run")))
    assert not Path("runs").exists()
