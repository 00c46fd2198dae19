"""Finds the columns that hold each part of a step, by their names."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from ..base.cli import UsageError, require
from .sources import Log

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

Index = tuple[int, ...]  # the numbers that end a name
Names = dict[int, str]  # plain names, by their columns' positions


@dataclass(eq=False)
class Part:
    """An array of the demonstrations, or a kind of episode mark."""

    flag: str  # a key of USUAL
    key: str = ""  # the way through Dict and Tuple spaces, such as arm/position
    space: Space | None = None
    given: list[str] = field(default_factory=list)  # the names that the flag gives

    @property
    def name(self) -> str:
        return "action_masks" if self.flag == "masks" else f"{self.flag}/{self.key}".rstrip("/")

    @property
    def is_mask(self) -> bool:
        return self.name.split("/")[-1] in ("action_mask", "action_masks")

    @property
    def stems(self) -> list[str]:
        """What its columns' names may be, before any number."""
        usual = [f"{root}_{self.key}".rstrip("_") for root in USUAL[self.flag].split()]
        is_a_word = self.key and not self.key.split("/")[0].isdigit()
        return self.given or ([*usual, self.key] if is_a_word else usual)


def leaves(space: Space, key: str = "") -> Iterator[Part]:
    if isinstance(space, Dict | Tuple):
        for name, inner in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from leaves(inner, f"{key}/{name}".lstrip("/"))
    elif np.dtype(space.dtype).kind != "U":  # the scripts leave text out, too
        require(space.shape is not None, f"{type(space).__name__} spaces are not supported")
        yield Part("observations", key, space)


def parts_of(spaces: Mapping[str, Space], flags: Mapping[str, Sequence[str]]) -> list[Part]:
    """The parts to look for, given the flags, and any env's spaces by the same names."""
    parts = [Part(flag, "", spaces.get(flag), list(flags[flag])) for flag in USUAL]
    if not isinstance(parts[0].space, Dict | Tuple):
        return parts
    observed = {part.key: part for part in leaves(parts[0].space)}
    for word in parts[0].given:
        key, _, columns = word.partition("=")
        form = f"KEY=COLUMN,COLUMN for this env, whose keys are {list(observed)}"
        require(key in observed and columns, f"--observations takes {form}: {word}")
        observed[key].given += columns.split(",")
    return [*observed.values(), *parts[1:]]


def plain(name: str) -> str:
    """A name without its letter case and punctuation: On hand [02] is "onhand 2"."""
    return re.sub(r"0*([0-9]+)|[\W_]", lambda x: f" {x[1]}" if x[1] else "", name.casefold())


def pattern(*stems: str) -> re.Pattern[str]:
    """Matches the plain name of any of the stems, and captures the numbers that follow it."""
    return re.compile(f"(?:{'|'.join(map(plain, stems))})((?: [0-9]+)*)")


def header_test(parts: list[Part]) -> Callable[[str], bool]:
    """Tells whether a cell may name a column to read. A number does only if a flag gives it."""
    stems = [stem for part in parts for stem in part.stems]
    names = pattern(*stems)

    def is_wanted(cell: str) -> bool:
        if re.match(r"\W*(\d|$)", cell):
            return cell.strip() in stems
        return bool(names.fullmatch(plain(cell)))

    return is_wanted


def match(log: Log, parts: list[Part], ignore: Sequence[str]) -> dict[Part, list[int]]:
    """The columns of each part that the log has, in the order of the part's entries."""
    every = dict(enumerate(map(plain, log.names)))
    free = {column: name for column, name in every.items() if name not in map(plain, ignore)}
    if parts[0].space is None and not parts[0].given:  # then observations/image names a Dict's key
        paths = [log.names[column].partition("/") for column in free]
        keys = dict.fromkeys(key for root, _, key in paths if key and root in parts[0].stems)
        parts = [Part("observations", key) for key in keys or [""]] + parts[1:]
    found: dict[Part, list[int]] = {}
    # The longest keys go first, so that the key pos does not take the columns of pos2.
    for part in sorted(parts, key=lambda part: -len(plain(part.key))):
        columns = given_columns(log, part, every) or usual_columns(log, part, free)
        if part.flag == "actions":
            both = [log.names[x] for observed in found.values() for x in observed if x in columns]
            require(not both, f"{log.place}: {both} cannot be both observed and the action")
        found[part] = columns
        free = {column: name for column, name in free.items() if column not in columns}
    return {part: found[part] for part in parts if found[part]}


def missing(log: Log, part: Part, name: str) -> UsageError:
    names = ", ".join(log.names[:40]) + (", ..." if len(log.names) > 40 else "")
    remedy = "save it as UTF-8" if "\\x" in names else f"--{part.flag} names others"
    return UsageError(f"{log.place} has no column {name}; {remedy}. Its columns are: {names}")


def given_columns(log: Log, part: Part, every: Names) -> list[int]:
    """The columns that a flag names: each word is a column, or the stem of numbered ones."""
    columns = []
    for name in part.given:
        is_exact = log.names.count(name) == 1
        found = [log.names.index(name)] if is_exact else numbered(log, part, name, every)
        if not found:
            raise missing(log, part, repr(name))
        columns += found
    return columns


def usual_columns(log: Log, part: Part, free: Names) -> list[int]:
    if part.flag in MARKS:  # all of them count, and none is numbered
        stems = set(map(plain, part.stems))
        marks = {column: name for column, name in free.items() if name in stems}
        return [column for stem in part.stems for column in numbered(log, part, stem, marks)]
    shape = None if part.space is None else part.space.shape
    for stem in part.stems:
        if columns := numbered(log, part, stem, free, shape):
            return columns
    if part.flag in ("observations", "actions"):
        name = "action" if part.flag == "actions" else min(part.stems, key=len)
        last = math.prod(shape or ()) - 1
        raise missing(log, part, f"'{name}_0' to '{name}_{last}'" if last else repr(name))
    return []


def numbered(
    log: Log, part: Part, stem: str, names: Names, shape: Index | None = None
) -> list[int]:
    """The column with this name, or those that add numbers to it, in the order of the entries."""
    found: dict[Index, int] = {}
    wanted = pattern(stem)
    for column, name in names.items():
        if numbers := wanted.fullmatch(name):
            twin = found.setdefault(tuple(map(int, numbers[1].split())), column)
            problem = f"columns {twin + 1} and {column + 1} are both named {log.names[column]!r}"
            require(twin == column, f"{log.place}: {problem}, or the like: rename one")
    is_single = part.flag != "observations" if shape is None else math.prod(shape) == 1
    bare = [found.pop(())] if () in found else []
    if not found or (bare and is_single):
        return bare
    layout = nearest_layout(set(found), shape)
    if lacking := [index for index in layout if index not in found]:
        raise missing(log, part, repr("_".join(map(str, (stem, *lacking[0])))))
    if extra := sorted(found.keys() - set(layout)):
        problem = f"{log.names[found[extra[0]]]!r} is not among the {len(layout)} of {part.name}"
        raise UsageError(f"{log.place}: the column {problem}; --ignore leaves it")
    return [found[index] for index in layout]


def nearest_layout(found: set[Index], shape: Index | None) -> list[Index]:
    """The entries of a (3, 4) Box are x_0 to x_11, or x_0_0 to x_2_3, or count from 1."""
    if shape is None:
        shape = tuple(len(set(axis)) for axis in zip(*found, strict=False))
    layouts = [
        [tuple(first + i for i in index) for index in np.ndindex(grid)]
        for grid in ((math.prod(shape),), shape or (1,))
        for first in (0, 1)
    ]
    return min(layouts, key=lambda layout: len(found ^ set(layout)))
