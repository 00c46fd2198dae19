"""Finds the script that should play a saved policy, and says so if other code trained it.

No code is run because a file names it: only the stock scripts, and those that the user names.
"""

import hashlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ..base.cli import UsageError, require
from ..base.script import SCRIPTS, import_script, script_path
from .envs import with_place


def note(message: str) -> None:
    print(f"note: {message}", file=sys.stderr)


def set_up_process() -> None:
    """For a command that plays policies: one thread, and the scripts' notices in a line each."""
    torch.set_num_threads(1)
    warnings.formatwarning = lambda message, *_, **__: f"note: {message}\n"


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
        raise UsageError(str(error) if plain else f"{context}: {with_place(error)}") from error


def digest(script: Path) -> str:
    return hashlib.sha256(script.read_text("utf-8").encode()).hexdigest()


@dataclass
class Origin:
    """What is known of the script that trained a policy."""

    policy: Path
    algorithm: str  # such as ppo or minimal/ppo
    name: str = ""
    digest: str = ""

    @classmethod
    def of(cls, policy: Path, saved: dict[str, Any]) -> "Origin":
        algorithm = str(saved.get("algorithm", "minimal/"))
        script = saved.get("script", {})
        copy = policy.parent.parent / "script.py"
        if policy.parent.name == "run" and copy.is_file():  # compare keeps the script as it ran
            return cls(policy, algorithm, str(copy), script.get("sha256") or digest(copy))
        return cls(policy, algorithm, script.get("name", ""), script.get("sha256", ""))

    def candidates(self, named: Sequence[str], only_named: bool) -> list[ModuleType]:
        """The scripts that may play the policy, the likeliest first."""
        stock = self.algorithm.removeprefix("minimal/") in SCRIPTS and not only_named
        names = [*named, self.algorithm] if stock else list(named)
        with in_one_line("--script cannot be imported"):
            exact = [name for name in names if digest(script_path(name)) == self.digest]
            scripts = [import_script(name) for name in exact or names]
        own = None if self.algorithm.startswith("minimal/") else self.algorithm
        scripts = [script for script in scripts if getattr(script, "ALGORITHM", None) == own]
        kind = self.algorithm if own else "a minimal script"
        require(scripts, f"{self.policy} is from {kind}: name that script with --script")
        return scripts

    def matches(self, script: ModuleType) -> bool:
        """Files of earlier releases do not name their script, and any passes."""
        return self.digest in ("", digest(Path(str(script.__file__))))

    def note_other_code(self, script: ModuleType) -> None:
        trainer = self.name or "a script"
        note(
            f"{self.policy} was trained by {trainer}, and that code differs from "
            f"{script.__file__}, which plays it here: if it was edited, name it with --script"
        )
