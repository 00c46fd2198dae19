"""The scripts share no code, so their copies of it must stay the same.

A failure prints a diff that `patch -p0` accepts. It brings the other scripts in line with the one
that was changed last.
"""

import ast
import difflib
import re
import subprocess
import sys
import tomllib
from collections import defaultdict

import pytest
from scripts import ACTOR_CRITICS, ALL, LEARNERS, POLICY_GRADIENTS, Q_LEARNERS, ROOT

# The names that may differ: why, and the groups of scripts in which they still must not.
EXEMPT = {
    "ALGORITHM": ("names the script", []),
    "NETWORK": ("each has its own network flags", [["dqn", "double_dqn"], POLICY_GRADIENTS]),
    "ILLEGAL": ("a value or a logit", [Q_LEARNERS, ["reinforce", "vpg", "ppo", "bc"]]),
    "MAX_JOINT": ("Q-values do not factor", [Q_LEARNERS, ["reinforce", "vpg", "ppo", "bc"]]),
    "fit_spaces": ("the same reason", [Q_LEARNERS, ["reinforce", "vpg", "ppo", "bc"]]),
    "Hyperparameters": ("each algorithm has its own flags", [["dqn", "double_dqn"]]),
    "Args": ("its docstring names the algorithm", [Q_LEARNERS]),
    "Agent": ("the network", [["dqn", "double_dqn"], ACTOR_CRITICS]),
    "Batch": ("what an update needs", [Q_LEARNERS]),
    "td_target": ("the idea of Double DQN", [["double_dqn", "dueling_noisy_dqn"]]),
    "collect": ("fills each script's own Batch", []),
    "update": ("the learning rule", []),
    "train": ("the algorithm's loop", [["dqn", "double_dqn"]]),
    "explore": ("by epsilon, or by noise as well", [["dqn", "double_dqn"]]),
    "Run": ("bc.py counts epochs, not env steps", [LEARNERS]),
}


def definitions(source):
    """The range of lines of each top-level name."""
    spans = {}
    for node in ast.parse(source).body:
        start = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            spans[node.name] = slice(start - 1, node.end_lineno)
        elif isinstance(node, ast.Assign):
            spans[ast.unparse(node.targets[0])] = slice(start - 1, node.end_lineno)
        elif isinstance(node, ast.If):
            spans[ast.unparse(node.test)] = slice(start - 1, node.end_lineno)
    return spans


def drift(sources):
    """The diff that makes every copy equal to the first script that has it."""
    models, diff = {}, []
    for script, source in sources.items():
        old = source.splitlines(keepends=True)
        new = old.copy()
        for name, span in reversed(definitions(source).items()):
            groups = EXEMPT[name][1] if name in EXEMPT else [list(sources)]
            group = next((tuple(group) for group in groups if script in group), script)
            new[span] = models.setdefault((name, group), old[span])
        diff += difflib.unified_diff(old, new, f"{script}.py", f"{script}.py")
    return "".join(diff)


def read_sources():
    newest_first = sorted(ALL, key=lambda name: -(ROOT / f"{name}.py").stat().st_mtime_ns)
    return {name: (ROOT / f"{name}.py").read_text() for name in newest_first}


def test_copies_are_identical():
    diff = drift(read_sources())
    print(diff)
    in_step = not diff
    assert in_step, "copies differ: see docs/changing-the-code.md"


@pytest.mark.posix
def test_the_diff_mends_the_other_copies(tmp_path):
    sources = {"a": "def f():\n    return 2\n", "b": "X = 1\n\n\ndef f():\n    return 1\n"}
    (tmp_path / "b.py").write_text(sources["b"])
    subprocess.run(["patch", "-p0"], input=drift(sources), text=True, check=True)
    assert (tmp_path / "b.py").read_text() == sources["b"].replace("return 1", "return 2")


def test_every_exemption_is_needed():
    texts = defaultdict(set)
    for source in read_sources().values():
        for name, span in definitions(source).items():
            texts[name].add(tuple(source.splitlines()[span]))
    assert [name for name in EXEMPT if len(texts[name]) < 2] == []


def test_each_script_imports_only_what_its_header_declares():
    texts = "".join(path.read_text() for path in ROOT.glob("*.py"))  # with a user's copies and envs
    assert set(re.findall(r'^ALGORITHM = "(\w+)"', texts, re.M)) == set(ALL)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for source in read_sources().values():
        header = tomllib.loads("\n".join(line[2:] for line in source.splitlines()[1:3]))
        assert set(header["dependencies"]) <= set(project["dependencies"])
        assert header["requires-python"] == project["requires-python"]
        imported = set(
            re.findall(r"^(?:import|from) (\w+)(?:[.\w]*$|[.\w]* (?:import|as) )", source, re.M)
        )
        declared = {re.match(r"\w+", line)[0] for line in header["dependencies"]}
        assert imported - sys.stdlib_module_names == declared


def test_the_algorithm_comes_first():
    for source in read_sources().values():
        spans = definitions(source)
        assert spans["train"].start < 115
        assert spans["Args"].start > source[: source.index("# =====")].count("\n")
