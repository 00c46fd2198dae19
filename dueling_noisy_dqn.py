# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1.0.16,<2"]
# ///
"""Double DQN with dueling streams (Wang et al., 2016, https://arxiv.org/abs/1511.06581) and noisy
layers (Fortunato et al., 2018, https://arxiv.org/abs/1706.10295).

Explore through learned noise on the weights, keep what happens in a replay, and on random batches
from it move Q(s, a) = V(s) + A(s, a) - mean A(s, .) to

    reward + gamma * Q_target(s', argmax over a' of Q(s', a'))

where Q_target is a lagging copy of Q. s' lies up to n steps ahead, as long as play was greedy.

    python dueling_noisy_dqn.py --env-id CartPole-v1
    python dueling_noisy_dqn.py --resume runs/NAME --total-timesteps 1e6
    python dueling_noisy_dqn.py --evaluate runs/NAME/policy.pt --render

Shapes: N envs, B rows of a batch, A actions, n steps of a return.

Defined below the divider: Obs is a batch of vectors, images and action masks; Encoder scales it
into features; Envs steps N envs on tensors; Adam.minimize backpropagates, clips and steps; and a
Run logs, evaluates and saves. The step after an episode's end only resets that env: it is not real.
"""

from __future__ import annotations

import ast
import copy
import gc
import hashlib
import importlib.util
import json
import math
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import partial, reduce
from itertools import pairwise
from operator import getitem
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NoReturn, get_origin, get_type_hints

import gymnasium as gym
import numpy as np
import torch
import tyro
from torch import Tensor, nn
from torch.backends import cudnn
from torch.nn import functional as F
from torch.optim.adam import adam

ALGORITHM = "dueling_noisy_dqn"
NETWORK = ("hidden_sizes", "own_streams", "layer_norm", "normalize_obs")  # weights depend on these
ILLEGAL = -1e30  # the value of a masked action: finite, because 0 * -inf is NaN
RESCALE_EVERY = 512  # env steps between updates of the scaling


class _Auto(int):
    """A default that may change to suit the run. What the user gives is a plain int, and stays."""


@dataclass
class Hyperparameters:
    """The algorithm's own flags. Args, below the divider, adds those of the run."""

    total_timesteps: Count = 100_000  # env steps to train for, rounded up to a step of all envs
    num_envs: int = _Auto(32)  # envs stepped side by side; fewer in a short run
    buffer_size: Count = 100_000  # steps that the replay holds
    batch_size: Count = _Auto(256)  # transitions per update; 128 for frames in a full run
    learning_starts: Count = _Auto(4_000)  # steps played first; fewer in a short run, at most half
    train_frequency: Count = _Auto(64)  # env steps per update; fewer in a short run
    target_network_frequency: Count = _Auto(128)  # env steps per move; fewer in a short run
    tau: float = 0.25  # how far the target network moves each time; 1: a hard copy
    gamma: float = 0.995  # discount per step
    n_step: int = _Auto(5)  # the most rewards summed before a bootstrap; 1 for small images
    sigma0: float = 0.25  # first size of the noise on the weights; the paper has 0.5
    start_e: float = 1.0  # epsilon, the chance of a random action in half the envs, at the start
    end_e: float = 0.1  # epsilon after its fall
    exploration_fraction: float = 0.2  # share of the run over which epsilon falls
    loss: Literal["mse", "huber"] = "mse"  # penalty on the TD error
    optimizer: Literal["adam", "rmsprop"] = "adam"  # rule for the gradient step
    learning_rate: float = 5e-3  # the optimiser's step size; 1e-3 for frames
    anneal_lr: bool = True  # lower it linearly to 0 over the run
    max_grad_norm: float = 10.0  # clip the gradient to this norm; 0: never
    hidden_sizes: tuple[int, ...] = (64, 64)  # layer widths of the Q-network
    own_streams: bool = field(default=True, kw_only=True)  # a last hidden layer for each stream
    layer_norm: bool = True  # normalise each hidden layer, which steadies bootstrapping
    normalize_obs: bool = True  # standardise vectors and frames by running statistics
    scale_rewards: bool = field(default=True, kw_only=True)  # learn in units of a typical reward

    def check(self) -> None:
        check_range(self, 0, 1, "gamma", "tau", "start_e", "end_e", "exploration_fraction")
        check_range(self, 0, math.inf, "total_timesteps", "learning_starts", "sigma0")
        check_range(self, 1, math.inf, "batch_size", "train_frequency", "n_step")
        check_range(self, 1, math.inf, "target_network_frequency")
        require(self.tau > 0, "--tau must be above 0, or the target network never moves")
        require(self.batch_size <= self.buffer_size, "--batch-size must not exceed --buffer-size")


def train(args: Args, env_fn: EnvFn | None = None, on_log: OnLog | None = None) -> Result:
    """Train on args.env_id, or on what env_fn makes. on_log gets each row of the log."""
    with open_run(args, env_fn, on_log) as run:
        args, envs, spaces = run.args, run.envs, run.envs.spaces
        if spaces.image_shape[0] and not spaces.has_frames and isinstance(args.n_step, _Auto):
            args = run.args = replace(args, n_step=1)  # a small image's network needs quiet targets
        if spaces.has_frames and type(args.batch_size) is type(args.train_frequency) is _Auto:
            args = run.args = replace(args, batch_size=128, train_frequency=32)  # learns sooner
        agent = run.prepare(Agent(args, spaces))
        target = copy.deepcopy(agent).eval()
        kind = Adam if args.optimizer == "adam" else RMSprop
        optimizer = kind(agent.parameters(), args.learning_rate, args.max_grad_norm)
        optimizer.beta2 = 0.99  # the large gradients of the first noise must soon be forgotten
        replay = Replay(args, spaces, run.device)
        run.begin(target=target, optimizer=optimizer, replay=replay)
        warm_up = min(args.learning_starts, args.total_timesteps // 2)

        batches = replay.batches()
        replay.see(envs.obs)
        while run.going():
            before, rate_factor, losses = envs.steps, run.rate_factor(), {}
            agent.epsilon = 1.0 if before < warm_up else epsilon_at(before, args)
            explore(agent, envs, replay, args)

            if envs.steps >= warm_up:
                due = partial(crossings, before, envs.steps)
                if before <= warm_up or due(RESCALE_EVERY):
                    agent.encoder.observe(replay.sample().obs)  # the replay is raw, so this is safe
                    if args.scale_rewards and (unit := replay.typical_reward()):
                        agent.rescale(unit)
                        target.rescale(unit)
                for _ in range(due(args.train_frequency)):
                    losses = update(agent, target, optimizer, next(batches), args, rate_factor)
                for _ in range(due(args.target_network_frequency)):
                    sync_target(agent, target, args.tau)
            rates = {"epsilon": agent.epsilon, "learning_rate": optimizer.rate * rate_factor}
            run.end_turn(losses | rates)
        return run.finish()


def explore(agent: Agent, envs: Envs, replay: Replay, args: Args) -> None:
    """Play until an update is due. Early on, greedy actions stray too: they are no better."""
    next_update = (envs.steps // args.train_frequency + 1) * args.train_frequency
    played = []
    while envs.steps < min(next_update, args.total_timesteps):
        starting = (torch.tensor(envs.lengths) == 0).to(envs.device, non_blocking=True)
        chosen = agent.act(envs.obs, explore=True, redraw=starting)  # one noise an episode
        action, greedy = torch.stack([chosen, agent.act(envs.obs)]).cpu()
        strayed = (action != greedy) | (torch.rand(envs.count) < agent.epsilon)
        played.append((action, envs.step(action), strayed.numpy()))
    for action, step, strayed in played:
        replay.add(action, step, strayed)


def epsilon_at(step: int, args: Args) -> float:
    """The chance of a random action: a line from start_e to end_e, then flat."""
    duration = args.exploration_fraction * args.total_timesteps
    if step >= duration:
        return args.end_e
    return args.start_e + (args.end_e - args.start_e) * step / duration


def update(
    agent: Agent, target: Agent, optimizer: Adam, batch: Batch, args: Args, rate_factor: float = 1.0
) -> dict[str, Tensor]:
    """One gradient step of Q towards its TD target."""
    with torch.no_grad():
        next_q, online_q = target(batch.next_obs), agent(batch.next_obs)
        goal = td_target(batch.reward, batch.discount, next_q, batch.next_obs.mask, online_q)
    q = agent(batch.obs, draws=len(goal)).gather(1, batch.action[:, None]).squeeze(1)
    penalty = F.mse_loss if args.loss == "mse" else F.huber_loss
    td_loss = penalty(q / agent.unit, goal / agent.unit)
    optimizer.minimize(td_loss, rate_factor)
    return {"td_loss": td_loss.detach(), "q_value": q.detach().mean()}


def td_target(
    reward: Tensor, discount: Tensor, next_q: Tensor, next_legal: Tensor, online_q: Tensor
) -> Tensor:
    """Reward [B] plus next_q's discounted value of the legal action that online_q [B, A] picks."""
    # A max over one noisy estimate also picks its luckiest error. A second one does not share it.
    best = rule_out(online_q, next_legal).argmax(dim=1, keepdim=True)
    return reward + discount * next_q.gather(1, best).squeeze(1)


@torch.no_grad()
def sync_target(agent: Agent, target: Agent, tau: float) -> None:
    """Move the target's weights the share tau of the way to the agent's, and copy its scaling."""
    for old, new in zip(target.parameters(), agent.parameters(), strict=True):
        old.lerp_(new, tau)
    for old_buffer, new_buffer in zip(target.buffers(), agent.buffers(), strict=True):
        old_buffer.copy_(new_buffer)


class Batch(NamedTuple):
    """Transitions of up to n steps, [B] each."""

    obs: Obs
    action: Tensor
    reward: Tensor  # the discounted sum over the steps
    discount: Tensor  # of next_obs's value: gamma ** steps, or 0 after termination
    next_obs: Obs


class Replay:
    """A ring of steps that holds each observation once: slot i's successor is slot i + N.

    An episode's last observation and the newest one start no transition. Their slots are not
    real, so they are never drawn, and n-step returns stop at them.
    """

    def __init__(self, args: Args, spaces: Spaces, device: torch.device) -> None:
        self.args, self.device, self.stride = args, device, args.num_envs
        self.size = size = (math.ceil(args.buffer_size / self.stride) + 2) * self.stride
        slot = 4 * spaces.vector_size + math.prod(spaces.image_shape) + spaces.action_size + 14
        home = storage_device(size * slot, device)
        check_memory(200 * args.batch_size * args.n_step, "lower --n-step or --batch-size")
        pixel = torch.int8 if spaces.board else torch.uint8
        self.obs = Obs(
            torch.empty(size, spaces.vector_size, device=home),
            torch.empty(size, *spaces.image_shape, dtype=pixel, device=home),
            torch.empty(size, spaces.action_size, dtype=torch.bool, device=home),
        )
        self.action, self.reward = np.zeros(size, np.int64), np.zeros(size, np.float32)
        self.terminated, self.real = np.zeros(size, bool), np.zeros(size, bool)
        self.strayed = np.ones(size, bool)  # whether exploration chose the action
        self.written = 0  # slots, counting those since overwritten
        self.rng = np.random.default_rng(args.seed)

    def see(self, obs: Obs) -> None:
        """Store the observations [N] that the next actions will be taken in."""
        start = self.written % self.size
        self.newest = slice(start, start + self.stride)
        for column, part in zip(self.obs, obs, strict=True):
            if part.numel():  # even an empty copy takes time
                column[self.newest] = part
        self.real[self.newest] = False
        self.written += self.stride

    def add(self, action: Tensor, step: Step, strayed: Any = False) -> None:
        self.action[self.newest] = action.cpu().numpy()
        self.reward[self.newest] = step.reward
        self.terminated[self.newest] = step.terminated
        self.real[self.newest] = step.real
        self.strayed[self.newest] = strayed
        self.see(step.obs)

    def batches(self) -> Iterator[Batch]:
        """Batches without end. Without images, eight are drawn at once, which is faster."""
        size = self.args.batch_size
        while True:
            many = self.sample(size if self.obs.image.numel() else 8 * size)
            yield from map(Batch, *(split(part, size) for part in many))

    def sample(self, count: int = 0) -> Batch:
        """Draw a batch uniformly, with replacement, from the real slots."""
        count, first = count or self.args.batch_size, np.empty(0, np.int64)
        while len(first) < count:
            drawn = self.rng.integers(min(self.written, self.size), size=2 * count)
            first = np.concatenate([first, drawn[self.real[drawn]]])[:count]
        window = (first[:, None] + self.stride * np.arange(self.args.n_step)) % self.size
        usable = self.real[window]
        usable[:, 1:] &= ~self.strayed[window[:, 1:]]  # Watkins: Q values greedy play from then on
        reward, discount, length = n_step_return(
            self.reward[window], self.terminated[window], usable, self.args.gamma
        )
        last = (first + self.stride * length) % self.size
        action, gain, decay = (send(x, self.device) for x in (self.action[first], reward, discount))
        return Batch(self.read(first), action, gain, decay, self.read(last))

    def typical_reward(self) -> float:
        """The root mean square of the rewards that are not 0, or 0 if there are none."""
        some = self.reward[: self.written : 1 + min(self.written, self.size) // 200_000]
        paid = some[some != 0]
        return max(float(np.square(paid, dtype=float).mean()) ** 0.5, 1e-10) if len(paid) else 0.0

    def read(self, slots: np.ndarray) -> Obs:
        return self.obs.rows(send(slots, self.obs.mask.device)).to(self.device)

    def state_dict(self) -> dict[str, Any]:
        return dump_replay(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        refill_replay(self, state)


def n_step_return(
    reward: np.ndarray, terminated: np.ndarray, real: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum windows of steps [B, n], each up to its first step that is not real.

    Gives the discounted reward, the discount of the value after it and the steps taken, each [B].
    """
    taken = np.logical_and.accumulate(real, axis=1)
    length = taken.sum(axis=1)
    powers = gamma ** np.arange(real.shape[1] + 1, dtype=np.float32)
    # Only termination drops the bootstrap: the state at a time limit still has a value.
    discount = powers[length] * ~(terminated & taken).any(axis=1)
    return (reward * taken) @ powers[:-1], discount, length


class Agent(nn.Module):
    def __init__(self, args: Args, spaces: Spaces) -> None:
        super().__init__()
        others = "ppo.py, vpg.py or reinforce.py"
        require(not spaces.continuous, f"Q-learning needs discrete actions: for a Box use {others}")
        self.encoder = Encoder(spaces, args.normalize_obs)
        sizes = (self.encoder.size, *args.hidden_sizes)
        depths = range(len(args.hidden_sizes))
        shared, own = (depths[:-1], depths[-1:]) if args.own_streams else (depths, range(0))
        self.net = _Hidden(sizes, shared, args)
        self.value_stream = _Hidden(sizes, own, args)
        self.advantage_stream = _Hidden(sizes, own, args)
        self.value = NoisyLinear(sizes[-1], 1, args.sigma0)
        self.advantage = NoisyLinear(sizes[-1], spaces.action_size, args.sigma0)
        for parameter in self.advantage.mu.parameters():
            nn.init.zeros_(parameter)  # so that the noise alone makes the first plans
        self.unit = nn.Buffer(torch.ones(()))  # the value of an output of 1
        self.has_unit = nn.Buffer(torch.tensor(not args.scale_rewards))
        self.register_load_state_dict_pre_hook(add_unit)
        self.epsilon = args.end_e

    def forward(self, obs: Obs, draws: int | Tensor = 0) -> Tensor:
        """The value [B, A] of each action, under noise that is drawn as in NoisyLinear."""
        hidden = self.net(self.encoder(obs), draws)
        value = self.value(self.value_stream(hidden, draws), draws)
        advantage = self.advantage(self.advantage_stream(hidden, draws), draws)
        return self.unit * dueling_q(value, advantage)

    @torch.no_grad()
    def rescale(self, unit: float) -> None:
        """Let the network work in this unit, so that one learning rate suits any rewards."""
        if self.has_unit:  # after the first reward, a new unit must not change any value
            for parameter in (*self.value.parameters(), *self.advantage.parameters()):
                parameter.mul_(self.unit / unit)
        self.unit.fill_(unit)
        self.has_unit.fill_(True)

    @torch.inference_mode()
    def act(self, obs: Obs, explore: bool = False, redraw: Tensor | None = None) -> Tensor:
        """The best legal action [B]. To explore, each row has its own noise, as in NoisyLinear."""
        draws = obs.mask.shape[0] if redraw is None else redraw
        q = self(obs, draws if explore else 0)
        if explore and self.epsilon:  # in every other env only, as it spoils the noise's plan
            at_random = torch.rand_like(q[::2, :1]) < self.epsilon
            q[::2] = torch.where(at_random, torch.rand_like(q[::2]), q[::2])
        return rule_out(q, obs.mask).argmax(dim=1)


def dueling_q(value: Tensor, advantage: Tensor) -> Tensor:
    """Q [B, A] from a state's value [B, 1] and advantages [B, A], centred to fix the split."""
    return value + advantage - advantage.mean(dim=1, keepdim=True)


class _Hidden(nn.ModuleList):
    """The hidden layers at these depths. The first has no noise, like the paper's convolutions."""

    def __init__(self, sizes: Sequence[int], depths: range, args: Args) -> None:
        super().__init__()
        for depth in depths:
            kind: Callable = partial(NoisyLinear, sigma0=args.sigma0) if depth else nn.Linear
            self.append(kind(sizes[depth], sizes[depth + 1]))
            if args.layer_norm:
                self.append(nn.LayerNorm(sizes[depth + 1]))
            self.append(nn.ReLU(inplace=True))

    def forward(self, x: Tensor, draws: int | Tensor) -> Tensor:
        for layer in self:
            x = layer(x, draws) if isinstance(layer, NoisyLinear) else layer(x)
        return x


class NoisyLinear(nn.Module):
    """A linear layer with weights mu + sigma * noise, where the noise is an outer product."""

    def __init__(self, inputs: int, outputs: int, sigma0: float) -> None:
        super().__init__()
        self.mu, self.sigma = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)
        for parameter in self.sigma.parameters():
            nn.init.constant_(parameter, sigma0 / math.sqrt(inputs))
        self.kept = torch.zeros(())

    def forward(self, x: Tensor, draws: int | Tensor) -> Tensor:
        """Apply with fresh noise: 0 draws for none, 1 for the whole batch, or B for one a row."""
        count = len(draws) if isinstance(draws, Tensor) else draws
        if not count:
            return self.mu(x)
        sizes = [self.mu.in_features, self.mu.out_features]
        noise = torch.randn(count, sum(sizes), device=x.device)
        noise = noise.abs().sqrt().copysign(noise)  # the paper's f(x) = sign(x) * sqrt(|x|)
        if isinstance(draws, Tensor):  # a bool [B]: these rows draw anew, the others keep theirs
            noise = self.kept = torch.where(draws[:, None], noise, self.kept)
        noise_in, noise_out = noise.split_with_sizes(sizes, dim=1)
        # Scaling inputs and outputs equals scaling weight (i, j) by noise_out[i] * noise_in[j].
        return torch.addcmul(self.mu(x), self.sigma(x * noise_in), noise_out)


# ==================================================================================================
# The algorithm ends here. Next: Flags, Network parts, Spaces, Envs, Files, Playing a policy and
# The run. It is plumbing, but for what also shapes learning: Network parts (first weights, input
# scaling, the optimisers), Args.__post_init__, STEP_CAP and Run.
# ==================================================================================================

FORMAT_VERSION = 1
STEP_CAP = 10_000  # the time limit for an env that declares none
MAX_CHOICES = 65_536  # the most joint actions, and the widest one-hot input
MAX_JOINT = math.inf  # each combination of actions needs a value of its own
MIN_FRAME_SIDE = 36  # the smallest image that the Nature CNN takes
UNVARIED = 1e-4  # stands for the spread of what has always been 0
NUMBER = gym.spaces.Box(-np.inf, np.inf, (), np.float64)  # the space of a reward
PICTURES = ("image", "board")  # the kinds of input that get convolutions
ENV_FLAGS = ("env_id", "env_kwargs", "max_episode_steps", "vector_mode")
STOP_SIGNALS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP")]
RUN_FILES = ("args.json", "metrics.jsonl", "policy.pt", "checkpoint.pt", "result.json")
_FILE = Path(globals().get("__file__", ""))  # a notebook has none
_TEXT = _FILE.read_text("utf-8") if _FILE.is_file() else ""
_SCRIPT = {"name": _FILE.name, "sha256": hashlib.sha256(_TEXT.encode()).hexdigest()}
_ORIGIN = {"format_version": FORMAT_VERSION, "algorithm": ALGORITHM, "script": _SCRIPT}

EnvFn = Callable[[], gym.Env]
OnLog = Callable[[dict[str, Any]], object]


class InputError(ValueError):
    """A flag, file or env that cannot be used. The exit status is 2."""


class RunError(RuntimeError):
    """A fault that ends a run and needs no traceback. The exit status is 1."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def notice(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def say(text: str, end: str = "\n") -> None:
    try:
        print(text, end=end, flush=True)
    except (OSError, ValueError):  # a closed pipe or terminal must not end the training
        sys.stdout = None


# --- Flags ----------------------------------------------------------------------------------------


def flag_type(metavar: str, parse: Callable[[str], Any]) -> Any:
    """Tell tyro to read a flag's one word with parse."""
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda words: parse(words[0]),
        is_instance=lambda value: True,
        str_from_instance=lambda value: [json.dumps(value)],
    )


def parse_count(word: str) -> int:
    require(float(word).is_integer(), f"{word} is not a whole number")
    return int(float(word))


def parse_json(word: str) -> Any:
    with suppress(ValueError):
        return json.loads(word)
    return word  # check_run_flags refuses it, with an example


Count = Annotated[int, flag_type("INT", parse_count)]  # takes 1e6
Json = Annotated[dict[str, Any], flag_type("JSON", parse_json)]


@dataclass
class Args(Hyperparameters):
    """Train a Q-learning agent on a gymnasium env with discrete actions."""

    env_id: str = "CartPole-v1"  # a gymnasium id, or my_module:MyEnv-v0
    env_kwargs: Json = field(default_factory=dict)  # arguments for the env
    max_episode_steps: Count | None = None  # a time limit in place of the env's own
    vector_mode: Literal["auto", "sync", "async"] = "auto"  # auto: the env's native form, or sync
    seed: int = 1  # seeds all randomness
    device: Literal["auto", "cpu", "cuda"] = "auto"  # auto: a GPU for frames, else the CPU
    threads: int = 0  # torch threads; 0: every core for frames, else one
    eval_episodes: Count = 20  # episodes per evaluation; 0: none in a training run
    sample: bool = field(default=False, kw_only=True)  # evaluate with drawn actions, not the best
    eval_env_kwargs: Json = field(default_factory=dict, kw_only=True)  # overrides for evaluations
    eval_every: Count = 0  # env steps between evaluations; 0: only at the end
    target_return: float | None = None  # stop once an evaluation reaches this
    run_dir: str | None = None  # the run's folder, by default a new one under runs/
    checkpoint_seconds: float = 120.0  # time between checkpoints
    tensorboard: bool = False  # also log to TensorBoard, in the run's folder
    resume: str | None = None  # a run folder to go on with; typed flags override its own
    init_from: str | None = None  # a policy.pt to start from, with its env and network
    evaluate: str | None = None  # a policy.pt to evaluate, with no training
    render: bool = False  # show the episodes of --evaluate

    def __post_init__(self) -> None:
        check_run_flags(self)
        check_range(self, 0, math.inf, "eval_every")
        self.check()
        share = self.total_timesteps / Args.total_timesteps  # a short run updates more often
        for name in ("num_envs", "learning_starts", "train_frequency", "target_network_frequency"):
            if share < 1 and isinstance(default := getattr(self, name), _Auto) and not self.resume:
                setattr(self, name, math.ceil(default * max(min(share**0.5, 2.5 * share), 1 / 16)))

    __slots__ = ("given",)  # a slot stays out of vars(args), which then holds only flags

    def __new__(cls, *_: Any, **keywords: Any) -> Args:
        """Only here does Args(seed=1) differ from Args(): a given flag overrides a saved run's."""
        args: Any = super().__new__(cls)
        args.given = set(keywords)
        return args


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_range(args: object, low: float, high: float, *names: str) -> None:
    """Refuse a field outside [low, high], unless it is None."""
    allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
    for name in names:
        value = getattr(args, name)
        require(value is None or low <= value <= high, f"{flag(name)} must be {allowed}: {value}")


def check_run_flags(args: Args) -> None:
    """Check the flags that mean the same whatever the algorithm."""
    example = """'{"size": 4, "slippery": false}'"""
    for name, hint in get_type_hints(Args).items():
        value = getattr(args, name)
        if hint in (int, int | None) and value is not None:  # Python callers write 1e6 too
            require(float(value).is_integer(), f"{flag(name)} must be a whole number: {value}")
            setattr(args, name, value if isinstance(value, int) else int(value))
        elif get_origin(hint) is Literal:
            require(value in hint.__args__, f"{flag(name)} must be one of {hint.__args__}")
        elif get_origin(hint) is dict:
            require(isinstance(value, dict), f"{flag(name)} takes a JSON object, as in {example}")
        elif hint == str | None and str(value).startswith("~"):
            setattr(args, name, type(value)(os.path.expanduser(value)))
    if args.resume and Path(args.resume).name == "checkpoint.pt":
        args.resume = str(Path(args.resume).parent)
    args.hidden_sizes, args.env_id = tuple(args.hidden_sizes), args.env_id or ""
    check_range(args, 0, 2**63 - 1, "seed")
    check_range(args, 0, np.inf, "threads", "eval_episodes", "checkpoint_seconds", "max_grad_norm")
    check_range(args, 1, math.inf, "num_envs", "max_episode_steps")
    require(0 < args.learning_rate < math.inf, "--learning-rate must be above 0 and finite")
    require(all(size > 0 for size in args.hidden_sizes), "--hidden-sizes must all be above 0")
    sources = [args.resume, args.init_from, args.evaluate]
    require(sum(map(bool, sources)) <= 1, "give only one of --resume, --init-from and --evaluate")
    require(args.evaluate or not args.render, "--render needs --evaluate POLICY")


def plain_flags(args: Args) -> dict[str, Any]:
    """The flags in types that torch.load takes: JSON's, and for the env also Python's literals."""

    def plain(value: Any) -> Any:
        require(isinstance(value, Path | np.generic | np.ndarray), f"use env_fn to pass {value!r}")
        return str(value) if isinstance(value, Path) else value.tolist()

    flags = json.loads(json.dumps(asdict(args), default=plain, skipkeys=True))
    for name, value in vars(args).items():
        try:
            if isinstance(value, dict) and repr(value) != repr(flags[name]):
                flags[name] = ast.literal_eval(repr(value))  # with its tuples and integer keys
        except (ValueError, SyntaxError):
            notice(f"{flag(name)} is saved as {flags[name]}: env_fn can keep the types it had")
    return flags


def tunes_a_box_clone(args: Args, saved: dict[str, Any]) -> bool:
    """A cloned Gaussian is narrow, so a small change of its weights or scaling can wreck it."""
    from_clone = args.init_from and saved["algorithm"] == "bc" and ALGORITHM != "bc"
    return bool(from_clone) and "head.log_std" in saved["weights"]


def saved_flags(args: Args) -> dict[str, Any]:
    """The flags that --resume, --evaluate or --init-from take from their file."""
    if not (saved := load_source(args)):
        return {}
    if args.init_from:
        flags = {name: saved["args"][name] for name in ENV_FLAGS + NETWORK if name in saved["args"]}
        usual = min(Args.learning_rate, 1e-3 if Spaces(saved["spaces"]).has_frames else math.inf)
        return flags | {"learning_rate": usual / 10} if tunes_a_box_clone(args, saved) else flags
    left_out = {"run_dir", "resume", "init_from", "evaluate", "render"}
    if args.evaluate:
        left_out |= {"device", "threads"}  # the policy may have moved to another machine
        saved["args"]["env_kwargs"] |= saved["args"].pop("eval_env_kwargs", {})
    return {name: x for name, x in saved["args"].items() if name in vars(args).keys() - left_out}


def with_saved_flags(args: Any) -> Args:
    """Fill from the saved run each field that the caller did not set. A changed type counts."""
    unset = {name: (x, type(x)) for name, x in vars(Args()).items() if name not in args.given}
    own = {name: x for name, x in vars(args).items() if (x, type(x)) != unset.get(name)}
    complete = len(own) == len(vars(args))  # as from the command line: no need to reread the file
    return args if complete else Args(**(saved_flags(args) | own))


def parse_args(argv: Sequence[str] | None = None) -> Args:
    """Read the command line. If it names a saved run, read it again with that run's defaults."""

    class Unchecked(Args):
        def __post_init__(self) -> None:
            """tyro would spread a check's message over five lines."""

    first: Any = dict.fromkeys(["env_id", "env_kwargs", "seed", "run_dir", "resume", "evaluate"])
    Unchecked.__dataclass_fields__ = first | Args.__dataclass_fields__  # the order of --help
    parse = partial(tyro.cli, Unchecked, args=argv, description=Args.__doc__)
    typed = parse()
    source = Args(resume=typed.resume, init_from=typed.init_from, evaluate=typed.evaluate)
    if saved := saved_flags(source):
        typed = parse(default=Unchecked(**vars(Args(**saved))))
    return Args(**vars(typed))


# --- Network parts --------------------------------------------------------------------------------


def linear(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.constant_(layer.bias, 0.01 * gain)  # at 0, an all-zero input would pass no gradient
    return layer


def conv_net(shape: Sequence[int]) -> tuple[nn.Module, int]:
    """The Nature CNN for frames or 3x3 convolutions for small boards, and its output's width."""
    if min(shape[1:]) >= MIN_FRAME_SIDE:
        channels, width = [shape[0], 32, 64, 64], 512
        windows = [(8, 4, 0), (4, 2, 0), (3, 1, 0)]  # kernel, stride, padding
    else:
        channels, width = [shape[0], 16, 16], 64
        windows = [(3, 1, 1), (3, 1, 1)]
    net = nn.Sequential()
    for (inputs, outputs), window in zip(pairwise(channels), windows, strict=True):
        conv = nn.Conv2d(inputs, outputs, *window)
        nn.init.orthogonal_(conv.weight, math.sqrt(2))
        net.append(conv).append(nn.ReLU(inplace=True))
    size = net(torch.zeros(1, *shape)).numel()
    return nn.Sequential(*net, nn.Flatten(), linear(size, width), nn.ReLU()), width


class Moments(nn.Module):
    """The running mean and standard deviation of all rows seen so far."""

    def __init__(self, *shape: int, leeway: float = 1e-5) -> None:
        super().__init__()
        self.leeway = leeway  # the share of a constant that stands in for its spread
        self.count = nn.Buffer(torch.zeros((), dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(shape))
        self.std = nn.Buffer(torch.ones(shape))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean).div_(self.std)

    def observe(self, rows: Tensor) -> None:
        share = (len(rows) / self.count.add_(len(rows))).float()
        mean = rows[0] + (rows - rows[0]).mean(dim=0)  # exact for a constant
        variance = torch.where(self.std == self._stand_in(), 0, self.std.square())
        within = torch.lerp(variance, (rows - mean).square().mean(dim=0), share)
        between = share * (1 - share) * (mean - self.mean).square()
        self.mean.lerp_(mean, share)
        std = (within + between).sqrt().maximum(1e-5 * self.mean.abs())  # less is only rounding
        self.std.copy_(torch.where(within + between > 0, std, self._stand_in()))

    def _stand_in(self) -> Tensor:
        """What std holds for an entry that has never varied, as nothing can be divided by 0."""
        return torch.where(self.mean != 0, self.leeway * self.mean.abs(), UNVARIED)


class Encoder(nn.Module):
    """Turns an observation into features [B, size]: the scaled vector beside the image's code."""

    def __init__(self, spaces: Spaces, normalize: bool, make_cnn: Callable = conv_net) -> None:
        super().__init__()
        self.size = spaces.vector_size
        self.moments = Moments(self.size, leeway=0.7) if normalize and self.size else None
        self.cnn = self.pixels = None
        if spaces.image_shape[0]:
            self.cnn, width = make_cnn(spaces.image_shape)
            self.size += width
            frames = spaces.has_frames and not spaces.board  # a board holds small codes
            self.brightest = nn.Buffer(torch.tensor(255.0 if frames else 1.0))  # the divisor
            if frames and normalize and spaces.description.get("centred"):
                self.pixels = Moments(*spaces.image_shape, leeway=0.02)

    def forward(self, obs: Obs) -> Tensor:
        vector = self.moments(obs.vector).clamp_(-10, 10) if self.moments else obs.vector
        if self.cnn is None:
            return vector
        image = obs.image.to(torch.float32, copy=True, memory_format=torch.channels_last)  # faster
        if self.pixels is not None:  # leave what stands out; mixed layouts would be slow
            image.sub_(self.pixels.mean[None].contiguous(memory_format=torch.channels_last))
        return torch.cat([vector, self.cnn(image.div_(self.brightest))], dim=1)

    def observe(self, obs: Obs) -> None:
        """Adapt the scaling to these observations. Nothing else changes it."""
        if self.moments is not None:
            self.moments.observe(obs.vector)
        if self.pixels is not None:  # one spread for all: a pixel's own would blow up its noise
            self.pixels.observe(obs.image[:: 1 + len(obs.image) // 100].float())
            self.brightest.copy_(3 * self.pixels.std.square().mean().sqrt().clamp(min=0.01))
        elif self.cnn is not None:
            self.brightest.clamp_(min=torch.stack(obs.image.aminmax()).float().abs().max())


class Adam(nn.Module):
    """Adam with gradient clipping, on one flat vector that the parameters become views of.

    On small networks torch.optim.Adam spends more time on bookkeeping than on arithmetic.
    """

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, max_grad_norm: float, momentum: float = 0.9
    ) -> None:
        super().__init__()
        self.rate, self.max_grad_norm, self.momentum = rate, max_grad_norm, momentum
        self.beta2 = 0.999  # the decay of the mean squared gradient
        self.params: list[Tensor] = []
        used = []
        for weight in filter(lambda weight: weight.requires_grad, parameters):
            gap = 0 if weight.is_cpu else -weight.numel() % 4  # GPU kernels want 16-byte alignment
            self.params += [weight, nn.Parameter(weight.new_zeros(gap))] if gap else [weight]
            used.append(torch.arange(weight.numel() + gap) < weight.numel())
        self.used = torch.cat(used)
        self.weights = nn.utils.parameters_to_vector(self.params).detach()
        nn.utils.vector_to_parameters(self.weights, self.params)
        self.grad = torch.empty_like(self.weights)  # reused, as fresh memory is slow to touch
        self.mean = nn.Buffer(torch.zeros_like(self.weights))
        self.square = nn.Buffer(torch.zeros_like(self.weights))
        self.steps = nn.Buffer(self.weights.new_zeros(()))

    def minimize(self, loss: Tensor, rate_factor: float = 1.0) -> None:
        """Take one step down the loss, at rate_factor times the learning rate."""
        parts = torch.autograd.grad(loss, self.params, materialize_grads=True)  # 0 where unused
        grad = torch.cat([part.flatten() for part in parts], out=self.grad)
        if self.max_grad_norm:
            norm = torch.linalg.vector_norm(grad)
            if not grad.is_cpu or norm.item() > self.max_grad_norm:  # a GPU is not waited for
                grad /= (norm / self.max_grad_norm).clamp_(min=1)
        self.descend(grad, self.rate * rate_factor)

    def descend(self, grad: Tensor, rate: float) -> None:
        state: Any = {"exp_avgs": [self.mean], "exp_avg_sqs": [self.square]}
        state |= {"max_exp_avg_sqs": [], "state_steps": [self.steps]}
        rule: Any = {"beta1": self.momentum, "beta2": self.beta2, "eps": 1e-8}
        rule |= {"weight_decay": 0.0, "amsgrad": False, "maximize": False}
        adam([self.weights], [grad], lr=rate, fused=True, **state, **rule)

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {"mean": self.mean[self.used], "square": self.square[self.used], "steps": self.steps}

    def load_state_dict(self, state_dict: Any, *_: Any, **__: Any) -> Any:
        fits = len(state_dict["mean"]) == self.used.sum()
        require(fits, "--resume: other weights are frozen than in that run, so use --init-from")
        self.mean[self.used] = state_dict["mean"].to(self.mean)
        self.square[self.used] = state_dict["square"].to(self.square)
        self.steps.copy_(state_dict["steps"])


class RMSprop(Adam):
    """The same flat vector and clipping, with RMSprop's step."""

    def descend(self, grad: Tensor, rate: float) -> None:
        self.square.lerp_(grad.square(), 0.01)
        self.weights.addcdiv_(grad * -rate, self.square.sqrt() + 1e-8)


# --- Spaces ---------------------------------------------------------------------------------------


class Obs(NamedTuple):
    """A batch of observations. A part that the env lacks has width 0."""

    vector: Tensor  # [B, V] float32
    image: Tensor  # [B, C, H, W] uint8, or int8 for a board
    mask: Tensor  # [B, A] bool, true for a legal action

    def to(self, device: torch.device) -> Obs:
        if self.vector.device == device:
            return self
        return Obs(*(part.to(device, non_blocking=part.is_cpu) for part in self))

    def rows(self, index: Tensor) -> Obs:
        return Obs(*(part.index_select(0, index) for part in self))


def rule_out(values: Tensor, legal: Tensor) -> Tensor:
    """Values [B, A] with ILLEGAL for masked actions."""
    no_mask = legal.stride(1) == 0  # Envs.no_mask: one column of True, expanded without a copy
    return values if no_mask else torch.where(legal, values, ILLEGAL)


@dataclass
class Leaf:
    """One array of a space, as plain data."""

    path: tuple[str | int, ...]  # the keys that lead to it through Dict and Tuple spaces
    kind: Literal["real", "choice", "image", "board", "mask"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # of a choice: how many values each entry has
    starts: tuple[int, ...] = ()  # and the first of them

    def __str__(self) -> str:
        name = "".join(f"{key}/" for key in self.path)
        values = f" of {list(self.sizes)} from {list(self.starts)}" if self.sizes else ""
        return f"{name}{self.kind}{list(self.shape)}{values}"


def flat(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())


def leaves(space: gym.Space, path: tuple[str | int, ...] = ()) -> list[Leaf]:
    """The arrays of a space, with Dict keys in sorted order."""
    if isinstance(space, gym.spaces.Dict):
        return [leaf for key in sorted(space) for leaf in leaves(space[key], (*path, key))]
    if isinstance(space, gym.spaces.Tuple):
        return [leaf for i, part in enumerate(space) for leaf in leaves(part, (*path, i))]
    if np.dtype(space.dtype).kind == "U":
        notice(f"the text field {list(path)} is left out of the observation")
        return []
    shape = flat(space.shape or ())
    if path[-1:] == ("action_mask",):
        return [Leaf(path, "mask", shape)]
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        return [Leaf(path, "choice", shape, flat(sizes), flat(space.start))]
    known = isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary)
    require(known, f"{type(space).__name__} spaces are not supported: wrap the env to give a Box")
    picture = len(shape) > 2 or (len(shape) == 2 and min(shape) >= MIN_FRAME_SIDE)
    return [Leaf(path, "image" if picture and space.dtype == np.uint8 else "real", shape)]


def channels_first(images: np.ndarray) -> np.ndarray:
    """Images [B, H, W], [B, ..., C, H, W] or [B, ..., H, W, C] as [B, C, H, W]."""
    first, middle, last = images.shape[-3:]
    if images.ndim > 3 and middle != last and (first == middle or last < first):
        images = np.moveaxis(images, -1, -3)
    return images.reshape(len(images), -1, *images.shape[-2:])


def reshapes(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether one shape turns into the other with no doubt about which number goes where."""
    sides = [[n for n in shape if n != 1] for shape in (given, wanted)]
    return math.prod(given) == math.prod(wanted) and (sides[0] == sides[1] or 1 in map(len, sides))


def cast(values: np.ndarray, dtype: Any, name: str) -> np.ndarray:
    result = values.astype(dtype, copy=False)
    if result is not values and result.dtype.kind != "f" and not np.array_equal(result, values):
        raise InputError(f"{name} holds values that {result.dtype} cannot: mend them or the space")
    return result


def joint_mask(mask: Any) -> Any:
    """A MultiDiscrete mask may be a tuple of one array per dimension. Make it one array."""
    per_dimension = isinstance(mask, tuple) and np.ndim(mask[0])
    return reduce(np.logical_and.outer, mask) if per_dimension else mask


def one_hot(values: np.ndarray, leaf: Leaf) -> np.ndarray:
    """The entries [B, K] of a choice, as K one-hot codes side by side."""
    index = values - leaf.starts
    if not ((index >= 0) & (index < leaf.sizes) & (index % 1 == 0)).all():
        raise InputError(f"an observation is outside its space, {leaf}: {flat(values)[:8]}")
    codes = np.zeros((len(values), sum(leaf.sizes)), np.float32)
    offsets = np.cumsum(leaf.sizes) - leaf.sizes
    codes[np.arange(len(values))[:, None], index.astype(np.int64) + offsets] = 1
    return codes


def is_board(space: Any) -> bool:
    """Whether a space is a grid with channels whose values all fit an int8."""
    if not isinstance(space, gym.spaces.Box) or space.dtype.kind not in "bi":
        return isinstance(space, gym.spaces.MultiBinary) and len(space.shape) == 3
    return len(space.shape) == 3 and int(space.low.min()) >= -128 and int(space.high.max()) < 128


class Spaces:
    """Translates between an env's observations and actions and the agent's tensors."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.description = description
        self.leaves = [Leaf(**leaf) for leaf in description["observation"]]
        self.action = Leaf(**description["action"])
        self.dtype = np.dtype(description["action_dtype"])
        self.low, self.high = np.array(description["action_bounds"], np.float64)
        self.inputs = ", ".join(str(leaf) for leaf in self.leaves if leaf.kind != "mask")
        self.factored = description.get("factored", False)  # outputs per dimension, side by side
        self.board = bool(description.get("board"))  # whether the 3-D leaf holds small integers
        self.saw_joint_mask = False
        for leaf in self.leaves:
            if self.board and leaf.kind == "real" and len(leaf.shape) == 3:
                leaf.kind = "board"

        hot = sum(sum(leaf.sizes) for leaf in self.leaves)
        require(hot <= MAX_CHOICES, f"{hot:,} one-hot inputs exceed {MAX_CHOICES:,}: use a Box")
        reals = sum(math.prod(leaf.shape) for leaf in self.leaves if leaf.kind == "real")
        self.vector_size = hot + reals
        images = [np.empty((1, *leaf.shape)) for leaf in self.leaves if leaf.kind in PICTURES]
        shapes = [channels_first(image).shape[1:] for image in images] or [(0, 0, 0)]
        mend = "resize them in a wrapper, as gymnasium.wrappers.ResizeObservation does one image"
        require(len({x[1:] for x in shapes}) == 1, f"images differ in size: {shapes}; {mend}")
        self.image_shape = (sum(shape[0] for shape in shapes), *shapes[0][1:])
        self.has_frames = min(self.image_shape[1:]) >= MIN_FRAME_SIDE
        require(self.vector_size or images, "the observation holds no numbers to learn from")

        self.plain = [(leaf.path, leaf.kind) for leaf in self.leaves] == [((), "real")]
        self.continuous = self.action.kind == "real"
        sizes = self.action.sizes or self.action.shape
        size = self.action_size = sum(sizes) if self.factored else math.prod(sizes)
        require(size <= MAX_CHOICES, f"{size:,} joint actions exceed {MAX_CHOICES:,}: offer fewer")
        self.offsets = np.cumsum([0, *sizes[:-1]])  # of the dimensions in a side-by-side mask
        if not self.continuous and not self.factored:  # row i is the env's form of joint action i
            table = np.indices(sizes).reshape(-1, size).T
            self.columns = table + self.offsets
            choices = (table + self.action.starts).astype(self.dtype)
            self.choices = choices.reshape(size, *self.action.shape)

    @classmethod
    def of(cls, observation: Any, action: gym.Space) -> Spaces:
        shape, bounds = flat(action.shape or ()), ((), ())
        if isinstance(action, gym.spaces.Box):
            leaf, bounds = Leaf((), "real", shape), (flat(action.low), flat(action.high))
        elif isinstance(action, gym.spaces.MultiBinary):
            leaf = Leaf((), "choice", shape, flat(np.full(shape, 2)), flat(np.full(shape, 0)))
        else:
            known = isinstance(action, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
            require(known, f"actions must be Discrete, MultiDiscrete, MultiBinary or Box: {action}")
            (leaf,) = leaves(action)
        parts = leaves(observation)
        solid = [part for part in parts if len(part.shape) > 2 or part.kind == "image"]
        description = {
            "observation": [asdict(part) for part in parts],
            "action": asdict(leaf),
            "action_dtype": str(action.dtype),
            "action_bounds": bounds,
            "factored": len(leaf.sizes) > 1 and math.prod(leaf.sizes) > MAX_JOINT,
            "board": len(solid) == 1 and is_board(reduce(getitem, solid[0].path, observation)),
        }
        return cls(description | {"centred": True})  # older networks take frames as they come

    def like(self, description: dict[str, Any]) -> Spaces:
        """These spaces, laid out for a network that was built for that description."""
        layout = {key: description.get(key) for key in ("factored", "board", "centred")}
        return Spaces(self.description | layout)

    def joint(self) -> Spaces:
        """These spaces, with an output for each combination of actions."""
        return Spaces(self.description | {"factored": False})

    def __str__(self) -> str:
        return f"observations {self.inputs} and actions {self.action}"

    def legal(self, mask: Any, rows: int = 1) -> Any:
        """A mask in any of its forms, or the flat masks of several rows, as bools [rows, A]."""
        sizes = self.action.sizes
        if isinstance(mask, list | tuple) and np.ndim(mask[0]) and len({*map(len, mask)}) > 1:
            mask = tuple(mask)  # arrays of unequal lengths can only be one for each dimension
            require(tuple(map(len, mask)) == sizes, f"action_mask needs the lengths {sizes}")
        per_dimension = isinstance(mask, tuple) and tuple(map(np.shape, mask)) == tuple(zip(sizes))
        entries = np.concatenate(mask) if per_dimension else np.asarray(mask)
        if entries.dtype != bool and not entries.min(initial=0) >= 0:  # as in a mask of penalties
            raise InputError("action_mask must hold 1 for a legal action and 0 for any other")
        if per_dimension:
            return np.asarray(entries if self.factored else joint_mask(mask), bool).reshape(1, -1)
        legal = np.asarray(entries, bool).reshape(rows, -1)
        if legal.shape[1] == math.prod(sizes) and sizes:
            mend = "needs a policy that was trained from the start with --joint-actions"
            require(not self.factored, f"an action_mask over all combinations {mend}")
            if len(sizes) > 1 and sum(sizes) == math.prod(sizes):
                notice("action_mask is read as joint; for one mask per dimension, give a tuple")
            self.saw_joint_mask = True
            return legal
        widths = f"each of {math.prod(sizes)} choices, or {sum(sizes)} side by side"
        require(legal.shape[1] == sum(sizes), f"action_mask needs one entry for {widths}")
        return legal if self.factored else legal[:, self.columns].all(axis=2)

    def stuck(self, legal: np.ndarray) -> Any:
        """The rows [B] of a mask that allow no action."""
        starts = self.offsets if self.factored else [0]
        return ~np.logical_or.reduceat(legal, starts, axis=1).all(axis=1)

    def encode(self, raw: Any, mask: Any, batch: tuple[int, ...]) -> Obs:
        """Copy raw observations into tensors. batch is (N,), or () for a single observation."""
        rows = math.prod(batch)
        vectors, images = [], []
        legal = np.ones((rows, self.action_size), bool)
        if mask is not None:
            legal &= self.legal(mask, rows)
        for leaf in self.leaves:
            try:
                value = np.asarray(reduce(getitem, leaf.path, raw))
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"found no {leaf}: give an observation, without info") from error
            if value.shape != batch + leaf.shape and not reshapes(value.shape, batch + leaf.shape):
                raise InputError(f"an observation has the shape {value.shape}, not that of {leaf}")
            if leaf.kind == "real":
                vectors.append(value.reshape(rows, -1))
            elif leaf.kind == "choice":
                vectors.append(one_hot(value.reshape(rows, -1), leaf))
            elif leaf.kind in PICTURES:
                value = cast(value, np.int8 if leaf.kind == "board" else np.uint8, f"the {leaf}")
                images.append(channels_first(value.reshape(rows, *leaf.shape)))
            else:
                legal &= self.legal(value, rows)
        vector = np.concatenate(vectors or [np.empty((rows, 0))], 1, dtype=np.float32)
        if np.abs(vector).max(initial=0) > 1e6:
            notice("float32 keeps 7 digits of an observation: subtract any large offset in the env")
        image = np.concatenate(images or [np.empty((rows, 0, 0, 0), np.uint8)], 1)
        return Obs(torch.from_numpy(vector), torch.from_numpy(image), torch.from_numpy(legal))

    def decode(self, action: np.ndarray) -> np.ndarray:
        """The agent's actions, [B] or [B, A], as the env takes them."""
        if self.continuous:
            action = action if self.dtype.kind == "f" else action.round()
            action = action.clip(self.low, self.high)
        elif self.factored:
            action = action + self.action.starts
        else:
            return self.choices[action]
        return action.reshape(len(action), *self.action.shape).astype(self.dtype)


# --- Envs -----------------------------------------------------------------------------------------


def seed_everything(seed: int) -> None:
    """Seed torch, and the global generators that many envs draw from."""
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def borrowed_randomness() -> Iterator[None]:
    """Put the global generators back afterwards, so that what runs inside changes no training."""
    device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
    with ExitStack() as restore:
        restore.callback(set_rng_state, rng_state(device), device)
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(random.setstate, random.getstate())
        yield


def conform(value: Any, space: gym.Space, name: str = "the observation") -> Any:
    """The value in its space's shape and type, if that loses nothing."""
    if space.shape is None:
        if isinstance(space, gym.spaces.Tuple):
            return tuple(conform(value[i], x, f"{name}[{i}]") for i, x in enumerate(space))
        if isinstance(space, gym.spaces.Dict):
            lacking = [key for key in space if not isinstance(value, Mapping) or key not in value]
            require(not lacking, f"{name} lacks the keys {lacking} of its space")
            return {key: conform(value[key], x, f"{name}[{key!r}]") for key, x in space.items()}
        return value
    given = np.asarray(value)
    if given.shape == space.shape and given.dtype == space.dtype:
        return given
    fits = reshapes(given.shape, space.shape)
    require(fits, f"{name} has the shape {given.shape}, and its space has {space.shape}")
    return cast(given, space.dtype, name).reshape(space.shape)


class Adapter(gym.Wrapper):
    """Fits an env's answers to its spaces, keeps only the mask in info, and resets after an end."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space, self.ended = env.observation_space, False
        self.ask = env.has_wrapper_attr("action_masks") and env.get_wrapper_attr("action_masks")
        self.sizes = Spaces.of(gym.spaces.Discrete(1), env.action_space).action.sizes

    def reset(self, **options: Any) -> Any:
        obs, info = self.env.reset(**options)
        self.ended = False
        return conform(obs, self.observation_space), self.mask_in(info, terminated=False)

    def step(self, action: Any) -> Any:
        if self.ended:  # gymnasium's async worker autoresets rightly only with shared memory
            obs, info = self.reset()
            return obs, 0.0, False, False, info
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.ended = terminated or truncated
        obs = conform(obs, self.observation_space)
        if not isinstance(reward, float | int):
            reward = conform(reward, NUMBER, "the reward").item()
        return obs, float(reward), bool(terminated), bool(truncated), self.mask_in(info, terminated)

    def mask_in(self, info: dict[str, Any], terminated: bool) -> dict[str, Any]:
        mask = info.get("action_mask")
        if mask is None and callable(self.ask) and self.sizes and not terminated:
            mask = self.ask()
            mask = np.concatenate(mask, None) if np.ndim(mask[0]) else np.asarray(mask)
            if len(mask) == sum(self.sizes):  # from the method, it is side by side
                mask = tuple(np.split(mask, np.cumsum(self.sizes)[:-1]))
            elif len(mask) != math.prod(self.sizes):  # as under a wrapper that changes the actions
                notice(f"action_masks() is not used: {len(mask)} entries do not fit the actions")
                return {}
        return {} if mask is None else {"action_mask": mask}


class InTurn(gym.vector.SyncVectorEnv):
    """Steps Adapters in turn. SyncVectorEnv's own step costs more than that of a small env."""

    def step(self, actions: Any) -> Any:
        answers = [env.step(actions[i]) for i, env in enumerate(self.envs)]
        obs, rewards, terminated, truncated, infos = zip(*answers, strict=True)
        info = {"action_mask": [x.get("action_mask") for x in infos]} if any(infos) else {}
        return stack(obs), np.array(rewards), np.array(terminated), np.array(truncated), info


def stack(rows: Sequence[Any]) -> Any:
    """Observations as one batch, with their Dict and Tuple nesting."""
    if isinstance(rows[0], dict):
        return {key: stack([row[key] for row in rows]) for key in rows[0]}
    return tuple(map(stack, zip(*rows, strict=True))) if type(rows[0]) is tuple else np.array(rows)


def make_env(args: Args, env_fn: EnvFn | None) -> gym.Env:
    """One env, always with a time limit."""
    options: Any = args.env_kwargs | ({"render_mode": "human"} if args.render else {})
    env = layer = env_fn() if env_fn else gym.make(args.env_id, **copy.deepcopy(options))
    way = "use gym.register(ID, vector_entry_point=..., max_episode_steps=...) and --env-id"
    require(not isinstance(env, gym.vector.VectorEnv), f"env_fn must make a single env: {way}")
    while isinstance(layer, gym.Wrapper) and not isinstance(layer, gym.wrappers.TimeLimit):
        layer = layer.env
    if not isinstance(layer, gym.wrappers.TimeLimit):
        env = layer = gym.wrappers.TimeLimit(env, STEP_CAP)
        if not args.max_episode_steps:
            cap = f"a cap of {STEP_CAP:,} steps is used; --max-episode-steps sets another"
            notice(f"the env declares no time limit, so {cap}")
    if args.max_episode_steps:
        layer.set_wrapper_attr("_max_episode_steps", args.max_episode_steps)
    return env


def for_evaluation(args: Args) -> Args:
    """Apply --eval-env-kwargs, and turn off Atari's aids, which would change the returns."""
    aids = ("reward_clipping", "episodic_life", "life_loss_info")
    off = {name: False for name in aids if args.env_kwargs.get(name) is True}
    return replace(args, env_kwargs=args.env_kwargs | off | getattr(args, "eval_env_kwargs", {}))


def make_worker_env(args: Args, env_fn: EnvFn | None, parent_pid: int, seed: int) -> gym.Env:
    if os.getpid() != parent_pid:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # it must live until its parent has saved
        torch.set_num_threads(1)  # after a fork, torch would wait for its parent's threads
        seed_everything(seed)  # forked workers would all draw the same numbers
        # Spawn copies the class. Unless pickle can find the copy, the parent waits for ever.
        vars(sys.modules[__name__])["InputError"] = InputError
    return Adapter(make_env(args, env_fn))


def make_native_envs(args: Args, count: int) -> gym.vector.VectorEnv | None:
    """The env's own vector form, if it ends its episodes, resets a step later and gives numpy."""
    module, _, name = args.env_id.rpartition(":")
    if module:
        named = all(word.isidentifier() for word in module.split("."))
        require(named, f"--env-id takes module:Env-v0, and {module} is no module's name")
        importlib.import_module(module)
    spec, limit = gym.registry.get(name), args.max_episode_steps
    if not spec or not spec.vector_entry_point or args.vector_mode != "auto":
        return None
    maker = str(spec.vector_entry_point)
    if maker.startswith("gymnasium.") and args.num_envs <= 4:
        return None  # these equal their single forms, and are faster only for more envs
    if maker.startswith("ale_py"):
        require(not args.render, "--render: Atari's preprocessing vector env cannot be shown")
        # Clipping would also change the reported returns.
        options: dict[str, Any] = {"reward_clipping": False, "num_threads": args.threads}
        if limit:
            options["max_num_frames_per_episode"] = limit * args.env_kwargs.get("frameskip", 4)
    elif spec.max_episode_steps and not args.render:
        options = {"max_episode_steps": limit or spec.max_episode_steps}
    else:
        return None
    envs = gym.make_vec(name, count, **options | copy.deepcopy(args.env_kwargs))
    mode = envs.metadata.get("autoreset_mode", None if spec.entry_point else "NextStep")
    raw = envs.reset()[0]
    parts = [reduce(getitem, leaf.path, raw) for leaf in leaves(envs.single_observation_space)]
    if getattr(mode, "value", mode) == "NextStep" and all(isinstance(x, np.ndarray) for x in parts):
        if hasattr(envs.unwrapped, "action_masks"):
            notice("a vector env's action_masks() is not called: give its masks in info")
        return envs
    envs.close()
    require(spec.entry_point, f"{name} must autoreset in the next step and give numpy arrays")
    return None


def make_envs(args: Args, env_fn: EnvFn | None, count: int) -> gym.vector.VectorEnv:
    require(env_fn or args.env_id, "the saved run names no env: give --env-id, or env_fn in Python")
    require(not (env_fn and vars(args).get("eval_env_kwargs")), "--eval-env-kwargs needs --env-id")
    if ":" in args.env_id and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    args = for_evaluation(args) if args.evaluate else args
    try:
        if not env_fn and (native := make_native_envs(args, count)) is not None:
            return native
        if args.vector_mode == "async":  # with no shared memory, which text fields rule out
            seeds = np.random.randint(2**31, size=count).tolist()
            makers = [partial(make_worker_env, args, env_fn, os.getpid(), seed) for seed in seeds]
            return gym.vector.AsyncVectorEnv(makers, shared_memory=False, autoreset_mode="Disabled")
        envs = InTurn([lambda: Adapter(make_env(args, env_fn))] * count, copy=False)
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        if env_fn or isinstance(error, InputError):
            raise
        if isinstance(error, gym.error.Error | ModuleNotFoundError):
            raise InputError(f"--env-id {args.env_id}: {cause}") from error
        bad_keyword = "__init__() " in cause  # only its text tells this TypeError from others
        if bad_keyword or (args.env_kwargs and ":" not in args.env_id):  # or a library's own env
            blamed = "--render" if "'render_mode'" in cause and args.render else "--env-kwargs"
            raise InputError(f"{blamed}: {args.env_id} refuses its arguments: {cause}") from error
        raise  # a fault in the user's env keeps its traceback
    distinct = len({id(env.unwrapped) for env in envs.envs}) == count
    require(distinct, "env_fn must make a new env on each call")
    return envs


class Step(NamedTuple):
    """What one step of N envs gave. The arrays are [N]."""

    obs: Obs  # where an episode ended, its true last observation
    reward: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray  # terminated or truncated
    real: np.ndarray  # false for the step after an end, which only resets the env


class Envs:
    """Parallel envs that take and give tensors, check them, and count steps and episodes."""

    def __init__(self, args: Args, env_fn: EnvFn | None, count: int, cleanup: ExitStack) -> None:
        each = 10**7 if args.vector_mode == "async" else 3 * 10**4  # bytes, roughly
        if args.vector_mode == "async" and torch.multiprocessing.get_start_method() == "spawn":
            each = 25 * 10**7  # a worker imports torch anew, and so do those of the evaluation
        check_memory(count * each, "lower --num-envs")
        self.vector = make_envs(args, env_fn, count)
        self.workers = getattr(self.vector, "processes", [])
        self.waiting = False  # true from a call into the envs until their answer
        cleanup.callback(self.close)
        observation, action = self.vector.single_observation_space, self.vector.single_action_space
        self.spaces = Spaces.of(observation, action)
        if self.spaces.image_shape[1:] == (210, 160):
            notice("raw 210x160 frames: ale_py:ALE/GAME-v5 with --vector-mode auto preprocesses")
        self.count, self.device = count, torch.device("cpu")
        self.steps = self.episodes = 0
        self.finished: list[tuple[float, int]] = []  # return and length, until someone takes them

    def reset(self, seed: Sequence[int] = (), once: bool = False) -> None:
        """Start new episodes. With once, an env's steps are not real after its first episode."""
        # Env i is seeded with first + i, so neighbouring seeds are hashed far apart.
        first = int(np.random.SeedSequence(seed).generate_state(1)[0]) // 4 if seed else None
        raw, info = self.call(self.vector.reset, seed=first)
        self.once, self.playing = once, np.ones(self.count, bool)
        self.returns, self.lengths = [0.0] * self.count, [0] * self.count
        _, self.no_image, mask = self.spaces.encode(raw, None, (self.count,)).to(self.device)
        self.no_mask = mask[:, :1].expand_as(mask)
        self.obs = self.observe(raw, info, ended=~self.playing)

    def step(self, action: Tensor) -> Step:
        sent = self.spaces.decode(action.cpu().numpy())
        raw, reward, terminated, truncated, info = self.call(self.vector.step, sent)
        real, ended = self.playing, np.logical_or(terminated, truncated)
        self.tally(reward.tolist(), ended.tolist(), real.tolist())
        self.obs = self.observe(raw, info, ended)
        self.playing = real & ~ended if self.once else ~ended
        return Step(self.obs, reward.copy(), terminated.copy(), ended, real)

    def tally(self, rewards: list[float], ended: list[bool], real: list[bool]) -> None:
        """Count steps and episodes. For a few dozen envs, a loop is faster than numpy."""
        self.steps += sum(real)
        for i, reward in enumerate(rewards):
            if not math.isfinite(reward):
                raise RunError(f"the env gave a NaN or infinite reward at step {self.steps}")
            self.returns[i] = self.returns[i] + reward if real[i] else 0.0
            self.lengths[i] = self.lengths[i] + 1 if real[i] else 0
            if real[i] and ended[i]:
                self.finished.append((self.returns[i], self.lengths[i]))
                self.episodes += 1

    def observe(self, raw: Any, info: dict[str, Any], ended: np.ndarray) -> Obs:
        if self.spaces.plain and "action_mask" not in info:  # a short path for the usual case
            vector = np.array(raw, np.float32, order="C").reshape(self.count, -1)
            obs = Obs(torch.from_numpy(vector), self.no_image, self.no_mask)
        else:
            obs = self.spaces.encode(raw, None, (self.count,))
            vector, legal = obs.vector.numpy(), obs.mask.numpy()
            for i, mask in enumerate(info.get("action_mask", ())):
                if mask is not None and ("_action_mask" not in info or info["_action_mask"][i]):
                    legal[i] &= self.spaces.legal(mask)[0]
            stuck = self.spaces.stuck(legal)
            if stuck[~ended].any():
                raise RunError(f"action_mask allows no action in a live state at step {self.steps}")
            legal[stuck] = True
        if np.count_nonzero(np.isfinite(vector)) < vector.size:  # faster than all()
            raise RunError(f"the env gave a NaN or infinite observation at step {self.steps}")
        return obs.to(self.device)

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.waiting = True
        try:
            answer = method(*args, **kwargs)
        except (EOFError, ConnectionError) as error:
            if None in getattr(self.vector, "parent_pipes", [None]):
                raise  # the env's own error: gymnasium drops the pipe of a worker that raised
            raise RunError(f"an env's worker process died at step {self.steps}") from error
        self.waiting = False
        return answer

    def close(self) -> None:
        if self.workers and (self.waiting or not all(w.is_alive() for w in self.workers)):
            for worker in self.workers:  # gymnasium would wait for their answers for ever
                worker.kill()
                worker.join()
            self.vector.closed = True
        self.vector.close()


def fit_spaces(envs: Envs, args: Args, saved: dict[str, Any]) -> Spaces:
    """The envs' spaces, laid out as a saved network and replay need them."""
    flags = plain_flags(args)
    if args.resume and any(saved["args"][x] != flags[x] for x in ("env_id", "env_kwargs")):
        notice("the replay is from the old env: --init-from would start with an empty one")
    return envs.spaces.like(saved["spaces"]) if saved else envs.spaces


def set_up_torch(args: Args, spaces: Spaces, cleanup: ExitStack) -> torch.device:
    """Choose threads and device. Only frames gain from more than one thread, or from a GPU."""
    cleanup.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(args.threads or (torch.get_num_threads() if spaces.has_frames else 1))
    wanted = args.device == "cuda" or (args.device == "auto" and spaces.has_frames)
    cleanup.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
    cudnn.deterministic = True  # so that a seed repeats on a GPU too
    found = wanted and torch.cuda.is_available()
    require(found or args.device != "cuda", "--device cuda: torch finds no GPU; use --device cpu")
    return torch.device("cuda" if found else "cpu")


def check_memory(size: int, mend: str) -> None:
    """Refuse to hold size bytes if they would all but fill main memory."""
    memory = math.inf
    with suppress(AttributeError):  # Windows has no sysconf
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # a container may be allowed less
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    with suppress(OSError, ValueError):  # and so may a process, by ulimit -v
        limit = Path("/proc/self/limits").read_text().partition("address space")[2].split()[0]
        used = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        memory = min(memory, int(limit) - used)
    require(size < 0.9 * memory, f"{size / 1e9:,.1f} GB do not fit in {memory / 1e9:,.1f}: {mend}")


def check_sizes(args: Args, spaces: Spaces) -> None:
    """Refuse a network or a rollout that cannot fit, by the least that it would take."""
    widths = (spaces.vector_size, *args.hidden_sizes, spaces.action_size)
    check_memory(20 * sum(a * b for a, b in pairwise(widths)), "lower --hidden-sizes")
    padded = len(spaces.action.sizes) * max(spaces.action.sizes) if spaces.factored else 0
    row = 8 * max(widths) + 20 * padded + 2 * math.prod(spaces.image_shape)
    rows = args.num_envs * getattr(args, "num_steps", 1)
    check_memory(rows * row, "lower --num-envs or --num-steps")


def storage_device(size: int, device: torch.device) -> torch.device:
    """Where a replay of size bytes goes: on the GPU if it fits well, else in main memory."""
    check_memory(size, "lower --buffer-size to shrink the replay")  # a checkpoint copies it there
    fits = device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 2
    return device if fits else torch.device("cpu")


def split(rows: Any, size: int) -> Iterable[Any]:
    """A tensor or an Obs in parts of size rows."""
    return map(Obs, *(x.split(size) for x in rows)) if isinstance(rows, Obs) else rows.split(size)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """An array as a tensor on the device, with no wait for a GPU."""
    return torch.from_numpy(array).to(device, non_blocking=True)


# --- Files ----------------------------------------------------------------------------------------


def save(path: Path, content: dict[str, Any]) -> None:
    """Write beside the target, then rename, so that a failure leaves the old file whole."""
    draft = path.with_name(path.name + ".tmp")
    try:
        with draft.open("wb") as file:
            if path.suffix == ".json":
                file.write(json.dumps(content, indent=2, skipkeys=True).encode() + b"\n")
            else:
                torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except (OSError, RuntimeError) as error:
        draft.unlink(missing_ok=True)
        cause = error.__context__ or error  # torch hides a full disk behind an error of its own
        raise RunError(f"cannot write {path}, so the earlier files stay: {cause}") from error


def load(path: Path, any_algorithm: bool = False) -> dict[str, Any]:
    """Read a policy or checkpoint without running any code from it."""
    path = Path(os.path.expanduser(path))
    path = path / "policy.pt" if path.is_dir() else path
    require(path.is_file(), f"{path} is not a file: give the path of a policy.pt or checkpoint.pt")
    require(path.stat().st_size, f"{path} is empty")
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()  # torch.load checks no checksum
        large = path.name == "checkpoint.pt"  # map no other file: Windows could not replace it
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        counts: Any = [(int, name) for name in foreign if name.endswith("._Auto")]
        with torch.serialization.safe_globals(counts):  # version 0.3.0 saved one in a replay
            saved: Any = None if damaged else torch.load(path, "cpu", weights_only=True, mmap=large)
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except Exception:  # a bad file can raise almost any type
        with path.open("rb") as file:
            require(file.read(2) != b"PK" or zipfile.is_zipfile(path), f"{path} is cut short")
        saved = damaged = None
    require(not damaged, f"{path} is damaged: the checksum of {damaged} is wrong")
    if not isinstance(saved, dict) or not isinstance(saved.get("format_version"), int):
        raise InputError(f"{path} is not a policy or checkpoint of these scripts")
    version, algorithm = saved["format_version"], saved.get("algorithm")
    require(version <= FORMAT_VERSION, f"{path} has the newer format_version {version}: update")
    require(saved.keys() >= {"args", "spaces", "weights"}, f"{path} is not a policy: no weights")
    require(any_algorithm or algorithm == ALGORITHM, f"{path} is from {algorithm}: use that script")
    before_these_flags = {"scale_rewards": False, "critic_boost": 1.0, "own_streams": False}
    return saved | {"args": before_these_flags | saved["args"]}


def load_source(args: Args) -> dict[str, Any]:
    """The file that --resume, --evaluate or --init-from names, if any."""
    if args.resume:
        path = Path(args.resume) / "checkpoint.pt"
        require(os.path.isfile(path), f"--resume takes a run folder, and {path} does not exist")
        saved = load(path)
        require("parts" in saved, f"{path} is a policy, not a checkpoint: use --init-from")
        return saved
    source = args.evaluate or args.init_from
    return load(Path(source), any_algorithm=bool(args.init_from)) if source else {}


def policy_file(agent: Agent, args: Args, spaces: Spaces) -> dict[str, Any]:
    weights = {name: value.to("cpu", copy=True) for name, value in agent.state_dict().items()}
    return _ORIGIN | {"args": plain_flags(args), "spaces": spaces.description, "weights": weights}


def all_finite(policy: dict[str, Any]) -> bool:
    return all(x.isfinite().all() for x in policy["weights"].values() if isinstance(x, Tensor))


def other_env(saved: dict[str, Any], flags: dict[str, Any]) -> bool:
    """Whether these flags make an env whose returns do not compare with the saved run's."""
    names = ("env_id", "env_kwargs", "eval_env_kwargs", "max_episode_steps")
    return any(saved["args"].get(name, {}) != flags.get(name, {}) for name in names)


def load_weights(agent: Agent, args: Args, spaces: Spaces, saved: dict[str, Any]) -> None:
    """Put saved weights into an agent that was built for the same spaces and network."""
    source = args.resume or args.evaluate or args.init_from
    theirs, flags = Spaces(saved["spaces"]), plain_flags(args)
    require(str(theirs) == str(spaces), f"{source} is for other spaces, {theirs}; here: {spaces}")
    for name in NETWORK:
        old = saved["args"].get(name, flags[name])
        require(old == flags[name], f"{flag(name)} would change the network: {source} has {old}")
    sides = [{(k, x.shape) for k, x in y.items()} for y in (saved["weights"], agent.state_dict())]
    differ = sorted({name for name, _ in sides[0] ^ sides[1]} - {"unit", "has_unit"})
    if not all(any(name.startswith("critic.") for name, _ in side) for side in sides):
        differ = [name for name in differ if not name.startswith("critic.")]  # one side has none
    cnn = f" --cnn {saved['args']['cnn']}" if "cnn" in saved["args"] else ""
    cause = f"from {saved['algorithm']}{cnn}; {len(differ)} weights differ: {', '.join(differ[:6])}"
    require(not differ, f"{source} holds a network that this script cannot build, {cause}")
    then, now = (side.description["action_bounds"] for side in (theirs, spaces))
    if then != now:
        notice(f"{source} still aims at the action bounds {then}, not {now}: train a new policy")
    if dropped := [key for key in saved["args"]["env_kwargs"] if key not in args.env_kwargs]:
        notice(f"--env-kwargs drops {dropped}, which {source} had: repeat them to keep them")
    agent.load_state_dict(saved["weights"], strict=False)
    for moments in (agent.encoder.moments, agent.encoder.pixels):
        if moments is not None and tunes_a_box_clone(args, saved):
            moments.count.clamp_(min=1e6)  # as if from many rows, so it changes slowly


def add_unit(agent: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Weights from version 0.1.0 have no unit, as they work in the env's own."""
    weights.setdefault(f"{prefix}unit", torch.ones(()))
    weights.setdefault(f"{prefix}has_unit", torch.tensor(True))


def replay_columns(replay: Replay) -> dict[str, Tensor]:
    arrays = ("action", "reward", "terminated", "real", "strayed")
    return replay.obs._asdict() | {name: torch.from_numpy(getattr(replay, name)) for name in arrays}


def dump_replay(replay: Replay) -> dict[str, Any]:
    rng = replay.rng.bit_generator.state
    state = {"written": replay.written, "stride": int(replay.stride), "rng": rng}
    for name, column in replay_columns(replay).items():
        # Through numpy, because torch.save would write the whole storage behind a slice.
        state[name] = torch.from_numpy(column[: replay.written].cpu().numpy())
    return state


def refill_replay(replay: Replay, state: dict[str, Any]) -> None:
    """Deal the saved slots out again, as the ring may now have another size or number of envs."""
    by_age = np.roll(np.arange(len(state["real"])), -state["written"])
    by_env = by_age.reshape(-1, state["stride"]).T.ravel()  # each env's history, end to end
    dealt = by_env[len(by_env) % replay.stride :].reshape(replay.stride, -1)
    slots = torch.from_numpy(dealt.T.ravel()[-replay.size :])
    state = {"strayed": torch.ones_like(state["real"])} | state  # an older file does not say
    for name, column in replay_columns(replay).items():
        for part, source in zip(column.split(1024), slots.split(1024), strict=False):
            part[: len(source)] = state[name][source]  # in parts, to need no second replay
    replay.written = len(slots)
    replay.real[len(slots) - replay.stride : len(slots)] = False  # these have no successors
    replay.rng.bit_generator.state = state["rng"]


def rng_state(device: torch.device) -> dict[str, Tensor]:
    cuda = {"cuda": torch.cuda.get_rng_state()} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state()} | cuda


def set_rng_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"])


class Folder:
    """A run's folder and its log, held by one run at a time."""

    def __init__(self, args: Args, step: int, cleanup: ExitStack) -> None:
        env = re.sub(r"[^\w.-]+", "-", args.env_id or "custom")
        name = f"runs/{env}__{ALGORITHM}__{args.seed}__{datetime.now():%Y%m%d-%H%M%S-%f}"
        self.path, self.env_id = Path(args.resume or args.run_dir or name), args.env_id
        moved = args.run_dir and Path(args.run_dir).resolve() != self.path.resolve()
        require(not moved, "--resume goes on in its own folder: drop --run-dir, or copy the folder")
        found = not args.tensorboard or importlib.util.find_spec("tensorboard")
        require(found, "--tensorboard needs a package: pip install tensorboard")
        try:
            self.claim(bool(args.resume), cleanup)
        except OSError as error:
            raise InputError(f"--run-dir {self.path} cannot be written: {error}") from error
        self.last_step = self.cut_log(step)
        best = self.path / "best.pt"
        with suppress(InputError):  # on a resume, a file of the user's own stays
            if best.exists() and (not args.resume or other_env(load(best), plain_flags(args))):
                aside = best.rename(best.with_stem(f"best-{time.time_ns()}"))
                notice(f"{best} is from another run or env, so it is now {aside}")
        self.board = None
        if args.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(self.path, purge_step=step + 1)
            cleanup.callback(self.board.close)

    def claim(self, resume: bool, cleanup: ExitStack) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        files = [self.path / name for name in RUN_FILES]
        taken = not resume and any(file.exists() and file.stat().st_size for file in files)
        require(not taken, f"--run-dir {self.path} is taken: name another, or use --resume")
        self.log = cleanup.enter_context((self.path / "metrics.jsonl").open("a+b", buffering=0))
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self.log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                cleanup.callback(fcntl.flock, self.log, fcntl.LOCK_UN)  # a fork may share the file
            except BlockingIOError:
                raise InputError(f"{self.path} is in use by a run that is still going") from None
            except OSError:
                pass  # some network file systems have no locks

    def cut_log(self, step: int) -> int:
        """Drop a torn row and the rows after step, which will be run again. Give the last step."""
        size, last = 0, -1
        for line in Path(self.log.name).read_bytes().splitlines(keepends=True):
            match = re.match(rb'\{"step": (\d+),.*\}\r?\n', line)
            if not match or int(match[1]) > step:
                break
            size, last = size + len(line), int(match[1])
        self.log.truncate(size)
        return last

    def write(self, row: dict[str, Any]) -> None:
        try:
            self.log.write(json.dumps(row).encode() + b"\n")
        except OSError as error:
            raise RunError(f"cannot write {self.log.name}: {error}") from error
        self.last_step = row["step"]
        for name, value in row.items():
            if self.board and name != "step" and value is not None:
                self.board.add_scalar(name, value, row["step"])

    def save(self, policy: dict[str, Any], state: dict[str, Any]) -> None:
        parts = [{"weights": x} for name, x in state.get("parts", {}).items() if name != "replay"]
        if not all(map(all_finite, [policy, *parts])):
            raise RunError(f"the weights are NaN or infinite at step {state['steps']}")
        save(self.path / "checkpoint.pt", policy | state)
        if self.result().get("steps") != state["steps"]:
            (self.path / "result.json").unlink(missing_ok=True)  # it spoke of an earlier policy
        save(self.path / "policy.pt", policy)
        versions = {module.__name__: module.__version__ for module in (torch, np, gym, tyro)}
        save(self.path / "args.json", policy["args"] | _ORIGIN | {"versions": versions})

    def keep_best(self, policy: dict[str, Any], returns: list[float], steps: int) -> None:
        """Save the policy as best.pt, unless that holds a better one."""
        path, score = self.path / "best.pt", sum(returns) / len(returns)
        old = load(path) if path.exists() else policy | {"eval_return": -math.inf}
        if "eval_return" not in old:
            notice(f"{path} was not written by this run, so it is left as it is")
        elif score >= old["eval_return"] and all_finite(policy):
            save(path, policy | {"eval_return": score, "steps": steps})

    def result(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return json.loads((self.path / "result.json").read_text())
        return {}

    def conclude(self, steps: int, seconds: float, returns: list[float]) -> Result:
        returns = returns or self.result().get("eval_returns", [])  # if nothing was trained since
        summary = {"steps": steps, "train_seconds": seconds, "eval_returns": returns}
        save(self.path / "result.json", summary | {"eval_return_mean": mean_or_none(returns)})
        policy = self.path / "policy.pt"
        report(returns)
        best = ", with the best policy in best.pt" if (self.path / "best.pt").exists() else ""
        say(f"run folder: {self.path}{best}")
        if self.env_id:
            say(f"to play it (--render shows it): {command('--evaluate', policy)}")
        else:
            say(f"to use it: policy = load_policy({str(policy)!r})")
        return Result(load_policy(policy), returns, steps, self.path)


# --- Playing a policy -----------------------------------------------------------------------------


@dataclass
class Policy:
    """A trained agent that takes one raw observation and gives one action for env.step."""

    agent: Agent
    spaces: Spaces

    def __call__(self, obs: Any, mask: Any = None, deterministic: bool = True) -> Any:
        encoded = self.spaces.encode(obs, mask, ())
        require(not self.spaces.stuck(encoded.mask.numpy())[0], "the mask allows no action")
        require(encoded.vector.isfinite().all(), "the observation is NaN or infinite")
        action = self.spaces.decode(self.agent.act(encoded, explore=not deterministic).numpy())
        return action[0, ...] if self.spaces.continuous or action.ndim > 1 else int(action[0])


@dataclass
class Result:
    policy: Policy
    eval_returns: list[float]
    steps: int
    run_dir: Path


def load_policy(path: str | Path) -> Policy:
    """Load a policy.pt onto the CPU. It needs no env and no other file."""
    saved = load(Path(path))
    spaces = Spaces(saved["spaces"])
    known = saved["args"].keys() & vars(Args()).keys() - {"resume", "init_from", "evaluate"}
    args = Args(evaluate=str(path), **{name: saved["args"][name] for name in known})
    with borrowed_randomness():
        agent = Agent(args, spaces)
    load_weights(agent, args, spaces, saved)
    return Policy(agent.requires_grad_(False).eval(), spaces)


def evaluate(
    act: Callable[[Obs], Tensor], envs: Envs, episodes: int, seed: Sequence[int], last: bool = False
) -> list[float]:
    """Returns under act. Each env plays one episode a round, so short episodes weigh no more."""
    envs.finished = []
    with borrowed_randomness():
        seed_everything(int(np.random.SeedSequence(seed).generate_state(1)[0]))
        for played in range(0, episodes, envs.count):
            envs.reset([*seed, played], once=True)
            envs.playing[episodes - played :] = False
            while envs.playing.any():
                envs.step(act(envs.obs))
    returns = [episode_return for episode_return, _ in envs.finished]
    copies = envs.count > 1 and (envs.workers or isinstance(envs.vector, InTurn))
    if last and copies and len(set(returns)) == 1:  # do the same seeds now tie on another return?
        again = set(evaluate(act, envs, envs.count, seed))
        if len(again) == 1 and again != set(returns):
            notice("the episodes were all alike and count as one: --num-envs 1 plays them in turn")
    return returns


def play(args: Args, env_fn: EnvFn | None = None) -> list[float]:
    """Evaluate the policy that args.evaluate names. Nothing is trained or written."""
    require(args.evaluate, "play needs Args(evaluate=POLICY)")
    if args.run_dir:
        notice("--evaluate writes nothing, so --run-dir is not used")
    args = with_saved_flags(args)
    episodes = args.eval_episodes or Args.eval_episodes
    seed_everything(args.seed)
    with ExitStack() as cleanup:
        envs = Envs(args, env_fn, 1 if args.render else min(episodes, args.num_envs), cleanup)
        saved = load_source(args)
        envs.spaces = fit_spaces(envs, args, saved)
        envs.device = set_up_torch(args, envs.spaces, cleanup)
        agent = Agent(args, envs.spaces).to(envs.device).eval()
        load_weights(agent, args, envs.spaces, saved)
        act = partial(agent.act, explore=args.sample)
        returns = evaluate(act, envs, episodes, (1, args.seed, 0), last=True)
    report(returns)
    return returns


def mean_or_none(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


def digits(value: Any, places: int = 2) -> str:
    """A number to so many places, or a small one to three digits."""
    return f"{value:.3g}" if 0 < abs(value) < 1 else f"{value:.{places}f}"


def announce(args: Args, spaces: Spaces, device: torch.device) -> None:
    layers = ["convolutions"] if spaces.image_shape[0] else []
    layers += map(str, (*args.hidden_sizes, spaces.action_size))
    say(f"inputs: {spaces.inputs} | network: {' > '.join(layers)} | device: {device}")


def report(returns: list[float]) -> None:
    if returns:
        spread = f"{digits(np.mean(returns))} +/- {digits(np.std(returns - np.min(returns)))}"
        say(f"evaluation: return {spread} over {len(returns)} episodes")


def command(*words: object) -> str:
    """The shell command that runs this script with these words."""
    file = str(_FILE).removeprefix(os.getcwd() + os.sep) if _FILE.name else f"{ALGORITHM}.py"
    script = ["-m", __spec__.name] if __package__ and __spec__ else [file]
    quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return quote(["python", *script, *map(str, words)])


# --- The run --------------------------------------------------------------------------------------


class Interrupts:
    """Holds back a Ctrl-C, SIGTERM or SIGHUP until the run is at a point where it can be saved."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.received = 0
        for number in STOP_SIGNALS:
            previous = signal.getsignal(number)
            if number.name != "SIGHUP" or previous != signal.SIG_IGN:  # as under nohup
                with suppress(ValueError):  # only the main thread may handle signals
                    signal.signal(number, self.receive)
                    cleanup.callback(signal.signal, number, previous or signal.SIG_DFL)

    def receive(self, number: int, frame: object) -> None:
        if self.received == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.received = number

    def stop(self, folder: Path) -> NoReturn:
        say(f"\nstopped and saved; to go on: {command('--resume', folder)}")
        by_key = self.received == signal.SIGINT
        raise KeyboardInterrupt if by_key else SystemExit(128 + self.received)


class Progress:
    """One live line on a terminal; elsewhere, a plain line every ten seconds."""

    def __init__(self) -> None:
        self.live, self.shown_at = sys.stdout and sys.stdout.isatty(), time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self.shown_at > (0.2 if self.live else 10)

    def show(self, text: str, last: bool = False) -> None:
        self.shown_at = time.monotonic()
        line = f"\r{text}\x1b[K" if self.live else text
        say(line, end="" if self.live and not last else "\n")


def crossings(before: int, after: int, period: int) -> int:
    """How many multiples of period a count passed. Parallel envs jump over exact multiples."""
    return after // period - before // period


class Run:
    """All around the training loop. prepare adds its agent; begin, its folder and clocks."""

    def __init__(
        self, args: Args, env_fn: EnvFn | None, on_log: OnLog | None, cleanup: ExitStack
    ) -> None:
        require(not args.evaluate, "train does not evaluate a saved policy: call play")
        args = with_saved_flags(args)
        self.args = args = replace(args, env_id="") if env_fn else args
        for_target = 0 if args.target_return is None else max(1, args.total_timesteps // 20)
        self.eval_every = args.eval_every or for_target
        if self.eval_every and not args.eval_episodes:
            require(args.resume, "evaluations need --eval-episodes above 0")
            self.eval_every = 0
        self.log_every = min(max(1, args.total_timesteps // 100), 10_000)
        self.env_fn, self.on_log, self.cleanup = env_fn, on_log, cleanup
        seed_everything(args.seed)
        self.envs = Envs(args, env_fn, args.num_envs, cleanup)
        self.saved = load_source(args)
        self.envs.spaces = fit_spaces(self.envs, args, self.saved)
        check_sizes(args, self.envs.spaces)
        if self.envs.spaces.has_frames and args.learning_rate is Args.learning_rate:  # not given
            rate = min(args.learning_rate, 1e-3)  # longer steps kill convolutions' units
            self.args = replace(args, learning_rate=rate)
        self.device = self.envs.device = set_up_torch(args, self.envs.spaces, cleanup)
        early = args.eval_env_kwargs or args.vector_mode == "async"  # a later fork pins memory
        self.eval_envs = self.open_eval_envs() if early and args.eval_episodes else None
        self.losses: dict[str, float] = {}
        self.recent_return: float | None = None
        self.solved = self.sound = False  # sound: the state is worth saving after an error

    def prepare(self, agent: Agent) -> Agent:
        """Move the agent to the device, with the weights of --resume or --init-from."""
        self.agent = agent.to(self.device)
        if self.saved:
            load_weights(agent, self.args, self.envs.spaces, self.saved)
        return agent

    def begin(self, **parts: Any) -> None:
        """Name what else a checkpoint holds, restore it on --resume, and start the episodes."""
        self.parts, seconds = parts, 0.0
        if self.args.resume:
            for name, part in parts.items():
                part.load_state_dict(self.saved["parts"][name])
            set_rng_state(self.saved["rng"], self.device)
            self.envs.steps, self.envs.episodes = self.saved["steps"], self.saved["episodes"]
            self.envs.finished, seconds = self.saved["unlogged_episodes"], self.saved["seconds"]
            same_target = self.saved["args"]["target_return"] == self.args.target_return
            self.solved = self.saved["solved"] and same_target
            self.solved &= not other_env(self.saved, plain_flags(self.args))
        self.saved = {}  # lets go of the file
        self.envs.reset((0, self.args.seed, self.envs.steps))
        self.interrupts, self.progress = Interrupts(self.cleanup), Progress()
        self.folder = Folder(self.args, self.envs.steps, self.cleanup)
        announce(self.args, self.envs.spaces, self.device)
        self.logged_at, self.saved_at = self.envs.steps, time.monotonic()
        self.started = time.monotonic() - seconds
        self.mark_turn()
        if not self.args.resume:
            self.save()
        elif not self.going():
            say(f"the run has reached its {'target return' if self.solved else 'budget'} already")
        self.sound = True

    def mark_turn(self) -> None:
        """Note the counts after a whole turn. A checkpoint holds these, even after an error."""
        self.turn = (self.envs.steps, self.envs.episodes, len(self.envs.finished))

    def going(self) -> bool:
        return self.envs.steps < self.args.total_timesteps and not self.solved

    def rate_factor(self) -> float:
        """The share of --learning-rate that holds now."""
        left = 1 - self.envs.steps / self.args.total_timesteps
        return left if self.args.anneal_lr else 1.0

    def seconds(self) -> float:
        return time.monotonic() - self.started

    def end_turn(self, losses: dict[str, Tensor | float]) -> None:
        """After a turn of the training loop: log, evaluate, save or stop, as each falls due."""
        steps = self.envs.steps
        for name, value in losses.items():
            self.losses[name] = float(value)
            if not math.isfinite(self.losses[name]):
                self.sound = False
                raise RunError(f"{name} is NaN or infinite at step {steps}: lower --learning-rate")
        self.mark_turn()
        if not self.going():
            return  # finish writes the last row
        if self.eval_every and crossings(self.logged_at, steps, self.eval_every):
            returns, target = self.evaluate(steps), self.args.target_return
            self.solved = target is not None and sum(returns) / len(returns) >= target
            self.progress.show(f"step {steps:,} | evaluation {digits(np.mean(returns))}", last=True)
            self.write_row(returns)
        elif crossings(self.logged_at, steps, self.log_every):
            self.write_row([])
        if self.progress.due():
            self.show_progress()
        self.stop_if_asked()
        if time.monotonic() - self.saved_at >= self.args.checkpoint_seconds:
            self.save()

    def write_row(self, eval_returns: list[float]) -> None:
        envs, seconds = self.envs, self.seconds()
        row: dict[str, Any] = {
            "step": envs.steps,
            "seconds": round(seconds, 4),
            "sps": round(envs.steps / max(seconds, 1e-9), 1),
            "episodes": envs.episodes,
            "episodic_return": mean_or_none([total for total, _ in envs.finished]),
            "episodic_length": mean_or_none([length for _, length in envs.finished]),
        } | self.losses
        if eval_returns:
            row["eval_return"] = mean_or_none(eval_returns)
        if envs.finished:
            self.recent_return = row["episodic_return"]
        envs.finished.clear()
        self.mark_turn()
        self.logged_at = envs.steps
        self.folder.write(row)
        if self.on_log:
            self.on_log(row)

    def show_progress(self, last: bool = False) -> None:
        steps, total, seconds = self.envs.steps, self.args.total_timesteps, self.seconds()
        score = "-" if self.recent_return is None else digits(self.recent_return, 1)
        speed = max(steps, 1) / max(seconds, 1e-9)
        clock = f"took {seconds:.1f} s" if last else f"{(total - steps) / speed:.0f} s left"
        text = f"step {steps:,}/{total:,} | return {score} | {speed:,.0f} steps/s | {clock}"
        self.progress.show(text, last)

    @borrowed_randomness()
    def open_eval_envs(self) -> Envs:
        args = for_evaluation(self.args)
        try:
            envs = Envs(args, self.env_fn, min(args.eval_episodes, args.num_envs), self.cleanup)
        except Exception as error:
            if args.num_envs > 1 or self.envs.vector.closed or args.eval_env_kwargs:
                raise
            notice(f"no second env opens ({error}), so an evaluation cuts a training episode short")
            envs = copy.copy(self.envs)
        ours = self.envs.spaces.description
        fits = not args.eval_env_kwargs or envs.spaces.like(ours).description == ours
        require(fits, "--eval-env-kwargs must leave the env's spaces as they are")
        envs.spaces, envs.device = self.envs.spaces, self.device
        return envs

    def evaluate(self, stream: int) -> list[float]:
        args, seconds = self.args, self.seconds()

        def act(obs: Obs) -> Tensor:
            self.started = time.monotonic() - seconds  # the training clock stands still
            self.stop_if_asked()
            return self.agent.act(obs, explore=args.sample)

        envs = self.eval_envs = self.eval_envs or self.open_eval_envs()
        self.agent.eval()
        returns = evaluate(act, envs, args.eval_episodes, (1, args.seed, stream), last=not stream)
        self.agent.train()
        if envs.vector is self.envs.vector:
            self.envs.playing[:] = False
        if self.eval_every:
            self.folder.keep_best(policy_file(self.agent, args, envs.spaces), returns, self.turn[0])
        self.started = time.monotonic() - seconds
        return returns

    def save(self) -> None:
        steps, episodes, unlogged = self.turn
        state = {
            "steps": steps,
            "episodes": episodes,
            "unlogged_episodes": self.envs.finished[:unlogged],
            "solved": self.solved,
            "seconds": self.seconds(),
            "rng": rng_state(self.device),
            "parts": {name: part.state_dict() for name, part in self.parts.items()},
        }
        self.folder.save(policy_file(self.agent, self.args, self.envs.spaces), state)
        self.saved_at = time.monotonic()

    def stop_if_asked(self) -> None:
        if self.interrupts.received:
            self.save()
            self.interrupts.stop(self.folder.path)

    def finish(self) -> Result:
        self.save()
        if not self.eval_envs:
            self.envs.close()  # some envs can be open only once
        returns = self.evaluate(0) if self.args.eval_episodes else []
        if self.folder.last_step < self.envs.steps:
            self.write_row(returns)
        self.show_progress(last=True)
        if not self.envs.episodes and (each := self.envs.steps // self.envs.count):
            notice(f"no training episode ended in {each:,} steps per env: lower --num-envs")
        return self.folder.conclude(self.envs.steps, self.seconds(), returns)


@contextmanager
def open_run(args: Args, env_fn: EnvFn | None, on_log: OnLog | None) -> Iterator[Run]:
    """A Run that saves its work, closes its envs and files, and restores signals and threads."""
    with ExitStack() as cleanup:
        run = Run(args, env_fn, on_log, cleanup)
        try:
            yield run
        except Exception:
            if run.sound:
                with suppress(RunError):  # the first error is the one to show
                    run.save()
            raise


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and give its exit status."""
    try:
        args = parse_args(argv)
        if args.evaluate:
            play(args)
        else:
            train(args)
    except (InputError, RunError, gym.error.DependencyNotInstalled) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunError) else 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__" and "__file__" in globals():  # not when pasted into a notebook
    gc.freeze()  # the collector need not walk what the imports made, which would slow the exit
    warnings.formatwarning = lambda message, *_, **__: f"note: {message}\n"
    sys.exit(main())
