"""Envs as people write them either train rightly, or are refused in a line that says why."""

import re
import subprocess
import warnings
from functools import partial

import awkward_envs as envs
import gymnasium as gym
import numpy as np
import pytest
from awkward_envs import LENGTH, Gives, Strict, brief, fit
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from processes import started
from scripts import (
    ALL,
    LEARNERS,
    POLICY_GRADIENTS,
    Q_LEARNERS,
    log_rows,
    over,
    refusal,
    same_weights,
    spy,
    words,
)

import bc
import dqn
import ppo
from benchmarks import record

WHOLE = [LENGTH, LENGTH]  # two whole episodes that pay 1 a step
PICTURE = Box(0, 255, (4, 4, 3), np.uint8)


def lengths(result):
    return {row.get("episodic_length") for row in log_rows(result.run_dir)} - {None}


# --- Masks ---


@over(ALL)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_action_masks_method_is_obeyed_under_wrappers(script, mode):
    args = brief(script, env_id="awkward_envs:Strict-v0", vector_mode=mode)
    result = script.train(args)
    assert result.eval_returns == WHOLE
    assert script.play(script.Args(evaluate=result.run_dir / "policy.pt")) == WHOLE


@over(ALL)
def test_the_method_may_be_a_wrappers_and_give_a_list(script):
    def make():
        return gym.Wrapper(envs.Masker(Strict(by=None, form=list)))

    assert fit(script, make).eval_returns == WHOLE


def test_record_obeys_and_keeps_the_methods_masks():
    run = ppo.train(brief(ppo, env_id="awkward_envs:Strict-v0")).run_dir
    assert record.main([str(run / "policy.pt"), "--episodes", "2", "--out", "out.npz"]) == 0
    with np.load("out.npz") as arrays:
        assert np.array_equal(arrays["action_masks"], np.eye(3, dtype=bool)[arrays["actions"]])


@over(ALL)
@pytest.mark.parametrize(
    ("space", "by"),
    [
        (MultiDiscrete([2, 5]), "info"),
        (MultiDiscrete([2, 5]), "method"),
        (MultiDiscrete([2, 2]), "method"),
        (MultiDiscrete([1, 2, 3]), "method"),
        (MultiBinary(3), "method"),
    ],
    ids=str,
)
def test_the_dimensions_masks_may_lie_side_by_side(script, space, by, recwarn):
    assert fit(script, partial(Strict, space, by)).eval_returns == WHOLE
    assert not [notice for notice in recwarn if "joint" in str(notice.message)]


@over(LEARNERS)
def test_side_by_side_masks_may_come_in_the_observation(script):
    assert fit(script, partial(Strict, MultiDiscrete([2, 5]), "obs")).eval_returns == WHOLE


@over(ALL)
def test_a_policy_takes_side_by_side_masks(script):
    policy = fit(script, partial(Strict, MultiDiscrete([2, 5]), "info")).policy
    for first, second in [(0, 4), (1, 2)]:
        mask = np.concatenate([np.arange(2) == first, np.arange(5) == second])
        assert policy([1, 0, 0], mask).tolist() == [first, second]


def test_demonstrations_may_hold_side_by_side_masks():
    actions = np.array([[0, 4], [1, 2]] * 10)
    masks = np.hstack([np.eye(2)[actions[:, 0]], np.eye(5)[actions[:, 1]]]).astype(bool)
    np.savez("masked.npz", observations=np.ones((20, 3)), actions=actions, action_masks=masks)
    result = fit(bc, partial(Strict, MultiDiscrete([2, 5]), "info"), demos="masked.npz")
    assert log_rows(result.run_dir)[0]["loss"] == pytest.approx(0, abs=1e-6)  # there was no choice


@over(ALL)
def test_a_mask_in_info_that_fits_both_readings_is_joint_with_a_notice(script):
    class Twins(envs.Quiz):
        action_space = MultiDiscrete([2, 2])

        def info(self):
            return {"action_mask": np.array([True, False, False, True])}

        def reward(self, action):
            assert action[0] == action[1]  # read side by side, the mask would allow only (0, 1)
            return 1.0

    with pytest.warns(UserWarning, match="joint"):
        assert fit(script, Twins).eval_returns == WHOLE


# --- What an env gives ---


@over(ALL)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_info_may_hold_anything_beside_the_mask(script, mode):
    assert fit(script, envs.Chatty, vector_mode=mode).eval_returns == WHOLE


@over(ALL)
def test_other_types_and_shapes_of_the_same_numbers_train_the_same(script):
    tidy = fit(script, partial(envs.Careless, tidy=True))
    by_id = script.train(brief(script, envs.Careless, env_id="awkward_envs:Careless-v0"))
    for careless in (by_id, fit(script, envs.Careless, vector_mode="async")):
        assert same_weights(tidy.run_dir, careless.run_dir)
        assert careless.eval_returns == tidy.eval_returns


@over(ALL)
@pytest.mark.parametrize(
    ("space", "value"),
    [
        (Box(0, 9, (2,), np.int64), np.array([1.0, 2.0])),
        (PICTURE, np.full((4, 4, 3), 255)),
        (Box(0, 9, (1,)), 2.5),
        (Box(0, 9, (2,)), np.ones((1, 2), np.float32)),
    ],
    ids=["whole floats", "int64 pixels", "a scalar", "a row"],
)
def test_a_plain_observation_is_cast_too(script, space, value):
    result = fit(script, partial(Gives, space, value))
    assert result.eval_returns == WHOLE and result.policy(value) in range(3)


@over(ALL)
@pytest.mark.parametrize("value", [256, -1, 0.5])
def test_pixels_that_a_cast_would_change_are_refused(script, value):
    make = partial(Gives, Dict(camera=PICTURE), {"camera": np.full((4, 4, 3), value)})
    with pytest.raises(script.InputError, match="camera"):
        fit(script, make)


@over(ALL)
@pytest.mark.parametrize(
    ("declared", "given", "mode"),
    [((5,), (4,), "sync"), ((5,), (4,), "async"), ((5,), (1,), "sync"), ((2, 3), (3, 2), "sync")],
    ids=str,
)
def test_a_wrong_shape_is_named_with_its_key_and_the_right_one(script, declared, given, mode):
    space = Dict(gear=Discrete(2), lidar=Box(0, 1, declared))
    make = partial(Gives, space, {"gear": 0, "lidar": np.zeros(given, np.float32)})
    with pytest.raises(script.InputError, match="lidar") as caught:
        fit(script, make, vector_mode=mode)
    (line,) = str(caught.value).splitlines()
    for shape in (declared, given):
        assert re.search(rf"[(\[]{', '.join(map(str, shape))},?[)\]]", line), line


@over(ALL)
def test_a_missing_key_is_named(script):
    space = Dict(gear=Discrete(2), lidar=Box(0, 1, (5,)))
    with pytest.raises(script.InputError, match="lidar"):
        fit(script, partial(Gives, space, {"gear": 0}))


@over(ALL)
def test_the_mask_method_may_give_an_array_per_dimension(script):
    make = partial(Strict, MultiDiscrete([2, 3]), form=lambda bits: (bits[:2], np.array(bits[2:])))
    assert fit(script, make).eval_returns == WHOLE


@over(ALL)
def test_a_mask_method_for_other_actions_is_left_unused_with_a_notice(script, monkeypatch):
    monkeypatch.setattr(envs.Paid, "action_masks", lambda self: [False] * 6, raising=False)
    with pytest.warns(UserWarning, match="action_masks"):
        assert fit(script, envs.Paid).eval_returns == WHOLE


# --- Time limits ---


@over(ALL)
def test_the_time_limit_holds_whatever_attributes_the_env_has(script, monkeypatch):
    def covered():
        env = gym.Wrapper(gym.wrappers.TimeLimit(envs.Endless(), 9))
        env._max_episode_steps = 9
        return env

    for make in (envs.Endless, covered):
        assert fit(script, make, max_episode_steps=20).eval_returns == [20, 20]
    monkeypatch.setattr(script, "STEP_CAP", 30)
    assert max(fit(script, envs.Endless, max_episode_steps=None).eval_returns) <= 30


@over(ALL)
def test_an_envs_own_shorter_limit_wins(script):
    class Hasty(envs.Endless):
        def step(self, action):
            obs, reward, terminated, _, info = super().step(action)
            return obs, reward, terminated, self.t == 4, info

    assert fit(script, Hasty, max_episode_steps=20).eval_returns == [4, 4]


# --- Vector envs and workers ---


@over(ALL)
@pytest.mark.parametrize("name", ["SameStep", "NoReset", "OnTensors", "OnlyNextStep"])
def test_a_native_vector_env_is_used_only_where_it_gives_whole_episodes(script, name):
    many = {"num_envs": 8, "eval_episodes": 8, "num_steps": 16, "total_timesteps": 160}
    result = script.train(brief(script, env_id=f"awkward_envs:{name}-v0", **many))
    assert result.eval_returns == [LENGTH] * 8
    assert lengths(result) == (set() if script is bc else {LENGTH})


@over(ALL)
def test_an_unusable_vector_env_with_no_single_form_is_refused(script, capsys):
    line = words(brief(script, env_id="awkward_envs:OnlySameStep-v0"))
    message = refusal(script, capsys, *line)
    assert "OnlySameStep-v0" in message and re.search("reset|next.step", message, re.IGNORECASE)


@over(ALL)
def test_an_env_fn_that_gives_a_vector_env_is_told_the_way(script):
    with pytest.raises(script.InputError, match="vector_entry_point"):
        script.train(brief(script), partial(envs.native, 2))


@over(ALL)
@pytest.mark.parametrize(("mode", "eval_every"), [("auto", 0), ("auto", 20), ("async", 0)])
def test_an_env_that_can_be_open_only_once_is_trained_and_evaluated(script, mode, eval_every):
    flags = {"num_envs": 1, "vector_mode": mode, "eval_every": eval_every}
    result = fit(script, envs.Licensed, **flags)
    assert result.eval_returns == WHOLE and (result.run_dir / "result.json").exists()
    assert lengths(result) <= {LENGTH}
    assert script.play(script.Args(evaluate=result.run_dir / "policy.pt"), envs.Licensed) == WHOLE


THREADED = """
import importlib, awkward_envs as envs
for script in map(importlib.import_module, ["ppo", "dqn", "bc"]):
    flags = {"threads": 2, "hidden_sizes": (256, 256), "vector_mode": "async", "eval_every": 24}
    assert envs.fit(script, envs.Simulated, **flags).eval_returns == [envs.LENGTH] * 2
"""


def test_workers_may_call_torch_after_the_learner_has_used_its_threads(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    with started("-c", THREADED, stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=90)[1]
    assert process.returncode == 0, errors


@over(Q_LEARNERS)
def test_no_worker_is_forked_once_the_replay_holds_data(script, monkeypatch):
    def marked(method):
        def call(*args):
            envs.Early.late = True
            return method(*args)

        return call

    for name in ("add", "load_state_dict"):
        monkeypatch.setattr(script.Replay, name, marked(getattr(script.Replay, name)))
    monkeypatch.setattr(envs.Early, "late", False)
    first = fit(script, envs.Early, vector_mode="async")
    envs.Early.late = False
    args = script.Args(resume=first.run_dir, total_timesteps=96, eval_every=20)
    assert first.eval_returns == script.train(args, envs.Early).eval_returns == WHOLE


# --- Atari ---


@over(["ppo", "dqn", "bc"])
def test_atari_training_aids_stay_out_of_evaluations_and_threads_are_bound(script, monkeypatch):
    ale_py = pytest.importorskip("ale_py")
    interface, made = ale_py.ALEVectorInterface, []

    def noted(**options):
        made.append((options["reward_clipping"], options["episodic_life"], options["num_threads"]))
        return interface(**options)

    monkeypatch.setattr(ale_py, "ALEVectorInterface", noted)
    options = {"reward_clipping": True, "episodic_life": True, "img_height": 8, "img_width": 8}
    flags = {"num_envs": 1, "eval_episodes": 1, "max_episode_steps": 100, "total_timesteps": 8}
    demos = envs.random_demos(Box(0, 255, (4, 8, 8), np.uint8), Discrete(9))
    game = {"env_id": "ale_py:ALE/MsPacman-v5", "env_kwargs": options, "demos": demos}
    result = script.train(brief(script, **game, **flags))
    assert set(made) == {(False, False, 1)} | (set() if script is bc else {(True, True, 1)})
    assert result.eval_returns[0] >= 10 and result.eval_returns[0] % 10 == 0  # a dot pays 10

    made.clear()
    args = script.Args(evaluate=result.run_dir / "policy.pt", threads=1)
    assert script.play(args) == result.eval_returns and set(made) == {(False, False, 1)}


@pytest.mark.parametrize(
    ("script", "name", "mode"),
    [(ppo, "PongNoFrameskip-v4", "auto"), (dqn, "ALE/Pong", "auto"), (bc, "ALE/Pong-v5", "sync")],
    ids=["an old id", "no version", "sync"],
)
def test_raw_atari_frames_get_a_notice(script, name, mode):
    pytest.importorskip("ale_py")
    demos = envs.random_demos(Box(0, 255, (210, 160, 3), np.uint8), Discrete(6))
    flags = {"num_envs": 1, "total_timesteps": 0, "eval_episodes": 0, "buffer_size": 16}
    args = brief(script, env_id=f"ale_py:{name}", vector_mode=mode, demos=demos, **flags)
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="210x160"):
        warnings.filterwarnings("error", ".*210x160")  # which spares building the large network
        script.train(args)


# --- Drawn actions ---


@over([*POLICY_GRADIENTS, "bc"])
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
