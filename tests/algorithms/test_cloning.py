"""What bc.py learns, and how ppo.py goes on from its clone."""

import signal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import Gives, random_demos
from networks import obs_of
from scripts import (
    POLICY_GRADIENTS,
    log_rows,
    over,
    read,
    refusal,
    same_weights,
    small,
    write_demos,
)
from torch.testing import assert_close

import bc
import ppo


def pictures(sides, size=12, seed=0):
    """Noisy images with a bright square at a random height, on the left (0) or the right (1)."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 60, (len(sides), size, size + 2, 3), dtype=np.uint8)
    for image, side in zip(images, sides, strict=True):
        top, width = rng.integers(size // 2), size // 3
        image[top : top + width, slice(-width, None) if side else slice(width)] = 255
    return images


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cnn", "size"),
    [("nature", 36), ("nature", 12), ("impala", 12), ("fixup", 12), ("fixup-wide", 12)],
)
def test_each_encoder_fuses_image_and_vector(cnn, size):
    side, switch = np.random.default_rng(1).integers(2, size=(2, 500))
    inputs = {"observations/image": pictures(side, size), "observations/switch": switch[:, None]}
    np.savez("fused.npz", actions=side ^ switch, **inputs)  # neither input alone tells anything
    args = bc.Args(demos="fused.npz", cnn=cnn, epochs=8, batch_size=16, validation_fraction=0.2)
    assert max(row["validation_accuracy"] for row in log_rows(bc.train(args).run_dir)) > 0.95


def test_fixup_blocks_start_as_the_identity_and_wide_doubles_them():
    x = torch.randn(2, 4, 5, 5)
    assert torch.equal(bc.FixupBlock(4, blocks=6)(x), x)
    narrow, wide = (bc.res_net((3, 1, 7), kind)[0] for kind in ("fixup", "fixup-wide"))
    assert wide[0].out_channels == 2 * narrow[0].out_channels
    assert wide(torch.zeros(1, 3, 1, 7)).shape == (1, 256)


@pytest.mark.parametrize(("mirror", "accuracy"), [((0, 2, 1), 1), ((), 0)])
def test_flips_teach_the_side_that_was_never_shown(mirror, accuracy):
    np.savez("left.npz", observations=pictures([0] * 200), actions=np.ones(200, int))
    policy = bc.train(bc.Args(demos="left.npz", epochs=8, flip_actions=mirror)).policy
    assert {policy(image) for image in pictures([0] * 20, seed=1)} == {1}
    assert np.mean([policy(image) == 2 for image in pictures([1] * 20, seed=1)]) == accuracy


def test_a_flip_mirrors_image_mask_and_action_of_half_the_rows():
    image = torch.tensor([1, 2, 3], dtype=torch.uint8).expand(400, 1, 1, 3)
    obs = obs_of(bc, image=image, mask=[[True, True, False]] * 400)
    obs, action = bc.flip(bc.Batch(obs, torch.ones(400, 1).long()), torch.tensor([0, 2, 1]))
    rows = torch.cat([obs.image.flatten(1), obs.mask, action], dim=1)
    rows, counts = rows.unique(dim=0, return_counts=True)
    assert rows.tolist() == [[1, 2, 3, 1, 1, 0, 1], [3, 2, 1, 1, 0, 1, 2]] and counts.min() > 170


def test_bad_flips_are_refused(demos, capsys):
    three = write_demos(observations=pictures([0] * 3), actions=np.arange(3))
    for mirror in ([1, 2, 0], [0, 0, 2], [0, 1, 5], [1, 0]):
        assert "--flip-actions" in refusal(bc, capsys, "--demos", three, "--flip-actions", *mirror)
    assert "image" in refusal(bc, capsys, "--demos", demos, "--flip-actions", 1, 0)


def test_a_gaussian_clone_fits_mean_and_spread():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1000, 1))
    np.savez("line.npz", observations=x, actions=50 + 10 * x + rng.normal(0, 2, x.shape))
    result = bc.train(bc.Args(demos="line.npz", epochs=20, learning_rate=0.01, hidden_sizes=(8,)))
    assert result.policy([0.5]) == pytest.approx([55], abs=1)
    draws = [result.policy([0.5], deterministic=False) for _ in range(500)]
    assert np.std(draws) == pytest.approx(2, rel=0.25)
    assert log_rows(result.run_dir)[-1]["validation_error"] == pytest.approx(4, rel=0.4)


def test_masks_in_the_data_enter_the_likelihood():
    actions = np.arange(30) % 3
    np.savez(
        "forced.npz", observations=np.zeros(30), actions=actions, action_masks=np.eye(3)[actions]
    )
    assert log_rows(bc.train(small(bc, demos="forced.npz")).run_dir)[0]["loss"] == 0


def test_weight_decay_shrinks_the_weights(demos):
    runs = [bc.train(small(bc, demos=demos, weight_decay=decay)) for decay in (0, 20)]
    free, decayed = (run.policy.agent.actor[0].weight.norm() for run in runs)
    assert decayed < free / 2


def test_a_stop_within_an_epoch_changes_nothing(demos, monkeypatch):
    whole, update, calls = bc.train(small(bc, demos=demos)), bc.update, []

    def interrupted(*args):
        calls.append(None)
        if len(calls) == 30:
            signal.raise_signal(signal.SIGINT)
        return update(*args)

    monkeypatch.setattr(bc, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bc.train(small(bc, demos=demos, run_dir="run"))
    assert read("run/checkpoint.pt")["state"]["steps"] % 400
    bc.train(bc.Args(resume="run"))
    assert same_weights("run", whole.run_dir)
    assert [row["loss"] for row in log_rows("run")] == [
        row["loss"] for row in log_rows(whole.run_dir)
    ]


def test_ppo_starts_as_the_clone(demos):
    clone = bc.train(small(bc, demos=demos, hidden_sizes=(9, 7)))
    args = ppo.Args(init_from=clone.run_dir / "policy.pt", total_timesteps=0, eval_episodes=0)
    start, obs = (
        ppo.train(args, partial(gym.make, "CartPole-v1")).policy,
        np.load(demos)["observations"],
    )
    assert [start(x) for x in obs] == [clone.policy(x) for x in obs]
    assert_close(start.agent.actor.state_dict(), clone.policy.agent.actor.state_dict())


@pytest.mark.parametrize(("env_id", "rate"), [("Pendulum-v1", 1.5e-4), ("MountainCar-v0", 1.5e-3)])
def test_a_clone_keeps_its_scaling_and_a_box_clone_is_fine_tuned_gently(env_id, rate):
    """The demonstrations keep near one point, so play would move the scaling far."""
    env = gym.make(env_id)
    obs = np.random.default_rng(0).normal(1, 0.1, (50, *env.observation_space.shape))
    demos = write_demos(observations=obs, actions=np.arange(50) % 2)
    clone = bc.train(small(bc, demos=demos, env_id=env_id, eval_episodes=0))

    def tune(source, **flags):
        args = small(ppo, init_from=source.run_dir, total_timesteps=1, eval_episodes=0, **flags)
        result = ppo.train(args)
        return result, log_rows(result.run_dir)[0]["learning_rate"]

    tuned, used = tune(clone)
    before, after = (result.policy.agent.encoder.moments.mean for result in (clone, tuned))
    assert_close(after, before, atol=1e-3, rtol=0)
    assert used == pytest.approx(rate)
    assert tune(clone, learning_rate=1.5e-3)[1] == tune(tuned)[1] == 1.5e-3


@over(POLICY_GRADIENTS)
def test_so_is_a_box_clone_on_frames(script):
    """The demonstrations are noise, and play soon shows only white frames."""
    frame, dial = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8), gym.spaces.Box(-1, 1, (1,))

    def make():
        env = Gives(frame, frame.high)
        env.action_space = dial
        return env

    clone = bc.train(small(bc, demos=random_demos(frame, dial), eval_episodes=0), make)
    flags = {"total_timesteps": 32, "anneal_lr": False, "eval_episodes": 0}
    tuned = script.train(small(script, init_from=str(clone.run_dir / "policy.pt"), **flags), make)
    before, after = (result.policy.agent.encoder.pixels.mean for result in (clone, tuned))
    assert_close(after, before, atol=0.1, rtol=0)
    assert log_rows(tuned.run_dir)[0]["learning_rate"] == pytest.approx(1e-4)


@pytest.mark.slow
def test_a_small_table_with_no_noise_is_repeated_whole():
    """Each of 256 bytes has its own one of four actions, with no rule behind it."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)
    actions = np.random.default_rng(0).integers(4, size=256)
    demos = write_demos(observations=bits, actions=actions)
    assert bc.main(["--demos", demos, "--run-dir", "run"]) == 0
    policy = bc.load_policy("run")
    assert [policy(row) for row in bits] == actions.tolist()
