"""Finds the columns that hold each part of a step, by their names."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from ..base.cli import UsageError, require
from .log import Log

ENV_LABELS = "env env_id env_index"  # in a log of several envs that play side by side
# The usual names for each flag's columns. Of the first four kinds, the first name found is taken.
USUAL = {
    "observations": "observations observation obs expert_observations states state",
    "actions": "actions action acts act expert_actions",
    "masks": "action_masks action_mask masks mask",
    "rewards": "rewards reward rews rew",
    "episode": f"episode episode_id episode_index ep trajectory trajectory_id traj_id {ENV_LABELS}",
    "starts": "episode_starts episode_start is_first",
    "ends": "done dones terminated terminations terminal terminals truncated truncations timeouts"
    " is_last",
}
MARKS = ("episode", "starts", "ends")

Words = tuple[str | int, ...]
Index = tuple[int, ...]  # the numbers that end a name
Keys = tuple[str | int, ...]  # those that lead through Dict and Tuple spaces


def words(name: str) -> Words:
    """A name without its letter case and punctuation: On hand [02] is ("onhand", 2)."""
    pieces = re.split("([0-9]+)", name.casefold())
    cleaned = [int(x) if i % 2 else re.sub(r"[\W_]", "", x) for i, x in enumerate(pieces)]
    return tuple(piece for piece in cleaned if piece != "")


def numbers_after(stem: Words, name: Words) -> Index | None:
    """The numbers that follow the stem in a name, or None if the name is anything else."""
    numbers = tuple(word for word in name[len(stem) :] if isinstance(word, int))
    return numbers if name == stem + numbers else None


@dataclass(frozen=True, eq=False)
class Part:
    """An array of the demonstrations, or a kind of episode mark."""

    flag: str  # a key of USUAL
    keys: Keys = ()
    space: gym.Space | None = None
    given: Sequence[str] = ()  # the names that the flag gives

    @property
    def name(self) -> str:
        root = "action_masks" if self.flag == "masks" else self.flag
        return "/".join(map(str, (root, *self.keys)))

    @property
    def is_mask(self) -> bool:
        return self.flag == "masks" or self.keys[-1:] in [("action_mask",), ("action_masks",)]

    @property
    def stems(self) -> list[str]:
        """What its columns' names may be, before any number."""
        if self.given:
            return list(self.given)
        stems = ["_".join(map(str, (usual, *self.keys))) for usual in USUAL[self.flag].split()]
        if self.keys and isinstance(self.keys[0], str):
            stems.append("_".join(map(str, self.keys)))
        return stems


def leaves(space: gym.Space, keys: Keys = ()) -> Iterator[tuple[Keys, gym.Space]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key, part in space.items() if isinstance(space, Mapping) else enumerate(space):
            yield from leaves(part, (*keys, key))
    elif np.dtype(space.dtype).kind != "U":  # the scripts leave text out, too
        require(space.shape is not None, f"{type(space).__name__} spaces are not supported")
        yield keys, space


def observation_parts(space: gym.Space | None, given: Sequence[str]) -> list[Part]:
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return [Part("observations", (), space, given)]
    spaces = {"/".join(map(str, keys)): (keys, leaf) for keys, leaf in leaves(space)}
    named: dict[str, list[str]] = {key: [] for key in spaces}
    for word in given:
        key, _, columns = word.partition("=")
        form = f"KEY=COLUMN,COLUMN for this env, whose keys are {list(spaces)}"
        require(key in spaces and columns, f"--observations takes {form}: {word}")
        named[key] += columns.split(",")
    return [Part("observations", *spaces[key], named[key]) for key in spaces]


class Matcher:
    """Knows the parts to look for: from the env's spaces, if there is an env, and the flags."""

    def __init__(
        self,
        observation_space: gym.Space | None,
        action_space: gym.Space | None,
        flags: Mapping[str, Sequence[str]],
    ) -> None:
        nested = action_space is not None and action_space.shape is None
        require(not nested, f"actions must be one array, and the env takes {action_space}")
        self.ignored = {words(name) for name in flags["ignore"]}
        self.observations = observation_parts(observation_space, flags["observations"])
        self.others = [Part("actions", (), action_space, flags["actions"])]
        for flag in ("masks", "rewards", *MARKS):
            self.others.append(Part(flag, given=flags[flag]))
        self.names = {name for part in self.observations + self.others for name in part.stems}
        self.stems = set(map(words, self.names))

    def wanted(self, name: str) -> bool:
        """Whether a cell may name a column to read. A number does only if a flag gives it."""
        if re.match(r"\W*\d", name):
            return name.strip() in self.names
        found = words(name)
        stems = (found[:length] for length in range(1, len(found) + 1))
        return any(x in self.stems and numbers_after(x, found) is not None for x in stems)

    def match(self, log: Log) -> dict[Part, list[int]]:
        """The columns of each part that the log has, in the order of the part's entries."""
        every = {i: words(name) for i, name in enumerate(log.names)}
        free = {i: name for i, name in every.items() if name not in self.ignored}
        observations = self.observations
        if observations[0].space is None and not observations[0].given:
            observations = nested_arrays(log, free) or observations
        found: dict[Part, list[int]] = {}
        # The longest names go first, so that the key pos does not take the columns of pos2.
        for part in sorted(observations, key=lambda part: -len(words(part.name))) + self.others:
            found[part] = given_columns(log, part, every) or usual_columns(log, part, free)
            if not found[part] and part.flag in ("observations", "actions"):
                raise missing(log, usual_name(part), part)
            for column in found[part]:
                free.pop(column, None)
        seen = {column for part in observations for column in found[part]}
        both = [log.names[column] for column in found[self.others[0]] if column in seen]
        require(not both, f"{log.place}: {both} cannot be both observed and the action")
        return {part: found[part] for part in observations + self.others if found[part]}


def nested_arrays(log: Log, free: Mapping[int, Words]) -> list[Part]:
    """With no env, names such as observations/image tell the keys of a Dict."""
    paths = dict.fromkeys(tuple(log.names[column].split("/")) for column in free)
    roots = USUAL["observations"].split()
    return [Part("observations", path[1:]) for path in paths if path[0] in roots and path[1:]]


def usual_name(part: Part) -> str:
    root = [] if part.keys and isinstance(part.keys[0], str) else ["obs"]
    name = "action" if part.flag == "actions" else "_".join(map(str, (*root, *part.keys)))
    size = 1 if part.space is None else math.prod(part.space.shape or ())
    return repr(name) if size == 1 else f"'{name}_0' to '{name}_{size - 1}'"


def missing(log: Log, name: str, part: Part) -> UsageError:
    names = ", ".join(log.names[:40]) + (", ..." if len(log.names) > 40 else "")
    remedy = "save it as UTF-8" if "\\x" in names else f"--{part.flag} names others"
    return UsageError(f"{log.place} has no column {name}; {remedy}. Its columns are: {names}")


def given_columns(log: Log, part: Part, every: Mapping[int, Words]) -> list[int]:
    """The columns that a flag names: each word is a column, or the stem of numbered ones."""
    columns = []
    for name in part.given:
        if log.names.count(name) == 1:
            found = [log.names.index(name)]
        else:
            found = numbered(log, part, name, every, None)
        if not found:
            raise missing(log, repr(name), part)
        columns += found
    return columns


def usual_columns(log: Log, part: Part, free: Mapping[int, Words]) -> list[int]:
    if part.flag in MARKS:
        stems = set(map(words, part.stems))
        marks = {column: name for column, name in free.items() if name in stems}
        return [column for stem in part.stems for column in numbered(log, part, stem, marks, None)]
    shape = None if part.space is None else part.space.shape
    return next(filter(None, (numbered(log, part, x, free, shape) for x in part.stems)), [])


def numbered(
    log: Log, part: Part, stem: str, names: Mapping[int, Words], shape: tuple[int, ...] | None
) -> list[int]:
    """The column with this name, or those that add numbers to it, in the order of the entries."""
    found: dict[Index, int] = {}
    start = words(stem)
    for column, name in names.items():
        if (index := numbers_after(start, name)) is not None:
            twin = found.setdefault(index, column)
            problem = f"columns {twin + 1} and {column + 1} are both named {log.names[column]!r}"
            require(twin == column, f"{log.place}: {problem}, or the like: rename one")
    is_single = part.flag != "observations" if shape is None else math.prod(shape) == 1
    bare = found.pop((), None)
    if bare is not None and (is_single or not found):
        return [bare]
    if not found:
        return []
    layout = nearest_layout(set(found), shape)
    if lacking := [index for index in layout if index not in found]:
        raise missing(log, repr("_".join(map(str, (stem, *lacking[0])))), part)
    if extra := sorted(found.keys() - set(layout)):
        problem = f"{log.names[found[extra[0]]]!r} is not among the {len(layout)} of {part.name}"
        raise UsageError(f"{log.place}: the column {problem}; --ignore leaves it")
    return [found[index] for index in layout]


def nearest_layout(found: set[Index], shape: tuple[int, ...] | None) -> list[Index]:
    """The entries of a (3, 4) Box are x_0 to x_11, or x_0_0 to x_2_3, or count from 1."""
    if shape is None:
        shape = tuple(len(set(axis)) for axis in zip(*found, strict=False))
    layouts = [
        [tuple(first + i for i in index) for index in np.ndindex(grid)]
        for grid in ((math.prod(shape),), shape or (1,))
        for first in (0, 1)
    ]
    return min(layouts, key=lambda layout: len(found ^ set(layout)))
