"""Upgrade the policies and checkpoints of an earlier release, so that today's scripts read them.

python -m benchmarks.migrate runs/my-run
python -m benchmarks.migrate runs results policy.pt
"""

import hashlib
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tyro

from .base.cli import Stopped, UsageError, require, run_command
from .base.folders import saved_flags
from .base.upgrade import RUN_FILES, opened, upgrade_file
from .running.released import SCRIPTS


@dataclass
class Args:
    """Upgrade saved files in place. Each original stays beside its file, as NAME.v1."""

    paths: tyro.conf.Positional[tuple[Path, ...]]  # policies, checkpoints, runs or trees of them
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
    if not root.is_dir():
        opened(root)  # which refuses a path that is missing or foreign
        yield root
        return
    for folder in sorted({path.parent for path in root.rglob("*.pt")}):
        if folder != root and needs_its_old_script(folder):
            print(f"left {folder}: its comparison runs it with an edited script of its own")
        else:  # a name that starts with a dot is a draft's
            yield from filter(is_ours, sorted(folder.glob("[!.]*.pt")))


def stop(number: int, frame: object) -> None:
    raise Stopped(number)


def migrate(args: Args) -> int:
    require(args.paths, "name the files or folders to upgrade")
    upgraded = errors = 0
    for path in dict.fromkeys(x for root in args.paths for x in files_under(root.expanduser())):
        try:
            if upgrade_file(path, args.demos):
                print(f"upgraded {path}, and kept the original beside it", flush=True)
                upgraded += 1
        except (UsageError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            errors += 1
    print(f"files upgraded: {upgraded}; errors: {errors}")
    return 1 if errors else 0


def main(argv: list[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, stop)  # so that a half-written draft is removed
    try:
        return run_command(Args, migrate, argv)
    finally:
        signal.signal(signal.SIGTERM, previous)


if __name__ == "__main__":
    sys.exit(main())
