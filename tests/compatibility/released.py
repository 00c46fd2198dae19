"""The files that each release wrote, and ways to bring them into a test's folder."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scripts import ROOT
from waves import behaviour, parts_of

from benchmarks import migrate
from tests.fixtures.v0_1_0 import make as first
from tests.fixtures.v0_2_0 import make as second
from tests.fixtures.v0_3_0 import make as third

FIXTURES = ROOT / "tests" / "fixtures"
MAKERS = {"v0_1_0": first, "v0_2_0": second, "v0_3_0": third}
RUNS = [(version, name) for version, maker in MAKERS.items() for name in maker.RUNS]


def runs_with(*words):
    """Run a test once for each released run whose name holds one of the words."""
    chosen = [(version, name) for version, name in RUNS if any(word in name for word in words)]
    return pytest.mark.parametrize(("version", "name"), chosen)


def fetch(version, *names):
    """Bring here the release's files whose paths begin with one of the names."""
    if version == "v0_1_0":
        for path in (path for name in names for path in (FIXTURES / version).glob(f"{name}*")):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, path.name)
    else:
        with zipfile.ZipFile(FIXTURES / version / "files.zip") as archive:
            archive.extractall(members=[x for x in archive.namelist() if x.startswith(names)])


def migrated(version, name):
    """Bring a run here and upgrade it. Gives its script and env_fn."""
    fetch(version, name)
    assert migrate.main([name]) == 0
    return parts_of(name)


def assert_behaves_as_recorded(policy, version, name):
    fetch(version, "expected.json")
    found = behaviour(policy, parts_of(name)[1]())
    for key, recorded in json.loads(Path("expected.json").read_text())[name].items():
        np.testing.assert_allclose(found[key], recorded, rtol=1e-4, atol=1e-6, err_msg=key)


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.as_posix(): path.read_bytes() for path in files}
