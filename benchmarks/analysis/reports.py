"""Writes the files of a report, on a comparison or on some runs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base.cli import require
from ..base.files import Json, adopt, is_ours, output, require_free
from ..base.folders import Log, read_plan, read_result, saved_flags
from ..base.tables import return_format, shown, table, write_csv
from . import curves, figures, panels, text
from .summary import summarize

RELEASED = ["summary.json", "report.md", "report.csv"]  # what earlier releases may have written
RELEASED += [f"{x}.{y}" for x in ("curves", "aggregate", "logs") for y in ("png", "pdf", "svg")]
RUN_COLUMNS = (
    *("seed", "status", "return", "steps", "train_seconds"),
    *("steps_to_threshold", "seconds_to_threshold", "reason", "eval_episodes_cut"),
)


@dataclass
class Options:
    """What the report command's flags choose."""

    labels: Sequence[str] = ()
    keys: Sequence[str] = ()
    formats: Sequence[str] = ()
    against: str = "both"
    size: figures.Size | None = None

    def names(self, defaults: list[str]) -> list[str]:
        wanted = f"a different name for each of {', '.join(defaults)}"
        fits = len(self.labels) == len(set(self.labels)) == len(defaults)
        require(fits or not self.labels, f"--labels takes {wanted}")
        return list(self.labels or defaults)

    def forms(self, path: Path) -> list[Path]:
        return list(dict.fromkeys([path, *(path.with_suffix(f".{x}") for x in self.formats)]))


def write(path: Path, content: str | list[Json]) -> None:
    """Write text, or rows as CSV."""
    with output(path) as draft:
        if isinstance(content, str):
            draft.write_text(content, encoding="utf-8")
        else:
            write_csv(draft, content)


def require_room(out: Path, options: Options | None = None) -> None:
    """Refuse a folder in which a comparison's report would replace a file of the user's."""
    options = options or Options()
    if (out / "plan.json").exists():
        read_plan(out)
        adopt(out, RELEASED)
    tables = ["summary.json", "report.md", "report.csv", "curves.csv"]
    pictures = ["curves.png", "aggregate.png"]
    if options.keys:
        tables.append("logs.csv")
        pictures.append("logs.png")
    require_free(out / name for name in tables)
    require_free(path for name in pictures for path in options.forms(out / name))


def relabelled(content: Any, labels: dict[str, str]) -> Any:
    """A summary in which each entry goes by its label."""
    if isinstance(content, list):
        return [relabelled(part, labels) for part in content]
    if not isinstance(content, dict):
        return content
    return {
        key: labels[part] if key in ("entry", "other") else relabelled(part, labels)
        for key, part in content.items()
    }


def logged_lines(folder: Path, rows: list[Json], wanted: Sequence[str]) -> list[panels.Line]:
    """These numbers, over the finished runs of each row of a summary."""
    planned = iter(read_plan(folder)["runs"])  # in the summary's order
    logs = []
    for row in rows:
        runs = zip(row["runs"], planned, strict=False)
        finished = [job["folder"] for run, job in runs if run["status"] == "finished"]
        logs.append([Log.read(folder / job / "run") for job in finished])
    keys = panels.chosen_keys([log for own in logs for log in own], wanted)
    pairs = zip(rows, logs, strict=True)
    return [panels.over_seeds(row, own, key) for row, own in pairs for key in keys]


def report_comparison(folder: Path, out: Path, options: Options | None = None) -> Json:
    """Write the report on a comparison's folder into out, and print it. Gives the summary."""
    options = options or Options()
    found = summarize(folder)
    entries = list(dict.fromkeys(row["entry"] for row in found["entries"]))
    labels = dict(zip(entries, options.names(entries), strict=True))
    summary = relabelled(found, labels)
    rows = summary["entries"]
    require_room(out, options)

    pictures = {"curves.png": curves.returns_figure(rows, options.against, options.size)}
    if text.has_scores(summary):
        pictures["aggregate.png"] = curves.overall_figure(summary, options.size)
    if options.keys:
        lines = logged_lines(folder, rows, options.keys)
        styles, caption = curves.entry_styles(rows), curves.seeds_caption(rows)
        pictures["logs.png"] = panels.panels_figure(lines, styles, caption, options.size)
        write(out / "logs.csv", [row for line in lines for row in line.rows()])
    runs = [
        {"env_id": row["env_id"], "entry": row["entry"], "label": labels[row["entry"]]}
        | {name: run.get(name) for name in RUN_COLUMNS}
        for row in found["entries"]
        for run in row["runs"]
    ]
    write(out / "summary.json", json.dumps(found, indent=1) + "\n")
    write(out / "report.md", text.markdown(summary))
    write(out / "report.csv", runs)
    write(out / "curves.csv", curves.curve_rows(rows))
    if "aggregate.png" not in pictures:
        for stale in filter(is_ours, out.glob("aggregate.*")):  # of an earlier comparison
            stale.unlink()
    for name, figure in pictures.items():
        figures.save(figure, options.forms(out / name))
    print(text.for_terminal(summary))
    print(f"report: {out / 'report.md'}, with {' and '.join(pictures)}")
    return found


def exit_status(summary: Json) -> int:
    """1 unless every run finished or was skipped."""
    statuses = {run["status"] for row in summary["entries"] for run in row["runs"]}
    return int(not statuses <= {"finished", "skipped"})


def run_row(folder: Path, label: str, log: Log) -> Json:
    """One that has not finished has no return."""
    flags, result = saved_flags(folder), read_result(folder)
    last = log.rows[-1] if log.rows else {}
    return {
        "run": str(folder),
        "label": label,
        "algorithm": flags.get("algorithm"),
        "env_id": flags.get("env_id"),
        "seed": flags.get("seed"),
        "status": "finished" if result else "unfinished",
        "return": result.get("eval_return_mean"),
        "steps": result.get("steps", last.get("step")),
        "train_seconds": result.get("train_seconds", last.get("seconds")),
        "eval_episodes_cut": result.get("eval_episodes_cut"),
    }


def run_table(rows: list[Json]) -> str:
    cells = [["run", "status", "return", "steps", "seconds"]]
    for row in rows:
        mean = shown(row["return"], return_format(row["return"] or 0))
        if row["eval_episodes_cut"]:
            mean += f" ({row['eval_episodes_cut']} episodes cut short)"
        steps, seconds = shown(row["steps"], ",.0f"), shown(row["train_seconds"], ".1f")
        cells.append([row["label"], row["status"], mean, steps, seconds])
    return table(cells)


def report_runs(folders: list[Path], picture: Path, named: bool, options: Options) -> None:
    """Draw the runs into this picture, which the user may have named, with two tables beside it."""
    labels = options.names(list(map(str, folders)))
    logs = list(map(Log.read, folders))
    keys = panels.chosen_keys(logs, options.keys)
    results = picture.with_suffix(".csv")
    points = picture.with_name(f"{picture.stem}-curves.csv")
    if results.is_file() and results.read_bytes().startswith(b"run,label,algorithm,env_id,"):
        adopt(picture.parent, [results.name, picture.name])
    require_free([results, points, *options.forms(picture)[named:]])

    pairs = list(zip(labels, logs, strict=True))
    lines = [panels.of_run(label, log, key) for key in keys for label, log in pairs]
    styles = figures.styles_of({label: label for label in labels})
    figure = panels.panels_figure(lines, styles, "Each line is one run, as logged.", options.size)
    figures.save(figure, options.forms(picture), picture if named else None)
    rows = list(map(run_row, folders, labels, logs))
    write(results, rows)
    write(points, [row for line in lines for row in line.rows()])
    print(run_table(rows), f"figure: {picture}", sep="\n\n")
