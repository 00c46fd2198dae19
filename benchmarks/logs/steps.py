"""Checks a log's columns against the spaces, and cuts its rows into episodes."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from ..base.cli import UsageError, require
from ..base.files import FORMAT_VERSION
from .columns import ENV_LABELS, MARKS, USUAL, Part
from .sources import Log

Arrays = dict[str, np.ndarray]
Columns = dict[int, np.ndarray]


class Block:
    """The numbers of one part [rows, entries], and the column that each entry came from."""

    def __init__(self, log: Log, part: Part, columns: list[int], data: Columns, rows: int) -> None:
        for column in columns:
            length = len(data[column])
            has_last = part.flag == "observations" and length == rows + 1  # no action follows it
            problem = f"{log.names[column]!r} has {length} rows, for {rows} actions"
            require(length == rows or has_last, f"{log.place}: {problem}")
        flat = [data[column][:rows].reshape(rows, -1) for column in columns]
        self.log, self.part, self.values = log, part, np.hstack(flat) if flat[1:] else flat[0]
        self.columns = np.repeat(columns, [array.shape[1] for array in flat])
        shape = data[columns[0]].shape[1:] if len(columns) == 1 else self.columns.shape
        self.shape = shape if part.space is None else part.space.shape or ()  # of one row
        fits = shape == self.shape or (len(shape) < 2 and math.prod(shape) == math.prod(self.shape))
        problem = f"a row of {part.name} has the shape {shape or (1,)}"
        require(fits, f"{log.place}: {problem}, and the env's space has {self.shape or (1,)}")

    def check(self, good: np.ndarray, problem: str, *bounds: Any) -> None:
        """Refuse the first value that is not good. Its entry's bounds fill the problem's {}."""
        if not good.all():
            row, entry = divmod(int(good.argmin()), good.shape[1])
            ends = [np.broadcast_to(bound, good.shape[1:])[entry] for bound in bounds]
            value = float(self.values[row, entry])
            raise self.log.refusal(row, self.columns[entry], f"{value:.9g} {problem.format(*ends)}")

    def flags(self) -> np.ndarray:
        problem = "is neither true nor false, nor 1 or 0; --ignore leaves a column"
        self.check((self.values == 0) | (self.values == 1), problem)
        return self.values.astype(bool)

    def fitted(self, clip: bool) -> np.ndarray:
        """The values in the type of their space, which they must fit."""
        space, values = self.part.space, self.values
        dtype: Any = values.dtype if space is None else np.dtype(space.dtype)
        if self.part.is_mask or dtype.kind == "b":
            return self.flags()
        if values.dtype.kind == "f":
            self.check(np.abs(values) <= np.finfo("f").max, "is no finite number in float32")
        if isinstance(space, Box) and self.part.flag == "actions":
            low, high = space.low.ravel(), space.high.ravel()
            values = values.clip(low, high)
            problem = "is outside the space: expected {!s} to {!s}; --clip-actions clips it"
            self.check(clip | np.isclose(self.values, values, 1e-6, 1e-6), problem, low, high)
        if discrete := choices(space):
            self.check_whole(values, discrete[0], discrete[0] + discrete[1] - 1)
        elif dtype.kind != "f" and dtype != values.dtype:
            self.check_whole(values, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return values.astype(dtype, copy=False)

    def check_whole(self, values: np.ndarray, low: Any, high: Any) -> None:
        good = (values >= low) & (values <= high) & (values % 1 == 0)
        self.check(good, "is outside the space: expected a whole number from {} to {}", low, high)


def choices(space: Space | None) -> tuple[np.ndarray, np.ndarray] | None:
    """For each entry of a discrete space, its first value and how many values it has."""
    if isinstance(space, Discrete):
        return np.ravel(space.start), np.ravel(space.n)
    if isinstance(space, MultiBinary):
        space = MultiDiscrete(np.full(space.shape, 2))
    return (space.start.ravel(), space.nvec.ravel()) if isinstance(space, MultiDiscrete) else None


def check_allowed(actions: Block, masks: Block) -> None:
    """Refuse an action that its mask rules out."""
    mask = f"{masks.log.place}: the mask in {masks.log.names[masks.columns[0]]!r}"
    if not (discrete := choices(actions.part.space)):
        raise UsageError(f"{mask} does not go with Box actions; --ignore leaves it")
    first, sizes = discrete
    index, legal = actions.values.astype(np.int64) - first, masks.flags()
    joint, side_by_side = math.prod(sizes.tolist()), sizes.sum()
    if legal.shape[1] == joint:
        taken = np.ravel_multi_index(tuple(index.T), tuple(sizes))[:, None]
    else:
        problem = f"has {legal.shape[1]} entries: expected {side_by_side}; --ignore leaves a column"
        require(legal.shape[1] == side_by_side, f"{mask} {problem}")
        taken = index + sizes.cumsum() - sizes
    actions.check(np.take_along_axis(legal, taken, axis=1), "is an action that its mask rules out")


def find_episodes(blocks: dict[str, Block]) -> tuple[np.ndarray, np.ndarray]:
    """The order of rows that brings each episode together, and in that order its first rows."""
    group = np.zeros(len(blocks["actions"].values), int)
    one_episode_each = False  # whether a group is an episode, or may be all that one env played
    if labels := blocks.get("episode"):
        _, first, group = np.unique(labels.values, return_index=True, return_inverse=True, axis=0)
        group = first[group.ravel()]  # so the groups stay in the order in which they began
        names = {labels.log.names[column].lower() for column in labels.columns}
        one_episode_each = not names <= set(ENV_LABELS.split())
    order = np.argsort(group, kind="stable")
    starts = np.diff(group[order], prepend=-1) != 0
    inner = ~starts
    for marks in filter(None, map(blocks.get, ("starts", "ends"))):
        shift = 1 if marks.part.flag == "ends" else 0
        cuts = np.roll(marks.flags()[order], shift, axis=0) & inner[:, None]
        if cuts.any() and one_episode_each and not marks.part.given:
            row, entry = np.argwhere(cuts)[0]
            remedy = f"put the rows in order of time, or name the column with --{marks.part.flag}"
            problem = f"this mark lies inside an episode: {remedy} to cut there"
            raise marks.log.refusal(order[row - shift], marks.columns[entry], problem)
        starts |= cuts.any(axis=1)
    return order, starts


def seem_whole_episodes(data: Columns, observed: list[int], action: int) -> bool:
    """Whether each row seems to be an episode: every array's second axis has its steps."""
    if any(array.ndim < 2 for array in data.values()):
        return False
    steps, shapes = data[action].shape[1], [data[column].shape for column in observed]
    # Short vectors may be as long as the action by chance.
    return steps > 1 and all(x[1] - steps in (0, 1) and (len(x) > 2 or steps > 16) for x in shapes)


def read_steps(log: Log, found: dict[Part, list[int]], decimal: str | None, clip: bool) -> Arrays:
    """The arrays of one log, by their names in a file of demonstrations."""

    def columns(*flags: str) -> list[int]:
        return [column for part in found if part.flag in flags for column in found[part]]

    data = log.numbers(columns(*(flag for flag in USUAL if flag != "episode")), decimal)
    rows = len(data[columns("actions")[0]])
    labels = {column: log.labels(column) for column in columns("episode")}
    # An .npz file may have one label for all of its rows.
    labels = {column: x.repeat(rows) if len(x) == 1 else x for column, x in labels.items()}
    blocks = {
        part.name: Block(log, part, found[part], labels if part.flag == "episode" else data, rows)
        for part in found
    }
    has_env = blocks["actions"].part.space is not None
    if not has_env and seem_whole_episodes(data, columns("observations"), columns("actions")[0]):
        remedy = "give a row for each step, or --env-id if they have one"
        raise UsageError(f"{log.place}: the arrays seem to be (episodes, steps, ...): {remedy}")
    if rewards := blocks.get("rewards"):
        remedy = "name one with --rewards, or leave them with --ignore"
        require(len(rewards.columns) == 1, f"{log.place} has several rewards in a row: {remedy}")
        rewards.shape = ()

    order, starts = find_episodes(blocks)
    arrays = {"episode_starts": starts}
    for name, block in blocks.items():
        if name not in MARKS:
            arrays[name] = block.fitted(clip)[order].reshape(rows, *block.shape)
    for block in blocks.values():
        if block.part.is_mask and has_env:  # with no env, bc.py checks this
            check_allowed(blocks["actions"], block)
    return arrays


def join(logs: list[tuple[str, Arrays]]) -> dict[str, Any]:
    """The arrays of all logs, each with its place, as the contents of one file."""
    shapes = [{name: x.shape[1:] for name, x in arrays.items()} for _, arrays in logs]
    for (place, _), own in zip(logs, shapes, strict=True):
        odd = sorted({name for name, _ in own.items() ^ shapes[0].items()})
        require(not odd, f"{logs[0][0]} and {place} differ in whether or how they hold {odd}")
    joined = {name: np.concatenate([arrays[name] for _, arrays in logs]) for name in shapes[0]}
    if "rewards" in joined:
        starts = np.flatnonzero(joined["episode_starts"])
        joined["episode_returns"] = np.add.reduceat(joined["rewards"], starts, dtype=float)
    return {"format_version": FORMAT_VERSION} | joined
