"""Evaluations: when they come, which episodes they play, and the best policy that they find."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, WHOLE, Corridor, Paid, Quiz, brief, fit, learn
from scripts import (
    ANY,
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_RUN,
    follow_updates,
    log_rows,
    over,
    read_json,
    resume,
    same_weights,
    small,
    spy,
)
from settings_envs import Lottery, Shifts
from torch import nn
from toy_envs import Toy


def evaluations(result, key="step"):
    return [row[key] for row in log_rows(result.run_dir) if "eval_return" in row]


@over(EACH_LEARNER_FAMILY)
def test_evaluations_come_when_due_and_a_target_stops_the_run(script, capsys):
    flags = {"total_timesteps": 100, "eval_every": 30, "learning_starts": 0}
    result = fit(script, Paid, **flags)
    steps = evaluations(result)
    assert [step // 30 for step in steps[:3]] == [1, 2, 3] and steps[-1] == result.steps
    assert capsys.readouterr().out.count("evaluation") >= len(steps)  # each is printed

    stopped = fit(script, Paid, target_return=LENGTH, run_dir="run", **flags)
    assert stopped.steps == steps[0] == log_rows("run")[-1]["step"]
    assert resume(script, Paid).steps == stopped.steps
    assert resume(script, Paid, target_return=None).steps >= 120


@over(ANY)
def test_a_target_alone_brings_twenty_evaluations(script):
    flags = {"total_timesteps": 320, "max_episode_steps": 2, "num_steps": 4, "eval_episodes": 1}
    steps = evaluations(fit(script, Toy, target_return=99, **flags))
    assert [step // 16 for step in steps] == list(range(1, 21))


@over(EACH_LEARNER_FAMILY)
@pytest.mark.parametrize(
    ("episodes", "target", "stops"), [(4, 7.2, True), (4, 7.3, False), (1, 6, True)]
)
def test_a_target_needs_the_mean_less_two_standard_errors(script, episodes, target, stops):
    """The returns 6, 12, 18 and 24 have a mean of 15 and a standard error of 3.87."""
    result = fit(script, Shifts, eval_episodes=episodes, target_return=target, eval_every=32)
    assert (result.steps < 48) == stops


@over(EACH_FAMILY)
def test_twenty_episodes_are_played_in_turn_in_one_env(script):
    args = brief(script)
    del args.eval_episodes  # for the default
    result = script.train(args, Shifts)
    assert result.eval_returns == [LENGTH * wage for wage in range(1, 21)]
    assert script.play(script.Args(evaluate=result.run_dir), Shifts) == result.eval_returns


@over(EACH_LEARNER_FAMILY)
def test_periodic_evaluations_play_the_same_episodes_and_the_final_one_others(script):
    first = fit(script, Lottery, eval_every=16, learning_starts=0, run_dir="run")
    result = resume(script, Lottery)
    scores = evaluations(result, "eval_return")
    final = np.mean(result.eval_returns)
    periodic = [score for score in scores if score != final]
    assert len(periodic) > 4 and len(set(periodic)) == 1 and scores[-1] == final
    assert result.eval_returns == first.eval_returns and len(set(result.eval_returns)) == 2
    assert script.play(script.Args(evaluate="run/best.pt"), Lottery) == result.eval_returns
    other_seed = script.play(script.Args(evaluate="run", seed=2), Lottery)
    assert not set(other_seed) & set(result.eval_returns)


@over(ANY)
def test_short_episodes_do_not_weigh_more_in_a_native_vector_env(script, monkeypatch):
    def vector(num_envs, **_):
        limits = [1, 4] * num_envs
        return gym.vector.SyncVectorEnv(
            [lambda n=n: gym.wrappers.TimeLimit(Paid(), n) for n in limits[:num_envs]]
        )

    spec = gym.envs.registration.EnvSpec("Uneven-v0", None, max_episode_steps=4)
    spec.vector_entry_point = vector
    monkeypatch.setitem(gym.registry, spec.id, spec)
    result = script.train(brief(script, env_id=spec.id, eval_episodes=6))
    assert sorted(result.eval_returns) == [1, 1, 1, 4, 4, 4]


@over(EACH_RUN)
@pytest.mark.parametrize("episodes", [1, 4])
def test_a_policy_that_does_clearly_better_by_drawing_draws(script, episodes, capsys):
    result = fit(script, Corridor, eval_episodes=episodes, learning_rate=1e-5, run_dir="run")
    assert min(result.eval_returns) > -50 and "draw" in capsys.readouterr().out
    assert read_json("run/result.json")["draws"] is True

    policy = script.load_policy("run/policy.pt")
    assert len({policy([1, 1, 1]) for _ in range(40)}) == 2
    assert len({policy([1, 1, 1], deterministic=True) for _ in range(40)}) == 1
    assert script.play(script.Args(evaluate="run"), Corridor) == result.eval_returns
    assert script.play(script.Args(evaluate="run", sample=False), Corridor) == [-50] * episodes


@over(EACH_RUN)
def test_a_policy_stays_greedy_if_drawing_is_no_better(script):
    for result in (fit(script, Paid), learn(script, Quiz)):
        assert result.eval_returns == WHOLE and not result.policy.draws


@over(EACH_LEARNER_FAMILY)
def test_sample_draws_in_every_evaluation_and_changes_no_training(script):
    flags = {"eval_every": 16, "learning_rate": 1e-5, "end_e": 1}
    greedy, drawn = (fit(script, Corridor, sample=sample, **flags) for sample in (False, True))
    assert same_weights(greedy.run_dir, drawn.run_dir)
    assert evaluations(greedy, "eval_return")[0] == -50
    assert min(evaluations(drawn, "eval_return")) > -20
    played = script.play(script.Args(evaluate=greedy.run_dir, sample=True), Corridor)
    assert played == drawn.eval_returns


@pytest.mark.slow
@over(EACH_FAMILY)
def test_episodes_that_our_own_cap_cuts_are_counted_and_end_the_evaluation(script, capsys):
    class Slog(Shifts):
        """Declares no time limit. Only its first episode ends."""

        def over(self):
            return self.wage == 1 and super().over()

    result = fit(script, Slog, max_episode_steps=None, eval_episodes=20, sample=True, run_dir="run")
    assert result.eval_returns == [LENGTH, 2 * 10_000, 3 * 10_000, 4 * 10_000]
    assert read_json("run/result.json")["eval_episodes_cut"] == 3
    assert "--max-episode-steps" in capsys.readouterr().out


@over(ANY)
def test_a_limit_that_was_asked_for_cuts_no_episode_short(script):
    assert (
        fit(script, Paid, max_episode_steps=2, eval_episodes=5, run_dir="run").eval_returns
        == [2] * 5
    )
    assert read_json("run/result.json")["eval_episodes_cut"] == 0


@over(EACH_FAMILY)
def test_the_training_clock_stands_still_during_evaluations(script, monkeypatch):
    class Ticking(Toy):
        """Each step of any copy takes one second of a made-up clock, and nothing else does."""

        now = 0.0

        def outcome(self, action):
            Ticking.now += 1
            return 1.0, False

    clocks = dict.fromkeys(("monotonic", "perf_counter"), lambda: Ticking.now)
    monkeypatch.setattr(script, "time", SimpleNamespace(**vars(time) | clocks))
    result = fit(script, Ticking, max_episode_steps=25, total_timesteps=100, eval_every=40)
    trained = 0 if script.ALGORITHM == "bc" else result.steps
    assert Ticking.now >= trained + 50
    seconds = read_json(result.run_dir / "result.json")["train_seconds"]
    assert seconds == log_rows(result.run_dir)[-1]["seconds"] == trained


@over(ANY)
def test_render_shows_the_episodes_and_evaluate_writes_nothing(script, monkeypatch):
    script.train(small(script, total_timesteps=0, max_episode_steps=3, run_dir="run"))
    before = set(Path().rglob("*"))
    frames = spy(monkeypatch, gym.envs.classic_control.CartPoleEnv, "render")
    assert script.main(["--evaluate", "run", "--render", "--eval-episodes", "1"]) == 0
    assert len(frames) == 4 and set(Path().rglob("*")) == before


class Auction(Paid):
    action_space = gym.spaces.Discrete(10)

    def reward(self, action):
        return float(action)


@over(EACH_LEARNER_FAMILY)
def test_best_pt_holds_the_best_evaluations_policy_across_resumes(script, monkeypatch):
    def force_the_next_bid(agent):
        last = [x for x in getattr(agent, "actor", agent).modules() if isinstance(x, nn.Linear)][-1]
        last.bias.data.copy_(1e3 * (torch.arange(10) == bids[0]))

    def best_after(args, *planned):
        """What best.pt bids after a run whose evaluations see the planned bids."""
        bids[:] = planned
        script.train(args, Auction, lambda row: "eval_return" in row and bids.pop(0))
        assert not bids
        return script.load_policy("run/best.pt")([1, 0, 0])

    bids = []
    follow_updates(script, monkeypatch, force_the_next_bid)
    flags = {"total_timesteps": 108, "eval_every": 36, "learning_starts": 0, "eval_episodes": 1}
    assert best_after(brief(script, run_dir="run", **flags), 1, 6, 3) == 6
    shutil.copy("run/checkpoint.pt", "older.pt")
    assert best_after(script.Args(resume="run", total_timesteps=180), 5, 2) == 6
    assert best_after(script.Args(resume="run", total_timesteps=216), 9) == 9
    shutil.copy("older.pt", "run/checkpoint.pt")  # as after a kill between two checkpoints
    assert best_after(script.Args(resume="run", total_timesteps=144), 8) == 9


@over(ANY)
def test_a_best_pt_of_the_users_own_outlasts_a_resume(script):
    fit(script, Paid, run_dir="run")
    assert not Path("run/best.pt").exists()  # without evaluations during the run
    own = Path(shutil.copy("run/policy.pt", "run/best.pt")).read_bytes()
    resume(script, Paid, eval_every=20)
    assert Path("run/best.pt").read_bytes() == own
