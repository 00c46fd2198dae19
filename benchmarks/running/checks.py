"""Has benchmarks.check examine each env of some jobs, once for a results folder."""

import json
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from ..base.files import write_json
from ..playing.findings import findings_apart
from .jobs import Job, _short_hash, slug


def task_of(job: Job) -> tuple[str, str | None, str | None]:
    """The env's id, its arguments and its limit of steps."""
    flags = {flag.replace("_", "-"): word for flag, word in pairwise(job.flags)}
    return job.env_id, flags.get("--env-kwargs"), flags.get("--max-episode-steps")


def kept_findings(out: Path, job: Job) -> list[str]:
    task = task_of(job)
    name = _short_hash(json.dumps(task).encode(), (job._digests[path] for path in job.files))
    path = out / "checks" / f"{slug(job.env_id)}-{name}.json"
    if not path.exists():
        lines = findings_apart(*task)
        if lines is None:  # it was stopped, or could not open the env, which the runs will show
            return []
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"findings": lines})
    return json.loads(path.read_text())["findings"]


def findings_of(out: Path, jobs: Sequence[Job]) -> dict[str, list[str]]:
    """For each env, the findings in every form that the jobs give it."""
    found: dict[str, list[str]] = {job.env_id: [] for job in jobs}
    for job in {task_of(job): job for job in jobs}.values():
        found[job.env_id] += [x for x in kept_findings(out, job) if x not in found[job.env_id]]
    return found


def show(findings: dict[str, list[str]]) -> None:
    for env_id, lines in findings.items():
        for line in lines:
            print(f"check found in {env_id}: {line}", flush=True)
