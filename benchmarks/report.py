"""Draw every logged number of some runs, or write a comparison's tables and figures.

python -m benchmarks.report runs/first runs/second
python -m benchmarks.report results/compare --keys entropy --formats pdf
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import tyro

from .analysis import panels as _panels
from .analysis.logs import Log
from .analysis.plot import plot, plot_aggregate
from .analysis.stats import ENOUGH_SEEDS
from .analysis.summary import Json, read_plan, summarize
from .base.cli import require, run_command
from .base.files import write_json
from .base.tables import return_format, shown, shown_interval, table, write_csv

HEADER = [
    "env",
    "entry",
    "seeds",
    "return",
    "95% interval",
    "solved",
    "steps to solve",
    "seconds to solve",
]
PAIR_HEADER = ["env", "entry", "against", "chance of beating it", "verdict"]
OVERALL_HEADER = ["entry", "envs", "runs", "overall score", "95% interval"]
SCALE_HEADER = ["env", "random play (score 0)", "reference (score 1)", "which is"]
_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass
class Args:
    """Report on run folders, or on a comparison, from the files on disk."""

    folder: tyro.conf.Positional[Path]  # a run's folder, or the --out of compare
    more: tyro.conf.Positional[tuple[Path, ...]] = field(default=(), kw_only=True)  # more runs
    # a name for each run, or for each entry of a comparison, in order
    labels: tuple[str, ...] = field(default=(), kw_only=True)
    # the logged numbers to draw; by default all of a run's, and none of a comparison's
    keys: tuple[str, ...] = field(default=(), kw_only=True)
    # also write each figure in these forms
    formats: tuple[Literal["png", "pdf", "svg"], ...] = field(default=(), kw_only=True)
    # a folder to write to, in place of the first; for runs, also a .png, .pdf or .svg file
    out: Path | None = field(default=None, kw_only=True)


def shown_count(done: int, planned: int) -> str:
    return f"{done} of {planned}" if done < planned else str(done)


def cells(row: Json) -> list[str]:
    digits = return_format(row["iqm"] or max(row["interval"] or [0], key=abs))
    return [
        row["env_id"],
        row["entry"] + (" (uses demonstrations)" if row["uses_demos"] else ""),
        shown_count(row["seeds"], row["seeds_planned"]),
        shown(row["iqm"], digits),
        shown_interval(row["interval"], digits),
        shown(row["solved_share"], ".0%"),
        shown(row["steps_to_threshold"], ",.0f"),
        shown(row["seconds_to_threshold"], ".1f"),
    ]


def pair_cells(pair: Json) -> list[str]:
    return [
        pair.get("env_id", "overall"),
        pair["entry"],
        pair["other"],
        f"{pair['probability']:.2f}",
        pair["verdict"],
    ]


def overall_cells(row: Json) -> list[str]:
    return [
        row["entry"],
        str(len(row["scores"])),
        shown_count(row["runs"], row["runs_planned"]),
        shown(row["iqm"], "z.2f"),
        shown_interval(row["interval"], "z.2f"),
    ]


def scale_cells(scale: Json) -> list[str]:
    ends = [format(scale[end], return_format(scale[end])) for end in ("random", "reference")]
    return [scale["env_id"], *ends, scale["source"]]


def has_scores(summary: Json) -> bool:
    return any(row["scores"] for row in summary.get("aggregate", ()))


def overall_tables(summary: Json, pairs: list[Json]) -> list[list[list[str]]]:
    """The scales, the scores over all envs, and these pairs of them."""
    scales = [scale for scale in summary["scales"] if not scale["left_out"]]
    tables = [
        [SCALE_HEADER, *map(scale_cells, scales)],
        [OVERALL_HEADER, *map(overall_cells, summary["aggregate"])],
        [PAIR_HEADER, *map(pair_cells, pairs)],
    ]
    return [rows for rows in tables if len(rows) > 1]


def notes(summary: Json) -> list[str]:
    """Runs that did not finish, faults of the envs, and all else that casts doubt on a result."""
    seeds = defaultdict(list)
    for row in summary["entries"]:
        for run in row["runs"]:
            if run["status"] != "finished":
                why = f"{run['status']}: {run['reason']}".rstrip(": ")
                seeds[f"{row['entry']} on {row['env_id']}", why].append(str(run["seed"]))
    lines = [f"{who}, seed {', '.join(which)}: {why}" for (who, why), which in seeds.items()]
    for env_id, findings in summary.get("findings", {}).items():
        lines += [f"check found in {env_id}: {finding}" for finding in findings]
    lines += summary.get("caveats", ())
    for scale in summary.get("scales", ()):
        if scale["left_out"]:
            lines.append(f"{scale['env_id']} is left out of the overall score: {scale['left_out']}")
    if any(0 < row["seeds"] < ENOUGH_SEEDS for row in summary["entries"]):
        lines.append(f"Under {ENOUGH_SEEDS} finished runs are too few seeds to tell entries apart.")
    return lines


def escape(text: str) -> str:
    """Text that Markdown shows as it is."""
    text = re.sub(r"([\\`*|$~\[\]]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(summary: Json) -> str:
    method = (
        f"{summary['total_timesteps']:,} env steps per run"
        f"{', with presets' if summary['preset'] else ''}. The return is the interquartile mean "
        f"over seeds of the final policy's mean over {summary['eval_episodes']} episodes. "
        "Steps and training seconds are medians, to the first evaluation at the env's threshold."
    )
    parts = ["# Comparison", method, table([HEADER, *map(cells, summary["entries"])], escape)]
    parts += ["\n".join(f"- {escape(note)}" for note in notes(summary)), "![curves](curves.png)"]
    if has_scores(summary):
        scoring = (
            "A run's score is (return - random play) / (reference - random play). The overall "
            "score is their interquartile mean, and its interval redraws the seeds of each env."
        )
        tables = overall_tables(summary, summary["aggregate_pairs"])
        parts += ["## Over all envs", scoring, *(table(rows, escape) for rows in tables)]
        parts.append("![overall scores](aggregate.png)")
    if summary["pairs"]:
        parts += ["## Pairs", table([PAIR_HEADER, *map(pair_cells, summary["pairs"])], escape)]
    return "\n\n".join(filter(None, parts)) + "\n"


def write_report(out: Path) -> int:
    """Gives the exit status: 1 unless every run finished or was skipped."""
    return _report_comparison(Args(out))


def _names(args: Args, defaults: list[str]) -> list[str]:
    wanted = f"a different name for each of {', '.join(defaults)}"
    fits = len(args.labels) == len(set(args.labels)) == len(defaults)
    require(fits or not args.labels, f"--labels takes {wanted}")
    return list(args.labels or defaults)


def _relabelled(content: Any, labels: dict[str, str]) -> Any:
    """A summary in which each entry goes by its label."""
    if isinstance(content, list):
        return [_relabelled(part, labels) for part in content]
    if not isinstance(content, dict):
        return content
    return {
        key: labels[part] if key in ("entry", "other") else _relabelled(part, labels)
        for key, part in content.items()
    }


def _names_a_file(args: Args) -> bool:
    return bool(args.out and args.out.suffix[1:].isalpha() and not args.out.is_dir())


def _figures(path: Path, args: Args) -> list[Path]:
    return list(dict.fromkeys([path, *(path.with_suffix(f".{form}") for form in args.formats)]))


def _run_rows(summary: Json, labels: dict[str, str]) -> list[Json]:
    figures = ["seed", "status", "return", "steps", "train_seconds"]
    figures += ["steps_to_threshold", "seconds_to_threshold", "reason"]
    return [
        {"env_id": row["env_id"], "entry": row["entry"], "label": labels[row["entry"]]}
        | {name: run.get(name) for name in figures}
        for row in summary["entries"]
        for run in row["runs"]
    ]


def _finished_logs(folder: Path, summary: Json) -> list[list[Log]]:
    """For each row of the summary, the logs of its finished runs."""
    planned = iter(read_plan(folder)["runs"])  # in the summary's order
    return [
        [
            Log.read(folder / job["folder"] / "run")
            for run, job in zip(row["runs"], planned, strict=False)
            if run["status"] == "finished"
        ]
        for row in summary["entries"]
    ]


def _draw_comparison(args: Args, summary: Json, out: Path) -> None:
    if args.keys:
        logs = _finished_logs(args.folder, summary)
        for path in _figures(out / "logs.png", args):
            _panels.plot_over_seeds(summary["entries"], logs, args.keys, path)
            print(f"figure: {path}")
    for path in _figures(out / "curves.png", args):
        plot(summary["entries"], path)
    for path in _figures(out / "aggregate.png", args):
        path.unlink(missing_ok=True)  # it may be of another comparison
        if has_scores(summary):
            plot_aggregate(summary, path)


def _report_comparison(args: Args) -> int:
    out = args.out or args.folder
    several = "a comparison has several figures: give --out a folder, and --formats"
    require(not _names_a_file(args), several)
    found = summarize(args.folder)
    entries = list(dict.fromkeys(row["entry"] for row in found["entries"]))
    labels = dict(zip(entries, _names(args, entries), strict=True))
    summary = _relabelled(found, labels)
    out.mkdir(parents=True, exist_ok=True)
    write_json(out / "summary.json", found)
    write_csv(out / "report.csv", _run_rows(found, labels))
    (out / "report.md").write_text(markdown(summary), encoding="utf-8")
    _draw_comparison(args, summary, out)
    return _print_comparison(summary, out)


def _print_comparison(summary: Json, out: Path) -> int:
    print(table([HEADER, *map(cells, summary["entries"])]), end="\n\n")
    leader = summary["entries"][0]["entry"]
    if pairs := [pair for pair in summary["pairs"] if pair["entry"] == leader]:
        print(table([PAIR_HEADER, *map(pair_cells, pairs)]), end="\n\n")
    if has_scores(summary):
        pairs = [pair for pair in summary["aggregate_pairs"] if pair["entry"] == leader]
        print(*map(table, overall_tables(summary, pairs)), sep="\n\n", end="\n\n")
    print(*notes(summary), f"report: {out / 'report.md'}", sep="\n")
    statuses = {run["status"] for row in summary["entries"] for run in row["runs"]}
    return int(not statuses <= {"finished", "skipped"})


def _run_cells(row: Json) -> list[str]:
    score = shown(row["return"], return_format(row["return"] or 0))
    steps, seconds = shown(row["steps"], ",.0f"), shown(row["train_seconds"], ".1f")
    return [row["label"], row["status"], score, steps, seconds]


def _report_runs(args: Args) -> int:
    folders = [args.folder, *args.more]
    for folder in folders:
        require(not (folder / "plan.json").exists(), f"{folder} is a comparison: give it alone")
        neither = (
            f"{folder} is not a folder that compare wrote, nor a run's: it has no metrics.jsonl"
        )
        require((folder / "metrics.jsonl").is_file(), neither)
    require(len(set(folders)) == len(folders), "a run's folder is given twice")
    labels = _names(args, list(map(str, folders)))
    logs = dict(zip(labels, map(Log.read, folders), strict=True))
    out = args.out or args.folder
    figure = out if _names_a_file(args) else out / "report.png"
    require(
        figure.suffix in _SUFFIXES, f"--out takes a folder, or a .png, .pdf or .svg file: {out}"
    )
    for path in _figures(figure, args):
        _panels.plot_runs(logs, args.keys, path)
    rows = [{"run": str(x.folder), "label": label} | x.result() for label, x in logs.items()]
    write_csv(figure.with_suffix(".csv"), rows)
    print(table([["run", "status", "return", "steps", "seconds"], *map(_run_cells, rows)]))
    print(f"\nfigure: {figure}")
    return 0


def _report(args: Args) -> int:
    is_comparison = not args.more and (args.folder / "plan.json").exists()
    return _report_comparison(args) if is_comparison else _report_runs(args)


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, _report, argv)


if __name__ == "__main__":
    sys.exit(main())
