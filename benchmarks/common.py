"""What the harness's commands share: finding scripts, reading flags and reporting bad input."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

import filelock
import tyro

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
    key = f"onefile_rl_script_{abs(hash(path))}"
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        if spec is None or spec.loader is None:
            raise UsageError(f"{name} is not a Python file")
        sys.modules[key] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[key])
    return sys.modules[key]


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


def run_command(kind: type[T], action: Callable[[T], int], argv: list[str] | None = None) -> int:
    """Parse the flags into kind, run the action, and give the exit status."""
    try:
        return action(tyro.cli(kind, args=argv))
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
