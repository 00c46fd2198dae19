"""What every test gets. The fixtures import torch, so that xdist's controller starts without it."""

import gc
import os

import numpy as np
import pytest


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker ends up waiting for another."""
    items.sort(key=lambda item: item.path.name != "test_cartpole.py")


def pytest_collection_finish():
    """Keep the garbage collector from walking all imported modules again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Each test runs in its own folder, on one thread, and its subprocesses find toy_envs."""
    import torch
    from scripts import ROOT

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "tests" / "helpers"), str(ROOT)]))
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
    torch.set_num_threads(1)
    torch.default_generator.manual_seed(0)


@pytest.fixture
def demos(tmp_path):
    """A file of CartPole-shaped demonstrations that push the way the pole is falling."""
    obs = np.random.default_rng(0).normal(0, [0.5, 0.5, 0.05, 0.5], (400, 4)).astype(np.float32)
    actions = (obs @ [0.05, 0.2, 3, 1] > 0).astype(np.int64)
    np.savez(tmp_path / "demos.npz", observations=obs, actions=actions)
    return str(tmp_path / "demos.npz")


@pytest.fixture
def quick(script, demos):
    """Makes Args for a short CartPole run of any script, bc.py included."""
    from scripts import small

    return lambda **flags: small(script, **{"env_id": "CartPole-v1", "demos": demos} | flags)
