"""CUDA, and without a GPU a stand-in for it: meta tensors, kept apart from CPU ones."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from awkward_envs import fit
from devices import OneDevice, cuda
from gymnasium.spaces import Box, Dict, Discrete
from networks import obs_of
from scripts import ALL, ANY_Q_LEARNER, LEARNERS, Q_LEARNERS, over, read, small, spy
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from toy_envs import Shows

MIXED = Dict(x=Box(-1, 1, (2,)), image=Box(0, 255, (5, 5, 3), np.uint8))


def first_update(script, monkeypatch, action_space):
    """The arguments of a real call to update."""
    monkeypatch.setattr(Shows, "action_space", action_space)
    with monkeypatch.context() as patch:
        calls = spy(patch, script, "update")
        fit(script, partial(Shows, MIXED), max_episode_steps=5, ent_coef=0.01, learning_rate=1e-4)
    return calls[0][0]


def optimizers_of(script, agent, args):
    """New ones, as the script's train makes them."""
    if script.ALGORITHM == "vpg":
        policy = torch.nn.ModuleList([agent.encoder, agent.actor, agent.head])
        return [script.Adam(policy, args), script.Adam(agent.critic, args)]
    betas = {"reinforce": {"beta1": 0.5}, "dueling_noisy_dqn": {"beta2": 0.99}}
    return [script.Adam(agent, args, **betas.get(script.ALGORITHM, {}))]


def update_on(device, script, arguments):
    """Move copies to the device and do there all that a turn of training does with them."""
    agent = copy.deepcopy(arguments[0]).to(device)
    args = next(x for x in arguments if isinstance(x, script.Args))
    optimizers = iter(optimizers_of(script, agent, args))

    def moved(x):
        if isinstance(x, script.Adam):
            return next(optimizers)
        if isinstance(x, script.Agent):
            return copy.deepcopy(agent)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), x)

    rest = [moved(x) for x in arguments[1:]]
    batch = next(x for x in rest if isinstance(x, dict | tuple))
    obs = batch["obs"] if isinstance(batch, dict) else batch.obs
    with OneDevice():
        assert agent.act(obs).device.type == device
        agent.encoder.observe(obs)
        if hasattr(agent, "critic"):
            agent.critic.rescale(batch.returns, batch.advantage)
        script.update(agent, *rest)
        if script.ALGORITHM in Q_LEARNERS:
            script.sync_target(agent, rest[0], 0.5)
    return agent


@over(ALL)
@pytest.mark.slow
def test_no_tensor_of_an_update_is_on_the_cpu_or_read_by_it(script, monkeypatch):
    continuous = [] if script.ALGORITHM in Q_LEARNERS else [Box(-1, 1, (2,))]
    cases = [first_update(script, monkeypatch, space) for space in [Discrete(3), *continuous]]
    # Fused Adam has no kernel for meta tensors.
    monkeypatch.setattr(script, "adam", lambda params, grads, *_, **__: params[0].add_(grads[0]))
    for case in cases:  # a meta tensor has no values, so any wait for one raises
        assert all(x.is_meta for x in update_on("meta", script, case).state_dict().values())


@over(ANY_Q_LEARNER)
def test_the_replay_serves_another_device(script):
    replay = script.Replay(small(script, num_envs=1), torch.device("meta"))
    replay.see(obs_of(script, [[0]]))
    replay.write(
        **dict.fromkeys(["action", "reward", "terminated", "real", "cut"], np.ones(1, bool))
    )
    replay.see(obs_of(script, [[1]]))
    devices = set()
    tree_map_only(torch.Tensor, lambda x: devices.add(x.device.type), next(replay.batches()))
    assert devices == {"meta"}


class Waits(TorchDispatchMode):
    """Counts what would make the host wait for a GPU, and makes up the values that it reads."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        aten, kwargs = torch.ops.aten, kwargs or {}
        if operation == aten.index.Tensor and args[1][0].dtype == torch.bool:
            self.count += 1  # to learn how many rows the mask picks
            return args[0].flatten(0, args[1][0].ndim - 1)
        if operation == aten._local_scalar_dense.default and args[0].is_meta:
            self.count += 1
            return False
        if operation == aten._to_copy.default:
            source, target = args[0], kwargs.get("device", args[0].device)
            if source.is_meta and target.type == "cpu":
                self.count += 1
                return torch.zeros(source.shape, dtype=source.dtype)
            self.count += source.device != target and not kwargs.get("non_blocking")
        if operation == aten.copy_.default:
            self.count += args[0].device != args[1].device
        return operation(*args, **kwargs)


def waits_while_playing(script, steps, monkeypatch):
    monkeypatch.setattr(torch._C, "_InferenceMode", lambda on: torch.no_grad())  # hides the copies
    meta, tensor = torch.device("meta"), torch.tensor  # which skips a GPU's copy for meta
    monkeypatch.setattr(torch, "tensor", lambda x, device="cpu", **y: tensor(x, **y).to(device))
    with script.open_run(small(script, num_steps=steps, end_e=0.5), None, None) as run:
        args, envs, agent = run.args, run.envs, run.agent.to(meta)
        envs.device = meta
        with OneDevice(), Waits() as waits:
            run.begin()
            if script.ALGORITHM not in Q_LEARNERS:
                script.collect(agent, envs, args)
                return waits.count
            replay = script.Replay(args, meta)
            replay.see(obs_of(script, np.zeros((2, 4)), mask=[[True, True]] * 2))
            for _ in range(steps):
                script.explore(agent, envs, replay)
                replay.sample(4)
        return waits.count


@over(["dqn", "dueling_noisy_dqn", "vpg", "ppo"])
def test_a_step_waits_only_for_its_action_and_a_sample_for_nothing(script, monkeypatch):
    few, more = (waits_while_playing(script, steps, monkeypatch) for steps in (3, 7))
    assert more - few == 4


@cuda
@over(ALL)
def test_an_update_on_cuda_matches_the_cpu(script, monkeypatch):
    arguments = first_update(script, monkeypatch, Discrete(3))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for name in ("randn", "randperm"):  # the same draws on both devices
        draw = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda *n, device, draw=draw: draw(*n).to(device))
    results = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        after = update_on(device, script, arguments).cpu()
        results.append(torch.nn.utils.parameters_to_vector(after.parameters()))
    moved = results[0] - torch.nn.utils.parameters_to_vector(arguments[0].parameters())
    assert (results[1] - results[0]).norm() < 0.05 * moved.norm()


@cuda
@over(ALL)
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_moves_between_devices(script, quick, first, second):
    result = script.train(quick(device=first))
    before = read(result.run_dir / "policy.pt")["weights"]
    script.train(script.Args(resume=result.run_dir, device=second))
    assert_close(read(result.run_dir / "policy.pt")["weights"], before)
    longer = {"epochs": 5} if script.ALGORITHM == "bc" else {"total_timesteps": 600}
    args = script.Args(resume=result.run_dir, device=second, **longer)
    assert script.train(args).steps > result.steps


@cuda
@over(LEARNERS)
def test_cartpole_is_learned_on_cuda(script):
    assert np.mean(script.train(script.Args(device="cuda")).eval_returns) >= 475
