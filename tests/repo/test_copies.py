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
from importlib import import_module

import pytest
from scripts import ACTOR_CRITICS, ALL, LEARNERS, POLICY_GRADIENTS, Q_LEARNERS, ROOT

TWINS = ["dqn", "double_dqn"]
ACTORS = [*POLICY_GRADIENTS, "bc"]

# What may differ: why, the groups of scripts in which it still must not, and the names.
# A class that is named here by its parts is compared part by part, and any other as a whole.
EXEMPT = [
    ("it names the script, or is its learning rule", [], "ALGORITHM update collect"),
    ("each has its own flags and loop", [TWINS], "Args.fields suited_defaults train explore"),
    ("each has its own network", [TWINS, ACTOR_CRITICS], "Agent diagnostics"),
    ("what an update needs; the ranges of its flags", [Q_LEARNERS], "Batch check_flags"),
    ("it names flags that not all have", [Q_LEARNERS, ACTOR_CRITICS], "open_run Run.__init__"),
    ("some have their own betas or boost", [[*TWINS, "vpg", "bc"]], "Adam.__init__"),
    ("RMSprop; ppo.py's boost", [Q_LEARNERS, ["reinforce", "vpg", "bc"]], "Adam.minimize"),
    (
        "Q-values have no Box, no softmax for each dimension and no weights from another script",
        [Q_LEARNERS, ACTORS],
        "ILLEGAL spaces_of Spaces.__init__ Spaces.legal Spaces.encode Spaces.decode "
        "load make_agent",
    ),
    (
        "bc.py has a choice of encoders, counts epochs, and uses envs only to evaluate",
        [LEARNERS],
        "Encoder.__init__ Envs.__init__ Envs.reset Envs.step Envs.close evaluate State "
        "Run.begin Run.going Run.progress Run.evaluate Run.policy_file",
    ),
    (
        "besides that, only a DQN has a replay, and only an actor may draw or start from a clone",
        [Q_LEARNERS, POLICY_GRADIENTS],
        "NETWORK Envs.observe Run.end_turn Run.finish check_for_training",
    ),
]
GROUPS = {name: groups for _, groups, names in EXEMPT for name in names.split()}


def lines_of(node):
    start = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return slice(start - 1, node.end_lineno)


def definitions(source):
    """The range of lines of each top-level name, or of each of its parts."""
    spans, split = {}, {name.partition(".")[0] for name in GROUPS if "." in name}
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef) and node.name in split:
            methods = {x.name: lines_of(x) for x in node.body if isinstance(x, ast.FunctionDef)}
            fields = slice(lines_of(node).start, min(span.start for span in methods.values()))
            for name, span in ({"fields": fields} | methods).items():
                spans[f"{node.name}.{name}"] = span
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            spans[node.name] = lines_of(node)
        elif isinstance(node, ast.Assign):
            spans[ast.unparse(node.targets[0])] = lines_of(node)
        elif isinstance(node, ast.If):
            spans[ast.unparse(node.test)] = lines_of(node)
    return spans


def drift(sources):
    """The diff that makes every copy equal to the first script that has it."""
    models, diff = {}, []
    for script, source in sources.items():
        old = source.splitlines(keepends=True)
        new = old.copy()
        for name, span in reversed(definitions(source).items()):
            groups = GROUPS.get(name, [list(sources)])
            group = next((tuple(group) for group in groups if script in group), script)
            new[span] = models.setdefault((name, group), old[span])
        diff += difflib.unified_diff(old, new, f"{script}.py", f"{script}.py")
    return "".join(diff)


def read_sources():
    newest_first = sorted(ALL, key=lambda name: -(ROOT / f"{name}.py").stat().st_mtime_ns)
    return {name: (ROOT / f"{name}.py").read_text("utf-8") for name in newest_first}


def test_copies_are_identical():
    diff = drift(read_sources())
    print(diff)
    in_step = not diff
    assert in_step, "copies differ: see CONTRIBUTING.md"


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
    assert [name for name in GROUPS if len(texts[name]) < 2] == []


def test_each_script_imports_only_what_its_header_declares():
    texts = "".join(path.read_text() for path in ROOT.glob("*.py"))  # with a user's copies and envs
    assert set(re.findall(r'^ALGORITHM = "(\w+)"', texts, re.M)) == set(ALL)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for source in read_sources().values():
        block = source.split("# ///")[1].splitlines()[1:]
        header = tomllib.loads("\n".join(line[2:] for line in block))
        assert set(header["dependencies"]) <= set(project["dependencies"])
        assert header["requires-python"] == project["requires-python"]
        imported = set(
            re.findall(r"^(?:import|from) (\w+)(?:[.\w]*$|[.\w]* (?:import|as) )", source, re.M)
        )
        declared = {re.match(r"\w+", line)[0] for line in header["dependencies"]}
        assert imported - sys.stdlib_module_names == declared


@pytest.mark.parametrize(
    ("name", "scripts"),
    [("check_flags", ALL), ("open_run", ALL), ("Run.__init__", POLICY_GRADIENTS)],
)
def test_some_exempt_parts_differ_only_in_lines_that_name_a_flag(name, scripts):
    flags = {flag for script in ALL for flag in import_module(script).Args.__annotations__}
    named = re.compile("|".join(rf"[-\".]{flag.replace('_', '[-_]')}\b" for flag in flags))
    rests = set()
    for source in map(read_sources().get, scripts):
        lines = source.splitlines()[definitions(source)[name]]
        rests.add("\n".join(line for line in lines if not named.search(line)))
    assert len(rests) == 1 and rests.pop().count("\n") > 10


def test_the_algorithm_lies_above_the_divider():
    for source in read_sources().values():
        spans, divider = definitions(source), source[: source.index("# =====")].count("\n")
        assert all(spans[name].stop < divider for name in ("train", "update", "Batch", "Agent"))
