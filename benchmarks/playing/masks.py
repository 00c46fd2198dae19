"""Finds an env's masks of legal actions, and reads them by the scripts' rules."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np

from ..base.cli import UsageError
from ..base.files import Json

MASK_KEYS = ("action_mask", "action_masks")
Legal = list[np.ndarray]  # bools for each dimension of an action, or one array over combinations


class MaskError(UsageError):
    """A mask that cannot be obeyed."""


def choices(space: Any) -> tuple[list[int], np.ndarray]:
    """How many values each entry of a discrete space has, and its first. Others have no entry."""
    if isinstance(space, gym.spaces.Discrete):
        return [int(space.n)], np.ravel(space.start)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.nvec.ravel().tolist(), space.start.ravel()
    count = math.prod(space.shape) if isinstance(space, gym.spaces.MultiBinary) else 0
    return [2] * count, np.zeros(count, int)


def split(entries: np.ndarray, sizes: Sequence[int]) -> Legal:
    """The dimensions' masks, which lay side by side."""
    return np.split(entries, np.cumsum(sizes)[:-1])


def combined(legal: Legal) -> np.ndarray:
    """The mask with an entry for each combination of the dimensions, in row-major order."""
    return reduce(np.logical_and.outer, legal).ravel()


def fits_both_forms(sizes: Sequence[int]) -> bool:
    return len(sizes) > 1 and sum(sizes) == math.prod(sizes)


def mask_finder(env: gym.Env) -> Callable[[Json], Any]:
    """A function from an info to the mask that the env gives beside its observation, or None."""
    sizes, _ = choices(env.action_space)
    method = env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks")

    def find(info: Json) -> Any:
        mask = info.get("action_mask", info.get("action_masks"))
        if mask is not None or not callable(method):
            return mask
        entries = np.concatenate(list(method()), axis=None)
        side_by_side = len(sizes) > 1 and len(entries) == sum(sizes)
        return tuple(split(entries, sizes)) if side_by_side else entries

    return find


def masks_in(obs: Any) -> Iterator[Any]:
    """The masks that are parts of an observation."""
    if isinstance(obs, Mapping):
        for key, part in obs.items():
            yield from [part] if key in MASK_KEYS else masks_in(part)
    elif isinstance(obs, tuple):
        for part in obs:
            yield from masks_in(part)


class Actions:
    """An action space, in which masks can be read and legal actions drawn."""

    def __init__(self, space: gym.Space, joint: bool = False) -> None:
        self.space = space
        self.joint = joint  # whether a flat mask that fits both forms is over combinations
        self.sizes, self.starts = choices(space)

    def read(self, mask: Any) -> Legal:
        """One mask, in any form. A tuple means the dimensions' masks, as it does to the scripts."""
        sizes = self.sizes
        listed = isinstance(mask, tuple | list)
        entries = np.concatenate(mask, axis=None) if listed else np.ravel(mask)
        if (entries < 0).any():
            raise MaskError("a mask must hold 1 for a legal action, and 0 for any other")
        if not sizes or len(entries) not in (sum(sizes), math.prod(sizes)):
            raise MaskError(f"a mask of {len(entries)} entries does not fit {self.space}")
        if fits_both_forms(sizes) and not isinstance(mask, tuple):
            if not self.joint:
                mend = "give a tuple with a mask for each dimension, or else --joint-actions"
                raise MaskError(f"a flat mask can be read in two ways for {self.space}: {mend}")
            return [entries != 0]
        return split(entries != 0, sizes) if len(entries) == sum(sizes) else [entries != 0]

    def legal(self, obs: Any, mask: Any) -> Legal:
        """What the mask and those in the observation all allow. With no mask it is empty."""
        masks = [self.read(x) for x in (mask, *masks_in(obs)) if x is not None]
        if len({len(legal) for legal in masks}) > 1:
            masks = [[combined(legal)] for legal in masks]
        legal = [np.all(same_part, axis=0) for same_part in zip(*masks, strict=True)]
        if not all(part.any() for part in legal):
            raise MaskError("action_mask allows no action in a live state")
        return legal

    def allows(self, legal: Legal, action: Any) -> bool:
        if not legal:
            return True
        index: Any = np.ravel(action) - self.starts
        if len(legal) < len(self.sizes):
            index = [np.ravel_multi_index(index, self.sizes)]
        return all(part[i] for part, i in zip(legal, index, strict=True))

    def draw(self, legal: Legal) -> Any:
        """One of the legal actions, each as likely as any other, by the space's own generator."""
        if not legal:
            return self.space.sample()
        index: Any = [self.space.np_random.choice(np.flatnonzero(part)) for part in legal]
        if len(legal) < len(self.sizes):
            index = np.unravel_index(index[0], self.sizes)
        action = (self.starts + index).astype(self.space.dtype)
        return action.reshape(self.space.shape or ())[()]
