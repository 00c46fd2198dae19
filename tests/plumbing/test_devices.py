"""CUDA, and without a GPU a stand-in for it: meta tensors, kept apart from CPU ones."""

import copy
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import torch
from devices import OneDevice, cuda
from gymnasium.spaces import Box, Dict, Discrete
from scripts import ALL, LEARNERS, Q_LEARNERS, over, read, small, spy
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from toy_envs import Shows

MIXED = Dict(x=Box(-1, 1, (2,)), image=Box(0, 255, (5, 5, 3), np.uint8))


def first_update(script, monkeypatch, action_space):
    """The arguments of a real call to update: the networks, the batch and the Args."""
    rows = [MIXED.sample() for _ in range(20)]
    arrays = {f"observations/{key}": np.array([row[key] for row in rows]) for key in MIXED}
    np.savez("mixed.npz", actions=[action_space.sample() for _ in rows], **arrays)
    monkeypatch.setattr(Shows, "action_space", action_space)
    with monkeypatch.context() as patch:
        calls = spy(patch, script, "update")
        args = small(
            script, demos="mixed.npz", max_episode_steps=5, total_timesteps=48, ent_coef=0.01
        )
        script.train(args, partial(Shows, MIXED))
    agent, *rest = calls[0][0]
    return agent, next(x for x in rest if isinstance(x, script.Batch)), args


def update_on(device, script, agent, batch, args):
    """Move copies to the device and do there all that a turn of training does with them."""
    agent = copy.deepcopy(agent).to(device)
    batch = tree_map_only(torch.Tensor, lambda x: x.to(device), batch)
    named = dict(agent.named_parameters())
    groups = [list(named)]
    if script.ALGORITHM == "vpg":
        groups = [[key for key in named if ("critic" in key) == side] for side in (False, True)]
    parts = [copy.deepcopy(agent)] if script.ALGORITHM in Q_LEARNERS else []
    parts += [script.Adam([named[key] for key in group], 1e-4, 0.5) for group in groups]
    with OneDevice():
        assert agent.act(batch.obs, explore=True).device.type == device
        agent.encoder.observe(batch.obs)
        if hasattr(agent, "critic"):
            agent.critic.rescale(batch.returns, batch.advantage)
        script.update(agent, *parts, batch, args)
        if script.ALGORITHM in Q_LEARNERS:
            script.sync_target(agent, parts[0], 0.5)
    return agent


@over(ALL)
def test_no_tensor_of_an_update_is_on_the_cpu_or_read_by_it(script, monkeypatch):
    continuous = [] if script.ALGORITHM in Q_LEARNERS else [Box(-1, 1, (2,))]
    cases = [first_update(script, monkeypatch, space) for space in [Discrete(3), *continuous]]
    # Fused Adam has no kernel for meta tensors.
    monkeypatch.setattr(script, "adam", lambda params, grads, **_: params[0].add_(grads[0]))
    for case in cases:  # a meta tensor has no values, so any wait for one raises
        assert all(x.is_meta for x in update_on("meta", script, *case).state_dict().values())


@over(Q_LEARNERS)
def test_a_replay_in_main_memory_serves_another_device(script):
    spaces, never = script.Spaces.of(MIXED, Discrete(2)), np.zeros(1, bool)
    replay = script.Replay(small(script, num_envs=1), spaces, torch.device("meta"))
    obs = spaces.encode(MIXED.sample(), None, ())
    replay.see(obs)
    replay.add(torch.zeros(1, dtype=torch.long), script.Step(obs, np.ones(1), never, never, ~never))
    devices = set()
    tree_map_only(torch.Tensor, lambda x: devices.add(x.device.type), replay.sample())
    assert devices == {"meta"}


class Waits(TorchDispatchMode):
    """Counts what would make the host wait for a GPU, and makes up the values that it reads."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        aten, kwargs = torch.ops.aten, kwargs or {}
        if operation == aten.nonzero.default and args[0].is_meta:
            self.count += 1
            return torch.zeros(len(args[0]), 1, dtype=torch.long, device="meta")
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
    args, meta = small(script, num_envs=2, num_steps=steps), torch.device("meta")
    with ExitStack() as cleanup:
        envs = script.Envs(args, None, 2, cleanup)
        envs.device = meta
        envs.reset((1,))
        agent = script.Agent(args, envs.spaces).to(meta)
        tensor = torch.tensor  # for a GPU it copies from the host, which it skips for meta
        monkeypatch.setattr(torch, "tensor", lambda x, device="cpu", **y: tensor(x, **y).to(device))
        if script.ALGORITHM not in Q_LEARNERS:
            with Waits() as waits:
                script.collect(agent, envs, args)
            return waits.count
        monkeypatch.setattr(script, "storage_device", lambda size, device: device)
        replay, agent.epsilon = script.Replay(args, envs.spaces, meta), 0.5
        replay.see(envs.obs)
        args.train_frequency = 2 * steps
        with Waits() as waits:
            script.explore(agent, envs, replay, args)
            for _ in range(steps):
                replay.sample()
        return waits.count


@over([*Q_LEARNERS, "vpg", "ppo"])
def test_a_step_waits_only_for_its_action_and_a_sample_for_nothing(script, monkeypatch):
    few, more = (waits_while_playing(script, steps, monkeypatch) for steps in (3, 7))
    assert more - few == 4


@cuda
@over(ALL)
def test_an_update_on_cuda_matches_the_cpu(script, monkeypatch):
    agent, batch, args = first_update(script, monkeypatch, Discrete(3))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for name in ("randn", "randperm"):  # the same draws on both devices
        draw = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda *n, device, draw=draw: draw(*n).to(device))
    monkeypatch.setattr(script.Agent, "act", lambda self, obs, explore: obs.mask)
    results = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        after = update_on(device, script, agent, batch, args).cpu()
        results.append(torch.nn.utils.parameters_to_vector(after.parameters()))
    moved = results[0] - torch.nn.utils.parameters_to_vector(agent.parameters())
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
    assert (
        script.train(script.Args(resume=result.run_dir, device=second, **longer)).steps
        > result.steps
    )


@cuda
@over(LEARNERS)
def test_cartpole_is_learned_on_cuda(script):
    assert np.mean(script.train(script.Args(device="cuda")).eval_returns) >= 475
