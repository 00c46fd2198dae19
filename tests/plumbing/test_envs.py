"""Native vector envs, envs in workers, time limits, and wrappers that hide the true figures."""

import multiprocessing
import os
import subprocess
from functools import partial

import gymnasium as gym
import pytest
import torch
from awkward_envs import LENGTH, WHOLE, Licensed, Paid, Valve, brief, fit
from processes import started
from scripts import EACH_FAMILY, EACH_LEARNER_LOOP, log_rows, over, spy, wait_until

import dqn
import ppo
import reinforce


def native(num_envs, mode="NextStep", **_):
    return gym.vector.SyncVectorEnv([Paid] * num_envs, autoreset_mode=mode)


class OnTensors(gym.vector.VectorWrapper):
    """Like the vector envs written in jax, it gives arrays of another library."""

    def reset(self, **options):
        obs, info = super().reset(**options)
        return torch.as_tensor(obs), info

    def step(self, actions):
        pytest.fail("the single form was not taken")


@pytest.mark.parametrize(
    ("single", "vector"),
    [
        (Paid, partial(native, mode="SameStep")),
        (Paid, partial(native, mode="Disabled")),
        (Paid, lambda num_envs, **_: OnTensors(native(num_envs))),
        (None, native),
    ],
)
def test_a_native_vector_env_is_used_only_where_it_gives_whole_episodes(single, vector):
    gym.register("Native-v0", single, vector_entry_point=vector, max_episode_steps=50)
    many = {"num_envs": 8, "eval_episodes": 8, "num_steps": 16, "total_timesteps": 160}
    result = ppo.train(brief(ppo, env_id="Native-v0", **many))
    assert result.eval_returns == [LENGTH] * 8
    assert {row["episodic_length"] for row in log_rows(result.run_dir)} == {LENGTH}


def test_an_env_that_cannot_be_used_is_refused_by_its_cause():
    gym.register(
        "Early-v0", vector_entry_point=partial(native, mode="SameStep"), max_episode_steps=9
    )
    shared = Paid()
    for env_fn, cause in [
        (None, "Early-v0.*autoreset"),
        (partial(native, 2), "vector_entry_point"),
        (lambda: shared, "env_fn"),
        (lambda: gym.Wrapper(gym.wrappers.NormalizeReward(Paid())), "NormalizeReward"),
        (lambda: gym.wrappers.NormalizeObservation(Paid()), "NormalizeObservation"),
        (lambda: gym.wrappers.ClipAction(Valve()), "ClipAction"),
    ]:
        with pytest.raises(ppo.InputError, match=cause):
            ppo.train(brief(ppo, env_id="Early-v0"), env_fn)


@over(EACH_FAMILY)
@pytest.mark.parametrize("mode", ["auto", "async"])
def test_an_env_that_can_be_open_only_once_is_trained_and_evaluated(script, mode):
    result = fit(script, Licensed, num_envs=1, vector_mode=mode)
    assert (
        script.play(script.Args(evaluate=result.run_dir), Licensed) == result.eval_returns == WHOLE
    )


@pytest.mark.posix
def test_no_worker_is_left_if_some_cannot_make_their_env():
    others = {*multiprocessing.active_children()}
    with pytest.raises(ppo.RunError, match="worker"):
        fit(ppo, Licensed, vector_mode="async", num_envs=3)
    wait_until(lambda: {*multiprocessing.active_children()} <= others)


@over(EACH_LEARNER_LOOP)
def test_an_env_may_train_a_model_of_its_own(script):
    class Curious(Paid):
        def __init__(self):
            self.model = torch.nn.Linear(3, 1)

        def reward(self, action):
            with torch.enable_grad():
                self.model(torch.ones(3)).square().sum().backward()
            return float(self.model.bias.grad is not None)

    assert fit(script, Curious, total_timesteps=16).eval_returns == WHOLE


THREADED = """
import awkward_envs as envs, ppo, torch

class Simulated(envs.Paid):
    def reward(self, action):  # at a size that torch spreads over its threads
        return (torch.ones(200, 200) @ torch.ones(200, 200)).mean().item() / 200

torch.set_num_threads(2)
Simulated().reward(0)
assert envs.fit(ppo, Simulated, threads=2, vector_mode="async").eval_returns == envs.WHOLE
"""


@pytest.mark.slow
@pytest.mark.posix
def test_workers_may_call_torch_after_the_learner_has_used_its_threads(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    with started("-c", THREADED, stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=90)[1]
    assert process.returncode == 0, errors


@pytest.mark.posix
def test_no_worker_is_forked_once_training_has_begun(monkeypatch):
    """A later fork would pin a copy of the replay's memory."""
    forks, counts = spy(monkeypatch, os, "fork"), []
    args = brief(dqn, vector_mode="async", eval_every=20)
    dqn.train(args, Paid, lambda row: counts.append(len(forks)))
    assert set(counts) == {len(forks)}


class Endless(Paid):
    """Never ends, though it has the attribute that gymnasium's time limit has."""

    _max_episode_steps = 12

    def over(self):
        return False


def test_the_time_limit_holds_whatever_limits_the_env_has_unless_it_truncates_by_itself():
    class Hasty(Endless):
        def step(self, action):
            return *super().step(action)[:3], self.t == 4, {}

    def covered():
        env = gym.Wrapper(gym.wrappers.TimeLimit(Endless(), 9))
        env._max_episode_steps = 9
        return env

    for make, length in [(Endless, 20), (covered, 20), (Hasty, 4)]:
        assert fit(ppo, make, max_episode_steps=20).eval_returns == [length] * 2


@pytest.mark.slow
def test_an_env_with_no_time_limit_is_capped():
    result = fit(reinforce, Endless, max_episode_steps=None, num_envs=1, eval_episodes=0)
    assert result.steps == log_rows(result.run_dir)[-1]["episodic_length"] == 10_000


@over(EACH_LEARNER_LOOP)
def test_by_default_each_env_has_the_steps_to_finish_an_episode(script):
    args = brief(script, total_timesteps=70, max_episode_steps=60, eval_episodes=0)
    del args.num_envs  # for the default
    result = script.train(args, Endless)
    assert log_rows(result.run_dir)[-1]["episodes"] >= 1 and result.steps <= 120
