# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1,<2"]
# ///
"""x"""

import copy
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
import tyro
from torch import Tensor, nn


@dataclass
class Args:
    total_timesteps: int = 100_000  # env steps to train for
    num_envs: int = 16  # envs stepped side by side
    buffer_size: int = 100_000  # transitions that the replay holds
    batch_size: int = 128  # transitions per update
    learning_starts: int = 2_000  # env steps before the first update
    train_frequency: int = 16  # env steps per update
    target_network_frequency: int = 256  # env steps between copies to the target network
    gamma: float = 0.99  # discount per step
    end_e: float = 0.05  # epsilon, the chance of a random action, once it has fallen from 1
    exploration_fraction: float = 0.2  # share of the run over which epsilon falls
    learning_rate: float = 2e-3  # Adam's first step size

    env_id: str = "CartPole-v1"  # any gymnasium env with Discrete actions
    seed: int = 1  # the same seed gives the same run
    device: str = "cpu"  # where the network runs: cpu or cuda
    threads: int = 1  # torch threads; small networks gain nothing from more
    eval_every: int = 20_000  # env steps between evaluations; 0: only at the end
    eval_episodes: int = 20  # episodes per evaluation; 0: none
    run_dir: str | None = None  # the run's folder, by default a new one under runs/


class Agent(nn.Module):
    def __init__(self, env: gym.Env) -> None:
        super().__init__()
        inputs = gym.spaces.flatdim(env.observation_space)
        outputs = gym.spaces.flatdim(env.action_space)
        self.hidden = nn.Sequential(nn.Linear(inputs, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU())
        self.head = nn.Linear(64, outputs)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.hidden(obs))


class Step(NamedTuple):
    """Transitions: [N] from one step of the envs, or [T, N] from a rollout."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor  # what the action led to, even if the episode ended there
    terminated: Tensor  # 1 if nothing can follow next_obs
    ended: Tensor  # 1 if the episode terminated or ran into its time limit


class Envs:
    """N envs that take and give tensors. Each is reset as soon as its episode ends."""

    def __init__(self, args: Args) -> None:
        by_hand = {"autoreset_mode": gym.vector.AutoresetMode.DISABLED}
        self.vector = gym.make_vec(args.env_id, args.num_envs, "sync", by_hand, wrappers=[adapt])
        obs, _ = self.vector.reset(seed=args.seed * args.num_envs)
        self.device = args.device
        self.obs = floats(obs, self.device)

    def step(self, action: Tensor) -> Step:
        obs, reward, terminated, truncated, _ = self.vector.step(action.cpu().numpy())
        ended = terminated | truncated
        outcome = (floats(x, self.device) for x in (reward, obs, terminated, ended))
        step = Step(self.obs, action, *outcome)
        if ended.any():
            obs, _ = self.vector.reset(options={"reset_mask": ended})
        self.obs = floats(obs, self.device)
        return step


class Replay:
    """A ring of the newest transitions."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.added = 0
        self.columns: list[Tensor] = []

    def add(self, step: Step) -> None:
        if not self.columns:
            self.columns = [x.new_empty(self.size, *x.shape[1:]) for x in step]
        rows = (self.added + torch.arange(len(step.obs))) % self.size
        for column, x in zip(self.columns, step, strict=True):
            column[rows] = x
        self.added += len(rows)

    def sample(self, count: int) -> Step:
        rows = torch.randint(min(self.added, self.size), (count,))
        return Step(*(column[rows] for column in self.columns))


@torch.no_grad()
def explore(agent: Agent, obs: Tensor, epsilon: float) -> Tensor:
    q = agent(obs)
    greedy = q.argmax(dim=1)
    random = torch.randint_like(greedy, q.shape[1])
    return torch.where(torch.rand(len(q), device=q.device) < epsilon, random, greedy)


@torch.no_grad()
def td_target(agent, target: Agent, batch: Step, gamma: float) -> Tensor:
    next_value = target(batch.next_obs).amax(dim=1)
    return batch.reward + gamma * (1 - batch.terminated) * next_value


def update(agent, target, optimizer, batch, args):
    goal = td_target(agent, target, batch, args.gamma)
    q = agent(batch.obs).gather(1, batch.action[:, None]).squeeze(1)
    loss = LOSS(q, goal)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

LOSS = nn.functional.mse_loss
def learn(agent: Agent, args: Args) -> Iterator[int]:
    envs = Envs(args)
    replay = Replay(args.buffer_size)
    target = copy.deepcopy(agent)
    optimizer = torch.optim.Adam(agent.parameters(), fused=True)
    for step in range(args.total_timesteps):
        progress = step / args.total_timesteps
        if step % args.num_envs == 0:
            epsilon = float(np.interp(progress, [0, args.exploration_fraction], [1, args.end_e]))
            replay.add(envs.step(explore(agent, envs.obs, epsilon)))
        if step % args.train_frequency == 0 and step >= args.learning_starts:
            optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - progress)
            update(agent, target, optimizer, replay.sample(args.batch_size), args)
        if step % args.target_network_frequency == 0:
            target.load_state_dict(agent.state_dict())
        yield step + 1


def floats(array: np.ndarray, device: str) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32, device=device)


def adapt(env: gym.Env) -> gym.Env:
    """Flatten observations, and take actions as the agent gives them: an index or a vector."""
    if env.spec and not env.spec.max_episode_steps:
        env = gym.wrappers.TimeLimit(env, 10_000)  # or an episode might never end
    env = gym.wrappers.FlattenObservation(env)
    if isinstance(env.action_space, gym.spaces.Box):
        return gym.wrappers.ClipAction(env)
    if isinstance(env.action_space, gym.spaces.Discrete) and env.action_space.start == 0:
        return env
    raise SystemExit(f"this script needs discrete actions from 0, or a Box: {env.action_space}")


@torch.no_grad()
def evaluate(agent: Agent, args: Args) -> float:
    """The mean return of greedy episodes, one in each of some envs that training never sees."""
    envs = gym.make_vec(args.env_id, args.eval_episodes, "sync", wrappers=[adapt])
    obs, _ = envs.reset(seed=10**9 + args.seed * envs.num_envs)
    playing = np.ones(envs.num_envs, bool)
    total = 0.0
    while playing.any():
        action = agent(floats(obs, args.device)).argmax(dim=1)
        obs, reward, terminated, truncated, _ = envs.step(action.cpu().numpy())
        total += float(reward[playing].sum())
        playing = playing & ~(terminated | truncated)
    return total / envs.num_envs


def train(args: Args) -> Agent:
    """Learn, with a pause for each evaluation, and write the run's folder."""
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.threads)
    agent = Agent(adapt(gym.make(args.env_id))).to(args.device)
    folder = Path(args.run_dir or f"runs/{time.time_ns()}")
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "metrics.jsonl").exists():
        raise SystemExit(f"{folder} already holds a run: give another --run-dir")

    score = None
    due = args.eval_every or args.total_timesteps
    started = time.monotonic()
    with (folder / "metrics.jsonl").open("w", buffering=1) as log:
        for step in learn(agent, args):
            seconds = time.monotonic() - started
            if args.eval_episodes and step >= min(due, args.total_timesteps):
                score = evaluate(agent, args)
                print(f"step {step:,}: return {score:.4g}")
                print(json.dumps({"step": step, "seconds": seconds, "eval_return": score}), file=log)
                due += args.eval_every
                started = time.monotonic() - seconds  # the clock leaves out evaluation
    torch.save(agent.state_dict(), folder / "weights.pt")
    result = {"steps": step, "train_seconds": seconds, "eval_return_mean": score}
    (folder / "result.json").write_text(json.dumps(result))
    return agent


if __name__ == "__main__":
    train(tyro.cli(Args))
