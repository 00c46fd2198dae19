"""Writes the files of a report, on a comparison or on some runs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

from matplotlib.figure import Figure

from ..base.cli import require
from ..base.files import Json, adopt, is_ours, output, require_free
from ..base.folders import Log, read_plan, read_result, saved_flags
from ..base.tables import return_format, shown, table, write_csv
from . import curves, text
from .figures import styles_of
from .overall import overall_figure
from .summary import summarize

OUTPUTS = ["summary.json", "report.md", "report.csv", "curves.csv", "curves.png", "aggregate.png"]
RELEASED = ["summary.json", "report.md", "report.csv"]  # what earlier releases may have written
RELEASED += [f"{x}.{y}" for x in ("curves", "aggregate", "logs") for y in ("png", "pdf", "svg")]
RUN_COLUMNS = ["seed", "status", "return", "steps", "train_seconds"]
RUN_COLUMNS += ["steps_to_threshold", "seconds_to_threshold", "reason", "eval_episodes_cut"]


@dataclass(kw_only=True)
class Options:
    labels: tuple[str, ...] = ()  # a name for each run, or for each entry of a comparison
    # the logged numbers to draw; by default none of a comparison's, and most of a run's
    keys: tuple[str, ...] = ()
    against: Literal["both", "steps", "seconds"] = "both"  # the x axis of a comparison's returns
    size: tuple[float, float] | None = None  # each figure's width and height, in inches
    formats: tuple[Literal["png", "pdf", "svg"], ...] = ()  # also write each figure in these forms


def labels_of(names: list[str], options: Options) -> dict[str, str]:
    labels = options.labels or names
    wanted = f"--labels takes a different name for each of {', '.join(names)}"
    require(len(labels) == len(set(labels)) == len(names), wanted)
    return dict(zip(names, labels, strict=True))


def write(files: dict[Path, object], options: Options, named: Path | None = None) -> None:
    """Write figures, rows as CSV, and text; or nothing, if a file of the user's is in the way."""
    pictures = [path for path, content in files.items() if isinstance(content, Figure)]
    files |= {path.with_suffix(f".{x}"): files[path] for path in pictures for x in options.formats}
    require_free(path for path in files if path != named)
    for path, content in files.items():
        with output(path, named=path == named) as draft:
            if isinstance(content, Figure):
                content.savefig(draft)
            elif isinstance(content, list):
                write_csv(draft, content)
            else:
                draft.write_text(f"{content}\n", encoding="utf-8")


# --- On a comparison ------------------------------------------------------------------------------


def require_room(out: Path) -> None:
    """Refuse a folder in which a comparison's report would replace a file of the user's."""
    if (out / "plan.json").exists():
        read_plan(out)
        adopt(out, RELEASED)
    require_free(out / name for name in OUTPUTS)


def entry_styles(rows: list[Json]) -> dict[str, Json]:
    styles = styles_of(dict.fromkeys(row["entry"] for row in rows))
    for entry, style in styles.items():
        own = [row for row in rows if row["entry"] == entry]
        if own[0]["uses_demos"]:
            style |= {"label": f"{entry} (from demonstrations)", "ls": (0, (2, 1.5))}
        if failed := sum(row["seeds_failed"] for row in own):
            style["label"] += f" ({failed} of {sum(x['seeds_planned'] for x in own)} runs failed)"
    return styles


def seeds_caption(rows: list[Json]) -> str:
    counts = {row["seeds"] for row in rows} - {0}
    seeds = f"{max(counts)} seeds" if len(counts) == 1 else "the seeds that finished"
    mean = f"Lines: interquartile mean of {seeds}. Bands: its 95% interval."
    return "Each line is one seed." if counts <= {1} else mean


def curve_rows(rows: list[Json]) -> Iterator[Json]:
    for row in rows:
        if curve := row["curve"]:
            names = {name: row[name] for name in ("env_id", "entry", "seeds")}
            band = curve["band"] or [[None] * len(curve["steps"])] * 2
            columns = (map(int, curve["steps"]), curve["seconds"], curve["return"], *band)
            for point in zip(*columns, strict=True):
                keys = ("step", "seconds", "return", "low", "high")
                yield names | dict(zip(keys, point, strict=True))


def logged_lines(folder: Path, rows: list[Json], wanted: tuple[str, ...]) -> Iterator[curves.Line]:
    """These numbers, over the finished runs of each row of a summary."""
    finished = [[run for run in row["runs"] if run["status"] == "finished"] for row in rows]
    logs = [[Log.read(folder / run["folder"] / "run") for run in runs] for runs in finished]
    keys = curves.chosen_keys([log for own in logs for log in own], wanted)
    for (row, own), key in product(zip(rows, logs, strict=True), keys):
        if any(key in log.keys for log in own):
            yield curves.over_seeds(row, own, key)


def report_comparison(folder: Path, out: Path, options: Options | None = None) -> Json:
    """Write the report on a comparison's folder into out, and print it. Gives the summary."""
    options = options or Options()
    summary = summarize(folder)
    require_room(out)
    rows = summary["entries"]
    labels = labels_of(list(dict.fromkeys(row["entry"] for row in rows)), options)
    files: Json = {"summary.json": json.dumps(summary, indent=1)}
    files["report.csv"] = [
        {"env_id": row["env_id"], "entry": row["entry"], "label": labels[row["entry"]]}
        | {name: run.get(name) for name in RUN_COLUMNS}
        for row in rows
        for run in row["runs"]
    ]
    # In all the other files, an entry goes by its label.
    for part in ("entries", "pairs", "aggregate", "aggregate_pairs"):
        for row in summary.get(part, ()):
            row |= {key: labels[row[key]] for key in ("entry", "other") if key in row}
    styles, caption = entry_styles(rows), seeds_caption(rows)
    lines = list(curves.return_lines(rows, options.against))
    files["report.md"] = text.markdown(summary)
    files["curves.csv"] = list(curve_rows(rows))
    files["curves.png"] = curves.lines_figure(lines, styles, caption, options.size)
    if scored := text.scored(summary):
        files["aggregate.png"] = overall_figure(scored, styles, options.size)
    if options.keys:
        lines = list(logged_lines(folder, rows, options.keys))
        files["logs.csv"] = [point for line in lines for point in line.rows()]
        files["logs.png"] = curves.lines_figure(lines, styles, caption, options.size)
    write({out / name: content for name, content in files.items()}, options)
    for stale in [] if scored else filter(is_ours, out.glob("aggregate.*")):
        stale.unlink()  # it is of an earlier comparison
    print(text.for_terminal(summary))
    pictures = [name for name in files if name.endswith(".png")]
    print(f"report: {out / 'report.md'}, with {' and '.join(pictures)}")
    return summary


def exit_status(summary: Json) -> int:
    """1 unless every run finished or was skipped."""
    statuses = {run["status"] for row in summary["entries"] for run in row["runs"]}
    return int(not statuses <= {"finished", "skipped"})


# --- On some runs ---------------------------------------------------------------------------------


def run_row(folder: str, label: str, log: Log) -> Json:
    """One that has not finished has no return."""
    flags, result = saved_flags(Path(folder)), read_result(Path(folder))
    last = log.rows[-1] if log.rows else {}
    return {
        "run": folder,
        "label": label,
        **{name: flags.get(name) for name in ("algorithm", "env_id", "seed")},
        "status": "finished" if result else "unfinished",
        "return": result.get("eval_return_mean"),
        "steps": result.get("steps", last.get("step")),
        "train_seconds": result.get("train_seconds", last.get("seconds")),
        "eval_episodes_cut": result.get("eval_episodes_cut"),
    }


def report_runs(folders: list[str], picture: Path, named: bool, options: Options) -> None:
    """Draw the runs into this picture, which the user may have named, with two tables beside it."""
    labels = labels_of(folders, options)
    logs = {label: Log.read(Path(folder)) for folder, label in labels.items()}
    pairs = product(curves.chosen_keys(list(logs.values()), options.keys), logs.items())
    lines = [curves.of_run(label, log, key) for key, (label, log) in pairs if key in log.keys]
    caption = "Each line is one run, as logged."
    figure = curves.lines_figure(lines, styles_of(logs), caption, options.size)
    rows = [run_row(folder, label, logs[label]) for folder, label in labels.items()]
    points = [point for line in lines for point in line.rows()]
    results = picture.with_suffix(".csv")
    if results.is_file() and results.read_bytes().startswith(b"run,label,algorithm,env_id,"):
        adopt(picture.parent, [results.name, picture.name])  # an earlier release wrote them
    files = {picture: figure, results: rows, results.with_stem(f"{results.stem}-curves"): points}
    write(files, options, picture if named else None)

    cells = [["run", "status", "return", "steps", "seconds"]]
    for row in rows:
        mean = shown(row["return"], return_format(row["return"] or 0))
        if row["eval_episodes_cut"]:
            mean += f" ({row['eval_episodes_cut']} episodes cut short)"
        steps, seconds = shown(row["steps"], ",.0f"), shown(row["train_seconds"], ".1f")
        cells.append([row["label"], row["status"], mean, steps, seconds])
    print(table(cells), f"figure: {picture}", sep="\n\n")
