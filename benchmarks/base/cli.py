"""Reads a command's flags, and reports bad input in a line."""

import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar, get_args, get_type_hints

import tyro

T = TypeVar("T")


class UsageError(ValueError):
    """Input that cannot be used. The exit status is 2."""


class Stopped(Exception):
    """A signal has stopped a command that can go on later. Its argument is the signal's number."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def require_each_once(names: Sequence[str], flag: str) -> None:
    require(0 < len(names) == len(set(names)), f"{flag} needs some names, each once")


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


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def processor() -> str:
    """The processor's name, or its architecture where the system gives none."""
    with suppress(OSError):
        found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        if found:
            return found[1]
    return platform.processor() or platform.machine()


def split_words(text: str) -> list[str]:
    """The words of a command line. On Windows a backslash escapes only a double quote."""
    if sys.platform != "win32":
        return shlex.split(text)
    lexer = shlex.shlex(text.replace('\\"', '\0"'), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = "\0"
    return [word.replace("\0", "\\") for word in lexer]


def join_words(words: Sequence[str]) -> str:
    """A command line that this system's shell reads as these words."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def merge_lists(kind: type, words: Sequence[str]) -> list[str]:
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
        words = merge_lists(kind, sys.argv[1:] if argv is None else argv)
        return action(tyro.cli(kind, args=words))
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except Stopped as stop:
        print("stopped; the same command goes on from here", file=sys.stderr)
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        return 130
