"""Make a file of benchmarks/results anew, by running the commands that it records.

python -m benchmarks.remake benchmarks/results/returns.json

Such a file is a list of records, each with a `command`. To add one, write only that key.
It needs Linux. The CPU time of a command that was stopped counts only from where it went on.
"""

import json
import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

from .analysis.summary import read_run
from .base.cli import require, run_command
from .base.files import Json, write_json
from .peers import processor


@dataclass
class Args:
    """Run each command that a results file records, and put the new figures in the file."""

    file: tyro.conf.Positional[Path]
    out: Path = Path("results/remake")  # for the runs and figures; a stopped command goes on


def _evaluations(folder: Path, row: Json) -> Json:
    return {
        str(run["seed"]): read_run(folder / run["folder"], None)[1][:, 2].tolist()
        for run in json.loads((folder / "plan.json").read_text())["runs"]
        if (run["env_id"], run["entry"]) == (row["env_id"], row["entry"])
    }


def _of_compare(folder: Path) -> Json:
    summary = json.loads((folder / "summary.json").read_text())
    entries = []
    for row in summary["entries"]:
        kept = {key: row[key] for key in ("env_id", "entry", "iqm", "interval", "train_seconds")}
        kept["returns_by_seed"] = {str(run["seed"]): run.get("return") for run in row["runs"]}
        if summary["evaluations"] > 1:
            kept["evaluations_by_seed"] = _evaluations(folder, row)
        entries.append(kept)
    return {"entries": entries}


def _of_probes(folder: Path) -> Json:
    rows = json.loads((folder / "probes.json").read_text())["rows"]
    for row in rows:
        row["returns_by_seed"] = {str(run["seed"]): run["return"] for run in row.pop("runs")}
        del row["reason"]
    return {"rows": rows}


def _of_tune(folder: Path) -> Json:
    return json.loads((folder / "best.json").read_text())


def _of_peers(file: Path) -> Json:
    return json.loads(file.read_text())


_READERS = {
    "python -m benchmarks.compare": _of_compare,
    "python -m benchmarks.probes": _of_probes,
    "python -m benchmarks.tune": _of_tune,
    "python -m benchmarks.peers": _of_peers,
}


def _program(command: str) -> str:
    program = " ".join(command.split()[:3])
    require(program in _READERS, f"{command} starts with none of: {', '.join(_READERS)}")
    return program


def record(command: str, out: Path) -> Json:
    """What is kept of a command that has run with this --out."""
    figures = _READERS[_program(command)](out)
    figures.pop("command", None)  # a search's own is the command that it recommends
    return {"command": command, "processor": processor()} | figures


def _run(command: str, out: Path) -> tuple[int, Json]:
    """Its exit status, and its cost: the CPU time of all processes and the peak of the largest."""
    words = [sys.executable, *shlex.split(command)[1:], "--out", str(out)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, words, os.environ), 0)
    cost = {"cpu_seconds": round(usage.ru_utime + usage.ru_stime)}
    return os.waitstatus_to_exitcode(status), cost | {"peak_mb": usage.ru_maxrss // 1024}


def remake(args: Args) -> int:
    records = json.loads(args.file.read_text())
    for old in records:
        _program(old["command"])
    for index, old in enumerate(records):
        out = args.out / f"{args.file.stem}-{index}"
        status, cost = _run(old["command"], out)
        if status:
            return status
        records[index] = record(old["command"], out) | cost
        write_json(args.file, records)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(Args, remake))
