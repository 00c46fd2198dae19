"""The harness's statistics: on numbers whose answers are known, and in seeded simulations."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import trim_mean, ttest_ind

from benchmarks.analysis import stats
from benchmarks.analysis.verdicts import UNCLEAR, judge

# Returns as runs give them: spread evenly, with a long tail, at a ceiling, or solved or not.
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "capped": lambda rng, size: rng.normal(size=size).clip(max=0.3),
    "two peaks": lambda rng, size: rng.integers(2, size=size) + rng.normal(0, 0.03, size),
}


def verdicts(*envs):
    """Those of a report on these tables of entries by seeds: on each env, and then over all."""
    returns = {env: dict(enumerate(map(list, table))) for env, table in enumerate(envs)}
    tables = [{env: returns[env]} for env in returns] + [returns] * (len(envs) > 1)
    return [pair["verdict"] for pairs in judge(tables) for pair in pairs]


def test_the_formulas():
    a, b = np.random.default_rng(0).normal(size=(2, 11))
    assert stats.iqm(a) == pytest.approx(trim_mean(a, 0.25))
    assert stats.iqm(a, b) == pytest.approx(trim_mean([*a, *b], 0.25))
    assert stats.iqm([1] * 7, [0]) == pytest.approx(0.5)  # envs weigh alike, and not runs
    assert stats.interval([500] * 5) == [500, 500] and stats.interval([500]) is None
    welch = ttest_ind(a, b[:6], equal_var=False)
    assert stats.welch([[a, b[:6]]])[1][0, 1] == pytest.approx(welch.pvalue)
    assert stats.holm([0.03, 0.001, 0.04, 0.015]).tolist() == [False, True, False, True]
    assert stats.chance_better([1, 3], [1, 2]) == (0.5 + 0 + 1 + 1) / 4
    assert stats.median_or_none([10, None, 30]) == 30
    assert stats.median_or_none([10, None, None]) is None


def test_verdicts():
    low, high = [1, 2, 3, 4, 5], [6, 7, 8, 9, 10]
    assert verdicts([high, low]) + verdicts([low, high]) == ["better", "worse"]
    assert verdicts([[2] * 5, [1] * 5]) == verdicts([low, [-np.inf] * 5]) == ["better"]
    assert verdicts([low, [2, 3, 4, 5, 6]]) == verdicts([[5] * 5] * 2) == [UNCLEAR]
    assert verdicts([high[:3], low]) == ["too few seeds to tell"]
    far_apart = [np.add([np.add(low, 1.5), low], 100 * env) for env in range(4)]
    assert verdicts(*far_apart) == [UNCLEAR] * 4 + ["better"]
    three_solve = [[500] * 5] * 3 + list(np.random.default_rng(0).normal(20, 2, (4, 5)))
    assert verdicts(three_solve, three_solve).count("better") == 3 * 3 * 4


@pytest.mark.parametrize(
    ("shape", "envs"),  # each env's centre and spread
    [
        *((shape, {0: 1}) for shape in SHAPES),
        ("two peaks", {0: 1, 0.5: 1, 1: 1, 1.5: 1}),
        ("normal", {0: 1, 2: 1, 40: 1}),
        ("normal", {-9: 0, 0: 1, 8: 0, 9: 0}),
    ],
)
@pytest.mark.slow
def test_the_interval_covers_the_truth_at_five_seeds(shape, envs):
    draw = partial(SHAPES[shape], np.random.default_rng(0))
    truth = stats.iqm(*(x + spread * draw(100_000) for x, spread in envs.items()))
    tables = [x + spread * draw((1000, 5)) for x, spread in envs.items()]
    low, high = np.array(stats.interval(*tables))
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "envs", "entries"),
    [*((x, 1, 7) for x in SHAPES), ("normal", 1, 2), ("two peaks", 3, 7)],
)
def test_at_most_one_report_in_20_on_equal_entries_gives_any_verdict(shape, envs, entries):
    tables = SHAPES[shape](np.random.default_rng(0), (1000 // envs, envs, entries, 5))
    assert np.mean([set(verdicts(*table)) != {UNCLEAR} for table in tables]) <= 0.05


def test_a_clearly_better_entry_among_seven_gets_its_verdicts_at_five_seeds():
    tables = np.random.default_rng(0).normal(size=(60, 7, 5))
    tables[:, 0] += 6
    found = [verdicts(table) for table in tables]
    assert np.mean([x[:6] == ["better"] * 6 for x in found]) >= 0.95
    assert np.mean([set(x[6:]) != {UNCLEAR} for x in found]) <= 0.05
