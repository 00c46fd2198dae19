"""REINFORCE's baseline leaves each episode's own return out, so it adds no bias."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import reinforce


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
