"""Write summary.json, report.md and the plots from a comparison's folder, and print its table.

python -m benchmarks.report results/compare
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tyro

from .common import return_format, run_command, write_json
from .plot import plot, plot_aggregate
from .stats import ENOUGH_SEEDS
from .summary import Json, summarize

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


@dataclass
class Args:
    """Redraw a comparison from the files on disk."""

    folder: tyro.conf.Positional[Path]  # the --out of compare


def shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def shown_interval(ends: list[float] | None, form: str) -> str:
    return f"[{ends[0]:{form}}, {ends[1]:{form}}]" if ends else "-"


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
    """Runs that did not finish, envs with no score, and any doubt about the number of seeds."""
    seeds = defaultdict(list)
    for row in summary["entries"]:
        for run in row["runs"]:
            if run["status"] != "finished":
                why = f"{run['status']}: {run['reason']}".rstrip(": ")
                seeds[f"{row['entry']} on {row['env_id']}", why].append(str(run["seed"]))
    lines = [f"{who}, seed {', '.join(which)}: {why}" for (who, why), which in seeds.items()]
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


def table(rows: list[list[str]], clean: Callable[[str], str] = str) -> str:
    """A Markdown table with aligned columns. The first row is its header."""
    rows = [list(map(clean, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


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
    summary = summarize(out)
    write_json(out / "summary.json", summary)
    (out / "report.md").write_text(markdown(summary), encoding="utf-8")
    plot(summary["entries"], out / "curves.png")
    (out / "aggregate.png").unlink(missing_ok=True)  # it may be of another comparison
    if has_scores(summary):
        plot_aggregate(summary, out / "aggregate.png")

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


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, lambda args: write_report(args.folder), argv)


if __name__ == "__main__":
    sys.exit(main())
