"""Finds the modules that lie beside a script, and imports a script by its path."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from urllib.parse import quote, unquote

# A script is imported as a submodule of this one, under a name that spells its path. So a spawned
# process can unpickle its classes: it imports this module first, and with it the finder.
__path__: list[str] = []


def syntax(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # its run will show the error
        return ast.parse("")


@lru_cache(maxsize=256)
def imported_names(source: bytes) -> frozenset[str]:
    """The top-level names of the modules that this code imports, anywhere in it."""
    nodes = list(ast.walk(syntax(source)))
    names = [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    names += [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom) and not x.level]
    return frozenset(name.partition(".")[0] for name in names)


def files_of(name: str, folder: Path) -> list[Path]:
    """The source of the module or package of this name in the folder."""
    paths = [folder / f"{name}.py", *sorted((folder / name).rglob("*.py"))]
    return [path for path in paths if path.is_file()]


def reachable(names: Iterable[str], folder: Path) -> list[Path]:
    """The source of these modules, and of all that they import, as far as it lies in the folder."""
    found: dict[str, list[Path]] = {}
    waiting = set(names)
    while waiting:
        name = waiting.pop()
        found[name] = files_of(name, folder)
        for path in found[name]:
            waiting |= imported_names(path.read_bytes()) - found.keys()
    return sorted(path for paths in found.values() for path in paths)


def neighbours(script: Path, source: bytes) -> list[Path]:
    return reachable(imported_names(source), script.parent)


def is_shadowed(name: str, folder: Path) -> bool:
    """Whether a module of this name is loaded, and the folder holds another."""
    loaded = getattr(sys.modules.get(name), "__file__", None)
    ours = (folder / f"{name}.py", folder / name / "__init__.py")
    return bool(loaded) and any(x.is_file() and x != Path(str(loaded)).resolve() for x in ours)


@contextmanager
def beside(script: Path) -> Iterator[None]:
    """Let imports find the script's own neighbours first, even if others have their names."""
    folder = script.parent
    names = {path.stem for path in folder.iterdir() if is_shadowed(path.stem, folder)}
    names -= {"__main__", __name__.partition(".")[0]}  # another clone has a harness of its own
    hidden = {x: sys.modules.pop(x) for x in list(sys.modules) if x.partition(".")[0] in names}
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.modules.update(hidden)


def module_name(script: Path) -> str:
    return f"{__name__}.{quote(str(script), safe='').replace('.', '%2E')}"


class ScriptLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        module.__package__ = ""  # or it would print commands with -m
        with beside(Path(self.path)):
            super().exec_module(module)


class ScriptFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, spelled = name.rpartition(".")
        if package != __name__:
            return None
        file = unquote(spelled)
        return spec_from_file_location(name, file, loader=ScriptLoader(name, file))


sys.meta_path.append(ScriptFinder())
