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


def pooled_iqm(*envs: Sequence[float] | np.ndarray, axis: int = -1) -> np.ndarray:
    """The interquartile mean of the scores of all envs. Given to interval, each env is a stratum.

    Envs weigh the same even if some lost runs, so that failing on a hard env raises no score.
    """
    arrays = [np.moveaxis(np.asarray(env, float), axis, -1) for env in envs]
    scores = np.concatenate(arrays, axis=-1)
    counts = np.array([array.shape[-1] for array in arrays])
    order = scores.argsort(axis=-1)
    weights = np.repeat(1 / (counts * len(counts)), counts)[order]
    cut = counts.sum() // 4 / counts.sum()  # whole runs, as in iqm
    reached = weights.cumsum(axis=-1)
    kept = reached.clip(cut, 1 - cut) - (reached - weights).clip(cut, 1 - cut)
    return np.average(np.take_along_axis(scores, order, axis=-1), axis=-1, weights=kept)


def pooled_verdict(a: Sequence[Sequence[float]], b: Sequence[Sequence[float]]) -> str:
    """Like verdict, from a list of runs per env. Runs change places only within their env."""
    if min(map(len, [*a, *b])) < ENOUGH_SEEDS:
        return "too few seeds to tell"
    rng = np.random.default_rng(0)
    leads = np.zeros(10_000)  # of a over b: the first is the true one, and the others are by chance
    for ours, theirs in zip(a, b, strict=True):
        ranks = np.tile(stats.rankdata([*ours, *theirs]), (len(leads), 1))
        ranks[1:] = rng.permuted(ranks[1:], axis=1)
        leads += (ranks[:, : len(ours)].mean(axis=1) - ranks[0].mean()) / len(theirs)
    if np.mean(abs(leads) >= abs(leads[0]) - 1e-9) >= 0.05:
        return "no clear difference"
    return "better" if leads[0] > 0 else "worse"


def median_or_none(values: Sequence[float | None]) -> float | None:
    """The median, where None stands for never. It is None unless most values are known."""
    median = np.median([np.inf if value is None else value for value in values] or [np.inf])
    return float(median) if np.isfinite(median) else None
