"""Write summary.json, report.md and curves.png from a comparison's folder, and print its table.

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
from .plot import plot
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


@dataclass
class Args:
    """Redraw a comparison from the files on disk."""

    folder: tyro.conf.Positional[Path]  # the --out of compare


def shown(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def cells(row: Json) -> list[str]:
    digits = return_format(row["iqm"] or max(row["interval"] or [0], key=abs))
    partial = f" of {row['seeds_planned']}" if row["seeds"] < row["seeds_planned"] else ""
    return [
        row["env_id"],
        row["entry"] + (" (uses demonstrations)" if row["uses_demos"] else ""),
        f"{row['seeds']}{partial}",
        shown(row["iqm"], digits),
        f"[{', '.join(shown(end, digits) for end in row['interval'])}]" if row["interval"] else "-",
        shown(row["solved_share"], ".0%"),
        shown(row["steps_to_threshold"], ",.0f"),
        shown(row["seconds_to_threshold"], ".1f"),
    ]


def pair_cells(pair: Json) -> list[str]:
    return [
        pair["env_id"],
        pair["entry"],
        pair["other"],
        f"{pair['probability']:.2f}",
        pair["verdict"],
    ]


def notes(summary: Json) -> list[str]:
    """Runs that did not finish, and any doubt about the number of seeds."""
    seeds = defaultdict(list)
    for row in summary["entries"]:
        for run in row["runs"]:
            if run["status"] != "finished":
                why = f"{run['status']}: {run['reason']}".rstrip(": ")
                seeds[f"{row['entry']} on {row['env_id']}", why].append(str(run["seed"]))
    lines = [f"{who}, seed {', '.join(which)}: {why}" for (who, why), which in seeds.items()]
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
    if summary["pairs"]:
        parts += ["## Pairs", table([PAIR_HEADER, *map(pair_cells, summary["pairs"])], escape)]
    return "\n\n".join(filter(None, parts)) + "\n"


def write_report(out: Path) -> int:
    """Gives the exit status: 1 unless every run finished or was skipped."""
    summary = summarize(out)
    write_json(out / "summary.json", summary)
    (out / "report.md").write_text(markdown(summary), encoding="utf-8")
    plot(summary["entries"], out / "curves.png")

    print(table([HEADER, *map(cells, summary["entries"])]), end="\n\n")
    leader = summary["entries"][0]["entry"]
    if pairs := [pair for pair in summary["pairs"] if pair["entry"] == leader]:
        print(table([PAIR_HEADER, *map(pair_cells, pairs)]), end="\n\n")
    print(*notes(summary), f"report: {out / 'report.md'}", sep="\n")
    statuses = {run["status"] for row in summary["entries"] for run in row["runs"]}
    return int(not statuses <= {"finished", "skipped"})


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, lambda args: write_report(args.folder), argv)


if __name__ == "__main__":
    sys.exit(main())
