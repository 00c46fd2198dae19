"""Puts returns on one scale, from random play at 0 to a reference at 1, and sums up over envs."""

import math
from collections.abc import Sequence

import numpy as np

from ..base.files import Json
from .stats import interval, iqm
from .verdicts import Returns

UNMEASURED = {"return": None, "reason": "random play is not measured; run compare again to add it"}


def scale_of(env_id: str, random: Json, candidates: dict[str, float | None]) -> Json:
    """An env's scale. Its reference is the first known candidate; each is named by its source."""
    source = next((name for name, value in candidates.items() if value is not None), "")
    zero, reference, left_out = random["return"], candidates.get(source), ""
    if zero is None:
        left_out = random["reason"]
    elif reference is None:
        left_out = "it has no reference"
    elif reference <= zero or math.isclose(reference, zero):
        left_out = f"{source}, {reference:g}, is no better than random play, {zero:g}"
    scale = {"env_id": env_id, "random": zero, "reference": reference}
    return scale | {"source": source, "left_out": left_out}


def scores_of(returns: Sequence[float], scale: Json) -> np.ndarray:
    return (np.array(returns) - scale["random"]) / (scale["reference"] - scale["random"])


def over_envs(rows: list[Json], returns: Returns, plan: Json) -> Json:
    """A summary's scales and its aggregate. Only the envs on which every entry ran count."""
    scales = []
    scores: dict[str, Json] = {row["entry"]: {} for row in rows}
    for env_id, env in returns.items():
        means = [row["iqm"] for row in rows if row["env_id"] == env_id and row["iqm"] is not None]
        candidates = {
            "the given reference": plan.get("references", {}).get(env_id),
            "the reward threshold": plan["thresholds"][env_id],
            "the best entry's return": max(means, default=None),
        }
        scale = scale_of(env_id, plan.get("random", {}).get(env_id, UNMEASURED), candidates)
        scales.append(scale)
        if absent := [entry for entry, runs in env.items() if not runs]:
            scale["left_out"] = f"no run of {' or '.join(absent)} finished"
        if not scale["left_out"]:  # a failed run gets the lowest score, and never more than 0
            lowest = min([scale["random"], *(x for y in env.values() for x in y if x > -math.inf)])
            for entry, runs in env.items():
                scores[entry][env_id] = scores_of([max(x, lowest) for x in runs], scale).tolist()
    overall = [overall_row(entry, own, rows) for entry, own in scores.items()]
    return {"aggregate": overall, "scales": scales}


def overall_row(entry: str, scores: Json, rows: list[Json]) -> Json:
    counted = [row for row in rows if row["entry"] == entry and row["env_id"] in scores]
    return {
        "entry": entry,
        "iqm": float(iqm(*scores.values())) if scores else None,
        "interval": interval(*scores.values()) if scores else None,
        "runs": sum(row["seeds"] for row in counted),
        "runs_planned": sum(row["seeds_planned"] for row in counted),
        "scores": scores,
    }
