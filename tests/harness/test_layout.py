"""The harness's imports keep to its architecture."""

import ast
from importlib.util import resolve_name

import pytest
from scripts import ROOT

HOME = ROOT / "benchmarks"
FOLDERS = {path.parent.name for path in HOME.glob("*/__init__.py")}
COMMANDS = {x.stem for x in HOME.glob("*.py") if '__name__ == "__main__"' in x.read_text("utf-8")}
MODULES = [x for x in sorted(HOME.rglob("*.py")) if not x.name.startswith(("test_", "conftest"))]


def parts_imported(path):
    """The commands and folders of the harness that a module imports."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("benchmarks.")}


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(HOME).as_posix())
def test_no_module_imports_a_command_and_a_folder_imports_only_base(path):
    imported = parts_imported(path)
    assert not imported & COMMANDS
    if path.parent != HOME:
        assert imported & FOLDERS <= {"base", path.parent.name}
