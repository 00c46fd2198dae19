"""Going on from a saved run, with --resume or --init-from."""

import json
from pathlib import Path

from awkward_envs import PAID, brief
from scripts import (
    ANY,
    EACH_NETWORK,
    EACH_RUN,
    LEARNERS,
    log_rows,
    longer,
    over,
    read,
    refusal,
    small,
)
from torch.testing import assert_close

import dqn
import ppo


@over(LEARNERS)
def test_resume_restores_everything_and_typed_flags_win(script, monkeypatch):
    first = script.train(small(script, gamma=0.5, learning_rate=0.004))
    saved, rows = read(first.run_dir / "checkpoint.pt"), log_rows(first.run_dir)
    assert script.main(["--resume", str(first.run_dir)]) == 0  # nothing is left to do
    again = read(first.run_dir / "checkpoint.pt")
    for name in ("weights", "rng", "steps", "episodes"):
        assert_close(again[name], saved[name], rtol=0, atol=0)
    for name in saved["parts"].keys() - {"replay"}:
        assert_close(again["parts"][name], saved["parts"][name], rtol=0, atol=0)
    assert log_rows(first.run_dir) == rows

    default = script.Args().gamma
    line = ["--resume", str(first.run_dir), "--total-timesteps", "6e2", "--gamma", str(default)]
    assert script.main(line) == 0
    flags = json.loads((first.run_dir / "args.json").read_text())
    assert (flags["gamma"], flags["learning_rate"], flags["num_envs"]) == (default, 0.004, 2)
    longer = log_rows(first.run_dir)
    assert longer[: len(rows)] == rows and longer[-1]["step"] >= 600
    share_left = longer[len(rows)]["learning_rate"] / 0.004
    assert 1 - longer[len(rows)]["step"] / 600 < share_left < 1.001 - first.steps / 600


def test_a_resumed_replay_holds_all_that_the_first_run_played(monkeypatch):
    replays, begin = [], dqn.Replay.__init__
    monkeypatch.setattr(dqn.Replay, "__init__", lambda x, *a: (replays.append(x), begin(x, *a))[1])
    first = dqn.train(small(dqn))
    dqn.train(dqn.Args(resume=first.run_dir, total_timesteps=first.steps + 10))
    old, new = replays[0], replays[-1]
    kept = slice(old.written - old.stride)  # the newest slots have no action yet
    assert new is not old and old.terminated[kept].any() and not old.strayed[kept].all()
    for name in ("action", "reward", "terminated", "real", "strayed"):
        assert_close(getattr(new, name)[kept], getattr(old, name)[kept], rtol=0, atol=0)
    assert_close(new.obs.vector[kept], old.obs.vector[kept], rtol=0, atol=0)


@over(EACH_RUN)
def test_resuming_a_finished_run_without_evaluation_keeps_its_result(script):
    script.train(brief(script, **PAID))
    before = json.loads(Path("run/result.json").read_text())
    assert script.main(["--resume", "run", "--eval-episodes", "0"]) == 0
    after = json.loads(Path("run/result.json").read_text())
    for key in ("steps", "eval_returns", "eval_return_mean"):
        assert after[key] == before[key]

    script.train(script.Args(resume="run", eval_episodes=0, **longer(script)))
    assert json.loads(Path("run/result.json").read_text())["eval_returns"] == []  # a new policy


@over(ANY)
def test_resuming_a_solved_run_says_why_it_does_not_train(script, capsys):
    steps = script.train(brief(script, target_return=1, **PAID)).steps
    capsys.readouterr()
    assert script.train(script.Args(resume="run", total_timesteps=500)).steps == steps
    assert "target" in capsys.readouterr().out


@over(EACH_NETWORK)
def test_init_from_takes_the_weights_the_env_and_the_network(script, quick, demos):
    first = script.train(quick(max_episode_steps=7, hidden_sizes=(5, 6), seed=3))
    flags = {"demos": demos, "epochs": 1} if script.ALGORITHM == "bc" else {"total_timesteps": 1}
    args = script.Args(init_from=first.run_dir / "policy.pt", learning_rate=1e-12, **flags)
    second = script.train(args)
    assert set(second.eval_returns) == {7} and second.run_dir != first.run_dir
    weights = (dict(run.policy.agent.named_parameters()) for run in (first, second))
    assert_close(*([x for key, x in named.items() if "critic" not in key] for named in weights))


def test_init_from_another_family_is_refused(capsys):
    policy = dqn.train(small(dqn)).run_dir / "policy.pt"
    assert "cannot build" in refusal(ppo, capsys, "--init-from", policy)


def test_a_dqn_run_with_the_default_number_of_envs_resumes():
    first = dqn.train(dqn.Args(target_return=5, eval_every=3000, eval_episodes=1))
    line = ["--resume", str(first.run_dir), "--target-return", "1e9", "--total-timesteps", "4e3"]
    assert dqn.main(line) == 0
    assert read(first.run_dir / "checkpoint.pt")["steps"] >= 4000 > first.steps
