"""Saves the figures that a command has measured."""

from pathlib import Path

from ..base.files import Json, output, require_free, write_json


def require_writable(path: Path, default: Path) -> None:
    """Refuse before the long work what save_figures would refuse after it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path == default:
        require_free([path])


def save_figures(path: Path, figures: Json, default: Path) -> None:
    """The default file was not named by the user, so it may only replace one of the harness's."""
    if path != default:
        write_json(path, figures)
        return
    with output(path) as draft:
        write_json(draft, figures)
