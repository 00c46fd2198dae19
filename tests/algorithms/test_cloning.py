"""What bc.py learns, which epoch it keeps, and how ppo.py goes on from its clone."""

import re
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import Gives, random_demos
from scripts import POLICY_GRADIENTS, log_rows, over, read, refusal, same_weights, small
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


def test_a_flip_mirrors_image_mask_and_action_of_the_chosen_rows():
    image = torch.tensor([1, 2, 3], dtype=torch.uint8).expand(2, 1, 1, 3)
    legal = torch.tensor([True, True, False]).expand(2, 3)
    batch = bc.Batch(bc.Obs(torch.ones(2, 1), image, legal), torch.tensor([1, 1]))
    obs, action = bc.flip(batch, torch.tensor([0, 2, 1]), torch.tensor([True, False]))
    assert obs.image.flatten(1).tolist() == [[3, 2, 1], [1, 2, 3]] and action.tolist() == [2, 1]
    assert obs.mask.tolist() == [[True, False, True], [True, True, False]]


def test_bad_flips_are_refused(demos, capsys):
    for mirror in ([1, 2, 0], [0, 0], [0, 5]):
        assert "undoes itself" in refusal(bc, capsys, "--demos", demos, "--flip-actions", *mirror)
    assert "needs an image" in refusal(bc, capsys, "--demos", demos, "--flip-actions", 1, 0)
    np.savez("four.npz", observations=pictures([0] * 4), actions=np.arange(4))
    assert "must list 4" in refusal(bc, capsys, "--demos", "four.npz", "--flip-actions", 1, 0)


def test_the_best_epoch_is_kept():
    rng = np.random.default_rng(0)
    np.savez("noise.npz", observations=rng.normal(size=(60, 8)), actions=rng.integers(2, size=60))
    args = bc.Args(demos="noise.npz", epochs=40, learning_rate=0.01, validation_fraction=0.3)
    result = bc.train(args)
    losses = [row["validation_loss"] for row in log_rows(result.run_dir)]
    demos = bc.load_demos(args, None)
    batches = demos.batches(demos.split(0.3, args.seed)[1], 64, torch.device("cpu"))
    kept = bc.validate(result.policy.agent, batches)["validation_loss"]
    assert kept == pytest.approx(min(losses)) and kept < losses[-1] / 2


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
    assert read("run/checkpoint.pt")["steps"] % 360
    bc.train(bc.Args(resume="run"))
    assert same_weights("run", whole.run_dir)
    assert [row["loss"] for row in log_rows("run")] == [
        row["loss"] for row in log_rows(whole.run_dir)
    ]


def test_ppo_starts_as_the_clone(demos):
    clone = bc.train(small(bc, demos=demos, hidden_sizes=(9, 7)))
    args = ppo.Args(init_from=clone.run_dir / "policy.pt", total_timesteps=0)
    start, obs = (
        ppo.train(args, lambda: gym.make("CartPole-v1")).policy,
        np.load(demos)["observations"],
    )
    assert [start(x) for x in obs] == [clone.policy(x) for x in obs]
    assert_close(start.agent.actor.state_dict(), clone.policy.agent.actor.state_dict())


def test_a_box_clone_is_fine_tuned_gently(demos):
    """The demonstrations show only an upright pole, so play would move the scaling far."""
    obs = np.random.default_rng(0).normal([1, 0, 0], 0.1, (200, 3)).astype(np.float32)
    np.savez("box.npz", observations=obs, actions=-obs[:, 1:2])
    clone = bc.train(small(bc, demos="box.npz", env_id="Pendulum-v1"))
    source = str(clone.run_dir / "policy.pt")
    tuned = ppo.train(ppo.Args(init_from=source, total_timesteps=100, num_envs=2, eval_episodes=0))
    before, after = (result.policy.agent.encoder.moments.mean for result in (clone, tuned))
    assert_close(after, before, atol=1e-3, rtol=0)
    assert log_rows(tuned.run_dir)[0]["learning_rate"] == pytest.approx(1.5e-4)

    def rate(script, policy, *flags):
        return script.parse_args(["--init-from", str(policy), *flags]).learning_rate

    assert rate(ppo, source) == pytest.approx(1.5e-4)
    assert rate(ppo, source, "--learning-rate", "1e-3") == 1e-3
    assert rate(ppo, tuned.run_dir / "policy.pt") == 1.5e-3
    assert rate(bc, source, "--demos", "box.npz") == 1e-3
    assert rate(ppo, bc.train(small(bc, demos=demos)).run_dir / "policy.pt") == 1.5e-3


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


def write(name="data.npz", **arrays):
    np.savez(name, **arrays)
    return name


def rule(obs):
    return (obs[:, 0] * obs[:, 1] > 0).astype(int)


@pytest.mark.parametrize("seed", [1, 4, 6, 13])
def test_one_long_odd_episode_does_not_decide_the_epoch(seed):
    """In the first episode the expert is stuck in one place, and mostly breaks its own rule."""
    rng = np.random.default_rng(0)
    stuck, ordinary = rng.normal(0.9, 0.02, (120, 2)), rng.uniform(-1, 1, (580, 2))
    demos = write(
        observations=np.concatenate([stuck, ordinary]),
        actions=np.concatenate([rng.random(120) < 0.2, rule(ordinary)]),
        episode_starts=np.concatenate([np.arange(120) == 0, np.arange(580) % 20 == 0]),
    )
    policy = bc.train(bc.Args(demos=demos, epochs=20, seed=seed)).policy
    fresh = rng.uniform(-1, 1, (200, 2))
    assert np.mean([policy(obs) for obs in fresh] == rule(fresh)) > 0.85


@pytest.mark.parametrize("fraction", [0.3, 0])
def test_the_last_lines_name_the_epoch_that_was_kept(fraction, capsys, monkeypatch):
    update, history = bc.update, []

    def followed(agent, *args):
        loss = update(agent, *args)
        history.append(agent.actor[0].weight.detach().clone())
        return loss

    def kept_epoch(result):
        last_lines = "\n".join(capsys.readouterr().out.splitlines()[-5:])
        epoch = int(re.search(r"kept epoch (\d+)", last_lines)[1])
        assert torch.equal(result.policy.agent.actor[0].weight, history[epoch - 1])
        return epoch

    monkeypatch.setattr(bc, "update", followed)
    rng = np.random.default_rng(0)
    noise = write(observations=rng.normal(size=(60, 9)), actions=rng.integers(2, size=60))
    flags = {"batch_size": 60, "learning_rate": 0.03, "validation_fraction": fraction}
    first = bc.train(small(bc, demos=noise, epochs=30, **flags))
    epoch = kept_epoch(first)
    assert epoch < 30 if fraction else epoch == 30
    resumed = bc.train(bc.Args(resume=first.run_dir, epochs=33))
    assert kept_epoch(resumed) == (epoch if fraction else 33)


def test_short_episodes_are_not_all_held_out():
    episode = np.repeat(np.arange(50), [5] * 30 + [100] * 20)
    demos = bc.Demos(None, {}, None, episode, None, episode)
    for seed in range(5):
        training, _ = demos.split(0.1, seed)
        assert np.sum(episode[training] < 30) > 75  # half of their rows


def test_a_short_tail_is_too_little_to_choose_the_epoch():
    episode = np.repeat([0, 1], [997, 3])
    demos = bc.Demos(None, {}, None, episode, None, episode)
    assert demos.split(0.1, 1)[1].tolist() == list(range(900, 1000))
    assert len(demos.split(0.1, 1, longest=np.inf)[1]) == 3  # as a run from version 0.1.0 needs
