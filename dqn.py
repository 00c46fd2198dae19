# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1.0.16,<2", "filelock>=3.16"
# ]
# ///
"""Deep Q-Network (Mnih et al., 2015, https://doi.org/10.1038/nature14236).

Act epsilon-greedily, keep what happens in a replay, and on random batches from it move Q(s, a) to

    reward + gamma * max over a' of Q_target(s', a'),  where Q_target is a lagging copy of Q

Run it as `python dqn.py --env-id CartPole-v1`.
Shapes: N envs, B rows of a batch, A actions, n steps of a return.

An episode has ended if it terminated, or if a time limit cut it. The step after its end only resets
that env: it is not real, and nothing learns from it. From below the divider come:
- Obs, a batch of vectors, images (frames, if they are large) and masks of the legal actions;
- Encoder, which scales an Obs into features, and Spaces, which has the sizes of inputs and outputs;
- Adam, whose minimize backpropagates, clips the gradient and steps;
- Envs, which steps N envs on tensors, and Run, which logs, evaluates and saves.
"""

from __future__ import annotations

import copy
import gc
import hashlib
import importlib
import json
import math
import multiprocessing
import os
import random
import re
import signal
import sys
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cache, partial, reduce
from itertools import pairwise
from operator import getitem
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import filelock
import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.adam import adam

ALGORITHM = "dqn"
NETWORK = ("hidden_sizes", "layer_norm", "normalize_obs")  # the flags that saved weights depend on
ILLEGAL = -1e30  # the value of a masked action: finite, because 0 * -inf is NaN
RESCALE_EVERY = 512  # env steps between updates of the scales of observations and rewards


@dataclass(init=False)
class Args:
    """Train a Q-learning agent on a gymnasium env with discrete actions."""

    env_id: str = "CartPole-v1"  # a gymnasium id, or my_module:MyEnv-v0
    total_timesteps: int = 100_000  # env steps to train for, rounded up to a step of all envs
    num_envs: int = 32  # envs stepped side by side; fewer in a short run
    buffer_size: int = 100_000  # steps that the replay holds
    batch_size: int = 256  # transitions per update
    learning_starts: int = 2_000  # steps before the first update; fewer in a short run
    train_frequency: int = 64  # env steps per update; fewer in a short run
    target_network_frequency: int = 128  # env steps per move of the target; fewer in a short run
    tau: float = 0.25  # how far the target network moves each time; 1: a hard copy
    gamma: float = 0.995  # discount per step; 0.99 for small images
    n_step: int = 8  # the most rewards summed before a bootstrap; 1 for small images
    start_e: float = 1.0  # epsilon, the chance of a random action, at the start
    end_e: float = 0.02  # epsilon after its fall
    exploration_fraction: float = 0.2  # share of the run over which epsilon falls
    loss: Literal["mse", "huber"] = "mse"  # penalty on the TD error
    optimizer: Literal["adam", "rmsprop"] = "adam"  # rule for the gradient step
    learning_rate: float = 5e-3  # the optimiser's step size; less for images
    anneal_lr: bool = True  # lower the learning rate linearly to 0 over the run
    max_grad_norm: float = 10.0  # clip the gradient to this norm; 0: never
    hidden_sizes: tuple[int, ...] = (64, 64)  # layer widths of the Q-network
    layer_norm: bool = True  # normalise each hidden layer, which steadies bootstrapping
    normalize_obs: bool = True  # standardise vectors and frames by running statistics
    scale_rewards: bool = True  # learn in units of a typical reward

    env_kwargs: dict[str, Any] = field(default_factory=dict)  # arguments for the env
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)  # laid over those in evaluations
    max_episode_steps: int | None = None  # a time limit in place of the env's own
    vector_mode: Literal["auto", "sync", "async"] = "auto"  # auto: the env's native form, or sync
    joint_actions: bool = False  # a mask that fits two forms is over all combinations of actions
    seed: int = 1  # seeds all randomness
    device: Literal["auto", "cpu", "cuda"] = "auto"  # auto: a GPU for frames, else the CPU
    threads: int = 0  # torch threads; 0: every core for frames, else one
    eval_episodes: int = 20  # episodes per evaluation; 0: none in a training run
    eval_every: int = 0  # env steps between evaluations; 0: only at the end
    target_return: float | None = None  # stop once an evaluation clearly reaches this
    sample: bool = False  # evaluate with drawn actions, not the best ones
    run_dir: str | None = None  # the run's folder, by default a new one under runs/
    checkpoint_seconds: float = 120.0  # time between checkpoints
    tensorboard: bool = False  # also log to TensorBoard, in the run's folder
    resume: str | None = None  # a run folder to go on with; given flags override its own
    init_from: str | None = None  # a policy.pt to start from, with its env and network
    evaluate: str | None = None  # a policy.pt to evaluate, with no training
    render: bool = False  # show the episodes of --evaluate

    def __init__(self, **given: Any) -> None:
        """The defaults stay on the class, so vars(args) is what the user gave."""
        vars(self).update({"env_kwargs": {}, "eval_env_kwargs": {}} | given)
        check_flags(self)


def suited_defaults(args: Args, spaces: Spaces) -> dict[str, Any]:
    """The defaults that follow the run. A flag that the user gives always wins."""
    share = args.total_timesteps / Args.total_timesteps
    factor = np.clip(share**1.3, 1 / 16, 1)  # with less data, a run needs more updates, not fewer
    counts = ("num_envs", "learning_starts", "train_frequency", "target_network_frequency")
    defaults: dict[str, Any] = {name: math.ceil(factor * getattr(Args, name)) for name in counts}
    if spaces.has_frames:  # long steps kill the convolutions' units
        defaults["learning_rate"] = min(Args.learning_rate, 1e-3)
    elif spaces.image_shape[0]:  # the narrow network for small images needs quiet targets
        defaults |= {"n_step": 1, "gamma": min(Args.gamma, 0.99)}
        if share >= 2:  # long steps help a short run, but hold back a long one
            defaults["learning_rate"] = min(Args.learning_rate, 3e-3)
    return defaults


def train(args: Args, env_fn: EnvFn | None = None, on_log: OnLog | None = None) -> Result:
    """Train on args.env_id, or on what env_fn makes. on_log gets each row of the log."""
    with open_run(args, env_fn, on_log) as run:
        args, envs, agent = run.args, run.envs, run.agent
        target = copy.deepcopy(agent).eval()
        optimizer = Adam(agent, args)
        replay = Replay(args, envs.device)
        run.begin(target=target, optimizer=optimizer, replay=replay)
        replay.see(envs.cpu_obs)
        batches = replay.batches(at_once=1 if envs.obs.image.numel() else 8)  # for speed
        warm_up = min(args.learning_starts, args.total_timesteps // 2)

        while run.going():
            before, rate, losses = envs.steps, run.learning_rate(), {}
            agent.epsilon = 1.0 if before < warm_up else epsilon_at(before, args)
            next_update = (before // args.train_frequency + 1) * args.train_frequency
            while envs.steps < min(next_update, args.total_timesteps):
                explore(agent, envs, replay)

            if envs.steps >= warm_up:
                due = partial(crossings, before, envs.steps)  # how often a period has passed
                if before <= warm_up or due(RESCALE_EVERY):
                    agent.encoder.observe(next(replay.batches())["obs"])
                    if args.scale_rewards and (unit := replay.typical_reward()):
                        agent.rescale(unit)
                        target.rescale(unit)
                for _ in range(due(args.train_frequency)):
                    losses = update(agent, target, optimizer, next(batches), args, rate)
                for _ in range(due(args.target_network_frequency)):
                    sync_target(agent, target, args.tau)
            run.end_turn(losses | {"epsilon": agent.epsilon, "learning_rate": rate})
        return run.finish()


def epsilon_at(step: int, args: Args) -> float:
    """The chance of a random action: a line from start_e to end_e, then flat."""
    duration = args.exploration_fraction * args.total_timesteps
    if step >= duration:
        return args.end_e
    return args.start_e + (args.end_e - args.start_e) * step / duration


def explore(agent: Agent, envs: Envs, replay: Replay) -> None:
    """Play one step in each env, into the replay."""
    action, strayed = agent.epsilon_greedy(envs.obs)
    # As in Watkins's Q(lambda), a return ends before an action that strayed from greedy play.
    cut = strayed | envs.ended
    reward, terminated, _, real = envs.step(action)
    replay.write(action=action.numpy(), reward=reward, terminated=terminated, real=real, cut=cut)
    replay.see(envs.cpu_obs)


def update(
    agent: Agent, target: Agent, optimizer: Adam, batch: Batch, args: Args, rate: float
) -> Logged:
    """One gradient step of Q towards its TD target."""
    with torch.no_grad():
        next_q = target(batch["next_obs"]).amax(dim=1)
        goal = batch["reward"] + batch["discount"] * next_q
    q = agent(batch["obs"]).gather(1, batch["action"][:, None]).squeeze(1)
    penalty = F.mse_loss if args.loss == "mse" else F.huber_loss
    td_loss = penalty(q / agent.unit, goal / agent.unit)
    optimizer.minimize(td_loss, rate)
    return {"td_loss": td_loss.detach(), "q_value": q.detach().mean()}


@torch.no_grad()
def sync_target(agent: Agent, target: Agent, tau: float) -> None:
    """Move the target's weights the share tau of the way to the agent's, and copy its scaling."""
    for old, new in zip(target.parameters(), agent.parameters(), strict=True):
        old.lerp_(new, tau)
    for old_buffer, new_buffer in zip(target.buffers(), agent.buffers(), strict=True):
        old_buffer.copy_(new_buffer)


class Agent(nn.Module):
    def __init__(self, args: Args, spaces: Spaces) -> None:
        super().__init__()
        self.encoder = Encoder(spaces, args.normalize_obs)
        sizes = (self.encoder.size, *args.hidden_sizes)
        self.net = nn.Sequential()
        for inputs, outputs in pairwise(sizes):
            self.net.append(nn.Linear(inputs, outputs))
            if args.layer_norm:
                self.net.append(nn.LayerNorm(outputs))
            self.net.append(nn.ReLU(inplace=True))
        self.net.append(nn.Linear(sizes[-1], sum(spaces.outputs)))
        self.unit = nn.Buffer(torch.ones(()))  # the value of an output of 1, in the env's units
        self.has_unit = nn.Buffer(torch.tensor(not args.scale_rewards))
        self.epsilon = args.end_e

    def forward(self, obs: Obs) -> Tensor:
        """The value [B, A] of each action. A masked one is never the best."""
        return torch.where(obs.mask, self.unit * self.net(self.encoder(obs)), ILLEGAL)

    @torch.no_grad()
    def act(self, obs: Obs, explore: bool = False) -> Tensor:
        return self.epsilon_greedy(obs)[0] if explore else self(obs).argmax(dim=1)

    @torch.inference_mode()
    def epsilon_greedy(self, obs: Obs) -> tuple[Tensor, list[bool]]:
        """Legal actions [B], on the CPU, and whether each was chosen at random."""
        at_random = [draw < self.epsilon for draw in torch.rand(len(obs.mask)).tolist()]
        if not any(at_random):
            return self(obs).argmax(dim=1).cpu(), at_random
        q = torch.where(obs.mask, torch.rand_like(obs.mask, dtype=torch.float32), ILLEGAL)
        if not all(at_random):
            rows = torch.tensor(at_random).to(q.device, non_blocking=True)
            q = torch.where(rows[:, None], q, self(obs))
        return q.argmax(dim=1).cpu(), at_random

    @torch.no_grad()
    def rescale(self, unit: float) -> None:
        """Let the network work in this unit, so that one learning rate suits any rewards."""
        if self.has_unit:  # after the first reward, a new unit must not change any value
            for parameter in self.net[-1].parameters():
                parameter.mul_(self.unit / unit)
        self.unit.fill_(unit)
        self.has_unit.fill_(True)


Batch = dict[str, Any]  # obs, next_obs, discount, slot and each column of the replay, [B] each


class Replay:
    """A ring of steps, in named columns. It holds each observation once: i leads to i + N.

    An episode's last observation and the newest one start no step, so their slots are not real.
    """

    def __init__(self, args: Args, device: torch.device) -> None:
        self.args, self.device, self.stride = args, device, args.num_envs
        self.size = (math.ceil(args.buffer_size / self.stride) + 2) * self.stride
        self.columns: dict[str, np.ndarray] = {}
        self.written = 0  # slots, counting those since overwritten
        self.rng = np.random.default_rng(args.seed)

    def see(self, obs: Obs) -> None:
        """Begin N new slots, with the observations that the next actions will be taken in."""
        self.written += self.stride
        vector, image, mask = (part.numpy() for part in obs)
        self.write(vector=vector, image=image, mask=mask, real=np.zeros(self.stride, bool))

    def write(self, **columns: np.ndarray) -> None:
        """Fill in the newest N slots. A new name makes a new column, which is drawn and saved."""
        start = (self.written - self.stride) % self.size
        for name, values in columns.items():
            if name not in self.columns:
                self.columns[name] = np.zeros((self.size, *values.shape[1:]), values.dtype)
            self.columns[name][start : start + self.stride] = values

    def batches(self, at_once: int = 1) -> Iterator[Batch]:
        """Batches without end, of which so many are drawn at once."""
        size = self.args.batch_size
        while True:
            drawn = self.sample(at_once * size)
            sent = [torch.from_numpy(x).to(self.device, non_blocking=True) for x in drawn.values()]
            for parts in zip(*(x.split(size) for x in sent), strict=True):
                batch: Batch = dict(zip(drawn, parts, strict=True))
                batch["obs"] = Obs(*(batch.pop(name) for name in Obs._fields))
                batch["next_obs"] = Obs(*(batch.pop(f"next_{name}") for name in Obs._fields))
                yield batch

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """Draw real slots uniformly, with replacement, and sum up to n rewards from each."""
        columns, n = self.columns, self.args.n_step
        first = np.empty(0, np.int64)
        while len(first) < count:
            tried = self.rng.integers(min(self.written, self.size), size=2 * count)
            first = np.append(first, tried[columns["real"][tried]])[:count]

        window = (first[:, None] + self.stride * np.arange(n)) % self.size  # [B, n]
        usable = columns["real"][window] & ~columns["cut"][window]
        usable[:, 0] = True
        taken = np.logical_and.accumulate(usable, axis=1)
        length = taken.sum(axis=1)
        last = (first + self.stride * (length - 1)) % self.size
        powers = self.args.gamma ** np.arange(n + 1, dtype=np.float32)
        reward = (columns["reward"][window].astype(np.float32) * taken) @ powers[:-1]
        # Only termination drops the bootstrap: the state at a time limit still has a value.
        discount = powers[length] * ~columns["terminated"][last]

        drawn = {name: column.take(first, axis=0) for name, column in columns.items()}
        following = (last + self.stride) % self.size
        drawn |= {f"next_{name}": columns[name].take(following, axis=0) for name in Obs._fields}
        return drawn | {"reward": reward, "discount": discount, "slot": first}

    def typical_reward(self) -> float:
        """The root mean square of the rewards that are not 0, or 0 if there are none."""
        some = self.columns["reward"][: self.written : 1 + min(self.written, self.size) // 200_000]
        paid = some[some != 0]
        return max(float(np.square(paid).mean()) ** 0.5, 1e-10) if len(paid) else 0.0

    def state_dict(self) -> dict[str, Any]:
        filled = {name: torch.from_numpy(x[: self.written]) for name, x in self.columns.items()}
        return {"columns": filled, "written": self.written, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written, self.rng.bit_generator.state = state["written"], state["rng"]
        for name, filled in state["columns"].items():
            self.columns[name] = np.zeros((self.size, *filled.shape[1:]), filled.numpy().dtype)
            self.columns[name][: len(filled)] = filled.numpy()


# ==================================================================================================
# The algorithm ends here. Below are the network's parts, spaces, envs, flags, files and the run.
# ==================================================================================================

FORMAT_VERSION = 2
STEP_CAP = 10_000  # the time limit for an env that declares none
MAX_CHOICES = 65_536  # the most outputs, and the most one-hot inputs
MIN_FRAME_SIDE = 36  # the smallest image that the Nature CNN takes
SECRET = r"api.?key|password|secret|(access|api|auth|hf).?token|\btoken\b"
MASK_KEYS = ("action_mask", "action_masks")
ENV_FLAGS = ("env_id", "env_kwargs", "eval_env_kwargs", "max_episode_steps")
RUN_FILES = ("args.json", "policy.pt", "best.pt", "checkpoint.pt", "result.json")
STOP_SIGNALS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP")]
MIGRATE = "a file of an earlier version may need python -m benchmarks.migrate"
FILE = Path(globals().get("__file__", ""))  # a notebook has none
DIGEST = hashlib.sha256(FILE.read_text("utf-8").encode() if FILE.is_file() else b"").hexdigest()

EnvFn = Callable[[], gym.Env]
OnLog = Callable[[dict[str, Any]], object]
Logged = dict[str, Tensor | float]


class InputError(ValueError):
    """A flag, file or env that cannot be used. The exit status is 2."""


class RunError(RuntimeError):
    """A fault that ends a run and needs no traceback. The exit status is 1."""


def require(condition: object, message: str, kind: type[Exception] = InputError) -> None:
    if not condition:
        raise kind(message)


@contextmanager
def refusing(message: str, kind: type[Exception] = InputError) -> Iterator[None]:
    """Turn whatever goes wrong inside into one line."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, OSError) else error.__context__ or error  # a full disk
        raise kind(f"{message}: {' '.join(str(cause).split())[:200]}") from error


# --- Network parts --------------------------------------------------------------------------------


def linear(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.constant_(layer.bias, 0.01 * gain)  # at 0, an all-zero input would pass no gradient
    return layer


def conv_net(shape: Sequence[int]) -> tuple[nn.Module, int]:
    """The Nature CNN for frames or 3x3 convolutions for small images, and its output's width."""
    frames, net = min(shape[1:]) >= MIN_FRAME_SIDE, nn.Sequential()
    nature = [(shape[0], 32, 8, 4, 0), (32, 64, 4, 2, 0), (64, 64, 3, 1, 0)]
    for sizes in nature if frames else [(shape[0], 16, 3, 1, 1), (16, 16, 3, 1, 1)]:
        conv = nn.Conv2d(*sizes)  # inputs, outputs, kernel, stride, padding
        nn.init.orthogonal_(conv.weight, math.sqrt(2))
        net.extend([conv, nn.ReLU(inplace=True)])
    size, width = net(torch.zeros(1, *shape)).numel(), 512 if frames else 64
    return net.extend([nn.Flatten(), linear(size, width), nn.ReLU()]), width


class Moments(nn.Module):
    """The running mean and standard deviation of all rows seen so far."""

    def __init__(self, *shape: int, leeway: float = 1e-5, dtype: Any = torch.float32) -> None:
        super().__init__()
        self.leeway = leeway  # the share of a constant that stands in for its spread
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(shape, dtype=dtype))
        self.std = nn.Buffer(torch.ones(shape, dtype=dtype))

    def observe(self, rows: Tensor) -> None:
        share = (len(rows) / self.count.add_(len(rows))).to(rows.dtype)
        mean = rows[0] + (rows - rows[0]).mean(dim=0)  # exact for a constant
        old = torch.where(self.std == self.stand_in(), 0, self.std.square())
        variance = torch.lerp(old, (rows - mean).square().mean(dim=0), share)
        variance += share * (1 - share) * (mean - self.mean).square()
        self.mean.lerp_(mean, share)
        std = variance.sqrt().maximum(100 * torch.finfo(rows.dtype).eps * self.mean.abs())
        self.std.copy_(torch.where(variance > 0, std, self.stand_in()))

    def stand_in(self) -> Tensor:
        return torch.where(self.mean != 0, self.leeway * self.mean.abs(), 1e-4)


class Encoder(nn.Module):
    """Turns an observation into features [B, size]: the scaled vector beside the image's code."""

    def __init__(self, spaces: Spaces, normalize: bool) -> None:
        super().__init__()
        self.size, self.moments, self.cnn, self.pixels = spaces.vector_size, None, None, None
        if normalize and self.size:
            self.moments = Moments(self.size, leeway=0.7, dtype=getattr(torch, spaces.vector_dtype))
        if spaces.image_shape[0]:
            self.cnn, width = conv_net(spaces.image_shape)
            self.size += width
            frames = spaces.has_frames and not spaces.record["board"]  # a board holds small codes
            self.brightest = nn.Buffer(torch.tensor(255.0 if frames else 1.0))  # the divisor
            if frames and normalize:
                self.pixels = Moments(*spaces.image_shape, leeway=0.02)

    def forward(self, obs: Obs) -> Tensor:
        vector, moments = obs.vector, self.moments
        if moments is not None:
            vector = (vector - moments.mean).div_(moments.std).clamp_(-10, 10)
        if self.cnn is None:
            return vector.float()
        image = obs.image.to(torch.float32, copy=True, memory_format=torch.channels_last)  # faster
        if self.pixels is not None:  # leave what stands out from the background
            image.sub_(self.pixels.mean[None].contiguous(memory_format=torch.channels_last))
        return torch.cat([vector.float(), self.cnn(image.div_(self.brightest))], dim=1)

    def observe(self, obs: Obs) -> None:
        """Adapt the scaling to these observations. Nothing else changes it."""
        if self.moments is not None:  # a rare huge reading must not flatten the usual ones
            some = obs.vector[:: 1 + len(obs.vector) // 128].sort(dim=0).values
            low, high = some[len(some) // 4], some[3 * len(some) // 4]
            reach = torch.where(high > low, 10 * (high - low), math.inf)
            self.moments.observe(obs.vector.clamp(low - reach, high + reach))
        if self.pixels is not None:  # one spread for all: a pixel's own would blow up its noise
            self.pixels.observe(obs.image[:: 1 + len(obs.image) // 100].float())
            self.brightest.copy_(3 * self.pixels.std.square().mean().sqrt().clamp(min=0.01))
        elif self.cnn is not None:
            self.brightest.clamp_(min=torch.stack(obs.image.aminmax()).float().abs().max())


class Adam(nn.Module):
    """Adam with gradient clipping, on one flat vector, which is faster than torch.optim's."""

    def __init__(self, network: nn.Module, args: Args) -> None:
        super().__init__()
        self.rule: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
        self.args, self.params = args, [x for x in network.parameters() if x.requires_grad]
        self.weights = nn.utils.parameters_to_vector(self.params).detach()
        nn.utils.vector_to_parameters(self.weights, self.params)  # they become views of it
        self.grad = torch.empty_like(self.weights)  # reused, as fresh memory is slow to touch
        self.mean = nn.Buffer(torch.zeros_like(self.weights))
        self.square = nn.Buffer(torch.zeros_like(self.weights))
        self.steps = nn.Buffer(self.weights.new_zeros(()))

    def minimize(self, loss: Tensor, rate: float) -> None:
        parts = torch.autograd.grad(loss, self.params, materialize_grads=True)  # 0 where unused
        grad = torch.cat([part.flatten() for part in parts], out=self.grad)
        norm, most = torch.linalg.vector_norm(grad), self.args.max_grad_norm
        if most and (not grad.is_cpu or norm.item() > most):  # a GPU is not waited for
            grad /= (norm / most).clamp_(min=1)
        if self.args.optimizer == "rmsprop":
            self.square.lerp_(grad.square(), 0.01)
            self.weights.addcdiv_(grad * -rate, self.square.sqrt() + 1e-8)
            return
        state: Any = [self.weights], [grad], [self.mean], [self.square], [], [self.steps]
        adam(*state, lr=rate, amsgrad=False, maximize=False, **self.rule | {"fused": True})


# --- Spaces ---------------------------------------------------------------------------------------


class Obs(NamedTuple):
    """A batch of observations. A part that the env lacks has width 0."""

    vector: Tensor  # [B, V] floats
    image: Tensor  # [B, C, H, W] uint8, or int8 for a board
    mask: Tensor  # [B, A] bools, true for a legal action

    def to(self, device: torch.device) -> Obs:
        if self.mask.device == device:
            return self
        return Obs(*(part.to(device, non_blocking=True) for part in self))


class Leaf(NamedTuple):
    """One array of a space, as plain data."""

    path: tuple[str | int, ...]  # the keys that lead to it through Dict and Tuple spaces
    kind: Literal["real", "choice", "image", "mask", "text"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # of a choice: how many values each entry has
    starts: tuple[int, ...] = ()  # and the first of them

    def __repr__(self) -> str:
        values = f" of {list(self.sizes)} from {list(self.starts)}" if self.sizes else ""
        return f"{'/'.join(map(str, (*self.path, self.kind)))}{list(self.shape)}{values}"

    def find(self, nested: Any) -> Any:
        return reduce(getitem, self.path, nested)

    def read(self, obs: Any) -> np.ndarray:
        """This part of one observation. Its shape may differ, if that moves no number."""
        try:
            part = np.asarray(self.find(obs))
            require(part.dtype.kind in "biuf", "it holds no numbers")
            if part.shape == self.shape:
                return part
            given, wanted = part.squeeze(), part.reshape(self.shape).squeeze()
            require(given.shape == wanted.shape or 1 in (given.ndim, wanted.ndim), f"{part.shape}")
            return part.reshape(self.shape)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"an observation has no array of the shape {self}: {error}") from error


def flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())


def leaves(space: Any, path: tuple[str | int, ...] = ()) -> list[Leaf]:
    """The arrays of a space, with Dict keys in sorted order."""
    if path and path[-1] in MASK_KEYS:
        require(space.shape, f"{path[-1]} in a Dict must be one array: give a tuple in info")
        return [Leaf(path, "mask", flat(space.shape))]
    if isinstance(space, Dict | Tuple):
        keys: Any = sorted(space) if isinstance(space, Dict) else range(len(space))
        return [leaf for key in keys for leaf in leaves(space[key], (*path, key))]
    shape = flat(space.shape or ())
    if np.dtype(space.dtype).kind == "U":
        return [Leaf(path, "text", shape)]
    if isinstance(space, Discrete | MultiDiscrete):
        sizes = space.n if isinstance(space, Discrete) else space.nvec
        return [Leaf(path, "choice", shape, flat(sizes), flat(space.start))]
    require(isinstance(space, Box | MultiBinary), f"{type(space).__name__} spaces need a wrapper")
    picture = len(shape) > 2 or (len(shape) == 2 and min(shape) >= MIN_FRAME_SIDE)
    return [Leaf(path, "image" if picture and space.dtype == np.uint8 else "real", shape)]


def is_board(space: Any) -> bool:
    """Whether a space is a grid with channels whose values all fit an int8."""
    low, high = (space.low.min(), space.high.max()) if isinstance(space, Box) else (0, 1)
    whole = isinstance(space, Box | MultiBinary) and np.dtype(space.dtype).kind in "bi"
    return whole and len(space.shape) == 3 and int(low) >= -128 and int(high) < 128


def channels_first(images: np.ndarray) -> np.ndarray:
    """Images [B, H, W], [B, ..., C, H, W] or [B, ..., H, W, C] as [B, C, H, W]."""
    first, middle, last = images.shape[-3:]
    if images.ndim > 3 and middle != last and (first == middle or last < first):
        images = np.moveaxis(images, -1, -3)
    return images.reshape(len(images), -1, *images.shape[-2:])


def spaces_of(observation: Any, action: Any, args: Args, like: Spaces | None = None) -> Spaces:
    """An env's spaces. If a network exists, they must be like its own, and take its layout."""
    known = isinstance(action, Discrete | MultiDiscrete | MultiBinary)
    require(known, f"Q-learning needs discrete actions, not {action}: for a Box, use ppo.py")
    binary = isinstance(action, MultiBinary)
    (leaf,) = leaves(MultiDiscrete(np.full(action.shape, 2)) if binary else action)
    parts = [part for part in leaves(observation) if part.kind != "text"]
    inputs = {(x.path, x.shape): x for x in like.leaves} if like else {}  # even if named as a mask
    parts = [inputs.get((x.path, x.shape), x) if x.kind == "mask" else x for x in parts]
    reals = [part.find(observation).dtype for part in parts if part.kind == "real"]
    solid = [x.find(observation) for x in parts if len(x.shape) > 2 or x.kind == "image"]
    record = {
        "observation": [part._asdict() for part in parts],
        "vector_dtype": like.vector_dtype if like else np.result_type(np.float32, *reals).name,
        "board": like.record["board"] if like else len(solid) == 1 and is_board(solid[0]),
        "action": leaf._asdict(),
        "action_dtype": str(action.dtype),
        "action_bounds": ((), ()),
        "factored": False,
        "joint": args.joint_actions,
    }
    spaces = Spaces(record)
    require(str(like or spaces) == str(spaces), f"the policy takes {like}; the env has {spaces}")
    return spaces


class Spaces:
    """Translates between an env's observations and actions and the agent's tensors."""

    def __init__(self, record: dict[str, Any]) -> None:
        self.record, self.action = record, Leaf(**record["action"])
        self.vector_dtype = record.get("vector_dtype", "float32")
        self.leaves = [Leaf(**leaf) for leaf in record["observation"]]
        if record["board"]:
            self.leaves = [x._replace(kind="image") if len(x.shape) > 2 else x for x in self.leaves]
        hot = sum(sum(leaf.sizes) for leaf in self.leaves)
        self.vector_size = hot + sum(math.prod(x.shape) for x in self.leaves if x.kind == "real")
        images = [np.empty((1, *x.shape), bool) for x in self.leaves if x.kind == "image"]
        require(self.vector_size or images, "the observation holds no numbers to learn from")
        with refusing("images must be of one size: resize them in a wrapper"):
            stacked = [channels_first(image) for image in images] or [np.empty((1, 0, 0, 0))]
            self.image_shape = np.concatenate(stacked, axis=1).shape[1:]
        self.has_frames = min(self.image_shape[1:]) >= MIN_FRAME_SIDE

        require(self.action.sizes, "Q-learning needs discrete actions")
        self.outputs = (math.prod(self.action.sizes),)  # one for each combination of actions
        widest = max(hot, sum(self.outputs))
        require(widest <= MAX_CHOICES, f"{widest:,} inputs or outputs exceed {MAX_CHOICES:,}")
        self.choices = np.indices(self.action.sizes).reshape(len(self.action.sizes), -1).T
        actions = (self.choices + self.action.starts).astype(record["action_dtype"])
        self.actions = actions.reshape(-1, *self.action.shape)  # row i is combination i

    def __str__(self) -> str:
        return f"observations {[x for x in self.leaves if x.kind != 'mask']}, actions {self.action}"

    def legal(self, masks: Any, rows: int = 0) -> Any:
        """One mask in any of its forms, or the flat masks of several rows, as bools [rows, A]."""
        sizes, joint_first = self.action.sizes, self.record.get("joint")
        per_dimension = isinstance(masks, tuple) and (not joint_first or np.ndim(masks[0]))
        if not rows and len(sizes) > 1 and len(masks) > 1 and np.ndim(masks[0]):
            shapes = tuple(map(len, masks)), (len(masks), *np.shape(masks[0]))
            require(sizes in shapes, f"a mask needs parts of the lengths {sizes}, or that shape")
            masks = np.concatenate(masks, axis=None)
        entries = np.asarray(masks).reshape(rows or 1, -1)
        require(entries.min(initial=0) >= 0, "a mask must hold 1 for a legal action, and else 0")
        apart, joint = (entries.shape[1] == count(sizes) for count in (sum, math.prod))
        if apart and (per_dimension or not joint):  # the dimensions' masks, side by side
            return entries[:, self.choices + np.cumsum(sizes) - sizes].all(axis=2)
        require(sizes and joint, f"a mask of {entries.shape[1]} entries does not fit {self.action}")
        sure = len(sizes) == 1 or joint_first or not apart
        require(sure, f"give a tuple of masks, or train with --joint-actions; {MIGRATE}")
        return entries != 0

    def encode(self, columns: list, masks: Any, ended: Any = False, fault: Any = InputError) -> Obs:
        """From B values for each leaf, and a mask or None for each row."""
        rows, vectors, images = len(columns[0]), [], []
        legal, masked = np.ones((rows, sum(self.outputs)), bool), False
        for i, mask in enumerate(masks):
            if mask is not None:
                legal[i], masked = self.legal(mask), True
        for leaf, values in zip(self.leaves, map(np.asarray, columns), strict=True):
            if leaf.kind == "real":
                vectors.append(values.reshape(rows, -1))
            elif leaf.kind == "choice":
                vectors.append(one_hot(values.reshape(rows, -1), leaf))
            elif leaf.kind == "mask":
                legal, masked = legal & self.legal(values, rows), True
            else:
                pixels = values.astype(np.int8 if self.record["board"] else np.uint8, copy=False)
                require(pixels is values or (pixels == values).all(), f"{leaf} does not fit a byte")
                images.append(channels_first(pixels))
        vector = np.concatenate(vectors or [np.empty((rows, 0))], 1, dtype=self.vector_dtype)
        finite = np.count_nonzero(np.isfinite(vector)) == vector.size  # faster than all()
        require(finite, "an observation is NaN or infinite", fault)
        if masked:  # only an episode that has ended may allow no action
            stuck = ~legal.any(axis=1)
            require((stuck <= ended).all(), "action_mask allows no action in a live state", fault)
            legal[stuck] = True
        image = np.concatenate(images, 1) if images else np.empty((rows, 0, 0, 0), np.uint8)
        return Obs(torch.from_numpy(vector), torch.from_numpy(image), torch.from_numpy(legal))

    def decode(self, chosen: Tensor) -> np.ndarray:
        """The agent's actions as the env takes them."""
        return self.actions[chosen.cpu().numpy()]


def one_hot(values: np.ndarray, leaf: Leaf) -> np.ndarray:
    """The entries [B, K] of a choice, as K one-hot codes side by side."""
    index = values - leaf.starts
    inside = (index >= 0) & (index < leaf.sizes) & (index % 1 == 0)
    require(inside.all(), f"an observation is outside its space, {leaf}")
    codes = np.zeros((len(values), sum(leaf.sizes)), np.float32)
    np.put_along_axis(codes, index.astype(int) + np.cumsum(leaf.sizes) - leaf.sizes, 1, axis=1)
    return codes


# --- Envs -----------------------------------------------------------------------------------------


class StepCap(gym.wrappers.TimeLimit):
    """Our own time limit, for an env that declares none."""


def layers(env: Any) -> list[Any]:
    """An env's wrappers from the outside in, and last the env itself."""
    return [env, *layers(env.env)] if env is not env.unwrapped else [env]


def make_env(args: Args, env_fn: EnvFn | None = None, count: int = 1, train: bool = False) -> Any:
    """The env's native vector form with count envs, if it can be used. Otherwise one env."""
    require(env_fn or args.env_id, "the saved run names no env: give --env-id, or env_fn in Python")
    options = args.env_kwargs | ({"render_mode": "human"} if args.render else {})
    if not train:  # Atari's aids to training would change the returns
        aids = ("reward_clipping", "episodic_life", "life_loss_info")
        options |= {name: False for name in aids if options.get(name) is True}
        options |= args.eval_env_kwargs
    try:
        env = env_fn() if env_fn else env_by_id(args, copy.deepcopy(options), count)
    except Exception as error:
        unknown = isinstance(error, gym.error.Error | ImportError) or "__init__() " in str(error)
        if env_fn or not (unknown or (options and ":" not in args.env_id)):
            raise  # a fault in the user's own env keeps its traceback
        raise InputError(f"--env-id {args.env_id} cannot be made: {error!r}") from error

    names = {kind.__name__ for layer in layers(env) for kind in type(layer).__mro__}
    hiding = sorted(names & {"NormalizeReward", "NormalizeObservation", "ClipAction"})
    require(not hiding, f"remove the wrappers {hiding}: this script scales and clips by itself")
    if isinstance(env, gym.vector.VectorEnv):
        require(not env_fn, "env_fn must make a single env: use gym.register(vector_entry_point=)")
        return env
    if "TimeLimit" not in names:
        env = (gym.wrappers.TimeLimit if args.max_episode_steps else StepCap)(env, STEP_CAP)
    for layer in layers(env):
        if args.max_episode_steps and isinstance(layer, gym.wrappers.TimeLimit):
            layer._max_episode_steps = args.max_episode_steps
    return env


def env_by_id(args: Args, options: dict[str, Any], count: int) -> Any:
    module, _, name = args.env_id.rpartition(":")
    if module:
        require(re.fullmatch(r"\w[\w.-]*", module), f"--env-id needs a module's name, not {module}")
        sys.path += {os.getcwd()} - {*sys.path}
        importlib.import_module(module)
    spec, limit = gym.registry.get(name), args.max_episode_steps
    if not spec or not spec.vector_entry_point or args.vector_mode != "auto":
        return gym.make(name, **options)
    maker = str(spec.vector_entry_point)
    if maker.startswith("ale_py"):
        options = {"reward_clipping": False, "num_threads": args.threads} | options
        if limit:
            options["max_num_frames_per_episode"] = limit * options.get("frameskip", 4)
    elif args.render or not spec.max_episode_steps or (count <= 4 and "gymnasium." in maker):
        return gym.make(name, **options)  # gymnasium's own vector forms pay only for more envs
    else:
        own = options.get("max_episode_steps") or spec.max_episode_steps
        options["max_episode_steps"] = limit or own
    envs = gym.make_vec(name, count, **options)
    mode = envs.metadata.get("autoreset_mode", None if spec.entry_point else "NextStep")
    inner = [x for env in (envs, *getattr(envs.unwrapped, "envs", [])) for x in layers(env)]
    usable = getattr(mode, "value", mode) == "NextStep"
    usable &= not any(hasattr(layer, "action_masks") for layer in inner)
    if usable and isinstance(envs.reset()[0], np.ndarray | dict | tuple):
        return envs
    envs.close()
    needs = "autoreset in the next step, give numpy arrays, and give any action_masks() in info"
    require(spec.entry_point, f"the vector env {name} must {needs}")
    return gym.make(name, **options)


class Adapter(gym.Wrapper):
    """Pairs each observation with its mask, which vector envs then pass on with no batching."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Text(1, charset="x")  # text is batched as a tuple
        self.ended = False
        self.ask = env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks")

    def reset(self, **options: Any) -> Any:
        obs, info = self.env.reset(**options)
        self.ended = False
        return (obs, self.mask(info, terminated=False)), {}

    def step(self, action: Any) -> Any:
        if self.ended:  # gymnasium's async worker autoresets rightly only with shared memory
            return self.reset()[0], 0.0, False, False, {}
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.ended = terminated or truncated
        if not isinstance(reward, float | int):
            reward = np.asarray(reward).item() if np.asarray(reward).size == 1 else math.nan
        kept = {"is_success": bool(np.all(info["is_success"]))} if "is_success" in info else {}
        return (obs, self.mask(info, terminated)), reward, bool(terminated), bool(truncated), kept

    def mask(self, info: dict[str, Any], terminated: bool) -> Any:
        mask = info.get("action_mask", info.get("action_masks"))
        asked = self.ask() if mask is None and callable(self.ask) and not terminated else None
        return mask if asked is None else tuple(asked)  # a tuple is one mask for each dimension


class InTurn(gym.vector.SyncVectorEnv):
    """Steps Adapters in turn. SyncVectorEnv's own step costs more than that of a small env."""

    def step(self, actions: Any) -> Any:
        *answers, infos = zip(*(x.step(actions[i]) for i, x in enumerate(self.envs)), strict=True)
        return *answers, {"is_success": [any(x.values()) for x in infos]} if any(infos) else {}


def make_worker(args: Args, env_fn: EnvFn | None, parent: int, seed: int) -> gym.Env:
    if os.getpid() != parent:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # it must live until its parent has saved
        torch.set_num_threads(1)  # after a fork, torch would wait for its parent's threads
        seed_everything(seed)  # forked workers would all draw the same numbers
    return Adapter(make_env(args, env_fn, train=True))


def vectorize(first: gym.Env, args: Args, env_fn: EnvFn | None, count: int) -> Any:
    """An env and its copies as a vector env, stepped in turn or each in a process."""
    if args.vector_mode == "async":
        first.close()
        seeds = np.random.randint(2**31, size=count).tolist()
        makers = [partial(make_worker, args, env_fn, os.getpid(), seed) for seed in seeds]
        others = multiprocessing.active_children()
        try:
            return gym.vector.AsyncVectorEnv(makers, shared_memory=False, autoreset_mode="Disabled")
        except (EOFError, ConnectionError) as error:
            for worker in {*multiprocessing.active_children()} - {*others}:
                worker.kill()  # or Python would wait for it at exit
            raise RunError("an env's worker process died as it started") from error
    envs = [first, *(make_env(args, env_fn, train=True) for _ in range(count - 1))]
    require(len({id(x.unwrapped) for x in envs}) == count, "env_fn must make a new env each time")
    return InTurn([partial(Adapter, env) for env in envs], copy=False)


class Envs:
    """N envs that take and give tensors. After an episode's end, obs is its last observation."""

    def __init__(
        self, args: Args, env_fn: EnvFn | None, like: Spaces | None, count: int, train: bool = False
    ) -> None:
        env = self.vector = make_env(args, env_fn, count, train)
        self.native, self.capped = isinstance(env, gym.vector.VectorEnv), isinstance(env, StepCap)
        observation = env.single_observation_space if self.native else env.observation_space
        action = env.single_action_space if self.native else env.action_space
        self.spaces = spaces_of(observation, action, args, like)
        self.texts: dict[Leaf, set] = {x: set() for x in leaves(observation) if x.kind == "text"}
        limits = [x._max_episode_steps for x in layers(env) if type(x) is gym.wrappers.TimeLimit]
        if self.native:
            limits = [args.max_episode_steps or env.spec.max_episode_steps or 0]
        elif train:
            self.vector = vectorize(env, args, env_fn, count)
        else:  # an evaluation plays in turn, as copies might all play the same episode
            self.vector = InTurn([partial(Adapter, env)], copy=False)
        self.limit = min(limits, default=0)  # of an episode's steps; 0 if none is declared
        self.count, self.device = self.vector.num_envs, torch.device("cpu")
        self.steps, self.always_masked, self.waiting = 0, True, False
        self.finished: list[dict[str, float]] = []  # episodes' figures, until someone takes them

    def reset(self, *stream: int) -> None:
        """Start new episodes. Env i is seeded with first + i, so streams are hashed far apart."""
        first = int(np.random.SeedSequence(stream).generate_state(1)[0]) // 4 if stream else None
        self.active, self.ended = np.ones(self.count, bool), np.zeros(self.count, bool)
        self.returns, self.lengths = [0.0] * self.count, [0] * self.count
        self.observe(*self.call(self.vector.reset, seed=first))

    def step(self, chosen: Tensor) -> tuple[np.ndarray, ...]:
        """The reward, terminated, ended (terminated or truncated) and real, [N] each."""
        action, real = self.spaces.decode(chosen), self.active & ~self.ended
        raw, reward, terminated, truncated, info = self.call(self.vector.step, action)
        if "episode_frame_number" in info:  # Atari's life_loss_info ends an episode, and plays on
            real = self.active & (info["episode_frame_number"] > self.frame)
        reward, terminated = np.array(reward, float), np.array(terminated, bool)
        self.ended = np.logical_or(terminated, truncated)
        rewards = reward.tolist()  # for a few dozen envs, a loop is faster than numpy
        require(math.isfinite(sum(rewards)), "a reward is NaN, infinite or no number", RunError)
        self.observe(raw, info)
        counted, ended = real.nonzero()[0].tolist(), self.ended.tolist()
        self.steps += len(counted)
        for i in counted:
            self.returns[i] += rewards[i]
            self.lengths[i] += 1
            if ended[i]:
                episode = {"episodic_return": self.returns[i], "episodic_length": self.lengths[i]}
                won = {"success_rate": float(info["is_success"][i])} if "is_success" in info else {}
                self.finished.append(episode | won)
                self.returns[i] = self.lengths[i] = 0
        return reward, terminated, self.ended, real

    def observe(self, raw: Any, info: dict[str, Any]) -> None:
        if self.native:
            columns = [leaf.find(raw) for leaf in self.spaces.leaves]
            key = next(filter(info.__contains__, MASK_KEYS), "")
            given = info.get(f"_{key}", [True] * self.count) if key else ()
            masks: Any = [info[key][i] if has else None for i, has in enumerate(given)]
        else:
            raw, masks = zip(*raw, strict=True)
            columns = [[leaf.read(obs) for obs in raw] for leaf in self.spaces.leaves]
        for leaf, seen in self.texts.items():
            seen.update(leaf.find(raw) if self.native else map(leaf.find, raw))
            require(len(seen) == 1, f"{leaf} changes: turn it into numbers in a wrapper")
        if self.always_masked:
            live = np.flatnonzero(~self.ended)
            self.always_masked = all(masks and masks[i] is not None for i in live)
        self.cpu_obs = self.spaces.encode(columns, masks, self.ended, RunError)  # for the replay
        self.obs = self.cpu_obs.to(self.device)
        self.frame = copy.copy(info.get("episode_frame_number"))

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.waiting = True
        try:
            answer = method(*args, **kwargs)
        except (EOFError, ConnectionError):  # gymnasium drops the pipe of a worker that raised
            own = None in getattr(self.vector, "parent_pipes", [None])
            require(own, "an env's worker process died", RunError)
            raise
        self.waiting = False
        return answer

    def close(self) -> None:
        for worker in getattr(self.vector, "processes", []) if self.waiting else []:
            worker.kill()  # gymnasium would wait for its answer for ever
            worker.join()
            self.vector.closed = True
        self.vector.close()


def seed_everything(seed: int) -> None:
    """Seed torch, and the global generators that many envs draw from."""
    torch.manual_seed(seed % 2**64)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def borrowed_randomness() -> Iterator[None]:
    """Put the global generators back afterwards, so that what runs inside changes no training."""
    with torch.random.fork_rng([0] if torch.cuda.is_initialized() else []), ExitStack() as restore:
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(random.setstate, random.getstate())
        yield


# --- Flags ----------------------------------------------------------------------------------------


@cache
def flag_types() -> dict[str, Any]:
    return get_type_hints(Args)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def plain(value: Any) -> Any:
    """The value in types that a saved run can hold."""
    if isinstance(value, dict):
        return {plain(key): plain(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    known = value is None or type(value) in (int, float, str, bool)
    require(known, f"a {type(value).__name__} cannot be saved with the run: pass it by env_fn")
    return value


def check_flags(args: Args) -> None:
    """Refuse a flag outside its range, and give each its plain type."""
    shares = ("gamma", "tau", "start_e", "end_e", "exploration_fraction")
    positive = ["batch_size", "train_frequency", "target_network_frequency", "n_step", "tau"]
    positive += ["num_envs", "max_episode_steps", "learning_rate"]
    sizes, hints = ("num_envs", "batch_size", "buffer_size", "n_step", "threads"), flag_types()
    for name, value in vars(args).items():
        require(name in hints, f"there is no flag {flag(name)}")
        value = str(value) if isinstance(value, Path) else plain(value)
        if isinstance(value, int | float) and name != "target_return":
            require(value > 0 or name not in positive, f"{flag(name)} must be above 0: {value}")
            require(value <= 1 or name not in shares, f"{flag(name)} must be at most 1: {value}")
            require(value >= 0, f"{flag(name)} must be at least 0: {value}")
        if hints[name] in (int, int | None) and value is not None:
            require(value % 1 == 0, f"{flag(name)} must be a whole number: {value}")
            value = int(value)
            require(value < 2**31 or name not in sizes, f"{flag(name)} is too large: {value}")
        elif hints[name] == dict[str, Any]:
            require(isinstance(value, dict), f"""{flag(name)} takes JSON, as in '{{"size": 4}}'""")
        elif hints[name] == tuple[int, ...]:
            require(all(x % 1 == 0 for x in value), f"{flag(name)} takes whole numbers: {value}")
            value = tuple(map(int, value))
        elif hints[name] == str | None and value:
            value = os.path.expanduser(value)
        elif get_origin(hints[name]) is Literal:
            require(value in get_args(hints[name]), f"{flag(name)} cannot be {value}")
        setattr(args, name, value)
    require(all(size > 0 for size in args.hidden_sizes), "--hidden-sizes must all be above 0")
    require(args.batch_size <= args.buffer_size, "--batch-size must not exceed --buffer-size")
    sources = [args.resume, args.init_from, args.evaluate]
    require(sum(map(bool, sources)) <= 1, "give only one of --resume, --init-from and --evaluate")
    require(args.evaluate or not args.render, "--render needs --evaluate POLICY")


def parse_args(argv: Sequence[str] | None = None) -> Args:
    """The flags that are on the command line, and only those."""
    readers: dict[Any, tuple[str, Callable]] = {
        int: ("INT", lambda words: int(words[0]) if words[0].isdigit() else float(words[0])),  # 1e6
        dict[str, Any]: ("""'{"JSON": 1}'""", lambda words: json.loads(words[0])),
    }
    registry = tyro.constructors.ConstructorRegistry()

    @registry.primitive_rule
    def rule(field: Any) -> Any:
        spec = partial(tyro.constructors.PrimitiveConstructorSpec, 1)
        known = field.type in list(readers)
        return spec(*readers[field.type], lambda _: True, lambda x: [str(x)]) if known else None

    class Unchecked(Args):  # tyro would spread a check's message over five lines
        def __init__(self, **flags: Any) -> None:
            vars(self).update(flags)

    words = sys.argv[1:] if argv is None else argv
    flags = vars(tyro.cli(Unchecked, args=words, description=Args.__doc__, registry=registry))
    typed = {word.partition("=")[0].replace("_", "-").replace("--no-", "--") for word in words}
    return Args(**{name: value for name, value in flags.items() if flag(name) in typed})


def with_saved_flags(args: Args, saved: dict[str, Any]) -> Args:
    """Lay the flags of a saved run under those that the user gave."""
    names = flag_types().keys() - {"run_dir", "resume", "init_from", "evaluate", "render"}
    if args.init_from:
        names = {*ENV_FLAGS, *NETWORK, "vector_mode", "joint_actions"}
    elif args.evaluate:
        names -= {"device", "threads"}  # the policy may have moved to another machine
    old = {name: x for name, x in saved.get("args", {}).items() if name in names and x is not None}
    if old.get("env_id") and vars(args).get("env_id", old["env_id"]) != old["env_id"]:
        old = {name: x for name, x in old.items() if name not in (*ENV_FLAGS, "vector_mode")}
    held_out = old.get("eval_env_kwargs", {})
    if args.evaluate:
        held_out = {key: x for key, x in held_out.items() if key not in args.env_kwargs}
        old["sample"] = old.get("sample") or saved.get("draws", False)
    merged = {
        "env_kwargs": old.get("env_kwargs", {}) | args.env_kwargs,
        "eval_env_kwargs": held_out | args.eval_env_kwargs,
    }
    return Args(**old | vars(args) | merged)


# --- Files ----------------------------------------------------------------------------------------


def save(path: Path, content: Any) -> None:
    """Write beside the target, then rename, so that a failure leaves the old file whole."""
    draft = path.with_name(path.name + ".tmp")
    with refusing(f"cannot write {path}", RunError), ExitStack() as cleanup:
        cleanup.callback(draft.unlink, missing_ok=True)
        with draft.open("wb") as file:
            if isinstance(content, str):
                file.write(content.encode())
            else:
                torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def load(source: str | Path, name: str = "policy.pt", any_script: bool = False) -> dict[str, Any]:
    """Read a file, or the one of that name in a folder, without running any code from it."""
    path = Path(source, name) if Path(source).is_dir() else Path(source)
    with refusing(f"{path} is missing, cut short or damaged"), zipfile.ZipFile(path) as archive:
        require(not archive.testzip(), "a checksum is wrong")  # which torch would not notice
    saved: Any = None
    with suppress(Exception):  # a foreign file can raise almost any type
        saved = torch.load(path, "cpu", weights_only=True, mmap=path.name == "checkpoint.pt")
    needed = {"format_version", "script", "weights", *(["state"] if "checkpoint" in name else [])}
    require(isinstance(saved, dict) and needed <= saved.keys(), f"{path} is no {name}; {MIGRATE}")
    require(saved["format_version"] <= FORMAT_VERSION, f"{path} has a newer format_version: update")
    require(any_script or saved["algorithm"] == ALGORITHM, f"{path} needs {saved['algorithm']}.py")
    return saved


def layers_of(agent: nn.Module) -> dict[str, str]:
    return {name: type(x).__name__ for name, x in agent.named_modules() if not [*x.children()]}


def make_agent(args: Args, spaces: Spaces, saved: dict[str, Any]) -> Agent:
    """A new agent, with the saved weights if there are any. They must be of the same network."""
    agent = Agent(args, spaces)
    if not saved:
        return agent
    weights, kinds = dict(saved["weights"]), layers_of(agent)
    ours = {(name, x.shape) for name, x in agent.state_dict().items()} | kinds.items()
    theirs = {(name, x.shape) for name, x in weights.items()} | saved.get("layers", kinds).items()
    differ = sorted({name for name, _ in ours ^ theirs})
    mend = f"use the script and the flags that trained it; {MIGRATE}"
    require(not differ, f"the saved network differs in {', '.join(differ[:6])}: {mend}")
    agent.load_state_dict(weights, strict=False)
    return agent


# --- Playing a policy -----------------------------------------------------------------------------


@dataclass
class Policy:
    """A trained agent that takes one raw observation and gives one action for env.step."""

    agent: Agent
    spaces: Spaces
    args: Args
    draws: bool = False  # whether it draws its actions unless told otherwise
    needs_mask: bool = False  # whether its env gave a mask, beside the observation, at every step

    def __call__(self, obs: Any, mask: Any = None, deterministic: bool | None = None) -> Any:
        require(mask is not None or not self.needs_mask, "this policy needs the env's action_mask")
        seen = self.spaces.encode([[leaf.read(obs)] for leaf in self.spaces.leaves], [mask])
        explore = self.draws if deterministic is None else not deterministic
        action = self.spaces.decode(self.agent.act(seen, explore))
        return int(action[0]) if self.spaces.action.sizes and action.ndim == 1 else action[0, ...]

    def fitted(self, observations: gym.Space, actions: gym.Space) -> Policy:
        """This policy in an env's spaces. It refuses those that it was not made for."""
        return replace(self, spaces=spaces_of(observations, actions, self.args, self.spaces))


class Result(NamedTuple):
    policy: Policy
    eval_returns: list[float]
    steps: int
    run_dir: Path


def load_policy(path: str | Path, **flags: Any) -> Policy:
    """Load a policy onto the CPU. It needs no env. Any flags are laid over those of its run."""
    saved = load(Path(path).expanduser())
    args = with_saved_flags(Args(**flags | {"evaluate": path}), saved)
    spaces = Spaces(saved["spaces"])
    with borrowed_randomness():
        agent = make_agent(args, spaces, saved).requires_grad_(False).eval()
    return Policy(agent, spaces, args, saved.get("draws", False), saved.get("needs_mask", False))


@borrowed_randomness()
def evaluate(
    policy: Policy, env_fn: EnvFn | None, stream: int, draw: bool, pause: Callable = lambda: None
) -> tuple[list[float], int]:
    """The returns of a stream of episodes in a fresh env, and how many STEP_CAP cut short."""
    args, cut = policy.args, 0
    returns: list[float] = []
    seed_everything(int(np.random.SeedSequence([stream, args.seed, 0]).generate_state(1)[0]))
    with closing(Envs(args, env_fn, policy.spaces, min(args.eval_episodes, Args.num_envs))) as envs:
        envs.device = next(policy.agent.parameters()).device
        while len(returns) < args.eval_episodes and cut < 3:  # a stuck policy would take minutes
            envs.reset(stream, args.seed, 0, len(returns))
            totals, length = np.zeros(envs.count), 0
            while envs.active.any():
                pause()
                reward, terminated, ended, real = envs.step(policy.agent.act(envs.obs, draw))
                totals, length = totals + real * reward, length + 1
                envs.active &= ~ended  # one episode each, or short ones would weigh more
            cut += envs.capped and length == STEP_CAP and not terminated[0]
            returns += totals.tolist()[: args.eval_episodes - len(returns)]
    policy.needs_mask &= envs.always_masked
    return returns, cut


def at_least(values: Sequence[float]) -> float:
    """The mean less two standard errors. A single value counts as having none."""
    error = np.std(values, ddof=1) / math.sqrt(len(values)) if len(values) > 1 else 0
    return float(np.mean(values) - 2 * error)


def play(args: Args, env_fn: EnvFn | None = None) -> list[float]:
    """Evaluate the policy that args.evaluate names. Nothing is trained or written."""
    require(args.evaluate, "play needs Args(evaluate=POLICY)")
    policy = load_policy(str(args.evaluate), **vars(args))
    args, needed = policy.args, policy.needs_mask
    args.eval_episodes = args.eval_episodes or Args.eval_episodes
    with torch_settings(args, policy.spaces) as device:
        policy.agent.to(device)
        returns, cut = evaluate(policy, env_fn, 1, args.sample)
    require(policy.needs_mask == needed, "this policy needs an env that gives an action_mask")
    report(returns, cut, args.sample)
    return returns


def say(text: str, end: str = "\n") -> None:
    try:
        print(text, end=end, flush=True)
    except UnicodeError:
        say(ascii(text), end)
    except (OSError, ValueError):  # a closed pipe or terminal must not end the training
        sys.stdout = None


def report(returns: list[float], cut: int, drawn: bool) -> None:
    spread = f"{np.mean(returns):.6g} +/- {np.std(np.subtract(returns, min(returns))):.3g}"
    say(f"evaluation: return {spread} over {len(returns)} episodes{', with drawn actions' * drawn}")
    if cut:
        say(f"{cut} were cut short at {STEP_CAP:,} steps: --max-episode-steps sets another limit")


@contextmanager
def torch_settings(args: Args, spaces: Spaces) -> Iterator[torch.device]:
    """Choose threads and device. Only frames gain from more than one thread, or from a GPU."""
    wanted = args.device == "cuda" or (args.device == "auto" and spaces.has_frames)
    found = wanted and torch.cuda.is_available()
    require(found or args.device != "cuda", "--device cuda: torch finds no GPU; use --device cpu")
    with ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(args.threads or (torch.get_num_threads() if spaces.has_frames else 1))
        restore.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        yield torch.device("cuda" if found else "cpu")


# --- The run --------------------------------------------------------------------------------------


def crossings(before: int, after: int, period: int) -> int:
    """How many multiples of period a count passed. Parallel envs jump over exact multiples."""
    return after // period - before // period


@dataclass
class State:
    """How far a run has come. A checkpoint holds it."""

    steps: int = 0
    seconds: float = 0.0  # of training, without evaluations
    log: list[dict[str, Any]] = field(default_factory=list)
    episodes: int = 0
    unlogged: list[dict[str, float]] = field(default_factory=list)  # episodes since the last row
    solved: bool = False


class Run:
    """All around the training loop: its flags, agent and folder, and what falls due in it."""

    def __init__(self, args: Args, env_fn: EnvFn | None, on_log: OnLog | None, cleanup: ExitStack):
        require(not args.evaluate, "train does not evaluate a saved policy: call play")
        saved = load(args.resume, "checkpoint.pt") if args.resume else {}
        saved = load(args.init_from, any_script=True) if args.init_from else saved
        args = with_saved_flags(Args(**vars(args) | {"env_id": ""}) if env_fn else args, saved)
        check_for_training(args, saved)
        self.saved, self.env_fn, self.on_log, self.cleanup = saved, env_fn, on_log, cleanup
        self.state = State(**saved["state"]) if args.resume else State()
        like = Spaces(saved["spaces"]) if saved else None
        with closing(Envs(args, env_fn, like, 1)) as first:
            spaces, suited = first.spaces, suited_defaults(args, first.spaces)
        usual = suited.get("num_envs", Args.num_envs)
        if first.limit * usual > args.total_timesteps and "num_envs" not in vars(args):
            suited["num_envs"] = max(1, args.total_timesteps // first.limit)  # each ends an episode
        chosen = {k: x for k, x in suited.items() if k not in vars(args) and x != getattr(Args, k)}
        self.args = args = Args(**chosen | vars(args))

        device = cleanup.enter_context(torch_settings(args, spaces))
        seed_everything(args.seed)
        self.envs = Envs(args, env_fn, spaces, args.num_envs, train=True)
        cleanup.callback(self.envs.close)
        self.envs.device, self.envs.steps = device, self.state.steps
        self.agent = make_agent(args, spaces, saved).to(device)
        self.logged: dict[str, float] = {}
        self.best: float | None = None  # the score of best.pt
        self.policy = Policy(self.agent, spaces, args, needs_mask=True)
        self.folder = claim_folder(args, cleanup)
        self.kept, self.signal = False, 0  # whether the run has a checkpoint; a signal received
        say(f"{spaces} | hidden layers {list(args.hidden_sizes)} | {device}")
        if chosen:
            say("chosen for this run: " + " ".join(f"{flag(k)} {x}" for k, x in chosen.items()))

    def begin(self, **parts: Any) -> None:
        """Name what else a checkpoint holds, restore it on --resume, and start the clock."""
        args, state, self.parts = self.args, self.state, parts
        if args.resume:
            for name, part in parts.items():
                with refusing(f"the saved {name} does not fit, so use --init-from"):
                    part.load_state_dict(self.saved["parts"][name])
            torch.set_rng_state(self.saved["rng"])
            self.policy.draws = self.saved["draws"]
            self.policy.needs_mask = self.saved["needs_mask"]
            state.solved &= self.saved["args"]["target_return"] == args.target_return
        self.saved, self.first_step, self.kept = {}, state.steps, bool(args.resume)
        save(self.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in state.log))
        self.board: Any = None
        if args.tensorboard:
            with refusing("--tensorboard needs pip install tensorboard"):
                writer = importlib.import_module("torch.utils.tensorboard").SummaryWriter
            self.board = self.cleanup.enter_context(writer(self.folder, purge_step=state.steps + 1))
        for number in STOP_SIGNALS:
            previous = signal.getsignal(number)
            if number.name != "SIGHUP" or previous != signal.SIG_IGN:  # as under nohup
                with suppress(ValueError):  # only the main thread may handle signals
                    signal.signal(number, self.receive)
                    self.cleanup.callback(signal.signal, number, previous or signal.SIG_DFL)
        self.envs.reset(0, args.seed, state.steps)
        self.live = sys.stdout and sys.stdout.isatty()
        self.clock = self.saved_at = self.shown_at = time.monotonic()

    def receive(self, number: int, frame: object) -> None:
        """A signal waits until the run can be saved whole. A second Ctrl-C does not."""
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def stop_if_asked(self) -> None:
        if self.signal:
            self.save()
            say(f"\nstopped and saved; to go on, give --resume {self.folder}")
            by_key = self.signal == signal.SIGINT
            raise KeyboardInterrupt if by_key else SystemExit(128 + self.signal)

    def going(self) -> bool:
        return self.state.steps < self.args.total_timesteps and not self.state.solved

    def learning_rate(self) -> float:
        left = 1 - self.state.steps / self.args.total_timesteps
        return self.args.learning_rate * (left if self.args.anneal_lr else 1)

    def end_turn(self, logged: Logged) -> None:
        """After a turn of the training loop: evaluate, log, save or stop, as each falls due."""
        args, state, envs = self.args, self.state, self.envs
        for name, value in logged.items():
            self.logged[name] = float(value)
            finite = math.isfinite(self.logged[name])
            require(finite, f"{name} is NaN or infinite: lower --learning-rate", RunError)
        state.steps = envs.steps
        state.seconds += time.monotonic() - self.clock
        state.episodes += len(envs.finished)
        state.unlogged += envs.finished
        envs.finished, self.policy.draws = [], False  # only a final evaluation decides that
        if "td_loss" in logged and not self.kept:
            self.save()

        due = partial(crossings, state.log[-1]["step"] if state.log else 0, state.steps)
        period, target, returns = args.eval_every, args.target_return, []
        if target is not None:
            period = period or max(1, args.total_timesteps // 20)
        if period and args.eval_episodes and (due(period) or not self.going()):
            returns = self.keep_best()
            state.solved = target is not None and at_least(returns) >= target
        log_every = min(max(1, args.total_timesteps // 100), 10_000)
        if state.steps < args.total_timesteps and (returns or due(log_every)):  # or finish does it
            self.write(self.row(), returns)
        self.pause()

    def keep_best(self) -> list[float]:
        """Evaluate, always on the same episodes, and save the policy if it is the best so far."""
        path, args = self.folder / "best.pt", self.args
        if self.best is None and path.exists():  # a resumed run may play other episodes
            earlier = load_policy(path, seed=args.seed, eval_episodes=args.eval_episodes)
            scores, _ = evaluate(earlier, self.env_fn, 2, args.sample, self.stop_if_asked)
            self.best = float(np.mean(scores)) if "eval_return" in load(path) else math.inf
        returns, _ = self.evaluate(2, args.sample)
        score = float(np.mean(returns))
        self.show(f"step {self.state.steps:,} | evaluation {score:.6g}", last=True)
        if self.kept and (self.best is None or score >= self.best):
            save(path, self.policy_file() | {"eval_return": score, "steps": self.state.steps})
            self.best = score
        return returns

    def row(self) -> dict[str, Any]:
        """The log's next row, with means over the episodes since its last."""
        episodes, self.state.unlogged = self.state.unlogged, []
        row: dict[str, Any] = {"episodes": self.state.episodes}
        row |= {"episodic_return": None, "episodic_length": None}
        for name in sorted({name for episode in episodes for name in episode}):
            row[name] = float(np.mean([episode.get(name, 0) for episode in episodes]))
        return row | self.logged

    def progress(self) -> str:
        state, total = self.state, self.args.total_timesteps
        returns = (row["episodic_return"] for row in reversed(state.log))
        score = next((f"{x:.4g}" for x in returns if x is not None), "-")
        speed = max(state.steps, 1) / max(state.seconds, 1e-9)
        clock = f"{speed:,.0f} steps/s | {max(total - state.steps, 0) / speed:.0f} s left"
        return f"step {state.steps:,}/{total:,} | return {score} | {clock}"

    def write(self, row: dict[str, Any], returns: list[float]) -> None:
        steps, seconds = self.state.steps, self.state.seconds
        speed = round(steps / max(seconds, 1e-9), 1)
        row = {"step": steps, "seconds": round(seconds, 4), "sps": speed} | row
        row |= {"eval_return": float(np.mean(returns))} if returns else {}
        self.state.log.append(row)
        path = self.folder / "metrics.jsonl"
        with refusing(f"cannot write {path}", RunError), path.open("a") as log:
            log.write(json.dumps(row) + "\n")
        for name, value in row.items():
            if self.board and name != "step" and value is not None:
                self.board.add_scalar(name, value, steps)
        if self.on_log:
            self.on_log(dict(row))

    def show(self, text: str, last: bool = False) -> None:
        """One live line on a terminal; elsewhere, a plain line every ten seconds."""
        say(f"\r{text}\x1b[K" if self.live else text, end="" if self.live and not last else "\n")
        self.shown_at = time.monotonic()

    def pause(self) -> None:
        """At a point where the run is whole: stop, save or show progress."""
        self.stop_if_asked()
        if time.monotonic() - self.saved_at >= self.args.checkpoint_seconds:
            self.save()
        self.clock = time.monotonic()
        if self.clock - self.shown_at > (0.2 if self.live else 10):
            self.show(self.progress())

    def evaluate(self, stream: int, draw: bool) -> tuple[list[float], int]:
        self.agent.eval()
        evaluation = evaluate(self.policy, self.env_fn, stream, draw, self.stop_if_asked)
        self.agent.train()
        return evaluation

    def policy_file(self) -> dict[str, Any]:
        agent = self.policy.agent
        parts = [x for x in (agent, *self.parts.values()) if isinstance(x, nn.Module)]
        finite = all(x.isfinite().all() for part in parts for x in part.state_dict().values())
        require(finite, "the weights are NaN or infinite: lower --learning-rate", RunError)
        return {
            "format_version": FORMAT_VERSION,
            "algorithm": ALGORITHM,
            "script": {"name": FILE.name, "sha256": DIGEST},
            "args": asdict(self.args),
            "spaces": self.policy.spaces.record,
            "draws": self.policy.draws,
            "needs_mask": self.policy.needs_mask and self.envs.always_masked,
            "layers": layers_of(agent),
            "weights": {name: x.to("cpu", copy=True) for name, x in agent.state_dict().items()},
        }

    def save(self) -> None:
        policy = self.policy_file()
        save(self.folder / "policy.pt", policy)  # first, as a disk may fill with the checkpoint
        if self.state.steps > self.first_step:
            (self.folder / "result.json").unlink(missing_ok=True)  # it spoke of an earlier policy
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        rest = {"state": vars(self.state), "parts": parts, "rng": torch.get_rng_state()}
        save(self.folder / "checkpoint.pt", policy | rest)
        record = policy["args"] | {x: policy[x] for x in ("format_version", "algorithm", "script")}
        record["versions"] = {x.__name__: x.__version__ for x in (torch, np, gym, tyro)}
        save(self.folder / "args.json", json.dumps(record, indent=2, skipkeys=True))
        self.kept, self.saved_at = True, time.monotonic()

    def finish(self) -> Result:
        args, state, path = self.args, self.state, self.folder / "result.json"
        self.save()
        self.envs.close()  # some envs can be open only once
        returns: list[float] = []
        cut, drawn = 0, args.sample
        if args.eval_episodes:
            returns, cut = self.evaluate(1, drawn)
        if not state.log or state.log[-1]["step"] < state.steps:
            self.write(self.row(), returns)
        self.save()
        if returns or not path.exists():
            result = {"steps": state.steps, "train_seconds": state.seconds, "eval_returns": returns}
            result["eval_return_mean"] = float(np.mean(returns)) if returns else None
            result |= {"eval_episodes_cut": cut, "draws": self.policy.draws}
            save(path, json.dumps(result, indent=2))
        self.show(self.progress(), last=True)
        if returns:
            report(returns, cut, drawn)
        say(f"run folder: {self.folder}")
        returns = json.loads(path.read_bytes())["eval_returns"]
        return Result(load_policy(self.folder), returns, state.steps, self.folder)


def check_for_training(args: Args, saved: dict[str, Any]) -> None:
    """Refuse flags that would give a wrong result, or put a secret into the run's files."""
    require(args.env_id or not args.eval_env_kwargs, "--eval-env-kwargs needs --env-id")
    if args.resume:
        for name in (*ENV_FLAGS, "num_envs", "buffer_size"):
            old, new = saved["args"].get(name, getattr(args, name)), getattr(args, name)
            require(old == new, f"--resume keeps {flag(name)} {old!r}: use --init-from")
    else:
        names = " ".join(re.findall(r"'([^']*)':", repr([args.env_kwargs, args.eval_env_kwargs])))
        secret = re.search(SECRET, names.lower())
        require(not secret, "the env's arguments are saved: pass secrets by environment variables")
        wanted = args.eval_every or args.target_return is not None
        require(args.eval_episodes or not wanted, "evaluations need --eval-episodes above 0")


def claim_folder(args: Args, cleanup: ExitStack) -> Path:
    """The run's folder, which it holds until cleanup."""
    env = re.sub(r"[^\w.-]+", "-", args.env_id or "custom")
    new = f"runs/{env}__{ALGORITHM}__{args.seed}__{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder = Path(args.resume or args.run_dir or new)
    folder = folder.parent if args.resume and folder.is_file() else folder
    moved = args.run_dir and Path(args.run_dir).resolve() != folder.resolve()
    require(not moved, "--resume goes on in its own folder: drop --run-dir, or copy the folder")
    with refusing(f"{folder} is in use by another run, or cannot be written"):
        cleanup.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
    filled = {path.name: path for path in folder.iterdir() if path.lstat().st_size}
    log = filled.get("metrics.jsonl")  # ours, with no other file, is of a run that never trained
    taken = filled.keys() & RUN_FILES or (log and b'"sps"' not in log.read_bytes())
    require(args.resume or not taken, f"--run-dir {folder} is taken: name another, or use --resume")
    return folder


@contextmanager
def open_run(args: Args, env_fn: EnvFn | None, on_log: OnLog | None) -> Iterator[Run]:
    """A Run that saves its work after an error, and leaves the process as it found it."""
    with ExitStack() as cleanup:
        run = None
        try:
            run = Run(args, env_fn, on_log, cleanup)
            yield run
        except Exception as error:
            if run and run.kept and run.state.steps > run.first_step:
                with suppress(RunError):  # the first error is the one to show
                    run.save()
            too_large = isinstance(error, MemoryError | torch.OutOfMemoryError)
            if too_large or "can't allocate memory" in str(error):  # as torch says it on the CPU
                mend = "lower --buffer-size, --batch-size, --num-envs or --hidden-sizes"
                raise InputError(f"the run does not fit in memory: {mend}") from error
            raise


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and give its exit status."""
    try:
        args = parse_args(argv)
        (play if args.evaluate else train)(args)
    except (InputError, RunError, gym.error.DependencyNotInstalled) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunError) else 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__" and "__file__" in globals():  # not when pasted into a notebook
    gc.freeze()  # the collector need not walk what the imports made, which would slow the exit
    sys.exit(main())
