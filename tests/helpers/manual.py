"""Reads the docs' pages, and does what their examples say."""

import importlib
import re
import runpy
import shlex
from pathlib import Path

from scripts import ROOT

PAGES = [str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(place, language):
    """The code blocks of a page, or of one section, as in "docs/recipes.md#MinAtar"."""
    page, _, title = place.partition("#")
    text = text_of(page)
    if title:
        text = text.split(f"\n## {title}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def write_files(place):
    """Save each Python block whose first line names a file."""
    for source in blocks(place, "python"):
        if name := re.match(r"# (\w+\.py)\n", source):
            Path(name[1]).write_text(source, encoding="utf-8")
    importlib.invalidate_caches()


def follow(place):
    """Write the files and run the commands, in this process to save time."""
    write_files(place)
    for line in "".join(blocks(place, "sh")).replace("\\\n", "").splitlines():
        program, *flags = shlex.split(line.removeprefix("python ").removeprefix("-m "))
        if flags:
            assert importlib.import_module(program.removesuffix(".py")).main(flags) == 0, line
        else:
            runpy.run_path(program, run_name="__main__")
