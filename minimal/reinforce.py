# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1,<2"]
# ///
"""REINFORCE (Williams, 1992, https://doi.org/10.1007/BF00992696).

Play whole episodes, then make each action more likely the more reward followed it. Step once up

    mean(log pi(a|s) * (return - baseline))

Try `python minimal/reinforce.py --env-id CartPole-v1`. Shapes: T steps, N envs, B rows of a batch.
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
    total_timesteps: int = 200_000  # env steps to train for, rounded up to a whole batch
    num_envs: int = 16  # envs stepped side by side; each plays one episode of a batch
    gamma: float = 0.99  # discount per step
    learning_rate: float = 5e-3  # Adam's first step size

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
        is_box = isinstance(env.action_space, gym.spaces.Box)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if is_box else None

    def policy(self, obs: Tensor) -> Distribution:
        """pi(.|s): a softmax, or for a Box a Gaussian whose dimensions make up one action."""
        if self.log_std is None:
            return Categorical(logits=self.actor(obs))
        return Independent(Normal(self.actor(obs), self.log_std.exp()), 1)


class Batch(NamedTuple):
    obs: Tensor
    action: Tensor
    advantage: Tensor  # how much better than usual things went after the action


def advantages(reward: Tensor, real: Tensor, gamma: float) -> Tensor:
    """The return after each step [T, N], less the other episodes' mean return after that step."""
    returns = reward * real
    for t in reversed(range(len(returns) - 1)):
        returns[t] += gamma * returns[t + 1]
    # A baseline lowers the variance. It must leave out the episode's own return, or it adds bias.
    others_total = returns.sum(dim=1, keepdim=True) - returns
    others_count = real.sum(dim=1, keepdim=True) - real
    return returns - others_total / others_count.clamp(min=1)


@torch.no_grad()
def collect(agent: Agent, envs: gym.vector.VectorEnv, args: Args) -> Batch:
    """Play one episode in each env. The steps that an env takes after its episode are not real."""
    obs, _ = envs.reset()
    playing = np.ones(envs.num_envs, bool)
    steps = []
    while playing.any():
        action = agent.policy(floats(obs, args.device)).sample().cpu().numpy()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        steps.append((obs, action, reward, playing))
        playing = playing & ~(terminated | truncated)
        obs = next_obs
    s, a, r, real = (floats(np.stack(x), args.device) for x in zip(*steps, strict=True))
    return Batch(*(x[real == 1] for x in (s, a, advantages(r, real, args.gamma))))


def update(agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch) -> None:
    log_prob = agent.policy(batch.obs).log_prob(batch.action)
    loss = -(log_prob * batch.advantage).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def learn(agent: Agent, args: Args) -> Iterator[int]:
    """Play and update in turn, and yield the number of env steps so far."""
    envs = gym.make_vec(args.env_id, args.num_envs, "sync", wrappers=[adapt])
    envs.reset(seed=args.seed * args.num_envs)  # env i adds i, so no two runs share a seed
    # The paper takes plain gradient steps. Adam with a rate that falls to 0 settles far sooner.
    optimizer = torch.optim.Adam(agent.parameters(), fused=True)
    step = 0
    while step < args.total_timesteps:
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - step / args.total_timesteps)
        batch = collect(agent, envs, args)
        update(agent, optimizer, batch)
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
