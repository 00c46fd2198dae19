"""An entry is a script with its flags, as the user wrote it after --algos."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..base import script
from ..base.cli import UsageError, require, require_each_once, split_words
from ..base.files import Json
from .inputs import files_named

SECRET = re.compile(  # a token by itself is one, but a --pad-token is not
    r"api.?key|password|secret|(access|api|auth|hf).?token|(?<!\w-)\btoken\b(?!-)", re.IGNORECASE
)


def require_no_secret(words: Sequence[str]) -> None:
    """Flags end up in plans, reports and folders' names, which people share."""
    names = list(script.flag_values(words))
    for word in words:
        try:
            json.loads(word, object_hook=names.extend)
        except ValueError:  # mistyped JSON, or a script's own way to write NAME=VALUE
            names += re.findall(r"""([\w-]+)['"]?\s*[:=]""", word)
    for name in names:
        remedy = "let the env or script read it from an environment variable"
        require(not SECRET.search(name), f"{name} would be written to the results: {remedy}")


def read_kwargs(text: str) -> Json:
    require_no_secret([text])
    try:
        kwargs = json.loads(text)
    except ValueError as error:
        raise UsageError(f"--env-kwargs takes a JSON object: {error}") from error
    require(isinstance(kwargs, dict), f"--env-kwargs takes a JSON object, not {text}")
    return kwargs


@dataclass(frozen=True)
class Entry:
    """A script with its flags, as it stood when the command began."""

    label: str
    path: Path
    source: bytes
    flags: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Entry":
        try:
            name, *words = [text] if os.path.isfile(text) else split_words(text)
        except ValueError as error:
            raise UsageError(f"cannot read the entry {text!r}: {error}") from error
        flags: list[str] = []
        for word in words:
            parts = word.split("=", 1) if word.startswith("--") else [word]
            flags += map(os.path.expanduser, parts)  # no shell sees inside an entry
        require_no_secret(flags)
        for flag in script.flag_values(flags):
            fixed = flag in (*script.SET_BY_HARNESS, *script.NOT_TRAINING)
            require(not fixed, f"{text!r}: the harness sets --{flag}, the same for every entry")
        path = script.script_path(name)
        return cls(text, path.resolve(), path.read_bytes(), tuple(flags))

    def with_flags(self, label: str, flags: str) -> "Entry":
        return replace(self, label=label, flags=(*self.flags, *shlex.split(flags)))

    def with_env_kwargs(self, shared: str | None) -> "Entry":
        """With these arguments for its env, under any of its own."""
        if shared is None:
            return self
        own = script.flag_values(self.flags).get("env-kwargs", "{}")
        kwargs = json.dumps(read_kwargs(shared) | read_kwargs(own), sort_keys=True)
        known = script.flags_of(self.path, self.source)
        remedy = "register the env with these arguments, or use a complete script"
        require(not known or "env-kwargs" in known, f"{self.label} has no --env-kwargs: {remedy}")
        return replace(self, flags=(*self.flags, "--env-kwargs", kwargs))

    @cached_property
    def is_clone(self) -> bool:
        return script.is_clone(self.path, self.source, self.flags)

    @cached_property
    def files(self) -> list[Path]:
        """Those that its flags name."""
        named = map(files_named, ("", *self.flags), self.flags)
        return [path for paths in named for path in paths]


def parse_entries(texts: Sequence[str], env_kwargs: str | None = None) -> list[Entry]:
    require_each_once(texts, "--algos")
    return [Entry.parse(text).with_env_kwargs(env_kwargs) for text in texts]
