"""Finds an env's masks of legal actions, and reads them by the scripts' rules."""

import math
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np

from ..base.cli import require
from ..base.files import Json
from .envs import parts

MASK_KEYS = {"action_mask", "action_masks"}
Legal = list[np.ndarray]  # bools for each dimension of an action, or one array over combinations


def choices(space: Any) -> list[int]:
    """How many values each entry of a discrete space has. Other spaces have no entry."""
    if isinstance(space, gym.spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [2] * math.prod(space.shape) if isinstance(space, gym.spaces.MultiBinary) else []


def split(entries: np.ndarray, sizes: Any) -> Legal:
    """The dimensions' masks, which lay side by side."""
    return np.split(entries, np.cumsum(sizes)[:-1])


def combined(legal: Legal) -> np.ndarray:
    """The mask with an entry for each combination of the dimensions, in row-major order."""
    return reduce(np.logical_and.outer, legal).ravel()


def fits_both_forms(sizes: Any) -> bool:
    return len(sizes) > 1 and sum(sizes) == math.prod(sizes)


def mask_of(env: gym.Env, info: Json) -> Any:
    """The mask that the env gives beside its observation, or None."""
    mask = info.get("action_mask", info.get("action_masks"))
    method = env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks")
    if mask is not None or not callable(method):
        return mask
    entries, sizes = np.concatenate(list(method()), axis=None), choices(env.action_space)
    side_by_side = len(sizes) > 1 and len(entries) == sum(sizes)
    return tuple(split(entries, sizes)) if side_by_side else entries


def masks_in(obs: Any) -> list[Any]:
    return [part for path, part in parts(obs) if MASK_KEYS & set(path)]


class Actions:
    """An action space, in which masks can be read and legal actions drawn."""

    def __init__(self, space: Any, joint: bool) -> None:
        self.space, self.sizes = space, choices(space)
        self.starts = np.ravel(getattr(space, "start", 0))
        self.joint = joint  # whether a flat mask that fits both forms is over combinations

    def read(self, mask: Any) -> Legal:
        """One mask, in any form. A tuple means the dimensions' masks, as it does to the scripts."""
        sizes, listed = self.sizes, isinstance(mask, tuple | list)
        entries = np.concatenate(mask, axis=None) if listed else np.ravel(mask)
        require((entries >= 0).all(), "a mask must hold 1 for a legal action, and 0 for any other")
        fits = sizes and len(entries) in (sum(sizes), math.prod(sizes))
        require(fits, f"a mask of {len(entries)} entries does not fit the actions {sizes}")
        ambiguous = fits_both_forms(sizes) and not isinstance(mask, tuple)
        mend = "give a tuple with a mask for each dimension, or else --joint-actions"
        require(self.joint or not ambiguous, f"a flat mask can be read in two ways: {mend}")
        apart = len(entries) == sum(sizes) and not ambiguous
        return split(entries != 0, sizes) if apart else [entries != 0]

    def legal(self, obs: Any, mask: Any) -> Legal:
        """What the mask and those in the observation all allow. With no mask it is empty."""
        masks = [self.read(x) for x in (mask, *masks_in(obs)) if x is not None]
        if len({len(legal) for legal in masks}) > 1:
            masks = [[combined(legal)] for legal in masks]
        legal = [np.all(same_part, axis=0) for same_part in zip(*masks, strict=True)]
        require(all(part.any() for part in legal), "action_mask allows no action in a live state")
        return legal

    def allows(self, legal: Legal, action: Any) -> bool:
        index: Any = np.ravel(action) - self.starts
        if len(legal) == 1:
            index = [np.ravel_multi_index(index, self.sizes)]
        return all(part[i] for part, i in zip(legal, index, strict=False))

    def draw(self, legal: Legal) -> Any:
        """One of the legal actions, each as likely as any other, by the space's own generator."""
        if not legal:
            return self.space.sample()
        index: Any = [self.space.np_random.choice(np.flatnonzero(part)) for part in legal]
        if len(legal) == 1:
            index = np.unravel_index(index[0], self.sizes)
        return (self.starts + index).astype(self.space.dtype).reshape(self.space.shape)[()]
