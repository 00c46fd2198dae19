"""Turns entries, envs and seeds into jobs, each in a folder named after all it depends on."""

import hashlib
import importlib
import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from .common import UsageError, require, script_path
from .execute import set_aside_if_failed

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
        flags = [os.path.expanduser(word) for word in flags]  # no shell sees inside an entry
        for word in flags:
            fixed = word.replace("_", "-") in [
                f"--{x}" for x in (*SET_BY_HARNESS, "resume", "evaluate")
            ]
            require(not fixed, f"{text!r}: the harness sets {word}, the same for every entry")
        source = script_path(name).read_bytes()
        declared = re.search(rb'^ALGORITHM = "(\w+)"', source, re.MULTILINE)
        algorithm = declared[1].decode() if declared else ""
        return cls(text, script_path(name).resolve(), source, algorithm, tuple(flags))

    def with_flags(self, label: str, flags: str) -> "Entry":
        return replace(self, label=label, flags=(*self.flags, *shlex.split(flags)))

    @property
    def clones(self) -> bool:
        return b"\n    demos: " in self.source

    @property
    def files(self) -> list[Path]:
        """Those that its flags name."""
        named = map(files_named, ("", *self.flags), self.flags)
        return [path for paths in named for path in paths]


def files_named(flag: str, word: str) -> list[Path]:
    """The files behind a flag's value: itself, a run folder's policy, or a Minari dataset's."""
    flag, path = flag.replace("_", "-"), Path(word)
    if flag == "--init-from" and os.path.isdir(path):
        path /= "policy.pt"
    if flag == "--demos" and not os.path.exists(path):
        path = (
            Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / word
        )
    found = sorted(path.rglob("*")) if flag == "--demos" and os.path.isdir(path) else [path]
    return list(filter(os.path.isfile, found))


@dataclass
class Job:
    entry: Entry
    env_id: str
    seed: int
    flags: list[str]
    files: list[Path]  # those in the current folder that the run imports or opens
    folder: Path
    dropped: bool = False  # set it to stop this job alone, if it runs on this machine

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "script.py").write_bytes(self.entry.source)
        set_aside_if_failed(self.folder)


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
    dotted = ":" not in env_id or re.fullmatch(r"[\w-]+(\.[\w-]+)*", module)
    require(dotted, f"--env-ids {env_id}: name a module and not a path, as in envs.mine:Mine-v0")
    try:
        if module:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            importlib.import_module(module)
        namespace, bare, version = parse_env_id(name)
        if version is None:
            version = find_highest_version(namespace, bare)
        return gym.spec(get_env_id(namespace, bare, version)).reward_threshold
    except (gym.error.Error, ImportError) as error:
        raise UsageError(f"--env-ids {env_id}: {error}") from error


def fingerprint(text: bytes, files: Sequence[Path]) -> str:
    digest = hashlib.sha256(text)
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def make_job(
    out: Path, entry: Entry, env_id: str, seed: int, flags: Sequence[str], files: Sequence[Path]
) -> Job:
    flags = ["--threads", "1", *flags, *entry.flags, "--env-id", env_id, "--seed", str(seed)]
    files = [*local_modules(env_id), *files]
    portable = [word.removeprefix(str(out / "runs")) for word in flags]  # the folder may move
    text = json.dumps([entry.label, portable]).encode() + entry.source
    name = f"seed{seed}-{fingerprint(text, [*files, *entry.files])}"
    return Job(
        entry, env_id, seed, flags, files, out / "runs" / slug(env_id) / slug(entry.label) / name
    )
