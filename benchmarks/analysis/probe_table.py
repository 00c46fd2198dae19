"""Shows the probes' scores, entries by tasks, as text and as a picture."""

import math
import textwrap
from pathlib import Path

import matplotlib
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ..base.files import Json

# Blue and orange stay apart for colour-blind readers.
_COLOURS = {True: "#A6D3EE", False: "#F0B44C", None: "#F0F0F0"}


def _cell(row: Json) -> str:
    if row["score"] is None:
        return "-" if row["passed"] is None else "broke"
    hundredths = math.floor(round(100 * row["score"], 6))  # down, so that no failure reads 0.90
    return f"{hundredths / 100:.2f}"


def _by_entry(rows: list[Json]) -> dict[str, list[Json]]:
    return {row["entry"]: [x for x in rows if x["entry"] == row["entry"]] for row in rows}


def format_table(rows: list[Json], tasks: Json) -> str:
    """A Markdown table in which a star marks a failure, and then what each failure suggests."""
    lines = [["entry", *tasks]]
    for entry, own in _by_entry(rows).items():
        lines.append([entry, *(_cell(row) + "*" * (row["passed"] is False) for row in own)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    text = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]
    text += ["", "0 is random play and 1 the best; * is a failure, and - a pairing that cannot run"]
    for row in rows:
        if row["passed"] is False:
            ability = tasks[row["task"]]["ability"]
            cause = row["reason"] if row["score"] is None else f"perhaps {row['reason']}"
            text.append(f"{row['entry']} fails {row['task']} ({ability}): {cause}")
    for row in rows:
        if row.get("overestimate") is not None:
            error = f"{row['overestimate']:+.3f}"
            text.append(f"{row['entry']} has values that are off by {error} on {row['task']}")
    return "\n".join(text)


def draw_table(rows: list[Json], tasks: Json, path: Path) -> None:
    entries = _by_entry(rows)
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 8}):
        figure = Figure(figsize=(0.95 * len(tasks), 0.36 * len(entries)))
        axes = figure.add_axes((0, 0, 1, 1))
        colours = [[to_rgb(_COLOURS[row["passed"]]) for row in own] for own in entries.values()]
        axes.pcolormesh(colours, edgecolors="white")
        for y, own in enumerate(entries.values()):
            for x, row in enumerate(own):
                weight = "bold" if row["passed"] is False else "normal"
                axes.text(x + 0.5, y + 0.5, _cell(row), ha="center", va="center", weight=weight)
        titles = [f"{textwrap.fill(task['ability'], 14)}\n({name})" for name, task in tasks.items()]
        axes.set_xticks([x + 0.5 for x in range(len(tasks))], titles)
        axes.set_yticks([y + 0.5 for y in range(len(entries))], list(entries))
        axes.set_xlabel("0 is random play and 1 the best; blue passes, with 0.9 or more")
        axes.invert_yaxis()
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        figure.savefig(path, dpi=130, bbox_inches="tight")
