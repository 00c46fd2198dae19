from pathlib import Path

import pytest
from stand_ins import MY_ENV


@pytest.fixture
def my_env(tmp_path):
    Path("my_env.py").write_text(MY_ENV.format(folder=str(tmp_path)))
    return ["--env-ids", "my_env:Stalling-v0"]
