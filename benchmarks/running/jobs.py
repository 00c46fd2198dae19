"""A job is one run of an entry on an env and a seed. It has a folder of its own in the results."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ..base.files import Json, replacing, write_json
from ..base.folders import has_checkpoint, read_outcome, read_result
from . import released
from .entries import Entry
from .inputs import Reads, add_reads, as_they_are, fingerprint, first_changed, reads_of
from .process import write_outcome


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:60] or "unnamed"


@dataclass
class Job:
    entry: Entry
    env_id: str
    seed: int
    flags: list[str]
    files: Sequence[Path]  # those of --files
    named: Reads  # these and the files in its flags, as they were when the command began
    folder: Path
    heritage: Json | None = None  # if an earlier release's script began this run
    expert: "Job | None" = None  # the run that it clones

    @property
    def is_finished(self) -> bool:
        return read_outcome(self.folder)["status"] == "finished"

    @property
    def changed_input(self) -> str:
        """A file that is no longer as this job or its expert named or read it, if there is one."""
        name = first_changed([*self.named, *reads_of(self.folder)])
        return name or (self.expert.changed_input if self.expert else "")

    @property
    def demos(self) -> Path:
        """Where its episodes are recorded, if it is an expert."""
        return self.folder / "demos.npz"

    @property
    def request(self) -> Json:
        """What launch.py needs in order to run it on this machine."""
        return {
            "folder": str(self.folder.resolve()),
            "words": self.flags,
            "cwd": str(Path.cwd()),
            "imports": str(self.entry.path.parent),
            "named": [path for path, _ in self.named],
            "results": str(self.folder.resolve().parents[2]),
        }

    def prepare(self) -> None:
        """Make its folder ready to start from, or to go on from."""
        run = self.folder / "run"
        status = read_outcome(self.folder)["status"]
        if status == "failed":  # resuming until it passes would hide an unlucky seed
            places = (Path(f"{self.folder}.failed-{number}") for number in count(1))
            self.folder.rename(next(place for place in places if not place.exists()))
        elif status == "unfinished" and read_result(run):  # it ended as its harness was stopped
            write_outcome(self.folder, "finished")
        self.folder.mkdir(parents=True, exist_ok=True)
        add_reads(self.folder, self.named)
        if self.heritage:
            write_json(self.folder / released.HERITAGE, self.heritage)
        if self.is_finished:
            return
        if not has_checkpoint(run):
            shutil.rmtree(run, ignore_errors=True)
            (self.folder / "seconds.txt").unlink(missing_ok=True)
        elif self.heritage:
            released.upgrade(run, self.flags)
        with replacing(self.folder / "script.py") as draft:
            draft.write_bytes(self.entry.source)


def make_job(
    out: Path,
    entry: Entry,
    env_id: str,
    seed: int,
    flags: Sequence[str],
    files: Sequence[Path],
    inherits: bool = False,
) -> Job:
    """Its folder is named after its script, its flags and the files that it names.

    What else it reads shows only as it runs. So if the run in that folder read a file that has
    changed since, the job takes the next folder, whose name ends in -2, and so on.
    """
    flags = ["--threads", "1", *flags, *entry.flags, "--env-id", env_id, "--seed", str(seed)]
    portable = [word.removeprefix(str(out / "runs")) for word in flags]  # the folder may move
    text = json.dumps([entry.label, portable]).encode()
    named = [*files, *entry.files]
    name = f"seed{seed}-{fingerprint(text + entry.source, named)}"
    home = out / "runs" / slug(env_id) / slug(entry.label)
    job = Job(entry, env_id, seed, flags, files, as_they_are(named), home / name)

    if not job.folder.exists():
        old = released.find_run(job.folder, entry, env_id, text, files, inherits)
        if old and not first_changed(reads_of(old.folder)):
            job.folder, job.heritage = old.folder, old.heritage
            job.named += as_they_are(old.modules)
    for number in count(2):
        if not first_changed(reads_of(job.folder)):
            break
        job.folder = home / f"{name}-{number}"
    return job
