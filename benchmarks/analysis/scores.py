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
    zero, reference = random["return"], candidates.get(source)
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


def scales_of(rows: list[Json], returns: Returns, plan: Json) -> list[Json]:
    """A scale for each env. Only those on which every scored entry ran count."""
    scales = []
    for env_id, threshold in plan["thresholds"].items():
        means = [row["iqm"] for row in rows if row["env_id"] == env_id and row["iqm"] is not None]
        candidates = {
            "the given reference": plan.get("references", {}).get(env_id),
            "the reward threshold": threshold,
            "the best entry's return": max(means, default=None),
        }
        scale = scale_of(env_id, plan.get("random", {}).get(env_id, UNMEASURED), candidates)
        if absent := [entry for entry, runs in returns[env_id].items() if not runs]:
            scale["left_out"] = f"no run of {' or '.join(absent)} finished"
        scales.append(scale)
    return scales


def scores_by_env(returns: Returns, scales: list[Json]) -> dict[str, dict[str, list[float]]]:
    """Each run's score. One that failed gets the lowest on its env, and never more than 0."""
    scores = {}
    for scale in scales:
        if not scale["left_out"]:
            env = {x: scores_of(runs, scale) for x, runs in returns[scale["env_id"]].items()}
            lowest = min([0, *(x for runs in env.values() for x in runs if math.isfinite(x))])
            scores[scale["env_id"]] = {x: runs.clip(lowest).tolist() for x, runs in env.items()}
    return scores


def overall_row(entry: str, rows: list[Json], scores: Returns) -> Json:
    own = {env_id: env[entry] for env_id, env in scores.items() if entry in env}
    counted = [row for row in rows if row["entry"] == entry and row["env_id"] in own]
    return {
        "entry": entry,
        "iqm": float(iqm(*own.values())) if own else None,
        "interval": interval(*own.values()) if own else None,
        "runs": sum(row["seeds"] for row in counted),
        "runs_planned": sum(row["seeds_planned"] for row in counted),
        "scores": own,
    }
