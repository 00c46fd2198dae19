"""Shows the probes' scores, entries by tasks, as text and as a picture."""

import math
import textwrap

from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ..base.files import Json
from ..base.tables import table
from . import figures

# By whether the probe is passed. Blue and orange stay apart for colour-blind readers.
COLOURS = {True: "#A6D3EE", False: "#F0B44C", None: "#F0F0F0"}


def cell(row: Json) -> str:
    if row["score"] is None:
        return "-" if row["passed"] is None else "broke"
    hundredths = math.floor(round(100 * row["score"], 6))  # down, so that no failure reads 0.90
    return f"{hundredths / 100:.2f}"


def by_entry(rows: list[Json]) -> dict[str, list[Json]]:
    return {row["entry"]: [x for x in rows if x["entry"] == row["entry"]] for row in rows}


def format_table(rows: list[Json], tasks: Json) -> str:
    """A Markdown table in which a star marks a failure, and then what each failure suggests."""
    cells = [["entry", *tasks]]
    for entry, own in by_entry(rows).items():
        cells.append([entry, *(cell(row) + "*" * (row["passed"] is False) for row in own)])
    key = "0 is random play and 1 the best; * is a failure, and - a pairing that cannot run"
    lines = [table(cells), "", key]
    for row in rows:
        if row["passed"] is False:
            ability = tasks[row["task"]]["ability"]
            cause = row["reason"] if row["score"] is None else f"perhaps {row['reason']}"
            lines.append(f"{row['entry']} fails {row['task']} ({ability}): {cause}")
    for row in rows:
        if row.get("overestimate") is not None:
            error = f"{row['overestimate']:+.3f}"
            lines.append(f"{row['entry']} has values that are off by {error} on {row['task']}")
    return "\n".join(lines)


@figures.look()
def table_figure(rows: list[Json], tasks: Json) -> Figure:
    entries = by_entry(rows)
    names = [textwrap.fill(entry, 40) for entry in entries]
    width = max(5.0, 0.95 * len(tasks) + 0.07 * min(40, max(map(len, entries))) + 0.3)
    height = 0.75 + 0.3 * len(entries) + 0.15 * "".join(names).count("\n") * len(entries)
    meanings = {True: "passes, with 0.9 or more", False: "fails", None: "cannot run"}
    swatch = {"marker": "s", "markersize": 9, "linestyle": ""}
    legend = [swatch | {"color": COLOURS[key], "label": text} for key, text in meanings.items()]
    caption = "Each cell is a score: 0 is random play, and 1 the best play."
    figure = figures.new_figure((width, height), None, legend, caption)
    axes = figure.add_subplot()
    axes.grid(False)
    colours = [[to_rgb(COLOURS[row["passed"]]) for row in own] for own in entries.values()]
    axes.pcolormesh(colours, edgecolors="white")
    for y, own in enumerate(entries.values()):
        for x, row in enumerate(own):
            weight = "bold" if row["passed"] is False else "normal"
            axes.text(x + 0.5, y + 0.5, cell(row), ha="center", va="center", weight=weight)
    titles = [f"{textwrap.fill(task['ability'], 14)}\n({name})" for name, task in tasks.items()]
    axes.set_xticks([x + 0.5 for x in range(len(tasks))], titles, fontsize=8)
    axes.set_yticks([y + 0.5 for y in range(len(entries))], names)
    axes.invert_yaxis()
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure
