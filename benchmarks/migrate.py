"""Upgrade the policies and checkpoints of an earlier release, so that today's scripts read them.

python -m benchmarks.migrate runs/my-run
python -m benchmarks.migrate runs results policy.pt
"""

import hashlib
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tyro

from .base.cli import Stopped, UsageError, require, run_command
from .base.folders import saved_flags
from .base.upgrade import RUN_FILES, opened, upgrade_file, upgrade_flags
from .running.released import SCRIPTS


@dataclass
class Args:
    """Upgrade saved files in place. Each original stays beside its file, as NAME.v1."""

    path: tyro.conf.Positional[Path]  # a policy or checkpoint, a run's folder, or a tree of them
    more: tyro.conf.Positional[tuple[Path, ...]] = ()  # more of those
    demos: tuple[Path, ...] = ()  # where the demonstrations of bc.py's runs are, if they have moved


def is_ours(path: Path) -> bool:
    """Whether a complete script wrote the file. In a run's folder, a damaged one counts too."""
    if path.name in RUN_FILES and "format_version" in saved_flags(path.parent):
        return True
    try:
        opened(path)
    except (UsageError, OSError):
        return False
    return True


def needs_its_old_script(run: Path) -> bool:
    """Whether it is a comparison's run of an edited old script, which reads only old files."""
    copy = run.parent / "script.py"
    if run.name != "run" or not copy.is_file():
        return False
    source = copy.read_bytes().replace(b"\r\n", b"\n")
    released = hashlib.sha256(source).hexdigest()[:8] in " ".join(SCRIPTS.values()).split()
    return b"\nFORMAT_VERSION = 1" in source and not released


def files_under(root: Path) -> Iterator[Path]:
    for folder in sorted({path.parent for path in root.rglob("*.pt")}):
        if folder != root and needs_its_old_script(folder):
            print(f"left {folder}: its comparison runs it with an edited script of its own")
        else:  # a name that starts with a dot is a draft's
            yield from filter(is_ours, sorted(folder.glob("[!.]*.pt")))


def stop(number: int, frame: object) -> None:
    raise Stopped(number)


def migrate(args: Args) -> int:
    roots = [path.expanduser() for path in (args.path, *args.more)]
    for root in roots:
        require(root.exists(), f"{root} does not exist")
        if not root.is_dir():
            opened(root)
    found = (path for root in roots for path in (files_under(root) if root.is_dir() else [root]))
    paths = list(dict.fromkeys(found))
    steps = {path: partial(upgrade_file, path, args.demos) for path in paths}
    steps |= {path.with_name("args.json"): partial(upgrade_flags, path.parent) for path in paths}

    upgraded, errors = 0, set()
    for path, upgrade in steps.items():
        try:
            if upgrade():
                print(f"upgraded {path}", flush=True)
                upgraded += 1
        except (UsageError, OSError) as error:
            if str(error) not in errors:
                print(f"error: {error}", file=sys.stderr)
            errors.add(str(error))
    kept = ", with the originals kept as NAME.v1" if upgraded else ""
    print(f"files upgraded: {upgraded}{kept}; errors: {len(errors)}")
    return 1 if errors else 0


def main(argv: list[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, stop)  # so that a half-written draft is removed
    try:
        return run_command(Args, migrate, argv)
    finally:
        signal.signal(signal.SIGTERM, previous)


if __name__ == "__main__":
    sys.exit(main())
