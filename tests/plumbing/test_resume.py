"""Going on from a saved run, with --resume or --init-from."""

import os
import signal
from pathlib import Path

import pytest
import torch
from awkward_envs import PAID, Quiz, brief, fit
from scripts import (
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_LEARNER_LOOP,
    files_of,
    log_rows,
    over,
    read,
    read_json,
    resume,
    saved_steps,
)
from torch.testing import assert_close

import bc
import dqn
import ppo


@over(EACH_LEARNER_LOOP)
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
    flags, longer = read_json("run/args.json"), log_rows("run")
    assert (flags["gamma"], flags["learning_rate"], flags["num_envs"]) == (default, 0.004, 2)
    assert longer[: len(rows)] == rows and longer[-1]["step"] >= 120
    assert longer[len(rows)]["learning_rate"] == pytest.approx(0.004 * (1 - first.steps / 120))


def test_a_checkpoint_holds_all_that_was_played_and_no_empty_rows():
    first = fit(dqn, Quiz, run_dir="run", total_timesteps=100, end_e=0.5, buffer_size=10**6)
    old = read("run/checkpoint.pt")["parts"]["replay"]["columns"]
    second = resume(dqn, Quiz)
    new = read("run/checkpoint.pt")["parts"]["replay"]["columns"]
    assert (old["real"].sum(), new["real"].sum()) == (first.steps, second.steps)
    assert old["reward"].any() and os.path.getsize("run/checkpoint.pt") < 10**5
    assert_close({name: new[name][: len(old[name])] for name in new}, old, rtol=0, atol=0)


@over(EACH_FAMILY)
def test_a_resume_keeps_each_row_of_a_log_however_it_was_saved(script):
    script.train(brief(script, **PAID))
    log, rows = Path("run/metrics.jsonl"), log_rows("run")
    compact, past_the_checkpoint = log.read_text().replace(" ", ""), '{"step": 999}\n{"step": 1, "s'
    log.write_text(compact + past_the_checkpoint, "utf-8-sig")
    steps, new = resume(script).steps, log_rows("run")
    assert len(rows) > 1 and new[: len(rows)] == rows
    assert all(rows[-1]["step"] < row["step"] <= steps for row in new[len(rows) :])


@over(EACH_FAMILY)
def test_a_result_stays_as_long_as_the_policy_that_it_speaks_of(script):
    first = script.train(brief(script, **PAID))
    assert (
        script.train(script.Args(resume="run", eval_episodes=0)).eval_returns == first.eval_returns
    )
    with pytest.raises(KeyboardInterrupt):
        resume(script, on_log=lambda row: signal.raise_signal(signal.SIGINT))
    assert saved_steps() > first.steps and not Path("run/result.json").exists()


IMPOSSIBLE = {
    ppo: {"hidden_sizes": (9,), "normalize_obs": False, "run_dir": "other", "init_from": "run"},
    dqn: {"layer_norm": False, "num_envs": 3, "buffer_size": 999},
    bc: {"validation_fraction": 0.5, "seed": 2},
}


@over(EACH_FAMILY)
def test_a_resume_that_cannot_go_on_is_refused_and_changes_no_file(script):
    before = files_of(script.train(brief(script, **PAID)).run_dir)
    for name, value in IMPOSSIBLE[script].items():
        with pytest.raises(script.InputError, match=f"network|--{name.replace('_', '-')}"):
            resume(script, **{name: value})
    assert files_of("run") == before


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@over(EACH_LEARNER_FAMILY)
def test_a_bad_file_is_named_and_runs_no_code(script):
    path = script.train(brief(script, **PAID)).run_dir / "checkpoint.pt"
    good, saved = path.read_bytes(), read(path)
    weights = max(saved["weights"].values(), key=torch.numel).numpy().tobytes()
    for content, cause in [
        (good[: len(good) // 2], path.name),
        (good.replace(weights, weights[::-1]), path.name),
        (saved["weights"], path.name),
        (RunsCode(), path.name),
        (saved | {"algorithm": "sarsa"}, "sarsa"),
        (saved | {"format_version": 99}, "format_version"),
    ]:
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
        with pytest.raises(script.InputError, match=cause):
            resume(script)
    assert not Path("ran").exists()


@over(EACH_FAMILY)
def test_init_from_takes_the_weights_the_env_and_the_network_within_a_family(script):
    first = script.train(brief(script, max_episode_steps=4, hidden_sizes=(5, 6), seed=3, **PAID))
    flags = {"demos": "random.npz", "epochs": 1} if script is bc else {"total_timesteps": 1}
    second = script.train(script.Args(init_from="run/policy.pt", learning_rate=1e-12, **flags))
    assert set(second.eval_returns) == {4} and second.run_dir != first.run_dir
    weights = (dict(run.policy.agent.named_parameters()) for run in (first, second))
    assert_close(*([x for key, x in named.items() if "critic" not in key] for named in weights))
    stranger = ppo if script is dqn else dqn
    assert stranger.main(["--init-from", "run"]) == 2
