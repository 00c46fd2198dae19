"""The minimal scripts stand alone, and differ only in their lessons."""

import ast
import importlib
import re
import sys
import tomllib

import pytest
from scripts import ALL, LEARNERS, ROOT


def source(name):
    return (ROOT / f"minimal/{name}.py").read_text()


@pytest.mark.parametrize("name", ALL)
def test_a_script_stands_alone_and_has_only_flags_of_its_twin(name):
    text = source(name)
    header = tomllib.loads(re.sub(r"(?m)^# ", "", text.split("# ///")[1].removeprefix(" script")))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(header["dependencies"]) <= set(project["dependencies"])
    imported = set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", text)) - sys.stdlib_module_names
    assert imported == {re.match(r"\w+", line)[0] for line in header["dependencies"]}
    short, complete = (importlib.import_module(x).Args for x in (f"minimal.{name}", name))
    assert short.__annotations__.keys() <= complete.__annotations__.keys()
    assert {"seed", "threads", "run_dir"} <= short.__annotations__.keys()  # for the harness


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


def test_all_learners_are_trained_by_one_text():
    trains = ("\n".join(definitions(name)["train"]) for name in LEARNERS)
    assert len({text.replace(", args.sigma0", "") for text in trains}) == 1
