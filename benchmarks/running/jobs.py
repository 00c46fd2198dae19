"""Turns entries, envs and seeds into jobs, each in a folder named after all it depends on."""

import hashlib
import importlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from ..base import modules as _modules
from ..base import script as _contract
from ..base.cli import UsageError, require, split_words
from ..base.script import SET_BY_HARNESS, script_path
from . import inputs as _inputs
from .execute import _set_aside_if_touched, set_aside_if_failed

_FIRST_SEEN: dict[Path, bytes] = {}  # the digests of the env modules that this process imported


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
            name, *flags = [text] if os.path.isfile(text) else split_words(text)
        except ValueError as error:
            raise UsageError(f"cannot read the entry {text!r}: {error}") from error
        flags = [part for x in flags for part in (x.split("=", 1) if x.startswith("--") else [x])]
        flags = [os.path.expanduser(word) for word in flags]  # no shell sees inside an entry
        reserved = [f"--{flag}" for flag in (*SET_BY_HARNESS, *_contract.NOT_TRAINING)]
        for word in flags:
            fixed = word.replace("_", "-") in reserved
            require(not fixed, f"{text!r}: the harness sets {word}, the same for every entry")
        source = script_path(name).read_bytes()
        algorithm = _contract.algorithm_of(source)
        return cls(text, script_path(name).resolve(), source, algorithm, tuple(flags))

    def with_flags(self, label: str, flags: str) -> "Entry":
        return replace(self, label=label, flags=(*self.flags, *shlex.split(flags)))

    @property
    def clones(self) -> bool:
        return _contract.clones(self.path, self.source, self.flags)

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
    _digests: dict[Path, bytes] = field(default_factory=dict, kw_only=True)  # of its inputs

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "script.py").write_bytes(self.entry.source)
        _set_aside_if_touched(self.folder)  # if its last harness was killed, and could not look
        set_aside_if_failed(self.folder)


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:60] or "unnamed"


def _top_module(env_id: str) -> str:
    return env_id.partition(":")[0].partition(".")[0]


def local_modules(env_id: str) -> list[Path]:
    """The source of the env's module or package, if it lies in the current folder."""
    return _modules.files_of(_top_module(env_id), Path()) if ":" in env_id else []


def _env_modules(env_id: str) -> list[Path]:
    """Those, and then the other modules in the current folder that they import."""
    own = local_modules(env_id)
    imported = _modules.reachable([_top_module(env_id)], Path()) if own else []
    return list(dict.fromkeys([*own, *imported]))


def _script_modules(entry: Entry, env_id: str) -> list[Path]:
    """The modules beside the script that it imports, or that would shadow those of a local env."""
    names = set(_modules.imported_names(entry.source))
    if entry.path.parent != Path.cwd():
        names |= {Path(path.parts[0]).stem for path in _env_modules(env_id)}
    return _modules.reachable(names, entry.path.parent)


def _edited_since_import(env_id: str) -> str:
    """A module of the env that this process holds in an older form, if any."""
    paths = (path.resolve() for path in _env_modules(env_id))
    return _inputs.edited({path: _FIRST_SEEN[path] for path in paths if path in _FIRST_SEEN})


def threshold_of(env_id: str) -> float | None:
    """The return that counts as solving the env, if it declares one. Also checks the id."""
    module, _, name = env_id.rpartition(":")
    dotted = ":" not in env_id or re.fullmatch(r"[\w-]+(\.[\w-]+)*", module)
    require(dotted, f"--env-ids {env_id}: name a module and not a path, as in envs.mine:Mine-v0")
    try:
        if module:
            if os.getcwd() not in sys.path:
                sys.path.append(os.getcwd())
            for path in _env_modules(env_id):
                _FIRST_SEEN.setdefault(path.resolve(), _inputs.digest(path))
            importlib.import_module(module)
        namespace, bare, version = parse_env_id(name)
        if version is None:
            version = find_highest_version(namespace, bare)
        return gym.spec(get_env_id(namespace, bare, version)).reward_threshold
    except (gym.error.Error, ImportError) as error:
        raise UsageError(f"--env-ids {env_id}: {error}") from error


def _short_hash(text: bytes, digests: Iterable[bytes]) -> str:
    return hashlib.sha256(text + b"".join(digests)).hexdigest()[:12]


def fingerprint(text: bytes, files: Sequence[Path]) -> str:
    return _short_hash(text, map(_inputs.digest, files))


def make_job(
    out: Path, entry: Entry, env_id: str, seed: int, flags: Sequence[str], files: Sequence[Path]
) -> Job:
    flags = ["--threads", "1", *flags, *entry.flags, "--env-id", env_id, "--seed", str(seed)]
    files = [*_env_modules(env_id), *files]
    inputs = [*files, *entry.files, *_script_modules(entry, env_id)]
    digests = {path: _inputs.digest(path) for path in inputs}
    portable = [word.removeprefix(str(out / "runs")) for word in flags]  # the folder may move
    text = json.dumps([entry.label, portable]).encode() + entry.source
    name = f"seed{seed}-{_short_hash(text, (digests[path] for path in inputs))}"
    folder = out / "runs" / slug(env_id) / slug(entry.label) / name
    return Job(entry, env_id, seed, flags, files, folder, _digests=digests)
