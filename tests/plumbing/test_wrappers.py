"""Every episode ends at the limit that was asked for, and no wrapper hides the true figures."""

import gymnasium as gym
import pytest
from awkward_envs import Endless, Paid, brief, fit
from scripts import ANY, EACH_FAMILY, EACH_LEARNER_LOOP, EACH_RUN, log_rows, over, read_json
from settings_envs import Valve


@over(ANY)
def test_env_fn_must_make_new_envs(script):
    shared = Paid()
    with pytest.raises(script.InputError, match="env_fn"):
        fit(script, lambda: shared)


@over(EACH_RUN)
def test_the_time_limit_holds_whatever_limits_and_attributes_the_env_has(script):
    def covered():
        env = gym.Wrapper(gym.wrappers.TimeLimit(Endless(), 9))
        env._max_episode_steps = 9
        return env

    for make in (Endless, covered):
        assert fit(script, make, max_episode_steps=20).eval_returns == [20, 20]


@over(EACH_RUN)
def test_an_envs_own_shorter_limit_wins(script):
    class Hasty(Endless):
        def step(self, action):
            obs, reward, terminated, _, info = super().step(action)
            return obs, reward, terminated, self.t == 4, info

    assert fit(script, Hasty, max_episode_steps=20).eval_returns == [4, 4]


@pytest.mark.slow
@over(["reinforce"])
def test_an_env_with_no_time_limit_is_capped_in_training(script):
    class Forever(Paid):
        _max_episode_steps = 12  # which only gymnasium's wrapper heeds

        def over(self):
            return False

    result = fit(script, Forever, max_episode_steps=None, num_envs=1, eval_episodes=0)
    assert result.steps == log_rows(result.run_dir)[-1]["episodic_length"] == 10_000


@over(EACH_LEARNER_LOOP)
def test_by_default_each_env_has_the_steps_to_finish_an_episode(script):
    args = brief(script, total_timesteps=70, max_episode_steps=60, eval_episodes=0, num_envs=3)
    asked = script.train(args, Endless)
    del args.num_envs  # for the default
    result = script.train(args, Endless)
    assert log_rows(result.run_dir)[-1]["episodes"] >= 1 and result.steps <= 120
    assert read_json(asked.run_dir / "args.json")["num_envs"] == 3


@over(EACH_FAMILY)
@pytest.mark.parametrize("name", ["NormalizeReward", "NormalizeObservation", "ClipAction"])
def test_a_wrapper_that_hides_the_true_figures_is_refused_by_name(script, name):
    env = Valve if name == "ClipAction" else Paid
    wrapper = getattr(gym.wrappers, name)
    with pytest.raises(script.InputError, match=name):
        script.train(brief(script, env), lambda: gym.Wrapper(wrapper(env())))
