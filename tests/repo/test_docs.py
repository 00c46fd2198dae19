"""The docs' links lead somewhere, and their commands have flags that exist."""

import importlib
import re
import shlex
import textwrap

import pytest
import tyro
from manual import PAGES, blocks, text_of
from scripts import ALL, ROOT

from benchmarks.probe_tasks import TASKS


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = ROOT / page
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = path.parent / name if name else path
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.+)", text_of(target).lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert anchor in anchors, name


def commands_of_ours(page):
    """The module and flags of each command on the page that has no placeholder."""
    text = text_of(page).replace("\\\n", "")
    text = text.replace("`--algos ", "`python -m benchmarks.probes --algos ")
    for line in re.findall(r"(?:^|`|&& )python ([^`\n]+)", text, re.MULTILINE):
        name, *flags = shlex.split(line.removeprefix("-m "), comments=True)
        if name == "benchmarks.graphs":
            name, *flags = flags
        name = name.removesuffix(".py").removeprefix("onefile_rl.").replace("/", ".")
        placeholder = any(re.fullmatch("[A-Z]+|--help", word) for word in flags)
        if (name in ALL or "." in name) and flags and not placeholder:
            yield name, flags


def test_every_command_has_flags_that_its_program_takes():
    commands = [command for page in PAGES for command in commands_of_ours(page)]
    assert len(commands) > 30
    for name, flags in commands:
        program = importlib.import_module(name)
        if name in ALL:
            program.parse_args(flags)
        else:
            tyro.cli(program.Args, args=flags)


def test_the_readmes_learning_rule_is_the_one_in_the_file():
    excerpt = blocks("README.md", "python")[0]
    assert "loss.backward()" in excerpt
    assert textwrap.indent(excerpt, "    ") in text_of("minimal/ppo.py")


def test_the_probes_are_those_that_the_manual_lists():
    listed = re.findall(r"^\| ([A-Z]\w+) \|", text_of("docs/extending.md"), re.MULTILINE)
    assert sorted(listed) == sorted(TASKS)
