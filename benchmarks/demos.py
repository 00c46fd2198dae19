"""Turn logs of past decisions into the demonstrations that bc.py reads.

python -m benchmarks.demos log.csv --env-id CartPole-v1 --out demos.npz
"""

import importlib.util
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import gymnasium as gym
import numpy as np
import tyro

from .base.cli import UsageError, require, run_command
from .base.files import replacing
from .base.tables import return_format
from .logs.columns import Part, header_test, match, parts_of
from .logs.sources import Log, find_files, read_archive
from .logs.steps import join, read_steps
from .playing.envs import one_line, parse_kwargs, search_current_folder


@dataclass
class Args:
    """Read tables or .npz files with a row for each step, and write the file that bc.py reads."""

    # .csv, .tsv, .xlsx, .parquet or .npz files, or folders of them; each starts a new episode
    files: tyro.conf.Positional[tuple[Path, ...]]
    env_id: str | None = None  # the env whose spaces the columns are matched to and must fit
    env_kwargs: str | None = None  # arguments for the env, as JSON
    out: Path = Path("demos.npz")  # the file to write
    overwrite: bool = False  # replace it if it exists
    # the observation's columns, in order; for a Dict or Tuple space, KEY=COLUMN,COLUMN
    observations: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()  # the action's columns, in order
    masks: tuple[str, ...] = ()  # the columns that are true where an action is legal
    rewards: tuple[str, ...] = ()  # the reward's column
    episode: tuple[str, ...] = ()  # the columns whose values the rows of one episode share
    starts: tuple[str, ...] = ()  # the columns that are true in an episode's first row
    ends: tuple[str, ...] = ()  # the columns that are true in an episode's last row
    ignore: tuple[str, ...] = ()  # columns to leave, although they have one of the usual names
    sheets: tuple[str, ...] = ()  # the sheets to read, in a workbook that has several
    decimal: Literal[".", ","] | None = None  # the decimal mark, if the numbers leave it in doubt
    clip_actions: bool = False  # clip Box actions to the env's bounds, in place of refusing them


def spaces_of(args: Args) -> dict[str, gym.Space]:
    if not args.env_id:
        needs_env = args.env_kwargs or args.clip_actions
        require(not needs_env, "--env-kwargs and --clip-actions need an --env-id")
        return {}
    kwargs = parse_kwargs(args.env_kwargs)
    search_current_folder()
    try:
        env = gym.make(args.env_id, **kwargs)
    except Exception as error:
        raise UsageError(f"--env-id {args.env_id}: {one_line(error)}") from error
    with closing(env):
        require(env.action_space.shape is not None, "the env's actions must be one array")
        return {"observations": env.observation_space, "actions": env.action_space}


def logs_in(file: Path, parts: list[Part], sheets: tuple[str, ...]) -> Iterable[Log]:
    if file.suffix.lower() == ".npz":
        return read_archive(file)
    has_extra = all(map(importlib.util.find_spec, ("pandas", "openpyxl", "pyarrow")))
    require(has_extra, "tables need the extra `tables`: pip install pandas openpyxl pyarrow")
    from .logs.tables import read_tables

    return read_tables(file, header_test(parts), sheets)


def describe(log: Log, found: dict[Part, list[int]]) -> str:
    """A line for each part with its columns, and one with the columns that were left."""
    lines = {part.name: [log.names[column] for column in found[part]] for part in found}
    used = {column for columns in found.values() for column in columns}
    left = [name or "(no name)" for column, name in enumerate(log.names) if column not in used]
    lines |= {"not used": left} if left else {}
    width = max(map(len, lines))
    return "\n".join(f"  {name:<{width}}  {', '.join(names)}" for name, names in lines.items())


def convert(args: Args) -> int:
    require(args.files, "name the files or folders to read")
    require(args.out.suffix == ".npz", f"--out must end in .npz: {args.out}")
    files = find_files(args.files, args.out)
    is_free = args.overwrite or not args.out.exists()
    require(is_free, f"{args.out} exists: name another with --out, or give --overwrite")
    parts = parts_of(spaces_of(args), vars(args))

    logs, shown = [], set()
    for file in files:
        for log in logs_in(file, parts, args.sheets):
            found = match(log, parts, args.ignore)
            if (description := describe(log, found)) not in shown:
                print(f"{log.place}:\n{description}")
                shown.add(description)
            logs.append((log.place, read_steps(log, found, args.decimal, args.clip_actions)))
    arrays = join(logs)
    with replacing(args.out) as draft:
        np.savez_compressed(draft, **arrays)

    starts = arrays["episode_starts"]
    counts = {"row": len(starts), "episode": starts.sum(), "file": len(files)}
    facts = [f"{count:,} {unit}{'' if count == 1 else 's'}" for unit, count in counts.items()]
    if "episode_returns" in arrays:
        mean = arrays["episode_returns"].mean()
        facts.append(f"mean return {mean:{return_format(mean)}}")
    print(f"wrote {args.out}: {', '.join(facts)}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, convert, argv)


if __name__ == "__main__":
    sys.exit(main())
