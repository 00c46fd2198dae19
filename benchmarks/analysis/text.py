"""Puts a comparison's summary into words and tables, for the terminal and for report.md."""

import re
from collections import defaultdict
from typing import Any

from ..base.files import Json
from ..base.tables import return_format, shown, shown_interval, table
from .caveats import by_seeds
from .stats import ENOUGH_SEEDS
from .verdicts import TOO_FEW

Table = list[list[str]]  # its first row is the header
COLUMNS = {
    "solved": ("solved_share", ".0%"),
    "steps to solve": ("steps_to_threshold", ",.0f"),
    "seconds to solve": ("seconds_to_threshold", ".1f"),
    "steps/s": ("steps_per_second", ",.0f"),
}


def shown_count(done: int, planned: int) -> str:
    return f"{done} of {planned}" if done < planned else str(done)


def entry_table(rows: list[Json]) -> Table:
    cells = [["env", "entry", "seeds", "return", "95% interval", *COLUMNS]]
    for row in rows:
        digits = return_format(row["iqm"] or max(row["interval"] or [0], key=abs))
        entry = row["entry"] + (" (uses demonstrations)" if row["uses_demos"] else "")
        names = [row["env_id"], entry, shown_count(row["seeds"], row["seeds_planned"])]
        returns = [shown(row["iqm"], digits), shown_interval(row["interval"], digits)]
        cells.append([*names, *returns, *(shown(row[key], form) for key, form in COLUMNS.values())])
    return cells


def pair_table(pairs: list[Json]) -> Table:
    """Without the pairs that have too few seeds, for which one note speaks."""
    cells = [["env", "entry", "against", "chance of beating it", "verdict"]]
    for pair in pairs:
        if pair["verdict"] != TOO_FEW:
            names = [pair.get("env_id", "overall"), pair["entry"], pair["other"]]
            cells.append([*names, f"{pair['probability']:.2f}", pair["verdict"]])
    return cells


def scale_table(scales: list[Json]) -> Table:
    cells = [["env", "random play (score 0)", "reference (score 1)", "which is"]]
    for scale in scales:
        if not scale["left_out"]:
            ends = [format(scale[x], return_format(scale[x])) for x in ("random", "reference")]
            cells.append([scale["env_id"], *ends, scale["source"]])
    return cells


def overall_table(rows: list[Json]) -> Table:
    cells = [["entry", "envs", "runs", "overall score", "95% interval"]]
    for row in rows:
        counts = [str(len(row["scores"])), shown_count(row["runs"], row["runs_planned"])]
        score = [shown(row["iqm"], "z.2f"), shown_interval(row["interval"], "z.2f")]
        cells.append([row["entry"], *counts, *score])
    return cells


def scored(summary: Json) -> list[Json]:
    return [row for row in summary.get("aggregate", ()) if row["scores"]]


def as_flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    values = value if isinstance(value, list) else [value]
    return f"--{flag} " + " ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in values)


def why_unfinished(row: Json, run: Json) -> list[str]:
    return [] if run["status"] == "finished" else [f"{run['status']}: {run['reason']}".rstrip(": ")]


def notes(summary: Json) -> list[str]:
    """Runs that did not finish, faults of the envs, and all else that bears on a result."""
    rows = summary["entries"]
    lines = by_seeds(rows, why_unfinished)
    if any(row["seeds"] and row["seeds_failed"] for row in rows):
        lines.append("Failed runs rank last. That can leave an entry with no interval or return.")
    for env_id, findings in summary.get("findings", {}).items():
        lines += [f"check found in {env_id}: {finding}" for finding in findings]
    lines += summary["caveats"]
    envs = defaultdict(list)
    for row in rows:
        if flags := " ".join(as_flag(*chosen) for chosen in row["chosen"].items()):
            envs[row["entry"], flags].append(row["env_id"])
    lines += [f"{entry} chose {flags} on {', '.join(ids)}" for (entry, flags), ids in envs.items()]
    for scale in summary.get("scales", ()):
        if scale["left_out"]:
            lines.append(f"{scale['env_id']} is left out of the overall score: {scale['left_out']}")
    if any(pair["verdict"] == TOO_FEW for pair in summary["pairs"]):
        lines.append(f"Under {ENOUGH_SEEDS} runs are too few seeds to tell entries apart.")
    return lines


def for_terminal(summary: Json) -> str:
    """Of the pairs, only those of the first entry."""
    first = summary["entries"][0]["entry"]
    tables = [entry_table(summary["entries"])]
    tables.append(pair_table([pair for pair in summary["pairs"] if pair["entry"] == first]))
    if scored(summary):
        tables += [scale_table(summary["scales"]), overall_table(summary["aggregate"])]
        tables.append(pair_table([x for x in summary["aggregate_pairs"] if x["entry"] == first]))
    parts = [table(cells) for cells in tables if len(cells) > 1]
    return "\n\n".join([*parts, "\n".join(notes(summary))]).strip()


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
    parts = ["# Comparison", method, table(entry_table(summary["entries"]), escape)]
    parts += ["\n".join(f"- {escape(note)}" for note in notes(summary)), "![curves](curves.png)"]
    if scored(summary):
        scoring = (
            "A run's score is (return - random play) / (reference - random play). The overall "
            "score is their interquartile mean, and its interval redraws the seeds of each env."
        )
        parts += ["## Over all envs", scoring, table(scale_table(summary["scales"]), escape)]
        parts.append(table(overall_table(summary["aggregate"]), escape))
        parts.append("![overall scores](aggregate.png)")
    pairs = pair_table([*summary.get("aggregate_pairs", ()), *summary["pairs"]])
    if len(pairs) > 1:
        level = "If all entries were equal, at most one report in 20 would give any verdict."
        parts += ["## Pairs", level, table(pairs, escape)]
    return "\n\n".join(filter(None, parts))
