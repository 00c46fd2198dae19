"""Every released name is still there, and takes every call that it took. A flag is such a name."""

import functools
import importlib
import inspect

import pytest
from scripts import ROOT
from signatures import read_names, signature

RELEASED = read_names(ROOT / "tests" / "fixtures" / "v0_2_0" / "names.txt")
assert len(RELEASED) > 30, "the listing is cut short"


def keeps(owner, line):
    """Whether the name in this line of the listing can be used in all the ways that it could."""
    name, called, parameters = line.removesuffix(")").partition("(")
    try:
        value = functools.reduce(getattr, name.split("."), owner)
    except AttributeError:
        return False
    if not called:
        return True
    words, now = parameters.split(), signature(value)
    in_order = parameters.partition("*")[0].replace("=", "").split()
    every = {word.removesuffix("=") for word in words} - {"*"}
    required = every & set(words)
    positional = [x.name for x in now if x.kind == x.POSITIONAL_OR_KEYWORD]
    try:
        for given in (required, every):
            inspect.Signature(now).bind(**dict.fromkeys(given))
    except TypeError:
        return False
    return positional[: len(in_order)] == in_order


@pytest.mark.parametrize("name", RELEASED)
def test_released_names_take_the_same_calls(name):
    if name == "benchmarks.pool":
        pytest.importorskip("envpool")
    if name == "benchmarks.search":
        pytest.importorskip("optuna")
    module = importlib.import_module(name)
    assert [line for line in RELEASED[name] if not keeps(module, line)] == []


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        (lambda a, b=0, new=0, *, c=0: None, True),
        (lambda a, new=0, b=0, *, c=0: None, False),
        (lambda a, b, *, c=0: None, False),
        (lambda a, *, b=0, c=0: None, False),
        (lambda a, b=0: None, False),
        (lambda a, b=0, *, c=0, new: None, False),
    ],
    ids=["added", "moved", "now required", "now by name", "dropped", "added and required"],
)
def test_a_change_that_breaks_a_call_is_noticed(now, kept):
    owner = type("Owner", (), {"f": now})
    assert keeps(owner, "f(a b= * c=)") == kept and not keeps(owner, "gone")
