# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1.0.16,<2"]
# ///
"""Behavioural cloning (Pomerleau, 1991, https://doi.org/10.1162/neco.1991.3.1.88).

Make an expert's logged actions more likely, with no reward and no play. On random batches, step up

    mean(log pi(a|s))

Try `python minimal/bc.py --demos demos.npz --env-id CartPole-v1`. Shapes: B rows.
"""

import json
import random
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium.wrappers import FlattenObservation, TimeLimit, TransformAction
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

_ALGORITHM = "minimal/bc"  # tells the harness which script loads the weights


@dataclass
class Args:
    demos: str  # an .npz file with the arrays observations and actions, one row per step
    epochs: int = 20  # passes over the data
    batch_size: int = 64  # rows per update
    learning_rate: float = 3e-3  # Adam's step size; it falls to 0, so that the policy settles

    env_id: str = "CartPole-v1"  # the env that was logged, with Discrete or Box actions
    seed: int = 1  # the same seed gives the same run
    device: str = "cpu"  # where the network runs: cpu or cuda
    threads: int = 1  # torch threads; small networks gain nothing from more
    eval_episodes: int = 20  # episodes of the final evaluation; 0: none
    run_dir: str | None = None  # the run's folder, by default a new one under runs/


def mlp(inputs: int, outputs: int) -> nn.Module:
    first = [nn.Linear(inputs, 64), nn.LayerNorm(64), nn.ReLU()]  # LayerNorm is beyond the paper.
    second = [nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()]  # Inputs should be near size 1.
    return nn.Sequential(*first, *second, nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self, env: gym.Env) -> None:
        super().__init__()
        inputs = gym.spaces.flatdim(env.observation_space)
        outputs = gym.spaces.flatdim(env.action_space)
        self.actor = mlp(inputs, outputs)
        is_box = isinstance(env.action_space, gym.spaces.Box)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if is_box else None

    def policy(self, obs: Tensor) -> Distribution:
        """pi(.|s): a softmax, or for a Box a Gaussian whose dimensions make up one action."""
        if self.log_std is None:
            return Categorical(logits=self.actor(obs))
        return Independent(Normal(self.actor(obs), self.log_std.exp()), 1)


class Batch(NamedTuple):
    obs: Tensor  # [B, ...], as is the action
    action: Tensor


def read(arrays: Mapping[str, np.ndarray], name: str, space: gym.Space) -> np.ndarray:
    """Logged points of a space, as flat rows. A part of a Dict or Tuple is logged as name/key."""
    if isinstance(space, gym.spaces.Dict):
        return np.hstack([read(arrays, f"{name}/{key}", part) for key, part in space.items()])
    if isinstance(space, gym.spaces.Tuple):
        return np.hstack([read(arrays, f"{name}/{i}", part) for i, part in enumerate(space)])
    rows = arrays[name]
    if rows.shape[1:] != space.shape:
        raise SystemExit(f"{name} has rows of shape {rows.shape[1:]}, and the env {space.shape}")
    if not isinstance(space, gym.spaces.Box) and not all(row in space for row in rows):
        raise SystemExit(f"{name} has a row outside the env's {space}")
    return np.array([gym.spaces.flatten(space, row) for row in rows])


def load(args: Args) -> Batch:
    """All the demonstrations, in the form in which the agent sees and acts."""
    env = gym.make(args.env_id)
    with np.load(args.demos) as arrays:
        obs = read(arrays, "observations", env.observation_space)
        if isinstance(env.action_space, gym.spaces.Discrete):
            action = arrays["actions"].reshape(-1) - env.action_space.start
        else:
            action = read(arrays, "actions", env.action_space)
    if len(obs) != len(action):
        raise SystemExit(f"{args.demos} has {len(obs)} observations for {len(action)} actions")
    return Batch(floats(obs, args.device), floats(action, args.device))


def update(agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch) -> Tensor:
    loss = -agent.policy(batch.obs).log_prob(batch.action).mean()  # the paper: a squared error
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def learn(agent: Agent, demos: Batch, args: Args) -> Iterator[float]:
    """Pass over the data in a new order each epoch, and yield each epoch's mean loss."""
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)  # paper: SGD
    for epoch in range(args.epochs):
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - epoch / args.epochs)
        losses = []
        for rows in torch.randperm(len(demos.obs)).split(args.batch_size):
            losses.append(update(agent, optimizer, Batch(demos.obs[rows], demos.action[rows])))
        yield float(torch.stack(losses).mean())


def floats(array: np.ndarray, device: str) -> Tensor:
    return torch.as_tensor(np.asarray_chkfinite(array, np.float32), device=device)  # refuses NaN


def adapt(env: gym.Env) -> gym.Wrapper:
    """Flatten observations, and take actions as the agent gives them: an index or a vector."""
    if env.spec and not env.spec.max_episode_steps:
        env = TimeLimit(env, 10_000)  # or an episode might never end
    env = FlattenObservation(env)
    if isinstance(choice := env.action_space, gym.spaces.Discrete):
        return TransformAction(env, lambda i: choice.start + i, gym.spaces.Discrete(choice.n))
    if isinstance(box := env.action_space, gym.spaces.Box) and box.dtype.kind == "f":
        return TransformAction(env, lambda x: x.reshape(box.shape).clip(box.low, box.high), box)
    raise SystemExit(f"this script needs discrete actions or a float Box, not {env.action_space}")


@torch.inference_mode()
def evaluate(agent: Agent, args: Args) -> float:
    """The mean return of greedy episodes, played in turn in an env that training never sees."""
    env = adapt(gym.make(args.env_id))
    total = 0.0
    for episode in range(args.eval_episodes):
        obs, _ = env.reset(seed=10**9 + args.seed * args.eval_episodes + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            action = agent.policy(floats(obs[None], args.device)).mode.cpu().numpy()[0]
            obs, reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
    env.close()
    return total / args.eval_episodes


def train(args: Args) -> Agent:
    """Learn, evaluate, and write the run's folder."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):  # an env may draw from any
        seed(args.seed % 2**32)
    torch.set_num_threads(args.threads)
    agent = Agent(adapt(gym.make(args.env_id))).to(args.device)
    demos = load(args)
    folder = Path(args.run_dir or f"runs/{time.time_ns()}")
    if (old := folder / "metrics.jsonl").exists() and (old.read_text() or any(folder.glob("*.pt"))):
        raise SystemExit(f"{folder} already holds a run: give another --run-dir")
    folder.mkdir(parents=True, exist_ok=True)
    script = {"name": Path(train.__code__.co_filename).name}  # tells a renamed copy's runs apart
    flags = vars(args) | {"algorithm": _ALGORITHM, "script": script, "network": str(agent)}
    (folder / "args.json").write_text(json.dumps(flags, default=str))
    started = time.monotonic()
    with (folder / "metrics.jsonl").open("w", buffering=1) as log:
        for epoch, loss in enumerate(learn(agent, demos, args), start=1):
            seconds = time.monotonic() - started
            print(json.dumps({"epoch": epoch, "seconds": seconds, "loss": loss}), file=log)
    seconds = time.monotonic() - started
    torch.save(agent.state_dict(), folder / "weights.pt")
    mean = evaluate(agent, args) if args.eval_episodes else None
    if mean is not None:
        print(f"{folder}: epoch {args.epochs}, return {mean:.4g}")
    steps = args.epochs * len(demos.obs)
    result = {"steps": steps, "train_seconds": seconds, "eval_return_mean": mean}
    (folder / "result.json").write_text(json.dumps(result))
    return agent


if __name__ == "__main__":
    sys.path.append(".")  # for --env-id my_module:MyEnv-v0
    train(tyro.cli(Args))
