"""Turns entries, envs and seeds into jobs, each in a folder named after all it depends on."""

import hashlib
import importlib
import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym

from .common import UsageError, require, script_path

SET_BY_HARNESS = ("env-id", "seed", "total-timesteps", "eval-every", "eval-episodes", "run-dir")


@dataclass(frozen=True)
class Entry:
    """A script with its flags, as it stood when the comparison began."""

    label: str
    path: Path
    source: bytes
    algorithm: str
    flags: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Entry":
        try:
            name, *flags = [text] if os.path.isfile(text) else shlex.split(text)
        except ValueError as error:
            raise UsageError(f"cannot read the entry {text!r}: {error}") from error
        flags = [part for x in flags for part in (x.split("=", 1) if x.startswith("--") else [x])]
        for word in flags:
            fixed = word.replace("_", "-") in [
                f"--{x}" for x in (*SET_BY_HARNESS, "resume", "evaluate")
            ]
            require(not fixed, f"{text!r}: the harness sets {word}, the same for every entry")
        source = script_path(name).read_bytes()
        declared = re.search(rb'^ALGORITHM = "(\w+)"', source, re.MULTILINE)
        algorithm = declared[1].decode() if declared else ""
        return cls(text, script_path(name).resolve(), source, algorithm, tuple(flags))

    @property
    def clones(self) -> bool:
        return b"\n    demos: " in self.source


@dataclass
class Job:
    entry: Entry
    env_id: str
    seed: int
    flags: list[str]
    files: list[Path]  # those in the current folder that the run imports or opens
    folder: Path

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "script.py").write_bytes(self.entry.source)


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:60] or "unnamed"


def local_modules(env_id: str) -> list[Path]:
    """The source of the env's module or package, if it lies in the current folder."""
    if ":" not in env_id:
        return []
    top = env_id.partition(":")[0].partition(".")[0]
    return [
        path for path in [Path(f"{top}.py"), *sorted(Path(top).rglob("*.py"))] if path.is_file()
    ]


def threshold_of(env_id: str) -> float | None:
    """The return that counts as solving the env, if it declares one. Also checks the id."""
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            importlib.import_module(module)
        return gym.spec(name).reward_threshold
    except (gym.error.Error, ModuleNotFoundError) as error:
        raise UsageError(f"--env-ids {env_id}: {error}") from error


def make_job(
    out: Path, entry: Entry, env_id: str, seed: int, flags: Sequence[str], files: Sequence[Path]
) -> Job:
    flags = ["--threads", "1", *flags, *entry.flags, "--env-id", env_id, "--seed", str(seed)]
    files = [*local_modules(env_id), *files]
    portable = [word.removeprefix(str(out / "runs")) for word in flags]  # the folder may move
    digest = hashlib.sha256(json.dumps([entry.label, portable]).encode() + entry.source)
    for path in [*files, *(Path(word) for word in entry.flags if os.path.isfile(word))]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    name = f"seed{seed}-{digest.hexdigest()[:12]}"
    return Job(
        entry, env_id, seed, flags, files, out / "runs" / slug(env_id) / slug(entry.label) / name
    )
