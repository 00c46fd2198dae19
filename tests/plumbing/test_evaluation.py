"""Evaluations: when they come, which episodes they play, and the best policy that they find."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from awkward_envs import LENGTH, WHOLE, Corridor, Paid, Quiz, brief, fit, learn
from scripts import (
    EACH_FAMILY,
    EACH_LEARNER_FAMILY,
    EACH_RUN,
    follow_updates,
    log_rows,
    over,
    read_json,
    resume,
    same_weights,
    spy,
)

import dqn
import ppo


class Shifts(Paid):
    """Its nth episode pays n a step, whatever the seed."""

    wage = 0.0

    def reset(self, **options):
        self.wage += 1
        return super().reset(**options)


def evaluations(result, key="step"):
    return [row[key] for row in log_rows(result.run_dir) if "eval_return" in row]


@over(EACH_LEARNER_FAMILY)
def test_evaluations_come_when_due_and_a_target_needs_the_mean_less_two_standard_errors(script):
    """The returns 6, 12, 18 and 24 have a mean of 15 and a standard error of 3.87."""
    flags = {"total_timesteps": 100, "eval_every": 30, "learning_starts": 0, "eval_episodes": 4}
    steps = evaluations(fit(script, Shifts, target_return=7.3, **flags))
    assert [step // 30 for step in steps[:3]] == [1, 2, 3] and steps[-1] >= 100
    stopped = fit(script, Shifts, target_return=7.2, run_dir="run", **flags)
    assert stopped.steps == steps[0] == resume(script, Shifts).steps
    assert resume(script, Shifts, target_return=None).steps >= 120
    alone = fit(script, Shifts, total_timesteps=2000, eval_episodes=1, target_return=6)
    assert alone.steps // 100 == 1  # a twentieth of the budget, and one episode has no error


@over(EACH_RUN)
def test_twenty_episodes_are_played_in_turn_in_one_env(script):
    args = brief(script)
    del args.eval_episodes  # for the default
    assert script.train(args, Shifts).eval_returns == [LENGTH * wage for wage in range(1, 21)]


@over(EACH_LEARNER_FAMILY)
def test_periodic_evaluations_play_the_same_episodes_and_the_final_one_others(script):
    class Lottery(Quiz):
        def reward(self, action):
            return self.np_random.uniform()

    first = fit(script, Lottery, eval_every=16, learning_starts=0, run_dir="run")
    result = resume(script, Lottery)
    scores, final = evaluations(result, "eval_return"), np.mean(result.eval_returns)
    periodic = [score for score in scores if score != final]
    assert len(periodic) > 4 and len(set(periodic)) == 1 and scores[-1] == final
    assert result.eval_returns == first.eval_returns and len(set(result.eval_returns)) == 2
    assert script.play(script.Args(evaluate="run/best.pt"), Lottery) == result.eval_returns


def test_short_episodes_do_not_weigh_more_in_a_native_vector_env():
    def vector(num_envs, **_):
        limits = ([1, 4] * num_envs)[:num_envs]
        return gym.vector.SyncVectorEnv(
            [lambda n=n: gym.wrappers.TimeLimit(Paid(), n) for n in limits]
        )

    gym.register("Uneven-v0", vector_entry_point=vector, max_episode_steps=4)
    result = ppo.train(brief(ppo, env_id="Uneven-v0", eval_episodes=6))
    assert sorted(result.eval_returns) == [1, 1, 1, 4, 4, 4]


@over(EACH_RUN)
def test_a_policy_draws_only_if_that_is_clearly_better(script, capsys):
    for episodes in (1, 4):
        result = fit(script, Corridor, eval_episodes=episodes, learning_rate=1e-5)
        assert min(result.eval_returns) > -50 and "draw" in capsys.readouterr().out
    assert len({result.policy([1, 1, 1]) for _ in range(40)}) == 2
    assert len({result.policy([1, 1, 1], deterministic=True) for _ in range(40)}) == 1
    assert script.play(script.Args(evaluate=result.run_dir), Corridor) == result.eval_returns
    assert script.play(script.Args(evaluate=result.run_dir, sample=False), Corridor) == [-50] * 4
    for result in (fit(script, Paid), learn(script, Quiz)):
        assert result.eval_returns == WHOLE and not result.policy.draws


@over(EACH_LEARNER_FAMILY)
def test_sample_draws_in_every_evaluation_and_changes_no_training(script):
    flags = {"eval_every": 16, "learning_rate": 1e-5, "end_e": 1}
    greedy, drawn = (fit(script, Corridor, sample=sample, **flags) for sample in (False, True))
    assert same_weights(greedy.run_dir, drawn.run_dir)
    assert evaluations(greedy, "eval_return")[0] == -50
    assert min(evaluations(drawn, "eval_return")) > -20


@over(EACH_FAMILY)
def test_episodes_that_our_own_cap_cuts_are_counted_and_end_the_evaluation(script, monkeypatch):
    class Slog(Shifts):
        """Declares no time limit. Only its first episode ends."""

        def over(self):
            return self.wage == 1 and super().over()

    monkeypatch.setattr(script, "STEP_CAP", 10)  # test_envs.py plays to the real one
    for limit, last, cut in [(None, 4, 3), (10, 6, 0)]:
        result = fit(script, Slog, max_episode_steps=limit, eval_episodes=6)
        assert result.eval_returns == [LENGTH, *range(20, 10 * last + 1, 10)]
        assert read_json(result.run_dir / "result.json")["eval_episodes_cut"] == cut


@over(EACH_FAMILY)
def test_the_training_clock_stands_still_during_evaluations(script, monkeypatch):
    class Ticking(Paid):
        """Each step of any copy takes one second of a made-up clock, and nothing else does."""

        now = 0.0

        def reward(self, action):
            Ticking.now += 1
            return 1.0

    clocks = dict.fromkeys(("monotonic", "perf_counter"), lambda: Ticking.now)
    monkeypatch.setattr(script, "time", SimpleNamespace(**vars(time) | clocks))
    result = fit(script, Ticking, eval_every=20, run_dir="run")
    trained = 0 if script.ALGORITHM == "bc" else result.steps
    seconds = read_json("run/result.json")["train_seconds"]
    assert seconds == log_rows("run")[-1]["seconds"] == trained < Ticking.now


def test_render_shows_the_episodes_and_evaluate_writes_nothing(monkeypatch):
    ppo.train(brief(ppo, total_timesteps=0, max_episode_steps=3, run_dir="run"))
    before = set(Path().rglob("*"))
    frames = spy(monkeypatch, gym.envs.classic_control.CartPoleEnv, "render")
    assert ppo.main(["--evaluate", "run", "--render", "--eval-episodes", "1"]) == 0
    assert len(frames) == 4 and set(Path().rglob("*")) == before


def test_best_pt_holds_the_best_evaluations_policy_across_resumes(monkeypatch):
    class Auction(Paid):
        action_space = gym.spaces.Discrete(10)

        def reward(self, action):
            return float(action)

    def force_the_next_bid(agent):
        agent.net[-1].bias.data.copy_(1e3 * (torch.arange(10) == bids[0]))

    def best_after(args, *planned):
        """What best.pt bids after a run whose evaluations see the planned bids."""
        bids[:] = planned
        dqn.train(args, Auction, lambda row: "eval_return" in row and bids.pop(0))
        assert not bids
        return dqn.load_policy("run/best.pt")([1, 0, 0])

    bids = []
    follow_updates(dqn, monkeypatch, force_the_next_bid)
    flags = {"total_timesteps": 108, "eval_every": 36, "learning_starts": 0, "eval_episodes": 1}
    assert best_after(brief(dqn, run_dir="run", **flags), 1, 6, 3) == 6
    shutil.copy("run/checkpoint.pt", "older.pt")
    assert best_after(dqn.Args(resume="run", total_timesteps=180), 5, 2) == 6
    assert best_after(dqn.Args(resume="run", total_timesteps=216), 9) == 9
    shutil.copy("older.pt", "run/checkpoint.pt")  # as after a kill between two checkpoints
    assert best_after(dqn.Args(resume="run", total_timesteps=144), 8) == 9
    shutil.copy("run/policy.pt", "run/best.pt")  # the user's own choice stays
    assert best_after(dqn.Args(resume="run", total_timesteps=180), 9) == 8
