# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1,<2"]
# ///
"""PPO
"""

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
from torch.distributions import Categorical, Distribution, Independent, Normal


@dataclass
class Args:
    total_timesteps: int = 100_000  # env steps to train for, rounded up to a whole batch
    num_envs: int = 16  # envs stepped side by side
    num_steps: int = 64  # steps per env in a rollout
    update_epochs: int = 8
    num_minibatches: int = 4
    gamma: float = 0.99  # discount per step
    gae_lambda: float = 0.95  # 0: trust the critic after one step; 1: only at the rollout's end
    clip_coef: float = 0.2
    ent_coef: float = 0.01  # weight of the entropy bonus, which keeps the policy exploring
    learning_rate: float = 1e-3  # Adam's first step size

    env_id: str = "CartPole-v1"  # any gymnasium env with Discrete or Box actions
    seed: int = 1  # the same seed gives the same run
    device: str = "cpu"  # where the network runs: cpu or cuda
    threads: int = 1  # torch threads; small networks gain nothing from more
    eval_every: int = 20_000  # env steps between evaluations; 0: only at the end
    eval_episodes: int = 20  # episodes per evaluation; 0: none
    run_dir: str | None = None  # the run's folder, by default a new one under runs/


def mlp(inputs: int, outputs: int) -> nn.Module:
    hidden = [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self, env: gym.Env) -> None:
        super().__init__()
        inputs = gym.spaces.flatdim(env.observation_space)
        outputs = gym.spaces.flatdim(env.action_space)
        self.actor = mlp(inputs, outputs)
        self.critic = mlp(inputs, 1)
        is_box = isinstance(env.action_space, gym.spaces.Box)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if is_box else None

    def policy(self, obs: Tensor) -> Distribution:
        """pi(.|s): a softmax, or for a Box a Gaussian whose dimensions make up one action."""
        if self.log_std is None:
            return Categorical(logits=self.actor(obs))
        return Independent(Normal(self.actor(obs), self.log_std.exp()), 1)

    def value(self, obs: Tensor) -> Tensor:
        """V(s): the discounted return that the policy can expect from a state."""
        return self.critic(obs).squeeze(-1)


class Step(NamedTuple):
    """Transitions: [N] from one step of the envs, or [T, N] from a rollout."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor  # what the action led to, even if the episode ended there
    terminated: Tensor  # 1 if nothing can follow next_obs
    ended: Tensor  # 1 if the episode terminated or ran into its time limit


class Batch(NamedTuple):
    obs: Tensor
    action: Tensor
    advantage: Tensor  # how much better than usual things went after the action
    returns: Tensor  # the critic's target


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


def advantages(rollout: Step, value: Tensor, next_value: Tensor, args: Args) -> Tensor:
    """GAE [T, N]: each step's TD error, plus a fading sum of the later ones in its episode."""
    # Only termination makes the next state worthless. After a time limit it still has a value.
    advantage = rollout.reward + args.gamma * (1 - rollout.terminated) * next_value - value
    fade = args.gamma * args.gae_lambda * (1 - rollout.ended)
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += fade[t] * advantage[t + 1]
    return advantage


@torch.no_grad()
def collect(agent: Agent, envs: Envs, args: Args) -> Batch:
    """Play T steps in each env, and make a batch of B = T * N rows."""
    steps = [envs.step(agent.policy(envs.obs).sample()) for _ in range(args.num_steps)]
    rollout = Step(*map(torch.stack, zip(*steps, strict=True)))
    value = agent.value(rollout.obs)
    advantage = advantages(rollout, value, agent.value(rollout.next_obs), args)
    returns = value + advantage
    advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    return Batch(*(x.flatten(0, 1) for x in (rollout.obs, rollout.action, advantage, returns)))


def update(agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch, args: Args) -> None:
    with torch.no_grad():
        old = agent.policy(batch.obs).log_prob(batch.action)
    for _ in range(args.update_epochs):
        for rows in torch.randperm(len(batch.obs)).chunk(args.num_minibatches):
            obs, action, advantage, returns = (x[rows] for x in batch)
            policy = agent.policy(obs)
            ratio = (policy.log_prob(action) - old[rows]).exp()
            gain = torch.min(ratio * advantage, ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef) * advantage)
            loss = -(gain + args.ent_coef * policy.entropy()).mean() + (agent.value(obs) - returns).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def learn(agent: Agent, args: Args) -> Iterator[int]:
    """Play and update in turn, and yield the number of env steps so far."""
    envs = Envs(args)
    optimizer = torch.optim.Adam(agent.parameters(), fused=True)
    step = 0
    while step < args.total_timesteps:
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - step / args.total_timesteps)
        batch = collect(agent, envs, args)
        update(agent, optimizer, batch, args)
        step += len(batch.obs)
        yield step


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
        action = agent.policy(floats(obs, args.device)).mode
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
