"""The pure functions, on examples worked out by hand and against slow loops."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from networks import new_agent, obs_of
from scripts import ACTOR_CRITICS, ANY, POLICY_GRADIENTS, Q_LEARNERS, over
from torch import tensor
from torch.testing import assert_close
from toy_envs import Bandit, Masked, Toy

import dqn
import dueling_noisy_dqn
import ppo
import reinforce
import vpg

STILL = SimpleNamespace(minimize=lambda loss, rate: None)  # an optimiser that takes no step


def fix_output(layer, values):
    """Make a linear layer give these values for any input."""
    layer.load_state_dict({"weight": 0 * layer.weight, "bias": tensor(values)})


def q_network(script, values, **flags):
    args, agent = new_agent(script, Masked, sigma0=0, **flags)
    if script is dueling_noisy_dqn:
        fix_output(agent.value.mu, [sum(values) / 3])
        fix_output(agent.advantage.mu, values)
    else:
        fix_output(agent.net[-1], values)
    return args, agent


@over(Q_LEARNERS)
@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_a_q_target_gives_each_network_its_role_and_skips_masked_actions(script, loss):
    args, agent = q_network(script, [1.0, 2.0, 9.0], loss=loss)
    _, target = q_network(script, [10.0, 4.0, 100.0])
    legal = [[True, True, False], [True, True, True], [False, False, False]]
    batch = {"obs": obs_of(script, [[0]] * 3), "next_obs": obs_of(script, [[0]] * 3, mask=legal)}
    batch |= {"action": tensor([0, 1, 2]), "reward": tensor([1.0, 2.0, 12.0])}
    batch["discount"] = tensor([0.5, 0.1, 0.0])
    first = 10 if script is dqn else 4  # the target's best, or its value of the agent's best
    errors = tensor([1 + 0.5 * first - 1, 2 + 0.1 * 100 - 2, 12 - 9])
    penalties = errors.square() if loss == "mse" else errors - 0.5
    losses = script.update(agent, target, STILL, batch, args, 0.0)
    assert_close(losses, {"td_loss": penalties.mean(), "q_value": tensor(4.0)})


@over(Q_LEARNERS)
@pytest.mark.parametrize("tau", [1, 0.25])
def test_the_target_moves_by_tau(script, tau):
    (_, agent), (_, target) = (new_agent(script, Toy, seed=seed) for seed in (1, 2))
    agent.encoder.observe(obs_of(script, torch.randn(9, 1)))
    before = {name: weight.clone() for name, weight in target.named_parameters()}
    script.sync_target(agent, target, tau)
    for name, new in agent.named_parameters():
        assert_close(target.get_parameter(name), (1 - tau) * before[name] + tau * new)
    assert_close(target.encoder.state_dict(), agent.encoder.state_dict())


def test_dueling_q_centres_the_advantages_before_the_mask():
    _, agent = new_agent(dueling_noisy_dqn, Masked)
    fix_output(agent.value.mu, [10.0])
    fix_output(agent.advantage.mu, [1.0, 5.0, 6.0])
    q = agent(obs_of(dueling_noisy_dqn, [[0]], mask=[[True, True, False]]))
    assert q[0, :2].tolist() == [7, 11] and q[0, 2] < -1e20


def test_noisy_layer_equals_the_factorised_weight_noise(monkeypatch):
    layer = dueling_noisy_dqn.NoisyLinear(4, 1, sigma0=0.5)  # sigma = 0.5 / sqrt(4)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: tensor([[1.0, -4.0, 9.0, 0.0, 4.0]]))
    x = tensor([[1.0, 1.0, 2.0, 5.0]])
    # Signed roots: inputs 1, -2, 3, 0 and output 2. Weights add 2 * (1 - 2 + 6), the bias adds 2.
    assert_close(layer(x, True) - layer(x, False), tensor([[0.25 * (10 + 2)]]))


@over(Q_LEARNERS)
def test_epsilon_falls_in_a_line(script):
    args = script.Args(total_timesteps=1000, exploration_fraction=0.5, start_e=1, end_e=0.2)
    values = [script.epsilon_at(step, args) for step in (0, 250, 500, 900)]
    assert values == pytest.approx([1, 0.6, 0.2, 0.2])
    assert script.epsilon_at(0, script.Args(exploration_fraction=0, end_e=0.2)) == 0.2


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


def test_each_return_is_compared_with_the_other_episodes_at_that_step():
    returns = tensor([[7.0, 1.0, 4.0], [6.0, 2.0, 99.0], [5.0, 99.0, 99.0]])
    real = returns != 99
    gain = reinforce.subtract_baseline(returns, real)[real]
    expected = tensor([7 - 2.5, 1 - 5.5, 4 - 4, 6 - 2, 2 - 6, 5 - 0])
    assert_close(gain, expected / expected.std(correction=0))


def two_arms(script, **flags):
    """An agent that picks its arms with chances of 1/4 and 3/4."""
    args, agent = new_agent(script, Toy, ent_coef=0.0, **flags)
    fix_output(agent.actor[-1], [0.0, math.log(3)])
    return args, agent


def test_the_policy_gradient_loss_weighs_each_log_probability():
    obs, action, advantage = obs_of(vpg, [[0]] * 2), tensor([[0], [1]]), tensor([3.0, -1.0])
    args, agent = two_arms(reinforce)
    losses = reinforce.update(agent, STILL, reinforce.Batch(obs, action, advantage), args, 0.0)
    assert losses["policy_loss"] == pytest.approx(-(3 * math.log(1 / 4) - math.log(3 / 4)) / 2)

    args, agent = two_arms(vpg)  # which standardises the advantages, to 1 and -1
    batch = vpg.Batch(obs, action, advantage, returns=advantage)
    losses = vpg.update(agent, STILL, STILL, batch, args, 0.0)
    assert losses["policy_loss"].item() == pytest.approx(math.log(3) / 2)
    assert losses["value_loss"] == (3**2 + 1**2) / 2


def ppo_batch(ratios, advantages):
    """Rows of the second of two_arms, whose chance has grown by these ratios."""
    rows, old = len(ratios), (0.75 / tensor(ratios)).log()
    action = torch.ones(rows, 1, dtype=torch.long)
    return ppo.Batch(obs_of(ppo, [[0]] * rows), action, old, tensor(advantages), torch.zeros(rows))


@pytest.mark.parametrize(
    ("ratio", "advantage", "clip_coef", "objective", "slope"),
    [
        (2.0, 1.0, 0.2, 1.2, 0),
        (0.5, 1.0, 0.2, 0.5, 0.5),
        (2.0, -1.0, 0.2, -2, -2),
        (0.5, -1.0, 0.2, -0.8, 0),
        (0.5, -1.0, 0.6, -0.5, -0.5),
    ],
)
def test_ppo_clips_only_gains(ratio, advantage, clip_coef, objective, slope):
    args, agent = two_arms(ppo, clip_coef=clip_coef)
    optimizer = SimpleNamespace(minimize=lambda loss, rate: loss.backward())
    losses, _ = ppo.learn(agent, optimizer, ppo_batch([ratio], [advantage]), args, 0.0)
    assert losses["policy_loss"].item() == pytest.approx(-objective)
    assert agent.actor[-1].bias.grad[1].item() == pytest.approx(-slope * (1 - 0.75))


def test_ppo_logs_the_kl_divergence_and_the_share_of_ratios_past_the_clip():
    args, agent = two_arms(ppo, num_minibatches=1)
    losses = ppo.update(agent, STILL, ppo_batch([2.0, 1.0], [1.0, -1.0]), args, 0.0)
    assert losses["approx_kl"].item() == pytest.approx((1 - math.log(2)) / 2)
    assert losses["clip_fraction"] == 0.5


@over(ACTOR_CRITICS)
@pytest.mark.parametrize(("returns", "share"), [([0.0, 4.0], 0.75), ([3.0, 3.0], 0)])
def test_explained_variance_is_the_share_of_the_returns_that_the_values_hold(
    script, returns, share
):
    _, agent = new_agent(script, partial(Bandit, Box(0, 8, (2,))))
    batch = SimpleNamespace(returns=tensor(returns), advantage=tensor([5.0, 7.0]))
    logged = script.diagnostics(agent, batch)
    assert logged["explained_variance"] == share
    assert logged["action_std"].item() == pytest.approx(math.exp(-0.5))


@over([*POLICY_GRADIENTS, "bc"])
def test_categorical_is_a_softmax_over_the_legal_actions_of_each_dimension(script):
    head, logits = script.Categorical((3, 2)), tensor([1.0, 3, 50, 7, 7]).log().expand(20_000, 5)
    legal = tensor([True, True, False, True, True]).expand(20_000, 5)
    action = head(logits, legal, explore=True)
    shares = [(column.bincount(minlength=3) / 20_000).tolist() for column in action.T]
    assert np.allclose(shares, [[0.25, 0.75, 0], [0.5, 0.5, 0]], atol=0.015)
    log_prob, entropy = head.score(logits, legal, action)
    assert_close(log_prob.exp(), 0.5 * torch.where(action[:, 0] == 1, 0.75, 0.25))
    expected = -0.25 * math.log(0.25) - 0.75 * math.log(0.75) + math.log(2)
    assert entropy.item() == pytest.approx(expected, rel=1e-4)


@over([*POLICY_GRADIENTS, "bc"])
def test_gaussian_matches_torch_summed_over_dimensions(script):
    box = Box(np.float32([0, -1, -np.inf]), np.float32([10, 1, np.inf]))
    head, output = new_agent(script, partial(Bandit, box))[1].head, torch.randn(5000, 3)
    radius = tensor([5.0, 1, 1])
    normal = torch.distributions.Normal(
        tensor([5.0, 0, 0]) + radius * output, radius * head.log_std.exp()
    )
    action = head(output, None, explore=True)
    log_prob, entropy = head.score(output, None, action)
    assert_close(log_prob, normal.log_prob(action).sum(1))
    assert_close(entropy, normal.entropy().sum(1).mean())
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
    flat = dqn.Adam(ours, dqn.Args(optimizer=name.lower(), max_grad_norm=0.5))
    reference = getattr(torch.optim, name)(theirs.parameters(), 0.01)
    for scale in (100, 0.01, 5, 0.1):
        flat.minimize(scale * ours(x).square().mean(), 0.01)
        reference.zero_grad()
        (scale * theirs(x).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    assert_close(ours.state_dict(), theirs.state_dict())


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
