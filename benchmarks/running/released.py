"""Finds the runs and searches that earlier releases left in a folder, so that none is lost.

Those releases named a run after every module that it might import. If the run's script was one of
the project's own, today's form of that script may inherit it.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..base.files import Json
from ..base.folders import has_checkpoint, has_result, read_object
from ..base.script import ROOT, flag_values
from .entries import Entry
from .inputs import env_modules, env_package, fingerprint, script_modules

HERITAGE = "inherited.json"
# For each version, how the SHA-256 of each of its scripts begins.
SCRIPTS = {
    "0.1.0": "49efaeec 151124b0 126106bb 02103493 be5bc3d1 0e8d8f96 7a373c01",
    "0.2.0": "5f408129 56fa852b 4b538a28 9ed383c3 c8ac39bd a11cb280 5406bd84"
    " 08f8f35f 7dcfd1ec 8eb4b2a0 118a7119 9de0b72d d917c32b b46b0141",
    "0.3.0": "c47a1dba 83bca68d 27c57189 dc2420a5 ba27dd86 e56dfe8b 6543e203"
    " 4492b248 dc7ecd0e c2782c0b 5dd99520 2466e522 48c257e0 d85cb890",
}


class OldRun(NamedTuple):
    folder: Path
    modules: list[Path]  # that it may have imported
    heritage: Json | None  # the version whose script began it, and the job that takes it over


def version_of(source: bytes, entry: Entry) -> str:
    """The release in which this was the text of the entry's script, if that is one of ours."""
    start = hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:8]
    if entry.path.parent not in (ROOT, ROOT / "minimal"):
        return ""
    return next((version for version, starts in SCRIPTS.items() if start in starts.split()), "")


def find_run(
    place: Path, entry: Entry, env_id: str, text: bytes, files: Sequence[Path], inherits: bool
) -> OldRun | None:
    """The run that a release began for the job whose folder would now be at this place."""
    seed = place.name.partition("-")[0]
    for folder in place.parent.glob(f"{seed}-{'?' * 12}"):
        if not (has_result(folder / "run") or has_checkpoint(folder / "run")):
            continue
        if heritage := read_object(folder / HERITAGE):
            if inherits and heritage["heir"] == place.name:
                return OldRun(folder, [], heritage)
            continue
        copy = folder / "script.py"
        source = copy.read_bytes() if copy.exists() else entry.source
        if source != entry.source:
            heritage = {"version": version_of(source, entry), "heir": place.name}
            if not (inherits and heritage["version"]):
                continue
        of_env, of_script = env_modules(env_id), script_modules(entry.path, source, env_id)
        covered = [*of_env, *files, *entry.files, *of_script]
        if folder.name == f"{seed}-{fingerprint(text + source, covered)}":
            return OldRun(folder, [*of_env, *of_script], heritage)
    return None


def search_settings(began: Json, out: Path, entry: Entry, files: Sequence[Path]) -> Json:
    """Those settings of a released search that now have other names, as they would be today."""
    references = dict(word.rsplit("=", 1) for word in began["--references"])
    settings: Json = {"--references values": {x: float(y) for x, y in references.items()}}
    env_ids = began["--env-ids"]
    packages = [path for env_id in env_ids for path in env_package(env_id)]
    copies = [path.read_bytes() for path in out.glob("runs/*/trial-0/*/script.py")]
    for source in [entry.source, *(copy for copy in copies if version_of(copy, entry))]:
        imported = []
        for env_id in env_ids:
            imported += [*env_modules(env_id), *script_modules(entry.path, source, env_id)]
        code = fingerprint(source, [*packages, *files, *entry.files])
        others = fingerprint(b"", [path for path in imported if path not in packages])
        if (code, others) == (began["code or files"], began.get("imported modules", others)):
            return settings
    return settings | {"code or named files": "changed"}


def upgrade(run: Path, flags: Sequence[str]) -> None:
    """Bring a stopped run's files to the form that today's scripts read."""
    from ..base.upgrade import upgrade_run  # it imports torch

    demos = flag_values(flags).get("demos")
    upgrade_run(run, [Path(demos)] if demos else [])
