"""The public names of the project's modules, and how each is called.

To list a new release, run this in its checkout and keep the output in tests/fixtures:

    python -m tests.helpers.signatures > tests/fixtures/VERSION/names.txt

A line in brackets names some modules, and the lines below it hold what all of those have.
In a signature, = marks a parameter with a default, and those after * are given only by name.
"""

import importlib
import inspect
from collections import defaultdict
from pathlib import Path


def signature(value):
    """The parameters of a function, or of a class's constructor."""
    if inspect.isclass(value) and inspect.isfunction(value.__init__):
        return list(inspect.signature(value.__init__).parameters.values())[1:]
    return list(inspect.signature(value).parameters.values())


def describe(name, value):
    """A line such as "train(args env_fn= on_log=)", or the bare name of what is not called."""
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if is_error or not (inspect.isroutine(value) or inspect.isclass(value)):
        return name
    words = []
    for parameter in signature(value):
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            words.append(parameter.name + "=" * (parameter.default is not parameter.empty))
    return f"{name}({' '.join(words)})"


def public_lines(module):
    """Its own functions and classes, their methods and properties, and its constants."""

    def own(value):
        value = value.fget if isinstance(value, property) else value
        return getattr(value, "__module__", None) == module.__name__

    for name, value in vars(module).items():
        if name.startswith("_"):
            continue
        if own(value) or (name.isupper() and name not in ("F", "TYPE_CHECKING")):
            yield describe(name, value)
        if own(value) and inspect.isclass(value):
            for part, member in inspect.getmembers(value, own):
                if not part.startswith("_"):
                    yield describe(f"{name}.{part}", member)


def read_names(path):
    """The lines of a listing, by module."""
    lines = defaultdict(list)
    for line in path.read_text().splitlines():
        if line.startswith("["):
            modules = line.strip("[]").split()
        else:
            for module in modules:
                lines[module].append(line)
    return lines


def write_names():
    owners, groups = defaultdict(list), defaultdict(list)
    for folder in (".", "minimal", "benchmarks"):
        for path in sorted(Path(folder).glob("[a-z]*.py")):
            module = ".".join(path.with_suffix("").parts)
            for line in public_lines(importlib.import_module(module)):
                owners[line].append(module)
    for line, modules in owners.items():
        groups[" ".join(modules)].append(line)
    for modules, lines in groups.items():
        print(f"[{modules}]", *lines, sep="\n")


if __name__ == "__main__":
    write_names()
