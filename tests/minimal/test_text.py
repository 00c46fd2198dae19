"""The minimal scripts are short, stand alone, and differ only in their lessons."""

import ast
import importlib
import re
import sys
import tomllib
from dataclasses import fields

import pytest
from scripts import ALL, ROOT

MOST_LINES = {"reinforce": 195, "vpg": 225, "ppo": 230, "bc": 190}
MOST_LINES |= {"dqn": 230, "double_dqn": 235, "dueling_noisy_dqn": 265}


def source(name):
    return (ROOT / f"minimal/{name}.py").read_text()


@pytest.mark.parametrize("name", ALL)
def test_a_script_is_short_and_stands_alone(name):
    text = source(name)
    assert len(text.splitlines()) <= MOST_LINES[name]
    assert not re.search(r"# (fmt|noqa|type):", text)
    header = tomllib.loads(re.sub(r"(?m)^# ", "", text.split("# ///")[1].removeprefix(" script")))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(header["dependencies"]) <= set(project["dependencies"])
    imported = set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", text)) - sys.stdlib_module_names
    assert imported == {re.match(r"\w+", line)[0] for line in header["dependencies"]}
    docstring = ast.get_docstring(ast.parse(text))
    assert "https://" in docstring and f"python minimal/{name}.py" in docstring


def definitions(name):
    lines, found = source(name).splitlines(), {}
    for node in ast.parse(source(name)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            start = min(part.lineno for part in [node, *node.decorator_list])
            found[node.name] = lines[start - 1 : node.end_lineno]
    return found


@pytest.mark.parametrize(
    ("lower", "upper", "lesson"),
    [
        ("reinforce", "vpg", "Args Agent Rollout play advantages update learn"),
        ("vpg", "ppo", "Args update"),
        ("dqn", "double_dqn", "td_target learn"),
        (
            "double_dqn",
            "dueling_noisy_dqn",
            "Args NoisyLinear draw_noise Agent learn evaluate train",
        ),
        (
            "reinforce",
            "bc",
            "Args Agent Rollout Batch play advantages read load update learn train",
        ),
    ],
)
def test_neighbours_differ_only_in_their_lesson(lower, upper, lesson):
    a, b = definitions(lower), definitions(upper)
    assert {key for key in a | b if a.get(key) != b.get(key)} == set(lesson.split())


@pytest.mark.parametrize(
    ("first", "second", "part", "changed"),
    [
        ("ppo", "dqn", "train", 0),
        ("ppo", "dqn", "floats", 0),
        ("ppo", "dqn", "evaluate", 2),
        ("ppo", "dqn", "adapt", 2),
        ("vpg", "reinforce", "Agent", 0),
        ("vpg", "reinforce", "learn", 5),
        ("dqn", "double_dqn", "learn", 1),
        ("double_dqn", "dueling_noisy_dqn", "learn", 0),
        ("double_dqn", "dueling_noisy_dqn", "evaluate", 1),
        ("double_dqn", "dueling_noisy_dqn", "train", 1),
    ],
)
def test_a_shared_part_keeps_all_but_a_few_lines(first, second, part, changed):
    new = [line for line in definitions(second)[part] if line not in definitions(first)[part]]
    assert len(new) == changed, new


@pytest.mark.parametrize("name", ALL)
def test_every_flag_is_one_of_the_complete_script(name):
    short, complete = (importlib.import_module(x).Args for x in (f"minimal.{name}", name))
    assert {x.name for x in fields(short)} <= {x.name for x in fields(complete)}
