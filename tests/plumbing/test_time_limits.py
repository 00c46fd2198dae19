"""Every episode ends, at the limit that was asked for."""

import awkward_envs as envs
import gymnasium as gym
import pytest
from awkward_envs import fit
from scripts import ANY, EACH_LEARNER_LOOP, EACH_RUN, over, small
from toy_envs import Toy


@over(ANY)
def test_env_fn_gets_the_time_limit_and_must_make_new_envs(script):
    args = small(script, max_episode_steps=3e1, total_timesteps=1)
    result = script.train(args, lambda: gym.make("MountainCar-v0", max_episode_steps=10))
    assert result.eval_returns == [-30, -30]
    shared = Toy()
    with pytest.raises(ValueError, match="a new env on each call"):
        script.train(args, lambda: shared)


@over(EACH_RUN)
def test_the_time_limit_holds_whatever_attributes_the_env_has(script, monkeypatch):
    def covered():
        env = gym.Wrapper(gym.wrappers.TimeLimit(envs.Endless(), 9))
        env._max_episode_steps = 9
        return env

    for make in (envs.Endless, covered):
        assert fit(script, make, max_episode_steps=20).eval_returns == [20, 20]
    monkeypatch.setattr(script, "STEP_CAP", 30)
    assert max(fit(script, envs.Endless, max_episode_steps=None).eval_returns) <= 30


@over(EACH_RUN)
def test_an_envs_own_shorter_limit_wins(script):
    class Hasty(envs.Endless):
        def step(self, action):
            obs, reward, terminated, _, info = super().step(action)
            return obs, reward, terminated, self.t == 4, info

    assert fit(script, Hasty, max_episode_steps=20).eval_returns == [4, 4]


@over(EACH_LEARNER_LOOP)
def test_an_env_with_no_time_limit_is_capped(script, monkeypatch):
    monkeypatch.setattr(script, "STEP_CAP", 150)
    with pytest.warns(UserWarning, match="cap of 150 steps"):
        result = script.train(small(script, env_id="CliffWalking-v1", total_timesteps=400))
    assert result.steps >= 400 and all(-15_000 <= total <= -13 for total in result.eval_returns)
