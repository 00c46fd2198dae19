"""Shows the probes' scores, tasks by entries, as text and as a picture."""

import math
import textwrap

from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ..base.files import Json
from ..base.tables import table
from .figures import new_figure

# By whether the probe is passed. Blue and orange stay apart for colour-blind readers.
COLOURS = {True: "#A6D3EE", False: "#F0B44C", None: "#F0F0F0"}
MEANINGS = {True: "passes, with 0.9 or more", False: "fails (*)", None: "cannot run (-)"}
SCALE = "Each cell is a score: 0 is random or naive play, and 1 the best that is known."


def cell(row: Json) -> str:
    if row["score"] is None:
        return "-" if row["passed"] is None else "broke*"
    hundredths = math.floor(round(100 * row["score"], 6))  # down, so that no failure reads 0.90
    return f"{hundredths / 100:.2f}{'' if row['passed'] else '*'}"


def by_task(rows: list[Json], tasks: Json) -> dict[str, list[Json]]:
    return {f"{x} ({tasks[x]['ability']})": [r for r in rows if r["task"] == x] for x in tasks}


def format_table(rows: list[Json], tasks: Json) -> str:
    """A Markdown table, and then what each failure suggests."""
    cells = [["task", *dict.fromkeys(row["entry"] for row in rows)]]
    notes = [f"{SCALE} * is a failure, and - a pairing that cannot run."]
    for task, own in by_task(rows, tasks).items():
        cells.append([task, *map(cell, own)])
        for row in own:
            if row["passed"] is False:
                cause = row["reason"] if row["score"] is None else f"perhaps {row['reason']}"
                notes.append(f"{row['entry']} fails {task}: {cause}")
            if (error := row.get("overestimate")) is not None:
                notes.append(f"{row['entry']} has values that are off by {error:+.3f} on {task}")
    return "\n".join([table(cells), "", *notes])


def table_figure(rows: list[Json], tasks: Json) -> Figure:
    grid = by_task(rows, tasks)
    entries = [textwrap.fill(entry, 30) for entry in dict.fromkeys(row["entry"] for row in rows)]
    swatch = {"marker": "s", "markersize": 9, "linestyle": ""}
    legend = [swatch | {"color": COLOURS[key], "label": text} for key, text in MEANINGS.items()]
    size = (max(5.5, 3 + 0.58 * len(entries)), 1 + 0.25 * len(grid))
    figure = new_figure(size, None, legend, SCALE)
    axes = figure.add_subplot(frame_on=False)
    axes.grid(False)
    colours = [[to_rgb(COLOURS[row["passed"]]) for row in own] for own in grid.values()]
    axes.pcolormesh(colours, edgecolors="white")
    for y, own in enumerate(grid.values()):
        for x, row in enumerate(own):
            axes.text(x + 0.5, y + 0.5, cell(row), ha="center", va="center_baseline")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    slant: Json = {"rotation": 35, "ha": "left", "rotation_mode": "anchor"}
    axes.set_xticks([x + 0.5 for x in range(len(entries))], entries, **slant)
    axes.set_yticks([y + 0.5 for y in range(len(grid))], grid)
    axes.invert_yaxis()
    return figure
