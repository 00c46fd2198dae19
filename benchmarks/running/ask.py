"""Asks other parts of the harness about an env.

Each question is a job, because an env's code may crash or hang, and because an answer holds just
as long as the files that were read for it are unchanged.
"""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..base.files import Json
from ..base.folders import read_outcome, read_result
from ..base.script import ROOT, env_flags
from .entries import Entry
from .jobs import Job, make_job
from .runner import Runner

HARNESS = __name__.rsplit(".", 2)[0]  # benchmarks, or onefile_rl.benchmarks once installed
HOME = ROOT if HARNESS == "benchmarks" else ROOT.parent
CHECK_SECONDS = 60
EXPERT_EPISODES = 10
SCRIPT = """
import json, pathlib, pkgutil, sys
import gymnasium
sys.path.append({home!r})
function = pkgutil.resolve_name({name!r})
value = function(*{arguments!r})
if function.__name__ == "main" and value:  # a command has failed
    sys.exit(value)
run = pathlib.Path(sys.argv[-1])
run.mkdir()
(run / "result.json").write_text(json.dumps(dict(value=value)))
"""


def call(
    runner: Runner, out: Path, about: Job, name: str, *arguments: Any, limit: float | None = None
) -> Json:
    """The outcome of a function such as record:main, with its value if it returned."""
    source = SCRIPT.format(home=str(HOME), name=f"{HARNESS}.{name}", arguments=arguments)
    entry = Entry(name, Path.cwd() / "question.py", source.encode(), ())
    job = make_job(out / "questions", entry, about.env_id, 0, [], about.files)
    runner.run_here(job, limit)
    if changed := job.changed_input:
        return {"status": "unfinished", "reason": f"{changed} changed meanwhile"}
    return read_outcome(job.folder) | read_result(job.folder / "run")


def findings_in(runner: Runner, out: Path, job: Job) -> list[str]:
    """Empty if the check was stopped, or could not open the env, which the runs will show."""
    question = ("playing.findings:findings_in", job.env_id, env_flags(job.flags))
    return call(runner, out, job, *question, limit=CHECK_SECONDS).get("value", [])


def findings(runner: Runner, out: Path, jobs: Sequence[Job]) -> dict[str, list[str]]:
    """For each env, what benchmarks.check finds in any form that the jobs give it."""
    found: dict[str, list[str]] = {job.env_id: [] for job in jobs}
    for job in {(job.env_id, *env_flags(job.flags)): job for job in jobs}.values():
        known = found[job.env_id]
        known += [line for line in findings_in(runner, out, job) if line not in known]
    return found


def show_findings(found: dict[str, list[str]]) -> None:
    for env_id, lines in found.items():
        for line in lines:
            print(f"check found in {env_id}: {line}", flush=True)


def random_play(runner: Runner, out: Path, job: Job) -> Json:
    """The return of random play in the job's env, or else the reason why it has none."""
    question = ("playing.random_play:random_return", job.env_id, env_flags(job.flags))
    answer = call(runner, out, job, *question)
    if "value" not in answer:
        return {"return": None, "reason": f"random play failed: {answer['reason']}"}
    if not math.isfinite(answer["value"]):
        return {"return": None, "reason": f"random play returned {answer['value']}"}
    return {"return": answer["value"]}


def record_demos(runner: Runner, expert: Job) -> tuple[str, str] | None:
    """Make sure that the expert's demonstrations exist, or give the outcome of its clones."""
    if expert.demos.exists():
        return None
    status, reason = read_outcome(expert.folder).values()
    if status != "finished":
        theirs = "unfinished" if status == "unfinished" else "failed"
        return theirs, f"the PPO expert {status}: {reason}"
    draft = expert.folder / "draft.npz"
    policy, script = expert.folder / "run" / "policy.pt", expert.folder / "script.py"
    words = [policy, "--script", script, "--episodes", EXPERT_EPISODES, "--out", draft]
    with tempfile.TemporaryDirectory() as out:
        answer = call(runner, Path(out), expert, "record:main", [*map(str, words), "--overwrite"])
    if name := expert.changed_input:
        return "unfinished", f"{name} changed while the expert was recorded"
    if "value" not in answer:
        return answer["status"], f"recording the expert: {answer['reason']}"
    draft.replace(expert.demos)
    return None
