"""Finds the script that should play a saved policy, and words that script's refusals.

No code is run because a file names it: only the stock scripts, and those that the user names.
"""

import hashlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ..base.cli import UsageError, require
from ..base.files import Json
from ..base.script import SCRIPTS, import_script, script_path
from .envs import with_place


def note(message: str) -> None:
    print(f"note: {message}", file=sys.stderr)


@contextmanager
def in_one_line(context: str) -> Iterator[None]:
    """Turn a script's refusal, or a fault in the user's code, into a line and exit status 2."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        # Each script has its own InputError, and a minimal one exits with its message.
        plain = type(error).__name__ in ("InputError", "DependencyNotInstalled", "SystemExit")
        raise UsageError(f"{context}: {error if plain else with_place(error)}") from error


def digest(script: Path) -> str:
    return hashlib.sha256(script.read_text("utf-8").encode()).hexdigest()


class Hints(NamedTuple):
    """What a command line tells of a saved policy's script."""

    named: Sequence[str]  # by --script
    alone: bool = (
        True  # whether it is the only saved policy, which a named script plays in any case
    )
    entry: str = ""  # of the comparison that it is a run of


class Origin:
    """What is known of the script that trained a policy. The earliest releases saved nothing."""

    def __init__(self, policy: Path, saved: Json, hints: Hints) -> None:
        self.policy, self.hints = policy, hints
        self.algorithm = str(saved.get("algorithm", "minimal/"))  # such as ppo or minimal/ppo
        self.minimal = self.algorithm.startswith("minimal/")
        self.stock_name = self.algorithm.removeprefix("minimal/") + ".py"
        script = saved.get("script") or {}
        self.name, self.digest = script.get("name", ""), script.get("sha256", "")
        copy = policy.parent.parent / "script.py"
        if policy.parent.name == "run" and copy.is_file():  # compare trains with this copy
            found = re.search(r"[^\s/\\'\"]+\.py\b", hints.entry.partition(" --")[0])
            self.name = found[0] if found else ""
            self.digest = self.digest or digest(copy)

    def candidates(self) -> list[ModuleType]:
        """The scripts of its algorithm that may play the policy, the likeliest first."""
        names = list(self.hints.named)
        if self.algorithm.removeprefix("minimal/") in SCRIPTS and not (names and self.hints.alone):
            names.append(self.algorithm)
        with in_one_line("--script cannot be imported"):
            scripts = [import_script(name) for name in sorted(names, key=self.unlikeness)]
        own = None if self.minimal else self.algorithm
        scripts = [script for script in scripts if getattr(script, "ALGORITHM", None) == own]
        kind = "a minimal script" if self.minimal else self.algorithm
        require(scripts, f"{self.policy} is from {kind}: name that script with --script")
        return scripts

    def unlikeness(self, name: str) -> tuple[bool, bool]:
        path = script_path(name)
        unknown = self.minimal and not self.name  # a minimal copy saves no name
        same_name = unknown or path.name == (self.name or self.stock_name)
        return digest(path) != self.digest, not same_name

    def vouch_for(self, script: ModuleType) -> None:
        """Refuse to play a copy's policy by other code unasked, and say if the code differs."""
        path = Path(str(script.__file__))
        if self.digest in ("", digest(path)):
            return
        named = any(script_path(name).resolve() == path for name in self.hints.named)
        meant = named and (self.hints.alone or path.name in (self.name, self.stock_name))
        problem = f"{self.policy} was trained by the copy {self.name}"
        mend = f"give --script {self.name}, or --script {self.algorithm} for the stock one"
        require(meant or self.name in ("", self.stock_name), f"{problem}: {mend}")
        note(
            f"the code that trained {self.policy} differs from {path.name}, which plays it here. "
            "That is right after an upgrade; name an edited copy with --script"
        )
