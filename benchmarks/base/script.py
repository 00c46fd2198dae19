"""All that the harness assumes of a script. docs/benchmarks.md states it for their authors.

What execute.py takes from here travels to clusters, so it uses only the standard library.
"""

import ast
import errno
import importlib
import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import tyro

from .cli import require
from .files import Json
from .modules import beside, module_name, neighbours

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
ENV_FLAGS = ("--env-kwargs", "--eval-env-kwargs", "--max-episode-steps", "--vector-mode")


@lru_cache(maxsize=32)
def load(script: Path, source: bytes) -> tuple[ModuleType, BaseException | None]:
    """What the source defines when it is imported, and the error that cut it short, if any."""
    module = ModuleType(f"{module_name(script)}-{hash(source)}")
    module.__file__ = str(script)
    sys.modules[module.__name__] = module  # dataclasses look for it there
    with (
        beside(script, source),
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


def flags_of(script: Path, source: bytes) -> set[str]:
    """The fields of the script's Args, as flags are spelled. Without an Args it is not imported."""
    kind: Any = getattr(load(script, source)[0], "Args", None) if b"Args" in source else None
    return {field.name.replace("_", "-") for field in fields(kind)} if is_dataclass(kind) else set()


def clones(script: Path, source: bytes, given: Sequence[str]) -> bool:
    """Whether it learns from demonstrations alone: its Args has demos, and no budget of steps."""
    texts = [source, *(path.read_bytes() for path in neighbours(script, source))]
    if "--demos" not in given and not any(b"demos" in text for text in texts):
        return False  # which saves most comparisons an import of torch
    flags = flags_of(script, source)
    return "demos" in flags and "total-timesteps" not in flags


def algorithm_of(source: bytes) -> str:
    """Its ALGORITHM, by which presets are found. Reading it needs no import."""
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign([ast.Name("ALGORITHM")], ast.Constant(str(name))):
                    return name
    return ""


def parse(module: ModuleType, words: Sequence[str]) -> Any:
    """The Args that the script makes of these words. It exits, or raises, on those it refuses."""
    if hasattr(module, "ALGORITHM") and hasattr(module, "parse_args"):
        return module.parse_args(words)  # which may take defaults from a policy
    return tyro.cli(module.Args, args=words)


def resume_flags(run: Path, flags: Sequence[str]) -> list[str]:
    """The command line that goes on with a run, or none if it has no checkpoint."""
    if not (run / "checkpoint.pt").exists():
        return []
    demos = [i for i, word in enumerate(flags) if word == "--demos"]  # they may have moved
    return ["--resume", str(run), *(flags[demos[-1] : demos[-1] + 2] if demos else [])]


# --- Its files ------------------------------------------------------------------------------------


def has_result(run: Path) -> bool:
    return (run / "result.json").exists()


def read_result(run: Path) -> tuple[int, float, float]:
    """The steps, the training seconds and the return at the end."""
    result = json.loads((run / "result.json").read_text())
    return result["steps"], result["train_seconds"], float(result["eval_return_mean"])


def evaluations(lines: Sequence[str]) -> list[Json]:
    """Those rows of metrics.jsonl that hold an evaluation."""
    return [row for row in map(json.loads, lines) if "eval_return" in row]


def saved_flags(run: Path) -> Json:
    """The flags that the run really had, by their fields' names, if it saved them."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((run / "args.json").read_text()))
    return {}


# --- Its end --------------------------------------------------------------------------------------

CANNOT_PAIR = "needs discrete actions"  # how a script refuses an env's actions
KILLED = "it was killed, perhaps for lack of memory"
TOO_LARGE = "a file reached its size limit"
# By number, since Windows names few of them.
STOPS = {
    1: "it was stopped by SIGHUP",
    2: "it was stopped by SIGINT",
    9: KILLED,
    15: "it was stopped by SIGTERM",
    24: "it reached its limit of CPU time",
    25: TOO_LARGE,
}
NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: TOO_LARGE,
}


def outside_cause(returncode: int, last_line: str) -> str:
    """Why a process ended, if it was by no fault of its own."""
    number = -returncode if returncode < 0 else returncode - 128
    causes = (cause for code, cause in NO_ROOM.items() if os.strerror(code) in last_line)
    return STOPS.get(number) or next(causes, "")


def refusal(returncode: int, last_line: str) -> str:
    """The script's words, if it said that it cannot take the env."""
    return last_line.removeprefix("error: ") if returncode and CANNOT_PAIR in last_line else ""
