"""evaluate, record and export take the policies of every release, and leave the files alone."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from played_envs import played, recorded, returns
from waves import Waves, point

from benchmarks import export
from tests.compatibility.released import contents, fetch, runs_with

gym.register("Played/Waves-v0", Waves, max_episode_steps=8)


def actions_of(version, name):
    """Bring the run here, and give what its policy did in its own release."""
    fetch(version, name, "expected.json")
    return np.array(json.loads(Path("expected.json").read_text())[name]["actions"])


@runs_with("")
@pytest.mark.slow
def test_it_is_recorded_and_evaluated_as_it_acted(version, name):
    expected = actions_of(version, name)[:8]
    before = contents(name)
    kind = name.split("-")[1]
    flags = ["--env-id", "Played/Waves-v0", "--env-kwargs", json.dumps({"kind": kind})]
    flags += ["--episodes", "1"]
    demos = recorded(name, *flags)
    np.testing.assert_allclose(demos["actions"].reshape(8, -1), expected, rtol=1e-4, atol=1e-6)
    assert returns(played("--policies", name, *flags)) == demos["episode_returns"].tolist()
    assert contents(name) == before


@pytest.mark.slow
@runs_with("dqn-board", "dueling_noisy_dqn-vector", "ppo-frames")
def test_it_is_exported_as_it_acted(version, name):
    expected = actions_of(version, name)
    assert export.main([name, "--out", "policy.pt2"]) == 0
    program = torch.export.load("policy.pt2")
    space = Waves(name.split("-")[1]).observation_space
    seen = torch.tensor(np.array([point(space, t) for t in range(16)]))
    found = program.module()(obs=seen.to(program.example_inputs[1]["obs"].dtype))
    np.testing.assert_allclose(found.reshape(16, -1), expected, rtol=1e-4, atol=1e-6)
