"""Says of each two entries whether one is better, on each env and over all of them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

import numpy as np

from ..base.files import Json
from . import stats

Returns = Mapping[str, Mapping[str, Sequence[float]]]  # by env, then by entry; -inf for a failure
TOO_FEW = "too few seeds to tell"
UNEQUAL = "unequal envs"
UNCLEAR = "no clear difference"


def pairs_on(returns: Returns, alike: Callable[[str, str, str], bool]) -> list[Json]:
    """Each two entries that ran on all of these envs. Those that can be tested get a p-value."""
    envs = list(returns.values())
    entries = [x for x in next(iter(envs), ()) if all(env.get(x) for env in envs)]
    tested = [x for x in entries if all(len(env[x]) >= stats.ENOUGH_SEEDS for env in envs)]
    place = {entry: index for index, entry in enumerate(tested)}
    if tested:
        lead, p_value = stats.welch([stats.standardized([env[x] for x in tested]) for env in envs])
    pairs = []
    for a, b in combinations(entries, 2):
        chance = sum(stats.chance_better(env[a], env[b]) for env in envs) / len(envs)
        pair: Json = {"entry": a, "other": b, "probability": chance, "verdict": UNCLEAR}
        if not all(alike(env_id, a, b) for env_id in returns):
            pair["verdict"] = UNEQUAL
        elif a not in place or b not in place:
            pair["verdict"] = TOO_FEW
        else:  # a lead counts only if most pairs of runs agree with it
            agreed = lead[place[a], place[b]] * (chance - 0.5) > 1e-12
            pair["p"] = p_value[place[a], place[b]] if agreed else 1.0
        pairs.append(pair)
    return pairs


def judge(
    tables: Sequence[Returns], alike: Callable[[str, str, str], bool] = lambda *_: True
) -> list[list[Json]]:
    """The pairs of each table, of which one with several envs is judged over all of them.

    No pair gets a verdict unless the entries differ at all, and then only if its own test stands
    among all the tests that are made. alike says whether two entries met an env in the same form.
    """
    pairs = [pairs_on(table, alike) for table in tables]
    tested = [pair for table in pairs for pair in table if "p" in pair]
    stands = stats.holm([pair.pop("p") for pair in tested])
    envs = {env_id: env for table in tables for env_id, env in table.items()}
    samples = [{entry: runs for entry, runs in env.items() if runs} for env in envs.values()]
    if stands.any() and stats.entries_differ(list(filter(None, samples))):
        for index in np.flatnonzero(stands):
            tested[index]["verdict"] = "better" if tested[index]["probability"] > 0.5 else "worse"
    return pairs
