"""The pure functions, on examples worked out by hand and against slow loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scripts import ACTOR_CRITICS, ANY, POLICY_GRADIENTS, Q_LEARNERS, over
from torch import tensor
from torch.testing import assert_close

import double_dqn
import dqn
import dueling_noisy_dqn
import ppo
import reinforce

TARGET_Q = tensor([[10.0, 4.0, 99.0], [6.0, 8.0, 2.0], [7.0, 7.0, 7.0]])
LEGAL = tensor([[True, True, False], [True, True, True], [False, False, False]])
ONLINE_Q = tensor([[0.0, 1.0, 5.0], [0.0, 1.0, 5.0], [0.0, 1.0, 5.0]])


REWARD, DISCOUNT = tensor([1.0, 2.0, 3.0]), tensor([0.5, 0.5, 0.0])


def test_dqn_target_takes_the_best_legal_value():
    assert dqn.td_target(REWARD, DISCOUNT, TARGET_Q, LEGAL).tolist() == [1 + 5, 2 + 4, 3]


@pytest.mark.parametrize("script", [double_dqn, dueling_noisy_dqn])
def test_double_target_values_the_online_choice(script):
    target = script.td_target(REWARD, DISCOUNT, TARGET_Q, LEGAL, ONLINE_Q)
    assert target.tolist() == [1 + 2, 2 + 1, 3]


def test_dueling_q_centres_the_advantages():
    q = dueling_noisy_dqn.dueling_q(tensor([[10.0], [0.0]]), tensor([[1.0, 5.0], [2.0, 2.0]]))
    assert q.tolist() == [[8, 12], [0, 0]]


def test_noisy_layer_equals_the_factorised_weight_noise(monkeypatch):
    layer = dueling_noisy_dqn.NoisyLinear(4, 1, sigma0=0.5)  # sigma = 0.5 / sqrt(4)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: tensor([[1.0, -4.0, 9.0, 0.0, 4.0]]))
    x = tensor([[1.0, 1.0, 2.0, 5.0]])
    # Signed roots: inputs 1, -2, 3, 0 and output 2. Weights add 2 * (1 - 2 + 6), the bias adds 2.
    assert_close(layer(x, 1) - layer(x, 0), tensor([[0.25 * (10 + 2)]]))


@over(Q_LEARNERS)
def test_epsilon_falls_in_a_line(script):
    args = script.Args(total_timesteps=1000, exploration_fraction=0.5, start_e=1, end_e=0.2)
    values = [script.epsilon_at(step, args) for step in (0, 250, 500, 900)]
    assert values == pytest.approx([1, 0.6, 0.2, 0.2])
    assert script.epsilon_at(0, script.Args(exploration_fraction=0, end_e=0.2)) == 0.2


@over(Q_LEARNERS)
@pytest.mark.parametrize("n", [1, 2, 7])
def test_n_step_return_equals_a_slow_loop(script, n):
    rng = np.random.default_rng(n)
    reward = rng.normal(size=(300, n)).astype(np.float32)
    terminated, real = rng.random((300, n)) < 0.2, rng.random((300, n)) < 0.8
    real[:, 0] = True
    real[:, 1:] &= ~terminated[:, :-1]
    got = script.n_step_return(reward, terminated, real, 0.9)
    for row in range(300):
        total, discount, steps = 0, 1, 0
        while steps < n and real[row, steps]:
            total += discount * reward[row, steps]
            discount *= 0 if terminated[row, steps] else 0.9
            steps += 1
        assert [part[row] for part in got] == pytest.approx([total, discount, steps], abs=1e-5)


def random_rollout(seed):
    torch.manual_seed(seed)
    terminated = torch.rand(12, 5) < 0.15
    return (
        torch.randn(12, 5),
        torch.randn(13, 5),
        terminated,
        terminated | (torch.rand(12, 5) < 0.2),
    )


@over(ACTOR_CRITICS)
@pytest.mark.parametrize(("gamma", "lam"), [(0.9, 0.8), (1, 1), (0.5, 0)])
def test_gae_equals_a_slow_loop(script, gamma, lam):
    reward, value, terminated, ended = random_rollout(1)
    expected = torch.zeros(12, 5)
    for start, env in np.ndindex(12, 5):
        for t in range(start, 12):
            after = 0 if terminated[t, env] else value[t + 1, env]
            delta = reward[t, env] + gamma * after - value[t, env]
            expected[start, env] += (gamma * lam) ** (t - start) * delta
            if ended[t, env]:
                break
    assert_close(script.gae(reward, value, terminated, ended, gamma, lam), expected)


@over(ACTOR_CRITICS)
def test_gae_passes_gradients_to_the_values(script):
    value, never = torch.zeros(3, 1, requires_grad=True), torch.zeros(2, 1, dtype=torch.bool)
    script.gae(torch.ones(2, 1), value, never, never, 0.5, 0.5)[0].sum().backward()
    assert value.grad.flatten().tolist() == [-1, 0.5 - 0.25, 0.125]


def test_discounted_returns_equal_a_slow_loop():
    reward, _, _, ended = random_rollout(2)
    expected = torch.zeros(12, 5)
    for start, env in np.ndindex(12, 5):
        for t in range(start, 12):
            expected[start, env] += 0.9 ** (t - start) * reward[t, env]
            if ended[t, env]:
                break
    assert_close(reinforce.discounted_returns(reward, ended, 0.9), expected)


def test_discounted_returns_stop_at_an_episodes_end():
    ended = tensor([[False], [True], [False], [True]])
    returns = reinforce.discounted_returns(tensor([[1.0], [2.0], [4.0], [8.0]]), ended, 0.5)
    assert returns.flatten().tolist() == [2, 2, 8, 8]


def test_returns_are_compared_with_the_other_episodes_still_going():
    real = tensor([[True, True, True], [True, True, False]])
    gain = reinforce.subtract_baseline(tensor([[4.0, 1.0, 1.0], [9.0, 5.0, 0.0]]), real)[real]
    assert_close(gain, tensor([3, -1.5, -1.5, 4, -4]) / math.sqrt(45.5 / 5))


@over(["reinforce", "vpg"])
def test_policy_gradient_loss(script):
    assert script.policy_gradient_loss(tensor([-1.0, -2.0]), tensor([3.0, -1.0])) == (3 - 2) / 2


def test_ppo_loss_clips_only_gains():
    log_ratio = tensor([2.0, 0.5, 2.0, 0.5]).log().requires_grad_()
    loss = ppo.ppo_loss(log_ratio, tensor([1.0, 1.0, -1.0, -1.0]), 0.2)
    assert loss.item() == pytest.approx(-(1.2 + 0.5 - 2 - 0.8) / 4)
    assert_close(torch.autograd.grad(loss, log_ratio)[0], tensor([0, -0.5, 2, 0]) / 4)
    assert ppo.approx_kl(tensor([2.0]).log()).item() == pytest.approx(1 - math.log(2))


@over([*POLICY_GRADIENTS, "bc"])
def test_categorical_is_a_softmax_over_legal_actions(script):
    head, logits = script.Categorical(), tensor([[1.0, 3.0, 50.0]]).log().expand(20_000, 3)
    legal = tensor([[True, True, False]]).expand(20_000, 3)
    action = head(logits, legal, head.noise(20_000, 3, device="cpu"))
    assert action.bincount(minlength=3) / 20_000 == pytest.approx([0.25, 0.75, 0], abs=0.015)
    log_prob, entropy = head.score(logits, legal, action)
    assert_close(log_prob.exp(), torch.where(action == 1, 0.75, 0.25))
    assert entropy[0] == pytest.approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))


@over([*POLICY_GRADIENTS, "bc"])
def test_gaussian_matches_torch_summed_over_dimensions(script):
    box = spaces.Box(np.float32([0, -1, -np.inf]), np.float32([10, 1, np.inf]))
    head, output = script.Gaussian(script.Spaces.of(box, box)), torch.randn(5000, 3)
    radius = tensor([5.0, 1, 1])
    normal = torch.distributions.Normal(
        tensor([5.0, 0, 0]) + radius * output, radius * head.log_std.exp()
    )
    action = head(output, None, head.noise(5000, 3, device="cpu"))
    log_prob, entropy = head.score(output, None, action)
    assert_close(log_prob, normal.log_prob(action).sum(1))
    assert_close(entropy, normal.entropy().sum(1))
    assert ((action - normal.mean) / normal.stddev).std().item() == pytest.approx(1, abs=0.03)


@over(ACTOR_CRITICS)
def test_rescaling_moves_the_critic_only_by_its_mean_error(script):
    critic, features = script.Critic(3, (8,)), torch.randn(5, 3)
    for parameter in critic.parameters():
        torch.nn.init.normal_(parameter)
    before = critic(features)
    critic.rescale(tensor([10.0, 70.0]), advantage=tensor([1.0, 3.0]))
    assert critic.returns.std == 30
    assert_close(critic(features), before + 2)


@over(ANY)
def test_moments_equal_those_of_all_rows(script):
    moments, rows = script.Moments(3), 1000 + 100 * torch.randn(500, 3)
    for part in rows.split([1, 7, 92, 400]):
        moments.observe(part)
    assert_close(moments.mean, rows.mean(0))
    assert_close(moments.std, rows.std(0, correction=0), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["Adam", "RMSprop"])
def test_flat_optimisers_equal_torch_with_clipping(name):
    ours, theirs, x = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), torch.randn(8, 3)
    theirs.load_state_dict(ours.state_dict())
    flat = getattr(dqn, name)(ours.parameters(), 0.02, 0.5)
    reference = getattr(torch.optim, name)(theirs.parameters(), 0.01)
    for scale in (100, 0.01, 5, 0.1):
        flat.minimize(scale * ours(x).square().mean(), rate_factor=0.5)
        reference.zero_grad()
        (scale * theirs(x).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_each_return_is_compared_with_the_other_episodes_at_that_step():
    returns = torch.tensor([[7.0, 1.0, 4.0], [6.0, 2.0, 99.0], [5.0, 99.0, 99.0]])
    real = returns != 99
    gain = reinforce.subtract_baseline(returns, real)[real]
    expected = torch.tensor([7 - 2.5, 1 - 5.5, 4 - 4, 6 - 2, 2 - 6, 5 - 0])
    assert gain[0] > 0
    assert_close(gain / gain[0], expected / expected[0])


def test_the_mean_gradient_over_all_batches_is_the_true_one():
    """A quarter of the episodes reach a step where a fair coin picks an arm that pays 3 or 1.

    The slope of the return in that arm's logit is then 1/4 * 1/2 * 1/2 * (3 - 1).
    """
    fates = [(3 / 4, 0.0, 0.0), (1 / 8, 3.0, 0.5), (1 / 8, 1.0, -0.5)]  # chance, pay, d log pi
    gradient = 0.0
    for batch in itertools.product(fates, repeat=3):
        chances, pays, slopes = zip(*batch, strict=True)
        returns = torch.tensor([[1.0, 0.0, 0.0], pays])  # the first gain is 1, and shows the scale
        real = torch.tensor([[True] * 3, [pay > 0 for pay in pays]])
        gain = reinforce.subtract_baseline(returns, real)
        weights = torch.where(real[1], gain[1] / gain[0, 0], 0)
        gradient += math.prod(chances) * (weights * torch.tensor(slopes)).mean().item()
    assert gradient == pytest.approx(1 / 8, rel=1e-4)
