"""Finds a script, and holds all that the harness assumes of one as a process.

docs/benchmarks.md states the same contract for the authors of scripts.
"""

import ast
import errno
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from .cli import require
from .files import Json
from .modules import beside, module_name, neighbours, syntax

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = ("dqn", "double_dqn", "dueling_noisy_dqn", "reinforce", "vpg", "ppo", "bc")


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


def import_script(name: str) -> ModuleType:
    path = script_path(name).resolve()
    require(path.suffix == ".py", f"{name} is not a Python file")
    return importlib.import_module(module_name(path))


# --- Its flags ------------------------------------------------------------------------------------

SET_BY_HARNESS = ("env-id", "seed", "total-timesteps", "eval-every", "eval-episodes", "run-dir")
NOT_TRAINING = ("resume", "evaluate")
TASK_FLAGS = ("env-kwargs", "eval-env-kwargs", "max-episode-steps")  # they change what is measured


def flag_values(words: Sequence[str]) -> dict[str, str]:
    """For each flag among the words, by its name without the leading dashes, the next word."""
    pairs = pairwise([*words, ""])
    return {flag[2:].replace("_", "-"): word for flag, word in pairs if flag.startswith("--")}


def env_flags(words: Sequence[str]) -> list[str]:
    """Those of the words that change the env, or how its masks are read."""
    flags = []
    for name, value in flag_values(words).items():
        if name in (*TASK_FLAGS, "vector-mode"):
            flags += [f"--{name}", value]
        elif name == "joint-actions":
            flags.append("--joint-actions")
    return flags


def resume_flags(run: Path, words: Sequence[str]) -> list[str]:
    """The command line that goes on from a run's checkpoint. Its data may have moved."""
    demos = flag_values(words).get("demos")
    return ["--resume", str(run), *(["--demos", demos] if demos else [])]


@lru_cache(maxsize=32)
def load(script: Path, source: bytes) -> tuple[ModuleType, BaseException | None]:
    """What the source defines when it is imported, and the error that cut it short, if any."""
    module = ModuleType(f"{module_name(script)}-{hash(source)}")
    module.__file__ = str(script)
    sys.modules[module.__name__] = module  # dataclasses look for it there
    with (
        beside(script),
        patch.dict(os.environ),  # what it sets must not reach the runs of other scripts
        patch.object(sys, "argv", [str(script), "--help"]),  # which ends one with no main guard
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        try:
            exec(compile(source, script, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            return module, error
    return module, None


def flags_of(script: Path, source: bytes) -> list[str]:
    """The fields of the script's Args, as flags are spelled. Without an Args it is not imported."""
    kind: Any = getattr(load(script, source)[0], "Args", None) if b"Args" in source else None
    return [field.name.replace("_", "-") for field in fields(kind)] if is_dataclass(kind) else []


def is_clone(script: Path, source: bytes, words: Sequence[str]) -> bool:
    """Whether it learns from demonstrations alone: its Args has demos, and no budget of steps."""
    texts = [source, *(path.read_bytes() for path in neighbours(script, source))]
    if "--demos" not in words and not any(b"demos" in text for text in texts):
        return False  # which saves most comparisons an import of torch
    flags = flags_of(script, source)
    return "demos" in flags and "total-timesteps" not in flags


def algorithm_of(source: bytes) -> str:
    """Its ALGORITHM, by which presets are found, read without running the script."""
    found = re.search(rb"""^ALGORITHM *= *["'](.+?)["']""", source, re.MULTILINE)
    return found[1].decode() if found else ""


@lru_cache(maxsize=32)
def stated_defaults(source: bytes) -> Json:
    """The defaults that its Args states as plain values, read without running the script."""
    classes = {x.name: x.body for x in syntax(source).body if isinstance(x, ast.ClassDef)}
    defaults = {}
    for statement in classes.get("Args", ()):
        match statement:
            case ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value):
                with suppress(ValueError):
                    defaults[name] = ast.literal_eval(value)
    return defaults


# --- Its end --------------------------------------------------------------------------------------

CANNOT_PAIR = "needs discrete actions"  # how a script refuses an env's actions
KILLED = "it was killed, perhaps for lack of memory"
FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGTERM", "SIGXCPU", "SIGXFSZ")
STOPS = {int(x): signal.strsignal(x) for x in signal.Signals if x.name in FROM_OUTSIDE}
NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def cause_in(output: str) -> str:
    """The last line, unless it is tyro's pointer to --help, which follows its message."""
    lines = output.strip().splitlines() or [""]
    if "--help" not in "".join(lines[-2:]):
        return lines[-1]
    bare = [line.strip(" │╭╮╰╯─-") for line in lines]
    return " ".join([line for line in bare if line][1:3])


def ending(returncode: int, output: str) -> tuple[str, str]:
    """The status of a process that gave no result, and the reason. Only its own fault fails it."""
    cause = cause_in(output)
    signal_number = -returncode if returncode < 0 else returncode - 128
    if signal_number == 9:  # Windows has no name for it
        return "unfinished", KILLED
    if signal_number in STOPS:
        return "unfinished", f"it was stopped by a signal: {STOPS[signal_number]}"
    if any(text in cause for text in NO_ROOM):
        return "unfinished", cause
    if returncode and CANNOT_PAIR in cause:
        return "skipped", cause.removeprefix("error: ")
    return "failed", f"exit {returncode}: {cause}"
