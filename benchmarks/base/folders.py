"""The only reader of what runs and comparisons leave on disk."""

from pathlib import Path

from .cli import UsageError, require
from .files import FORMAT_VERSION, Json, read_json


def read_plan(out: Path) -> Json:
    try:
        plan = read_json(out / "plan.json")
        version = plan["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{out} is not a folder that compare wrote: {error}") from error
    require(version <= FORMAT_VERSION, f"{out} has the newer format_version {version}: update")
    return plan


def saved_flags(run: Path) -> Json:
    """The flags that the run really had, by their fields' names, if it saved them."""
    try:
        return dict(read_json(run / "args.json"))
    except (OSError, ValueError, TypeError):
        return {}


def has_result(run: Path) -> bool:
    return (run / "result.json").exists()
