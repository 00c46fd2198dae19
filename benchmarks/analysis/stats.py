"""Statistics over seeds, on plain arrays. A run that failed has the return -inf, and ranks last.

The interquartile mean and its stratified bootstrap are from Agarwal et al., 2021
(https://arxiv.org/abs/2108.13264).
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

Values = Sequence[float] | np.ndarray
LEVEL = 0.05  # the share of reports on equal entries that may give any verdict
ENOUGH_SEEDS = 5
REDRAWS = 1000
SHUFFLES = 2000


def trimmed_mean(envs: Sequence[np.ndarray], cut: float) -> np.ndarray:
    """The mean without this share at each end, where each env weighs the same."""
    values = np.concatenate(envs, axis=-1)
    counts = np.array([env.shape[-1] for env in envs])
    weights = np.repeat(1 / (counts * len(counts)), counts)[values.argsort()]
    reached = weights.cumsum(axis=-1)
    kept = reached.clip(cut, 1 - cut) - (reached - weights).clip(cut, 1 - cut)
    return np.average(np.sort(values), axis=-1, weights=kept)


def iqm(*envs: Values) -> np.ndarray:
    """The interquartile mean over the last axis: the mean without the lowest and highest quarter.

    Several envs weigh the same even if some lack runs, so that losing a hard env's raises no score.
    """
    arrays = [np.asarray(env, float) for env in envs]
    values = np.concatenate(arrays, axis=-1)
    runs = values.shape[-1]
    if len({array.shape[-1] for array in arrays}) > 1:
        return trimmed_mean(arrays, runs // 4 / runs)
    return np.sort(values)[..., runs // 4 : runs - runs // 4].mean(axis=-1)


def envs_that_vary(envs: Sequence[np.ndarray]) -> np.ndarray:
    """How many envs the error of their iqm comes from, by Satterthwaite's rule.

    One on which all seeds tie adds none, and neither does one that lies outside the middle half.
    """
    quartiles = np.quantile(np.concatenate(envs, axis=-1), [0.25, 0.75], axis=-1, keepdims=True)
    variances = np.array([env.clip(*quartiles).var(axis=-1) for env in envs])
    count = variances.sum(axis=0) ** 2 / ((variances**2).sum(axis=0) + 1e-30)
    return count.clip(1, max(1, len(envs) / 2))  # few seeds make it rough, so keep it low


def interval(*envs: Values) -> list | None:
    """The 95% interval of iqm(*envs). None from one seed, or if failed runs leave it open below.

    A percentile bootstrap is too narrow with few seeds. So its ends move out as those of a normal
    interval do when it becomes Student's.
    """
    arrays = [np.asarray(env, float) for env in envs]
    seeds = min(array.shape[-1] for array in arrays)
    if seeds < 2:
        return None
    rng = np.random.default_rng(0)
    redrawn = [x[..., rng.integers(x.shape[-1], size=(REDRAWS, x.shape[-1]))] for x in arrays]
    ends = np.quantile(iqm(*redrawn), [0.025, 0.975], axis=-1, method="nearest")
    if not np.isfinite(ends).all():
        return None
    freedom = (seeds - 1) * envs_that_vary(arrays)
    widening = special.stdtrit(freedom, 0.975) / special.ndtri(0.975) * (seeds / (seeds - 1)) ** 0.5
    centre = iqm(*arrays)
    ends = centre + widening * (ends - centre)
    # iqm drops whole runs, so it weighs the envs otherwise than exact quarters would. No redraw
    # shows that error, so the interval is stretched by it.
    if len(arrays) > 1:
        shift = trimmed_mean(arrays, 0.25) - centre
        ends += np.sort([shift, 0 * shift], axis=0)
    return ends.tolist()


def median_or_none(values: Sequence[float | None]) -> float | None:
    """The median, where None stands for never. It is None unless most values are known."""
    median = np.median([np.inf if value is None else value for value in values] or [np.inf])
    return float(median) if np.isfinite(median) else None


def chance_better(a: Values, b: Values) -> float:
    """The probability that a run of a beats a run of b. A tie counts half."""
    return float(np.greater.outer(a, b).mean() + np.equal.outer(a, b).mean() / 2)


def standardized(entries: Sequence[Values]) -> list[np.ndarray]:
    """The entries' returns on an env, in units of their spread, with failed runs far below all."""
    values = np.concatenate(entries, dtype=float)
    finished = values[np.isfinite(values)]
    low, high = (finished.min(), finished.max()) if finished.size else (0, 0)
    values = np.maximum(values, low - (high - low or abs(low) + 1))
    values = (values - values.mean()) / (values.std() or 1)
    return np.split(values, np.cumsum([len(entry) for entry in entries])[:-1])


def entries_differ(envs: Sequence[Mapping[str, Values]]) -> bool:
    """Whether any entry differs from any other, given their returns on each env.

    It is an analysis of variance that shuffles the runs among the entries of each env, so it holds
    its level whatever the returns' distribution. It looks for differences within the envs, and for
    leads that add up over them, and goes by whichever is the rarer among the shuffles.
    """
    rng = np.random.default_rng(0)
    within = np.zeros(SHUFFLES)
    leads: dict[str, np.ndarray] = {}
    for env in envs:
        sizes = np.array([len(runs) for runs in env.values()])
        values = np.concatenate(standardized(list(env.values())))
        shuffles = rng.permuted(np.tile(values, (SHUFFLES, 1)), axis=1)
        shuffles[0] = values
        sums = np.add.reduceat(shuffles, sizes.cumsum() - sizes, axis=1) / np.sqrt(sizes)
        explained = (sums**2).sum(axis=1) / sizes.sum()
        within -= sizes.sum() * np.log(1 + 1e-6 - explained)  # the likelihood ratio
        for entry, column in zip(env, sums.T, strict=True):
            leads[entry] = leads.get(entry, 0) + column
    across = np.square(list(leads.values())).sum(axis=0)
    ranks = [np.searchsorted(np.sort(x), x - 1e-6) for x in (within, across)]
    evidence = np.maximum(*ranks)
    p_value = np.mean(evidence >= evidence[0])
    return bool(p_value < 0.8 * LEVEL)  # with room for the chance in the shuffles themselves


def welch(envs: Sequence[Sequence[np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """For each two entries, the first's lead summed over the envs, and its two-sided p-value."""
    means = np.array([[entry.mean() for entry in entries] for entries in envs]).sum(axis=0)
    sizes = np.array([[len(entry) for entry in entries] for entries in envs])
    errors = np.array([[entry.var(ddof=1) for entry in entries] for entries in envs]) / sizes
    errors += 1e-18  # all seeds may tie
    variance = np.add.outer(errors.sum(axis=0), errors.sum(axis=0))
    doubt = (errors**2 / (sizes - 1)).sum(axis=0)
    freedom = variance**2 / np.add.outer(doubt, doubt)
    lead = np.subtract.outer(means, means)
    return lead, 2 * special.stdtr(freedom, -abs(lead) / np.sqrt(variance))


def holm(p_values: Values) -> np.ndarray:
    """Which p-values stand when all are tested at once, by Holm's rule."""
    order = np.argsort(p_values)
    passes = np.asarray(p_values)[order] * np.arange(len(order), 0, -1) < LEVEL
    return np.logical_and.accumulate(passes)[order.argsort()]
