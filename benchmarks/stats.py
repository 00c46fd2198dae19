"""Statistics over seeds, after Agarwal et al., 2021 (https://arxiv.org/abs/2108.13264)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

# With fewer seeds a 95% bootstrap interval misses the truth about a quarter of the time.
ENOUGH_SEEDS = 5


def iqm(values: Sequence[float] | np.ndarray, axis: int = -1) -> np.ndarray:
    """The interquartile mean: the mean without the lowest and the highest quarter."""
    return stats.trim_mean(values, 0.25, axis=axis)


def chance_better(
    a: Sequence[float] | np.ndarray, b: Sequence[float] | np.ndarray, axis: int = -1
) -> np.ndarray:
    """The probability that a run of a beats a run of b. A tie counts half."""
    gaps = (
        np.moveaxis(np.asarray(a), axis, -1)[..., None]
        - np.moveaxis(np.asarray(b), axis, -1)[..., None, :]
    )
    return (np.sign(gaps).mean(axis=(-1, -2)) + 1) / 2


def interval(statistic: Callable, *samples: Sequence[float] | np.ndarray) -> list | None:
    """The 95% percentile bootstrap interval over the last axis, or None from a single seed."""
    arrays = [np.asarray(sample, float) for sample in samples]
    if min(array.shape[-1] for array in arrays) < 2:
        return None
    # The default method, BCa, gives NaN when all seeds tie.
    result = stats.bootstrap(
        arrays, statistic, n_resamples=2000, method="percentile", axis=-1, batch=200, rng=0
    )
    return [np.asarray(end).tolist() for end in result.confidence_interval]


def verdict(a: Sequence[float], b: Sequence[float]) -> str:
    """Whether a is better than b, by a permutation test of the ranks at the 5% level."""
    if min(len(a), len(b)) < ENOUGH_SEEDS:
        return "too few seeds to tell"
    method = stats.PermutationMethod(n_resamples=2000, rng=0)
    if stats.mannwhitneyu(a, b, method=method).pvalue >= 0.05:
        return "no clear difference"
    return "better" if chance_better(a, b) > 0.5 else "worse"


def median_or_none(values: Sequence[float | None]) -> float | None:
    """The median, where None stands for never. It is None unless most values are known."""
    median = np.median([np.inf if value is None else value for value in values] or [np.inf])
    return float(median) if np.isfinite(median) else None
