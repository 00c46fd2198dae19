"""Checks a log's columns against the spaces, and cuts its rows into episodes."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from ..base.cli import UsageError, require
from ..base.files import FORMAT_VERSION
from .columns import ENV_LABELS, MARKS, Part
from .log import Log

Arrays = dict[str, np.ndarray]


@dataclass
class Block:
    """The numbers of one part, and where each came from."""

    log: Log
    values: np.ndarray  # [rows, entries]
    columns: np.ndarray  # [entries]
    shape: tuple[int, ...]  # of one row

    @classmethod
    def of(cls, log: Log, part: Part, columns: list[int], arrays: list[np.ndarray]) -> "Block":
        flat = [array.reshape(len(array), -1) for array in arrays]
        values = np.hstack(flat) if len(flat) > 1 else flat[0]
        shape = arrays[0].shape[1:] if len(arrays) == 1 else values.shape[1:]
        if part.space is not None:
            wanted = part.space.shape or ()
            fits = shape == wanted or (len(shape) < 2 and values.shape[1] == math.prod(wanted))
            problem = f"a row of {part.name} has the shape {shape or (1,)}"
            require(fits, f"{log.place}: {problem}, and the env's space has {wanted or (1,)}")
            shape = wanted
        return cls(log, values, np.repeat(columns, [x.shape[1] for x in flat]), shape)

    def check(self, good: np.ndarray, problem: str, *bounds: Any) -> None:
        """Refuse the first value that is not good. Its entry's bounds fill the problem's {}."""
        if not good.all():
            row, entry = divmod(int(good.argmin()), good.shape[1])
            ends = [np.broadcast_to(bound, good.shape[1:])[entry] for bound in bounds]
            value = float(self.values[row, entry])
            raise self.log.refusal(row, self.columns[entry], f"{value:.9g} {problem.format(*ends)}")

    def check_whole(self, low: Any, high: Any) -> None:
        good = (self.values >= low) & (self.values <= high) & (self.values % 1 == 0)
        self.check(good, "is outside the space: expected a whole number from {} to {}", low, high)

    def flags(self) -> np.ndarray:
        problem = "is neither true nor false, nor 1 or 0; --ignore leaves a column"
        self.check((self.values == 0) | (self.values == 1), problem)
        return self.values.astype(bool)


def choices(space: gym.Space | None) -> tuple[np.ndarray, np.ndarray] | None:
    """For each entry of a discrete space, its first value and how many values it has."""
    if isinstance(space, gym.spaces.Discrete):
        return np.ravel(space.start), np.ravel(space.n)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.start.ravel(), space.nvec.ravel()
    if isinstance(space, gym.spaces.MultiBinary):
        return np.zeros(space.shape, int).ravel(), np.full(space.shape, 2).ravel()
    return None


def fit(block: Block, part: Part, clip: bool) -> np.ndarray:
    """A part's values [rows, entries] in the type of its space."""
    space = part.space
    if part.is_mask:
        return block.flags()
    if discrete := choices(space):
        first, sizes = discrete
        block.check_whole(first, first + sizes - 1)
    elif isinstance(space, gym.spaces.Box) and part.flag == "actions":
        low, high = space.low.ravel(), space.high.ravel()
        clipped = block.values.clip(low, high)
        problem = "is outside the space: expected {!s} to {!s}; --clip-actions clips it"
        block.check(clip | np.isclose(block.values, clipped, 1e-6, 1e-6), problem, low, high)
        block.values = clipped
    dtype: Any = block.values.dtype if space is None else np.dtype(space.dtype)
    if dtype.kind == "f":
        block.check(np.abs(block.values) <= np.finfo("f").max, "is too large for float32")
    elif dtype.kind == "b":
        block.flags()
    elif dtype != block.values.dtype:
        block.check_whole(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return block.values.astype(dtype, copy=False)


def check_allowed(actions: Block, space: gym.Space | None, masks: Block) -> None:
    """Refuse an action that its mask rules out. With no env, bc.py does."""
    if space is None:
        return
    place, name = masks.log.place, masks.log.names[masks.columns[0]]
    if not (discrete := choices(space)):
        raise UsageError(f"{place}: Box actions take no mask, such as {name!r}; --ignore leaves it")
    first, sizes = discrete
    index, legal = actions.values.astype(np.int64) - first, masks.values.astype(bool)
    widths = sorted({int(sizes.sum()), math.prod(sizes.tolist())})
    problem = f"the mask in {name!r} has {legal.shape[1]} entries"
    expected = f"expected {' or '.join(map(str, widths))}; --ignore leaves a column"
    require(legal.shape[1] in widths, f"{place}: {problem}: {expected}")
    if legal.shape[1] == math.prod(sizes.tolist()):  # an entry for each combination
        taken = np.ravel_multi_index(tuple(index.T), tuple(sizes))[:, None]
    else:  # the dimensions' masks side by side
        taken = index + sizes.cumsum() - sizes
    actions.check(np.take_along_axis(legal, taken, axis=1), "is an action that its mask rules out")


def find_episodes(marks: dict[Part, Block], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The order of rows that brings each episode together, and in that order its first rows."""
    group = np.zeros(rows, int)
    one_episode_each = False  # whether a group is an episode, or may be all that one env played
    for labels in [block for part, block in marks.items() if part.flag == "episode"]:
        _, first, group = np.unique(labels.values, return_index=True, return_inverse=True, axis=0)
        group = first[group.ravel()]  # so the groups stay in the order in which they began
        names = [labels.log.names[column].lower() for column in labels.columns]
        one_episode_each = not set(names) <= set(ENV_LABELS.split())
    order = np.argsort(group, kind="stable")
    group_starts = np.diff(group[order], prepend=-1) != 0
    starts = group_starts.copy()
    for part, block in marks.items():
        if part.flag == "episode":
            continue
        shift = 1 if part.flag == "ends" else 0
        for column, flags in zip(block.columns, block.flags().T, strict=True):
            marked = np.roll(flags[order], shift)
            inside = np.flatnonzero(marked & ~group_starts)
            if len(inside) and one_episode_each and not part.given:
                trust = f"--{part.flag} {block.log.names[column]}"
                remedy = f"put the rows in order of time, or cut episodes there with {trust}"
                problem = f"this mark lies inside an episode: {remedy}"
                raise block.log.refusal(order[inside[0] - shift], column, problem)
            starts |= marked
    return order, starts


def read_columns(log: Log, found: dict[Part, list[int]]) -> dict[Part, list[np.ndarray]]:
    """Each part's columns, with a row for each action."""
    numbers = log.numbers([x for part in found if part.flag != "episode" for x in found[part]])
    rows = next(len(numbers[found[part][0]]) for part in found if part.flag == "actions")
    data: dict[Part, list[np.ndarray]] = {part: [] for part in found}
    for part, columns in found.items():
        for column in columns:
            values = log.labels(column) if part.flag == "episode" else numbers[column]
            if part.flag == "episode" and len(values) == 1:  # one label for a whole .npz file
                values = values.repeat(rows)
            has_last = part.flag == "observations" and len(values) == rows + 1  # no action follows
            problem = f"{log.names[column]!r} has {len(values)} rows, for {rows} actions"
            require(has_last or len(values) == rows, f"{log.place}: {problem}")
            data[part].append(values[:rows])
    return data


def seem_whole_episodes(data: dict[Part, list[np.ndarray]], action: Part) -> bool:
    """Whether each row seems to be an episode: every array's second axis has its steps."""
    shapes = [values.shape for part in data for values in data[part]]
    if min(map(len, shapes)) < 2:
        return False
    steps = data[action][0].shape[1]
    # Short vectors may be as long as the action by chance.
    return steps > 1 and all(
        values.shape[1] - steps in (0, 1) and (values.ndim > 2 or steps > 16)
        for part in data
        if part.flag == "observations"
        for values in data[part]
    )


def read_steps(log: Log, found: dict[Part, list[int]], clip: bool) -> Arrays:
    """The arrays of one log, by their names in a file of demonstrations."""
    data = read_columns(log, found)
    blocks = {part: Block.of(log, part, found[part], data[part]) for part in found}
    action = next(part for part in found if part.flag == "actions")
    if action.space is None and seem_whole_episodes(data, action):
        remedy = "give a row for each step, or --env-id if they have one"
        raise UsageError(f"{log.place}: the arrays seem to be (episodes, steps, ...): {remedy}")
    marks = {part: block for part, block in blocks.items() if part.flag in MARKS}
    order, starts = find_episodes(marks, len(blocks[action].values))
    arrays = {"episode_starts": starts}
    for part, block in blocks.items():
        if part.flag not in MARKS:
            arrays[part.name] = fit(block, part, clip)[order].reshape(len(order), *block.shape)
        if part.flag == "rewards":
            remedy = "name one with --rewards, or leave them with --ignore"
            require(len(block.columns) == 1, f"{log.place} has several rewards in a row: {remedy}")
            arrays["rewards"] = arrays["rewards"].ravel()
    for part, block in blocks.items():
        if part.is_mask:
            check_allowed(blocks[action], action.space, block)
    return arrays


def join(logs: list[tuple[str, Arrays]]) -> dict[str, Any]:
    """The arrays of all logs, each with its place, as the contents of one file."""
    first_place, first = logs[0]
    for place, arrays in logs:
        for name in sorted(first.keys() | arrays.keys()):
            both = f"{first_place} and {place}"
            require(name in first and name in arrays, f"only one of {both} has {name}")
            shapes = first[name].shape[1:], arrays[name].shape[1:]
            require(len(set(shapes)) == 1, f"{both} differ in the shape of {name}: {shapes}")
    joined = {name: np.concatenate([arrays[name] for _, arrays in logs]) for name in first}
    if "rewards" in joined:
        starts = np.flatnonzero(joined["episode_starts"])
        joined["episode_returns"] = np.add.reduceat(joined["rewards"], starts, dtype=float)
    return {"format_version": FORMAT_VERSION} | joined
