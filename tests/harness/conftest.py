import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from stand_ins import write_toy

from benchmarks.running import ask


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """Saves each compare and tune the process that checks an env."""
    monkeypatch.setattr(ask, "findings_in", lambda *_: [])


@pytest.fixture
def toy(sandbox, monkeypatch):
    """Writes toy.py. Pictures stay empty, as drawing one takes longer than a toy's run."""
    write_toy()
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **options: Path(path).touch())
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # edits here come within one second
    yield
    for name in ("my_env", "knobs"):
        sys.modules.pop(name, None)
