"""Evaluations: when they come, what they count, and the best policy that they find."""

import json
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import awkward_envs as envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, Paid, brief, fit
from scripts import (
    ANY,
    EACH_ACTOR,
    EACH_LEARNER_LOOP,
    EACH_LOOP,
    follow_updates,
    log_rows,
    over,
    parameters,
    read,
    same_weights,
    small,
    spy,
)
from torch.testing import assert_close
from toy_envs import Counter, Toy


@pytest.mark.slow
@over(EACH_LEARNER_LOOP)
def test_evaluations_come_when_due_and_a_target_stops_the_run(script):
    result = script.train(small(script, total_timesteps=1000, eval_every=300))
    steps = [row["step"] for row in log_rows(result.run_dir) if "eval_return" in row]
    assert [step // 300 for step in steps] == [1, 2, 3, 3] and steps[-1] == result.steps
    stopped = script.train(small(script, total_timesteps=1000, eval_every=300, target_return=5))
    assert stopped.steps == steps[0] == log_rows(stopped.run_dir)[-1]["step"]
    assert script.train(script.Args(resume=stopped.run_dir)).steps == stopped.steps
    assert script.train(script.Args(resume=stopped.run_dir, target_return=None)).steps >= 1000


@over(EACH_LEARNER_LOOP)
def test_a_target_alone_brings_twenty_evaluations(script):
    flags = {"total_timesteps": 320, "num_steps": 4, "max_episode_steps": 2, "update_epochs": 1}
    run = script.train(small(script, target_return=99, **flags), Toy).run_dir
    steps = [row["step"] for row in log_rows(run) if "eval_return" in row]
    assert [step // 16 for step in steps] == list(range(1, 21))


@over(EACH_LOOP)
def test_an_evaluation_has_twenty_episodes_by_default(script, demos):
    budget = {"demos": demos, "epochs": 1} if script.ALGORITHM == "bc" else {"total_timesteps": 0}
    args = script.Args(env_id="CartPole-v1", max_episode_steps=2, **budget)
    assert script.train(args).eval_returns == [2] * 20


@over(ANY)
def test_evaluation_gives_each_env_the_same_number_of_episodes(script):
    ends = iter([1, 4])
    with ExitStack() as cleanup:
        envs = script.Envs(
            small(script, max_episode_steps=9), lambda: Counter(next(ends)), 2, cleanup
        )
        returns = script.evaluate(lambda obs: torch.zeros(2, dtype=torch.long), envs, 5, (1,))
    assert sorted(returns) == [1, 1, 1, 10, 10]


@over(EACH_LOOP)
def test_the_training_clock_stands_still_during_evaluations(script, monkeypatch):
    class Ticking(Toy):
        """Each step of any copy takes one second of a made-up clock, and nothing else does."""

        now = 0.0

        def outcome(self, action):
            Ticking.now += 1
            return 1.0, False

    clocks = dict.fromkeys(("monotonic", "perf_counter"), lambda: Ticking.now)
    monkeypatch.setattr(script, "time", SimpleNamespace(**vars(time) | clocks))
    np.savez("still.npz", observations=[[0.0]] * 8, actions=[0, 1] * 4)
    args = small(script, demos="still.npz", max_episode_steps=25, eval_every=80)
    result = script.train(args, Ticking)
    trained = 0 if script.ALGORITHM == "bc" else result.steps
    assert Ticking.now >= trained + 50
    seconds = json.loads((result.run_dir / "result.json").read_text())["train_seconds"]
    for reading in (seconds, log_rows(result.run_dir)[-1]["seconds"]):
        assert trained <= reading <= trained + 6  # an evaluation's last step may be counted


@over(EACH_ACTOR)
def test_sample_evaluates_with_drawn_actions(script, monkeypatch):
    flags = {"env_id": "awkward_envs:Corridor-v0", "eval_episodes": 4, "learning_rate": 1e-5}
    greedy, drawn = (
        script.train(brief(script, envs.Corridor, sample=sample, eval_every=16, **flags))
        for sample in (False, True)
    )
    assert greedy.eval_returns == [-50] * 4 and same_weights(greedy.run_dir, drawn.run_dir)
    scores = [row["eval_return"] for row in log_rows(drawn.run_dir) if "eval_return" in row]
    assert scores and min(scores) > -20

    plays = spy(monkeypatch, script, "play")
    for _ in range(2):
        assert script.main(["--evaluate", str(greedy.run_dir / "policy.pt"), "--sample"]) == 0
    assert plays[0][1] == plays[1][1] and np.mean(plays[0][1]) > -20


@over(ANY)
def test_render_shows_the_episodes(script, quick, monkeypatch):
    policy = script.train(quick(max_episode_steps=3)).run_dir / "policy.pt"
    frames = spy(monkeypatch, gym.envs.classic_control.CartPoleEnv, "render")
    assert script.main(["--evaluate", str(policy), "--render", "--eval-episodes", "1"]) == 0
    assert len(frames) == 4


@over(ANY)
def test_best_pt_is_written_only_with_evaluations_on(script):
    assert not (fit(script, Paid).run_dir / "best.pt").exists()
    best = fit(script, Paid, target_return=1).run_dir / "best.pt"
    assert script.play(script.Args(evaluate=best), Paid) == [LENGTH] * 2


@over(EACH_LEARNER_LOOP)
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


@over(ANY)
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


@over(ANY)
def test_the_best_return_and_the_target_count_anew_in_a_changed_env(script):
    first = fit(
        script, Paid, target_return=LENGTH, eval_every=12, total_timesteps=96, run_dir="run"
    )
    assert first.steps < 96 and read("run/best.pt")["eval_return"] == LENGTH
    shorter = script.train(script.Args(resume="run", max_episode_steps=2), Paid)
    assert shorter.steps >= 96 and read("run/best.pt")["eval_return"] == 2
