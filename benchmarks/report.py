"""Draw the logs of some runs, or write a comparison's tables and figures.

python -m benchmarks.report runs/first runs/second
python -m benchmarks.report results/compare --against steps --size 5.5 3 --formats pdf
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

from .analysis.reports import Options, exit_status, report_comparison, report_runs
from .base.cli import require, run_command


@dataclass
class Args(Options):
    """Report on run folders, or on a comparison, from the files on disk."""

    folder: tyro.conf.Positional[Path]  # a run's folder, or the --out of compare
    more: tyro.conf.Positional[tuple[Path, ...]] = ()  # more runs
    # a folder to write to, in place of the first; for runs, also a .png, .pdf or .svg file
    out: Path | None = None


def report(args: Args) -> int:
    require(all(2 <= x <= 50 for x in args.size or ()), "--size takes inches, from 2 to 50")
    folders = [args.folder, *args.more]
    out = args.out or args.folder
    names_a_file = bool(args.out) and out.suffix[1:].isalpha() and not out.is_dir()

    if not args.more and (args.folder / "plan.json").exists():
        require(not names_a_file, "a comparison has several figures: give --out a folder")
        return exit_status(report_comparison(args.folder, out, args))

    for folder in folders:
        require(not (folder / "plan.json").exists(), f"{folder} is a comparison: give it alone")
        neither = f"{folder} is not a folder that compare wrote, nor a run's"
        require((folder / "metrics.jsonl").is_file(), f"{neither}: it has no metrics.jsonl")
    require(len(set(folders)) == len(folders), "a run's folder is given twice")
    require(args.against != "seconds", "--against seconds is for a comparison")
    picture = out if names_a_file else out / "report.png"
    known = picture.suffix in (".png", ".pdf", ".svg")
    require(known, f"--out takes a folder, or a .png, .pdf or .svg file: {out}")
    report_runs(list(map(str, folders)), picture, names_a_file, args)
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, report, argv)


if __name__ == "__main__":
    sys.exit(main())
