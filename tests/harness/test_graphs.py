"""benchmarks.graphs: a replayed gradient step equals the eager one."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scripts import Q_LEARNERS, over, refusal, small, words
from toy_envs import Shows

import dqn
from benchmarks import graphs
from benchmarks.speed import cuda_graphs

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


class Pays(Shows):
    def outcome(self, action):
        return float(np.sum(action)), False


def weights(result):
    return torch.nn.utils.parameters_to_vector(result.policy.agent.parameters())


@cuda
@over([*Q_LEARNERS, "ppo", "bc"])
@pytest.mark.parametrize("kind", ["vector", "frames"])
def test_cuda_graphs_train_as_eager_steps_do(script, kind, monkeypatch):
    space = Box(-1, 1, (3,)) if kind == "vector" else Box(0, 255, (2, 36, 36), np.uint8)
    smooth = kind == "vector" and script.ALGORITHM not in Q_LEARNERS
    monkeypatch.setattr(Pays, "action_space", Box(-1, 1, (2,)) if smooth else Discrete(3))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    rows = [(space.sample(), Pays.action_space.sample()) for _ in range(60)]
    np.savez("data.npz", observations=[x for x, _ in rows], actions=[x for _, x in rows])

    def train(**flags):
        space.seed(0)
        flags |= {"demos": "data.npz", "max_episode_steps": 7, "device": "cuda"}
        flags |= {"optimizer": "rmsprop" if script is dqn else "adam"}
        return weights(script.train(small(script, **flags), partial(Pays, space)))

    start, eager = train(learning_rate=1e-20), train(learning_rate=1e-4)
    with cuda_graphs.graphed(script) as step:
        replayed = train(learning_rate=1e-4)
    assert 0 < len(step.graphs) < 6
    assert (replayed - eager).norm() < 1e-3 * (eager - start).norm()


class OnTheCpu(cuda_graphs.Graph):
    """Stands in for a CUDA graph: each replay takes the step on the tensors that were recorded."""

    def __init__(self, step, arguments, pool):
        super().__init__(lambda *_: None, arguments, pool)

        def replay():
            self.result = step(*self.arguments)

        self.graph = SimpleNamespace(replay=replay, pool=lambda: None)


@over(["dueling_noisy_dqn", "ppo", "bc"])
def test_a_replay_gets_each_new_batch_and_rate(script, quick, monkeypatch):
    eager = weights(script.train(quick()))
    monkeypatch.setattr(cuda_graphs, "Graph", OnTheCpu)
    monkeypatch.setattr(cuda_graphs, "require", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", object)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_: nullcontext())
    with cuda_graphs.graphed(script) as step:
        replayed = weights(script.train(quick()))
    assert 0 < len(step.graphs) < 6
    torch.testing.assert_close(replayed, eager)


def test_graphs_refuse_what_they_cannot_speed_up(capsys):
    assert "--device cuda" in refusal(graphs, capsys, "dqn", *words(small(dqn)))
    assert "whole rollouts" in refusal(graphs, capsys, "vpg")
    assert "name a script" in refusal(graphs, capsys, "--device", "cuda")
