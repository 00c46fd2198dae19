"""Finds the rows that a run of bc.py held out, for a checkpoint of format 1.

Such a checkpoint has only a checksum of its actions and training rows. So each release's rule for
the split is tried on the demonstrations, until one gives that checksum.
"""

import math
import zlib
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import torch

from .cli import UsageError
from .files import Json
from .script import import_script


def with_split(checkpoint: Json, folder: Path, moved: Sequence[Path]) -> Json:
    """Complete a converted checkpoint. Its demonstrations may now be among the moved ones."""
    saved = checkpoint["args"]["demos"]
    nearby = [above / saved for above in (folder.resolve(), *folder.resolve().parents)]
    sources = [saved, *(str(path) for path in nearby if path.exists())]  # it may be relative
    given = [str(path.resolve() if path.exists() else path) for path in moved]
    for source in dict.fromkeys([*sources, *given]):
        try:
            found = completed(checkpoint, source)
        except ValueError as error:
            cause = str(error).removeprefix("--demos ")
        else:
            found["args"]["demos"] = saved if source in sources else source
            return found
    remedy = "name them with python -m benchmarks.migrate --demos"
    raise UsageError(f"it needs the run's demonstrations ({cause}): {remedy}")


def completed(checkpoint: Json, source: str) -> Json:
    flags, state, spaces = dict(checkpoint["args"]), checkpoint["state"], checkpoint["spaces"]
    bc = import_script("bc")
    args = bc.Args(demos=source, clip_actions=flags.get("clip_actions", False))
    demos = bc.load_demos(args, bc.Spaces(spaces))
    actions = demos.actions
    if not (spaces["action"]["sizes"] or args.clip_actions):
        # An action that rounding had put just beyond its bound was not clipped then.
        unbounded = [[end] * actions.shape[1] for end in (-math.inf, math.inf)]
        actions = bc.load_demos(args, bc.Spaces(spaces | {"action_bounds": unbounded})).actions

    unmarked = np.arange(len(actions))  # each row counted as an episode
    for episode, longest in product([demos.episode, unmarked], [2, math.inf]):
        held = held_out(episode, flags["validation_fraction"], flags["seed"], longest)
        training = np.flatnonzero(~held)
        if zlib.crc32(training.tobytes() + actions.tobytes()) == state["checksum"]:
            updates = math.ceil(len(training) / flags["batch_size"])  # in an epoch
            flags["epochs"] = flags["epochs"] or min(max(10, 4000 // updates), 300)
            validation = torch.from_numpy(np.flatnonzero(held))
            state = state | {"checksum": demos.checksum(), "validation": validation}
            return checkpoint | {"args": flags, "state": state}
    raise ValueError(f"{source} holds other data")


def held_out(episode: np.ndarray, fraction: float, seed: int, longest: float) -> np.ndarray:
    """For each row, whether it was held out. Version 0.1.0 took episodes of any length."""
    rows, sizes = np.arange(len(episode)), np.bincount(episode)
    wanted = min(math.ceil(fraction * len(rows)), len(rows) - 1)
    short = sizes <= min(len(rows) / 2, longest * np.median(sizes[episode]))
    order = np.random.default_rng(seed).permutation(np.flatnonzero(short))[: len(sizes) - 1]
    chosen = order[sizes[order].cumsum() - sizes[order] < wanted]
    enough = sizes[chosen].sum() > wanted / longest
    return np.isin(episode, chosen) if enough else rows >= len(rows) - wanted
