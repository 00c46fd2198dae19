"""Asks other parts of the harness about an env, each time in a process of its own.

An env's code may crash or hang, and the files that it reads decide how long an answer holds.
"""

import json
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..base.files import Json, read_json, write_json
from ..base.folders import read_object, read_outcome
from ..base.script import ROOT, ending, env_flags
from .inputs import Reads, fingerprint, first_changed, reads_of
from .jobs import Job, slug
from .process import output_of
from .runner import Runner

HARNESS = __name__.rsplit(".", 2)[0]  # benchmarks, or onefile_rl.benchmarks once installed
CHECK_SECONDS = 60
EXPERT_EPISODES = 10
PROGRAM = """
import json, pathlib, pkgutil, sys
import gymnasium
sys.path.append(sys.argv[1])
value = pkgutil.resolve_name(sys.argv[2])(*json.loads(sys.argv[3]))
pathlib.Path(__file__).with_name("value.json").write_text(json.dumps(value))
"""


class Answer(NamedTuple):
    value: Any  # None if the call did not return
    output: str
    returncode: int
    reads: Reads


def call(runner: Runner, function: str, *arguments: Any, seconds: float = math.inf) -> Answer:
    """Call a function of the harness, named as in playing.findings:findings_in."""
    deadline = time.monotonic() + seconds
    home = ROOT if HARNESS == "benchmarks" else ROOT.parent
    with tempfile.TemporaryDirectory() as scratch, runner.launcher() as launcher:
        folder, cwd = Path(scratch), str(Path.cwd())
        (folder / "script.py").write_text(PROGRAM)
        words = [str(home), f"{HARNESS}.{function}", json.dumps(arguments)]
        request: Json = {"folder": scratch, "results": scratch, "cwd": cwd, "imports": cwd}
        request |= {"words": words, "named": []}
        returncode = launcher.run(request, lambda: runner.stopping or time.monotonic() > deadline)
        runner.heed_signals()
        value = None if returncode else read_json(folder / "value.json")
        return Answer(value, output_of(folder), returncode, reads_of(folder))


def kept(folder: Path, job: Job) -> tuple[Path, Json]:
    """The file for an answer about the job's env, and that answer if it still holds."""
    question = json.dumps([job.env_id, *env_flags(job.flags)]).encode()
    path = folder / f"{slug(job.env_id)}-{fingerprint(question, job.files)}.json"
    answer = read_object(path)
    holds = "reads" in answer and not first_changed(answer["reads"])
    return path, answer if holds else {}


def findings_in(runner: Runner, out: Path, job: Job) -> list[str]:
    path, old = kept(out / "checks", job)
    if old:
        return old["findings"]
    function = "playing.findings:findings_in"
    answer = call(runner, function, job.env_id, env_flags(job.flags), seconds=CHECK_SECONDS)
    if answer.value is None:  # it was stopped, or could not open the env, which the runs will show
        return []
    write_json(path, {"findings": answer.value, "reads": answer.reads})
    return answer.value


def findings(runner: Runner, out: Path, jobs: Sequence[Job]) -> dict[str, list[str]]:
    """For each env, what benchmarks.check finds in any form that the jobs give it."""
    forms = {(job.env_id, *env_flags(job.flags)): job for job in jobs}
    found: dict[str, list[str]] = {job.env_id: [] for job in jobs}
    for job in forms.values():
        lines = [*found[job.env_id], *findings_in(runner, out, job)]
        found[job.env_id] = list(dict.fromkeys(lines))
    return found


def show_findings(found: dict[str, list[str]]) -> None:
    for env_id, lines in found.items():
        for line in lines:
            print(f"check found in {env_id}: {line}", flush=True)


def random_play(runner: Runner, out: Path, job: Job) -> Json:
    """The return of random play in the job's env, or else the reason why it has none."""
    path, old = kept(out / "random", job)
    if old:
        return {"return": old["return"]}
    answer = call(runner, "playing.random_play:random_return", job.env_id, env_flags(job.flags))
    if answer.value is None:
        reason = ending(answer.returncode, answer.output)[1]
        return {"return": None, "reason": f"random play failed: {reason}"}
    if not math.isfinite(answer.value):
        return {"return": None, "reason": f"random play returned {answer.value}"}
    write_json(path, {"return": answer.value, "reads": answer.reads})
    return {"return": answer.value}


def demos_of(expert: Job) -> Path:
    return expert.folder / "demos.npz"


def record_demos(runner: Runner, expert: Job) -> tuple[str, str] | None:
    """Make sure that the expert's demonstrations exist, or give the outcome of its clones."""
    if demos_of(expert).exists():
        return None
    status, reason = read_outcome(expert.folder).values()
    if status != "finished":
        theirs = "unfinished" if status == "unfinished" else "failed"
        return theirs, f"the PPO expert {status}: {reason}"
    draft = expert.folder / "draft.npz"
    policy, script = expert.folder / "run" / "policy.pt", expert.folder / "script.py"
    words = [policy, "--script", script, "--episodes", EXPERT_EPISODES, "--out", draft]
    answer = call(runner, "record:main", [*map(str, words), "--overwrite"])
    if name := expert.changed_input or first_changed(answer.reads):
        return "unfinished", f"{name} changed while the expert was recorded"
    if answer.value != 0:
        status, reason = ending(answer.value or answer.returncode, answer.output)
        return status, f"recording the expert: {reason}"
    draft.replace(demos_of(expert))
    return None
