from pathlib import Path

import pytest
from stand_ins import MY_ENV

from benchmarks.running import ask


@pytest.fixture(autouse=True)
def checks(monkeypatch):
    """Saves each compare and tune a process. test_checked_envs.py has the real checks."""
    monkeypatch.setattr(ask, "findings_in", lambda *_: [])


@pytest.fixture
def my_env(tmp_path):
    Path("my_env.py").write_text(MY_ENV.format(folder=str(tmp_path)))
    return ["--env-ids", "my_env:Stalling-v0"]
