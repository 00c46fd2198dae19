"""Make a file of benchmarks/results anew, by running the commands that it records.

python -m benchmarks.remake benchmarks/results/returns.json

Such a file is a list of records, each with a `command`. To add one, write only that key.
It needs Linux.
"""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

from .base.cli import processor, require, run_command
from .base.files import Json, read_json, write_json
from .base.folders import Log, read_job, read_object, read_plan


@dataclass
class Args:
    """Run each command that a results file records, and put the new figures in the file."""

    file: tyro.conf.Positional[Path]
    out: Path = Path("results/remake")  # for the runs and figures; a stopped command goes on


def evaluations(job: Path) -> list[float]:
    """A run's returns over training, which end on its final one."""
    final = read_job(job)
    if "return" not in final:
        return []
    logged = Log.read(job / "run").points("step", "eval_return")
    return [*(value for step, value in logged if step < final["steps"]), final["return"]]


def of_compare(out: Path) -> Json:
    summary, planned = read_json(out / "summary.json"), read_plan(out)["runs"]
    entries = []
    for row in summary["entries"]:
        kept = {key: row[key] for key in ("env_id", "entry", "iqm", "interval", "train_seconds")}
        kept["returns_by_seed"] = {str(run["seed"]): run.get("return") for run in row["runs"]}
        if summary["evaluations"] > 1:
            kept["evaluations_by_seed"] = {
                str(run["seed"]): evaluations(out / run["folder"])
                for run in planned
                if (run["env_id"], run["entry"]) == (row["env_id"], row["entry"])
            }
        entries.append(kept)
    return {"entries": entries}


def of_probes(out: Path) -> Json:
    rows = read_json(out / "probes.json")["rows"]
    for row in rows:
        row["returns_by_seed"] = {str(run["seed"]): run["return"] for run in row.pop("runs")}
        del row["reason"]
    return {"rows": rows}


def of_tune(out: Path) -> Json:
    best = read_json(out / "best.json")
    del best["command"]  # which is the one that it recommends
    return best


READERS = {
    "python -m benchmarks.compare": of_compare,
    "python -m benchmarks.probes": of_probes,
    "python -m benchmarks.tune": of_tune,
    "python -m benchmarks.peers": read_json,
    "python -m pytest": read_json,
}


def program_of(command: str) -> str:
    program = " ".join(command.split()[:3])
    require(program in READERS, f"{command} starts with none of: {', '.join(READERS)}")
    return program


def record(command: str, out: Path) -> Json:
    """What is kept of a command that has run with this --out."""
    return {"command": command, "processor": processor()} | READERS[program_of(command)](out)


def results_in(out: Path) -> dict[Path, int]:
    """The runs' logs below this folder, or a single file of figures, with their times."""
    paths = [out] if out.is_file() else out.rglob("metrics.jsonl")
    return {path: path.stat().st_mtime_ns for path in paths}


def run(command: str, out: Path) -> tuple[int, Json]:
    """Its exit status, and its cost: the CPU time of all processes and the peak of the largest.

    A command goes on from what it finds in out. So the cost of one that was stopped is kept, to be
    added to, and one that found nothing left to do has no new cost.
    """
    account = Path(f"{out}-cost.json")
    so_far, before = read_object(account), results_in(out)
    command = command.replace("-m benchmarks.", f"-m {__package__}.", 1)  # its name once installed
    words = [sys.executable, *shlex.split(command)[1:], "--out", str(out)]
    pid = os.posix_spawn(sys.executable, words, os.environ)
    try:
        _, status, usage = os.wait4(pid, 0)
    except KeyboardInterrupt:  # the command has had it too, and is saving its runs
        _, status, usage = os.wait4(pid, 0)
    cost = {
        "cpu_seconds": so_far.get("cpu_seconds", 0) + round(usage.ru_utime + usage.ru_stime),
        "peak_mb": max(so_far.get("peak_mb", 0), usage.ru_maxrss // 1024),
    }
    worked = bool(so_far) or results_in(out) != before
    if status:
        write_json(account, cost)
    else:
        account.unlink(missing_ok=True)
    return os.waitstatus_to_exitcode(status), cost if worked else {}


def remake(args: Args) -> int:
    records = read_json(args.file)
    for old in records:
        program_of(old["command"])
    for index, old in enumerate(records):
        out = args.out / f"{args.file.stem}-{index}"
        status, cost = run(old["command"], out)
        if status:
            return status
        known = {key: old[key] for key in ("cpu_seconds", "peak_mb") if key in old}
        records[index] = record(old["command"], out) | (cost or known)
        write_json(args.file, records)
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, remake, argv)


if __name__ == "__main__":
    sys.exit(main())
