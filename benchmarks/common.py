"""What the harness's commands share: finding scripts, reading flags and reporting bad input."""

import importlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import filelock
import tyro

from ._modules import module_name
from .execute import is_running

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ("dqn", "double_dqn", "dueling_noisy_dqn", "reinforce", "vpg", "ppo", "bc")
FORMAT_VERSION = 1
T = TypeVar("T")


class UsageError(ValueError):
    """Input that cannot be used. The exit status is 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def parse_count(words: list[str]) -> int:
    require(float(words[0]).is_integer(), f"{words[0]} is not a whole number")
    return int(float(words[0]))


Count = Annotated[
    int,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=parse_count,
        is_instance=lambda value: True,
        str_from_instance=lambda value: [str(value)],
    ),
]


def script_path(name: str) -> Path:
    """The file for a script's name, such as ppo or minimal/ppo, or for the path of a copy."""
    stem = name.removesuffix(".py")
    ours = stem.removeprefix("minimal/") in SCRIPTS
    path = Path(name)
    if ours and (name == stem or not path.is_file()):
        path = ROOT / f"{stem}.py"
    known = f"{', '.join(SCRIPTS)}, alone or after minimal/"
    require(path.is_file(), f"{name} is neither a file nor one of {known}")
    return path


def return_format(value: float) -> str:
    """The format that shows a return of this size with its digits, whatever the env's units."""
    if 0 < abs(value) < 0.1:
        return "#.3g"
    return ".2f" if abs(value) < 20 else ".1f"


def import_script(name: str) -> ModuleType:
    path = script_path(name).resolve()
    require(path.suffix == ".py", f"{name} is not a Python file")
    return importlib.import_module(module_name(path))


def write_json(path: Path, content: Any) -> None:
    draft = path.with_name(path.name + ".tmp")
    draft.write_text(json.dumps(content, indent=1) + "\n")
    draft.replace(path)


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Make a results folder, and keep other commands out of it until this one ends or is killed."""
    lock = filelock.FileLock(out / ".lock", blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise UsageError(
            f"--out {out} is in use: wait for that command, or name another"
        ) from error
    except OSError as error:
        raise UsageError(f"--out {out} cannot be written: {error}") from error
    try:
        busy = next(filter(is_running, out.glob("runs/*/*/*")), None)
        require(not busy, f"--out {out} is in use: the run in {busy} has yet to stop")
        yield
    finally:
        lock.release()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _split(text: str) -> list[str]:
    """The words of a command line. On Windows a backslash escapes only a double quote."""
    if sys.platform != "win32":
        return shlex.split(text)
    lexer = shlex.shlex(text.replace('\\"', '\0"'), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = "\0"
    return [word.replace("\0", "\\") for word in lexer]


def _join(words: Sequence[str]) -> str:
    """A command line that this system's shell reads as these words."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _merge_lists(kind: type, words: Sequence[str]) -> list[str]:
    """Turn --algos A --algos B into --algos A B, for every flag that takes a list."""
    hints = get_type_hints(kind)
    lists: dict[str, list[str]] = {}
    groups: list[list[str]] = [[]]
    group = groups[0]
    for word in words:
        flag, _, value = word.partition("=")
        name = flag.removeprefix("--").replace("-", "_")
        if not flag.startswith("--"):
            group.append(word)
        elif ... in get_args(hints.get(name)):
            if name not in lists:
                lists[name] = [flag]
                groups.append(lists[name])
            group = lists[name]
            group += [value] if value else []
        else:
            group = [word]
            groups.append(group)
    return [word for group in groups for word in group]


def run_command(kind: type[T], action: Callable[[T], int], argv: list[str] | None = None) -> int:
    """Parse the flags into kind, run the action, and give the exit status."""
    try:
        words = _merge_lists(kind, sys.argv[1:] if argv is None else argv)
        return action(tyro.cli(kind, args=words))
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
