"""Puts returns on one scale, from random play at 0 to a reference at 1, and sums up over envs."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ..base.cli import UsageError, require
from ..base.files import Json
from .stats import chance_better, interval, pooled_iqm, pooled_verdict

UNMEASURED = {"return": None, "reason": "random play is not measured; run compare again to add it"}


def parse_references(words: Sequence[str], env_ids: Sequence[str]) -> dict[str, float]:
    references = {}
    for word in words:
        env_id, _, number = word.rpartition("=")
        try:
            references[env_id] = float(number)
        except ValueError as error:
            raise UsageError(f"--references takes ENV=RETURN, not {word}") from error
        require(env_id in env_ids, f"--references {word} does not name one of --env-ids")
        require(math.isfinite(references[env_id]), f"--references {word} is not finite")
    return references


def scale_of(env_id: str, random: Json, candidates: dict[str, float | None]) -> Json:
    """An env's scale. Its reference is the first known candidate; each is named by its source."""
    source = next((name for name, value in candidates.items() if value is not None), "")
    zero = random["return"]
    reference = candidates.get(source)
    if zero is None:
        left_out = random["reason"]
    elif reference is None:
        left_out = "it has no reference"
    elif reference <= zero or math.isclose(reference, zero):
        left_out = f"{source}, {reference:g}, is no better than random play, {zero:g}"
    else:
        left_out = ""
    scale = {"env_id": env_id, "random": zero, "reference": reference}
    return scale | {"source": source, "left_out": left_out}


def scores_of(returns: Sequence[float], scale: Json) -> np.ndarray:
    return (np.array(returns) - scale["random"]) / (scale["reference"] - scale["random"])


def returns_of(row: Json) -> list[float]:
    return [run["return"] for run in row["runs"] if "return" in run]


def scales_of(rows: list[Json], plan: Json) -> list[Json]:
    # An entry that finished nothing anywhere would otherwise take every env from the others.
    ran = {row["entry"] for row in rows if row["seeds"]}
    scales = []
    for env_id, threshold in plan["thresholds"].items():
        here = [row for row in rows if row["env_id"] == env_id]
        best = max((row["iqm"] for row in here if row["seeds"]), default=None)
        candidates = {
            "the given reference": plan.get("references", {}).get(env_id),
            "the reward threshold": threshold,
            "the best entry's return": best,
        }
        scale = scale_of(env_id, plan.get("random", {}).get(env_id, UNMEASURED), candidates)
        if absent := ran - {row["entry"] for row in here if row["seeds"]}:
            scale["left_out"] = f"no run of {' or '.join(sorted(absent))} finished"
        scales.append(scale)
    return scales


def overall_row(entry: str, rows: list[Json], scales: list[Json]) -> Json:
    own = {row["env_id"]: row for row in rows if row["entry"] == entry and row["seeds"]}
    scores = {
        scale["env_id"]: scores_of(returns_of(own[scale["env_id"]]), scale).tolist()
        for scale in scales
        if scale["env_id"] in own and not scale["left_out"]
    }
    return {
        "entry": entry,
        "iqm": float(pooled_iqm(*scores.values())) if scores else None,
        "interval": interval(pooled_iqm, *scores.values()) if scores else None,
        "runs": sum(map(len, scores.values())),
        "runs_planned": sum(own[env_id]["seeds_planned"] for env_id in scores),
        "scores": scores,
    }


def overall_pair(first: Json, second: Json) -> Json:
    a = list(first["scores"].values())
    b = list(second["scores"].values())
    return {
        "entry": first["entry"],
        "other": second["entry"],
        "probability": float(np.mean(list(map(chance_better, a, b)))),
        "verdict": pooled_verdict(a, b),
    }


def aggregate(rows: list[Json], plan: Json) -> Json:
    """The keys that summary.json has with two envs or more."""
    scales = scales_of(rows, plan)
    entries = dict.fromkeys(row["entry"] for row in rows)
    overall = [overall_row(entry, rows, scales) for entry in entries]
    scored = [row for row in overall if row["scores"]]
    pairs = [overall_pair(*pair) for pair in combinations(scored, 2)]
    return {"aggregate": overall, "aggregate_pairs": pairs, "scales": scales}
