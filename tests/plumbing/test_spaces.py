"""Observation spaces, action spaces and masks."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import Strict, fit, native
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from scripts import ALL, LEARNERS, POLICY_GRADIENTS, Q_LEARNERS, over, refusal, small, spy
from toy_envs import Bandit, Masked, ObeysMask, Shows, Toy


def image(*shape):
    return Box(0, 255, shape, np.uint8)


# Each space, with the vector's width and the image's shape that it must become.
OBSERVATIONS = {
    "nested": (
        Dict(b=Tuple([Discrete(3, start=2), MultiBinary(2)]), a=Dict(c=MultiDiscrete([2, 4]))),
        11,
        (0, 0, 0),
    ),
    "board": (Box(-1, 1, (3, 3), np.int8), 9, (0, 0, 0)),
    "float64": (Box(-1, 1, (2,), np.float64), 2, (0, 0, 0)),
    "scalar": (Box(-1, 1, ()), 1, (0, 0, 0)),
    "channels first": (image(3, 36, 40), 0, (3, 36, 40)),
    "channels last": (image(36, 40, 3), 0, (3, 36, 40)),
    "grey frame": (image(36, 36), 0, (1, 36, 36)),
    "stacked colour": (image(2, 5, 6, 3), 0, (6, 5, 6)),
    "image and vector": (Dict(x=Box(-1, 1, (2,)), y=image(5, 5, 3)), 2, (3, 5, 5)),
}


@over(LEARNERS)
@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observation_spaces_train(script, name):
    space, width, shape = OBSERVATIONS[name]
    args = small(script, max_episode_steps=4, total_timesteps=32)
    policy = script.train(args, partial(Shows, space)).policy
    obs = policy.spaces.encode(space.sample(), None, ())
    assert obs.vector.shape == (1, width) and obs.image.shape == (1, *shape)
    assert obs.image.dtype == torch.uint8 and policy(space.sample()) in (0, 1)


@over(ALL)
def test_encoding_keeps_every_value_in_its_place(script):
    space = Dict(z=Discrete(3, start=-1), a=MultiDiscrete([2, 3]), m=image(4, 5, 2))
    pixels = np.arange(40, dtype=np.uint8).reshape(4, 5, 2)
    spaces = script.Spaces.of(space, Discrete(2))
    obs = spaces.encode({"z": -1, "m": pixels, "a": [1, 2]}, None, ())
    assert obs.vector.tolist() == [[0, 1, 0, 0, 1, 1, 0, 0]]
    assert np.array_equal(obs.image[0], pixels.transpose(2, 0, 1))
    with pytest.raises(ValueError, match="outside its space"):
        spaces.encode({"z": 2, "m": pixels, "a": [1, 2]}, None, ())
    with pytest.raises(ValueError, match="shape"):
        spaces.encode({"z": 1, "m": pixels.T, "a": [1, 2]}, None, ())


@over(LEARNERS)
@pytest.mark.parametrize(
    "env_id", ["FrozenLake-v1", "Blackjack-v1", "minigrid:MiniGrid-Empty-5x5-v0"]
)
def test_stock_envs_train_with_no_wrapper(script, env_id):
    result = script.train(small(script, env_id=env_id, total_timesteps=100))
    env = gym.make(env_id)
    assert env.action_space.contains(result.policy(env.reset(seed=0)[0]))
    assert len(result.eval_returns) == 2


@over(LEARNERS)
def test_text_is_left_out_with_a_notice(script):
    env_fn = partial(Shows, Dict(x=Discrete(2), story=Text(5)))
    with pytest.warns(UserWarning, match="story"):
        script.train(small(script, max_episode_steps=4, total_timesteps=8), env_fn)


@over(LEARNERS)
@pytest.mark.parametrize(
    ("space", "best"),
    [
        (Discrete(3, start=-1), -1),
        (MultiDiscrete([2, 3], start=[5, 0]), [6, 1]),
        (MultiBinary(2), [1, 0]),
    ],
    ids=["start", "MultiDiscrete", "MultiBinary"],
)
def test_the_best_choice_is_learned(script, space, best):
    flags = {"total_timesteps": 1000, "num_envs": 16, "num_steps": 4, "learning_rate": 0.03}
    result = script.train(small(script, max_episode_steps=9, **flags), partial(Bandit, space, best))
    action = result.policy(np.zeros(1))
    assert space.contains(action) and np.array_equal(action, best)


@over(POLICY_GRADIENTS)
@pytest.mark.parametrize(
    ("space", "best"),
    [(Box(-np.inf, np.inf, (2,)), 1.5), (Box(100, 300, (2, 1)), 250), (Box(-1, 1, ()), 0.5)],
    ids=["unbounded", "far from 0", "scalar"],
)
def test_the_best_box_action_is_learned(script, space, best):
    flags = {"total_timesteps": 3000, "num_envs": 32, "num_steps": 2, "learning_rate": 0.06}
    result = script.train(small(script, max_episode_steps=9, **flags), partial(Bandit, space, best))
    action = result.policy(np.zeros(1))
    assert space.contains(action) and np.allclose(action, best, rtol=0.1, atol=0.1)


@over(Q_LEARNERS)
def test_q_learning_refuses_a_box(script, capsys, tmp_path):
    assert "ppo.py" in refusal(script, capsys, "--env-id", "Pendulum-v1")
    assert not (tmp_path / "runs").exists()


@over(LEARNERS)
@pytest.mark.parametrize(
    ("env_fn", "message"),
    [
        (partial(Bandit, MultiDiscrete([70_000, 2])), "joint actions"),
        (partial(Bandit, Dict(a=Discrete(2))), "actions must be"),
        (partial(Shows, Discrete(10**9)), "one-hot"),
        (partial(Shows, Sequence(Discrete(2))), "Sequence"),
        (partial(Shows, Dict(a=image(5, 5, 3), b=image(6, 6, 3))), "differ in size"),
    ],
)
def test_spaces_past_the_limits_are_refused(script, env_fn, message):
    with pytest.raises(ValueError, match=message):
        script.train(small(script, max_episode_steps=3), env_fn)


@over(LEARNERS)
def test_taxi_never_gets_a_masked_action(script):
    def make():
        return ObeysMask(gym.make("Taxi-v4", max_episode_steps=40))

    result = script.train(small(script), make)
    policy, env = script.load_policy(result.run_dir / "policy.pt"), make()
    obs, info = env.reset(seed=0)
    for step in range(40):
        action = policy(obs, info["action_mask"], deterministic=step % 2)
        assert info["action_mask"][action]
        obs, _, _, _, info = env.step(action)


@over(LEARNERS)
@pytest.mark.parametrize(
    "env_fn",
    [partial(Masked, bool), Masked, partial(Masked, list), partial(Masked, in_obs=True)],
    ids=["bool", "int8", "list", "in the observation"],
)
def test_masks_in_any_form_and_empty_at_the_end(script, env_fn):
    result = script.train(small(script, max_episode_steps=9), env_fn)
    assert set(result.eval_returns) <= {1, 2}


@over(Q_LEARNERS)
def test_the_replay_keeps_the_next_states_mask(script, monkeypatch):
    calls = spy(monkeypatch, script.Replay, "sample")
    script.train(small(script, max_episode_steps=9, n_step=1), Masked)
    for _, batch in calls:
        after_first = batch.next_obs.mask[batch.obs.vector[:, 0] == 0]
        assert (after_first == torch.tensor([False, True, False])).all()


@over(LEARNERS)
def test_an_env_may_give_its_mask_only_at_times(script):
    class Sometimes(Toy):
        def observe(self):
            self.restricted = self.np_random.random() < 0.5
            return super().observe()

        def info(self):
            return {"action_mask": np.array([0, 1])} if self.restricted else {}

        def outcome(self, action):
            seen.add((self.restricted, int(action)))
            return 0.0, False

    seen = set()
    script.train(small(script, max_episode_steps=9), Sometimes)
    assert seen == {(True, 1), (False, 0), (False, 1)}


@over(LEARNERS)
def test_a_multi_discrete_mask_may_come_per_dimension(script):
    class Grid(Toy):
        action_space = MultiDiscrete([2, 3])

        def info(self):
            return {"action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}

        def outcome(self, action):
            seen.add(tuple(action))
            return 0.0, False

    seen = set()
    policy = script.train(small(script, max_episode_steps=9), Grid).policy
    assert seen == {(1, 0), (1, 2)} and policy([0], ([1, 0], [0, 1, 0])).tolist() == [0, 1]


@over(LEARNERS)
def test_bad_masks_are_errors(script):
    class Short(Toy):
        def info(self):
            return {"action_mask": np.ones(5)}

    with pytest.raises(RuntimeError, match="no action in a live state"):
        script.train(small(script, max_episode_steps=9), partial(Masked, ends=False))
    with pytest.raises(ValueError, match="action_mask needs"):
        script.train(small(script, max_episode_steps=9), Short)


@over(LEARNERS)
def test_an_env_with_no_time_limit_is_capped(script, monkeypatch):
    monkeypatch.setattr(script, "STEP_CAP", 150)
    with pytest.warns(UserWarning, match="cap of 150 steps"):
        result = script.train(small(script, env_id="CliffWalking-v1", total_timesteps=400))
    assert result.steps >= 400 and all(-15_000 <= total <= -13 for total in result.eval_returns)


@over(["ppo", "dqn"])
def test_atari_is_preprocessed_and_its_returns_are_unclipped(script):
    pytest.importorskip("ale_py")
    flags = {"env_id": "ale_py:ALE/MsPacman-v5", "max_episode_steps": 100, "num_envs": 1}
    result = script.train(
        small(script, total_timesteps=16, eval_episodes=1, buffer_size=99, **flags)
    )
    assert result.policy.spaces.image_shape == (4, 84, 84)
    assert result.eval_returns[0] >= 10 and result.eval_returns[0] % 10 == 0  # a dot pays 10


@over(LEARNERS)
@pytest.mark.parametrize("penalty", [-np.inf, -1, np.nan])
def test_a_mask_of_penalties_is_refused(script, penalty):
    env_fn = partial(Strict, by="info", form=lambda legal: np.where(legal, 0, penalty))
    with pytest.raises(script.InputError, match="1 for a legal action"):
        fit(script, env_fn)


@over(LEARNERS)
def test_a_vector_envs_mask_method_gets_a_notice(script, monkeypatch):
    monkeypatch.setattr(type(native(1)), "action_masks", lambda envs: None, raising=False)
    with pytest.warns(UserWarning, match="action_masks.. is not called"):
        fit(script, None, env_id="OnlyNextStep-v0")


@over(POLICY_GRADIENTS)
def test_joint_actions_cannot_be_given_to_a_network_with_a_softmax_per_dimension(script):
    env_fn = partial(Strict, MultiDiscrete([9, 9]))
    first = fit(script, env_fn).run_dir
    with pytest.raises(script.InputError, match="--joint-actions would change"):
        fit(script, env_fn, init_from=first, joint_actions=True, run_dir="second")
