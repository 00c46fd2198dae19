"""What the DQNs draw from their replay: n-step returns, across its wrap and across a resume."""

import numpy as np
import pytest
import torch
from networks import caught_batches, obs_of
from scripts import ANY_Q_LEARNER, Q_LEARNERS, over, read, small
from toy_envs import Casino, Counter

GREEDY = {"start_e": 0, "end_e": 0, "sigma0": 0, "learning_starts": 0}  # straying ends a return


@over(ANY_Q_LEARNER)
@pytest.mark.parametrize("n", [1, 2, 7])
@pytest.mark.parametrize("buffer_size", [45, 999], ids=["wrapped", "whole"])
def test_n_step_returns_equal_a_slow_loop(script, n, buffer_size):
    """A step that exploration chose is marked `cut`. It may start a return, and joins none."""
    rng, states = np.random.default_rng(n), np.arange(41 * 3).reshape(41, 3)
    reward, (terminated, truncated, cut) = rng.normal(size=(40, 3)), rng.random((3, 40, 3)) < 0.1
    real = np.ones((41, 3), bool)
    for t in range(40):
        real[t + 1] = ~(real[t] & (terminated[t] | truncated[t])) & (t < 39)
    args = small(script, num_envs=3, n_step=n, gamma=0.9, buffer_size=buffer_size)
    replay = script.Replay(args, torch.device("cpu"))
    for t in range(40):
        replay.see(obs_of(script, states[t][:, None]))
        flags = {"terminated": terminated[t], "real": real[t], "cut": cut[t]}
        replay.write(action=states[t], reward=reward[t], **flags)
    replay.see(obs_of(script, states[-1][:, None]))

    batches, drawn = replay.batches(), set()
    for batch in (next(batches) for _ in range(100)):
        for row, state in enumerate(batch["action"].tolist()):
            (t, env), total, discount = divmod(state, 3), 0, 1
            for steps in range(n):
                if not real[t, env] or (steps and cut[t, env]):
                    break
                total += discount * reward[t, env]
                discount *= 0 if terminated[t, env] else 0.9
                t += 1
            found = (batch["obs"].vector, batch["reward"], batch["discount"], batch["next_obs"][0])
            expected = [state, total, discount, states[t, env]]
            assert [x[row].item() for x in found] == pytest.approx(expected, abs=1e-5)
            drawn.add(state)
    recent = real & (states >= 120 - buffer_size)
    assert set(states[recent]) <= drawn <= set(states[real]) and min(drawn) > 110 - buffer_size


def saved_columns(result):
    return read(result.run_dir / "checkpoint.pt")["parts"]["replay"]["columns"]


@over(Q_LEARNERS)
def test_every_action_that_is_not_the_greedy_one_is_marked(script):
    flags = {"num_envs": 16, "total_timesteps": 320, "train_frequency": 999, "sigma0": 3}
    flags |= {"start_e": 0.3, "end_e": 0.3, "learning_starts": 0, "normalize_obs": False}
    result = script.train(small(script, max_episode_steps=99, **flags), Casino)
    columns = saved_columns(result)
    greedy = columns["action"][:320] == result.policy(np.zeros(1))
    assert columns["cut"][:320][~greedy].all() and (~greedy).sum() > 30
    assert columns["cut"][:320][greedy].sum() <= greedy.sum() / 2


@over(Q_LEARNERS)
def test_the_first_play_gives_returns_of_one_step_even_where_it_was_greedy(script):
    """An untrained network's choice can be fatal, and would stay in the replay's returns."""
    args = small(script, total_timesteps=160, learning_starts=80, max_episode_steps=9, sigma0=0)
    cut = saved_columns(script.train(args, Counter))["cut"]
    assert cut[:80].all() and not cut[100:160].all()


def share_of_whole_returns(batch, n, limit):
    """Checks a batch from Counter at a gamma of 0.5, whose episodes reach their time limit."""
    start, end = batch.obs.vector[:, 0].long(), batch.next_obs.vector[:, 0].long()
    assert (start < end).all() and (end <= (start + n).clamp(max=limit)).all()
    for a, b, reward, discount in zip(start, end, batch.reward, batch.discount, strict=True):
        assert reward == sum(0.5**i * (a + 1 + i) for i in range(b - a))
        assert discount == 0.5 ** (b - a)
    return (end == (start + n).clamp(max=limit)).float().mean()


@over(Q_LEARNERS)
@pytest.mark.parametrize("n", [1, 3, 10])
def test_a_wrapped_replay_gives_only_real_pairs(script, n, monkeypatch):
    batches = caught_batches(script, monkeypatch)
    flags = {"buffer_size": 50, "num_envs": 3, "gamma": 0.5, "n_step": n} | GREEDY
    script.train(small(script, max_episode_steps=4, train_frequency=2, **flags), Counter)
    whole = [share_of_whole_returns(batch, n, 4) for batch in batches]
    assert np.mean(whole) > 0.8  # only windows that reach the newest step are shorter


@over(ANY_Q_LEARNER)
@pytest.mark.parametrize("buffer_size", [50, 900], ids=["wrapped", "whole"])
def test_a_resumed_replay_gives_only_real_pairs(script, buffer_size, monkeypatch):
    flags = {"buffer_size": buffer_size, "num_envs": 3, "gamma": 0.5, "n_step": 3} | GREEDY
    first = script.train(small(script, max_episode_steps=7, train_frequency=4, **flags), Counter)
    batches = caught_batches(script, monkeypatch)
    script.train(script.Args(resume=first.run_dir, total_timesteps=300), Counter)
    assert batches[0].obs.vector.max() > 1  # only the saved steps are this far into an episode
    assert np.mean([share_of_whole_returns(batch, 3, 7) for batch in batches]) > 0.7


@over(ANY_Q_LEARNER)
def test_batches_come_to_hold_the_newest_steps_and_never_repeat(script, monkeypatch):
    batches = caught_batches(script, monkeypatch)
    args = small(script, num_envs=1, train_frequency=4, max_episode_steps=200, eval_episodes=0)
    script.train(args, Counter)
    states = [tuple(batch.obs.vector.flatten().tolist()) for batch in batches]
    assert len(set(states)) == len(states) and max(map(max, states)) > 150
