"""The minimal scripts on CUDA, and without a GPU on a stand-in for it."""

import numpy as np
import pytest
import torch
from devices import OneDevice, cuda
from gymnasium.spaces import Box, Discrete
from minimal_scripts import each, name_of, record, result, tiny, toy
from scripts import ALL, Q_LEARNERS, spy
from toy_envs import Bandit


@each(ALL)
@pytest.mark.slow
def test_an_update_keeps_to_one_device(script, demos, monkeypatch):
    """Without a GPU, meta tensors stand in for its own. They have shapes but no values."""
    with monkeypatch.context() as patch:
        calls = spy(patch, script, "update")
        script.train(tiny(script, eval_episodes=0))
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    monkeypatch.setattr(torch, "randperm", lambda size: torch.arange(size, device="meta"))
    agent, _, batch, *rest = calls[0][0]
    agent.to("meta")
    batch = type(batch)(*(part.to("meta") for part in batch))
    rest = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in rest]
    with OneDevice():
        script.update(agent, torch.optim.SGD(agent.parameters()), batch, *rest)
        if hasattr(agent, "explore"):
            assert agent.explore(batch.obs).is_meta
    assert all(x.is_meta for x in agent.parameters())


@cuda
@each(ALL)
@pytest.mark.parametrize("box", [False, True], ids=["discrete", "box"])
def test_cuda_learns(script, box):
    if box and name_of(script) in Q_LEARNERS:
        pytest.skip("the DQNs need discrete actions")
    best = np.array([1, -1], np.float32) if box else 2
    env_id = toy(Bandit, action_space=Box(-3, 3, (2,)) if box else Discrete(4), best=best)
    record(env_id, [best] * 32)
    flags = {"total_timesteps": 3200, "num_envs": 16, "num_steps": 4, "learning_rate": 0.01}
    agent = script.train(tiny(script, env_id=env_id, device="cuda", epochs=10, **flags))
    assert all(x.is_cuda for x in agent.parameters())
    assert result()["eval_return_mean"] > -1  # an action of 0 gets -2, and a wrong one -1 or less
