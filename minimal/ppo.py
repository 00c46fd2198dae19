# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1.0.16,<2"]
# ///
"""Proximal Policy Optimization (Schulman et al., 2017, https://arxiv.org/abs/1707.06347).

Play a short rollout, and let a critic V estimate each action's advantage. Step many times up

    mean(min(ratio * advantage, clip(ratio, 1 - c, 1 + c) * advantage)),  ratio = pi / pi_old

Try `python minimal/ppo.py --env-id CartPole-v1`. Shapes: T steps, N envs.
"""

import json
import random
import sys
import time
from collections.abc import Iterator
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

_ALGORITHM = "minimal/ppo"  # tells the harness which script loads the weights


@dataclass
class Args:
    total_timesteps: int = 100_000  # env steps to train for, rounded up to a whole rollout
    num_envs: int = 32  # envs stepped side by side
    num_steps: int = 64  # steps per env in a rollout
    update_epochs: int = 4  # passes over each rollout
    num_minibatches: int = 4  # gradient steps per pass
    clip_coef: float = 0.2  # c: how far the ratio may move from 1 and still gain
    gamma: float = 0.995  # discount per step
    gae_lambda: float = 0.95  # 0: trust the critic after one step; 1: only at the rollout's end
    ent_coef: float = 0.01  # weight of the entropy bonus, which keeps the policy exploring
    learning_rate: float = 2e-3  # Adam's step size; it falls to 0, so that the policy settles

    env_id: str = "CartPole-v1"  # any gymnasium env with Discrete or Box actions
    seed: int = 1  # the same seed gives the same run
    device: str = "cpu"  # where the network runs: cpu or cuda
    threads: int = 1  # torch threads; small networks gain nothing from more
    eval_every: int = 20_000  # env steps between evaluations; 0: only at the end
    eval_episodes: int = 10  # episodes per evaluation; 0: none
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
        self.critic = mlp(inputs, 1)
        is_box = isinstance(env.action_space, gym.spaces.Box)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if is_box else None
        self.losses: dict[str, Tensor] = {}  # of the last update, for the log

    def policy(self, obs: Tensor) -> Distribution:
        """pi(.|s): a softmax, or for a Box a Gaussian whose dimensions make up one action."""
        if self.log_std is None:
            return Categorical(logits=self.actor(obs))
        return Independent(Normal(self.actor(obs), self.log_std.exp()), 1)

    def value(self, obs: Tensor) -> Tensor:
        """V(s): the discounted return that the policy can expect from a state."""
        return self.critic(obs).squeeze(-1)


class Rollout(NamedTuple):
    obs: Tensor  # [T, N, ...], as are the others
    action: Tensor  # as drawn; only the env sees it clipped
    reward: Tensor
    next_obs: Tensor  # what the action led to, even if the episode ended there
    terminated: Tensor  # 1 if nothing can follow next_obs; a time limit is not termination
    ended: Tensor  # 1 if the episode terminated or ran into its time limit


def play(agent: Agent, args: Args) -> Iterator[Rollout]:
    """Play T steps in each env, again and again. Episodes go on from one rollout to the next."""
    envs = gym.make_vec(args.env_id, args.num_envs, "sync", wrappers=[adapt])
    obs, _ = envs.reset(seed=args.seed * args.num_envs)  # env i adds i, so seeds share no env
    while True:
        steps = []
        for _ in range(args.num_steps):
            action = agent.policy(floats(obs, args.device)).sample().cpu().numpy()
            next_obs, reward, terminated, truncated, _ = envs.step(action)
            ended = terminated | truncated
            steps.append((obs, action, reward, next_obs, terminated, ended))
            obs = next_obs
            if ended.any():  # reset those envs now, or they would spend their next step on it
                obs, _ = envs.reset(options={"reset_mask": ended})
        yield Rollout(*(floats(np.stack(part), args.device) for part in zip(*steps, strict=True)))


@torch.no_grad()
def advantages(agent: Agent, rollout: Rollout, args: Args) -> Tensor:
    """GAE [T, N]: each step's TD error, plus a fading sum of the later ones in its episode."""
    # Only termination makes the next state worthless. At a time limit it still has a value.
    next_value = (1 - rollout.terminated) * agent.value(rollout.next_obs)
    advantage = rollout.reward + args.gamma * next_value - agent.value(rollout.obs)
    fade = args.gamma * args.gae_lambda * (1 - rollout.ended)
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += fade[t] * advantage[t + 1]
    return advantage


def update(agent: Agent, optimizer: torch.optim.Optimizer, rollout: Rollout, args: Args) -> None:
    """A few epochs of minibatch steps, for the actor and the critic together."""
    obs = rollout.obs.flatten(0, 1)
    action = rollout.action.flatten(0, 1)
    advantage = advantages(agent, rollout, args).flatten()
    returns = agent.value(obs).detach() + advantage  # the critic's target: the lambda-return
    # Beyond the paper: standardised, advantages have the same size whatever the rewards.
    advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    old_log_prob = agent.policy(obs).log_prob(action).detach()

    for _ in range(args.update_epochs):
        for rows in torch.randperm(len(obs)).tensor_split(args.num_minibatches):
            policy = agent.policy(obs[rows])
            ratio = (policy.log_prob(action[rows]) - old_log_prob[rows]).exp()
            clipped = ratio.clamp(1 - args.clip_coef, 1 + args.clip_coef)
            gain = torch.minimum(ratio * advantage[rows], clipped * advantage[rows])
            value_loss = (agent.value(obs[rows]) - returns[rows]).square().mean()
            # The paper weights value_loss. With no shared layer, Adam would cancel the weight.
            loss = value_loss - (gain + args.ent_coef * policy.entropy()).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            agent.losses = {"policy_loss": -gain.detach().mean(), "value_loss": value_loss.detach()}


def learn(agent: Agent, args: Args) -> Iterator[int]:
    """Play and update in turn, and yield the number of env steps so far."""
    rollouts = play(agent, args)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)
    step = 0
    while step < args.total_timesteps:
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - step / args.total_timesteps)
        rollout = next(rollouts)
        update(agent, optimizer, rollout, args)
        step += args.num_steps * args.num_envs
        yield step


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
    """Learn, with pauses to save and evaluate, and write the run's folder."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):  # an env may draw from any
        seed(args.seed % 2**32)
    torch.set_num_threads(args.threads)
    agent = Agent(adapt(gym.make(args.env_id))).to(args.device)
    folder = Path(args.run_dir or f"runs/{time.time_ns()}")
    if (old := folder / "metrics.jsonl").exists() and (old.read_text() or any(folder.glob("*.pt"))):
        raise SystemExit(f"{folder} already holds a run: give another --run-dir")
    folder.mkdir(parents=True, exist_ok=True)
    script = {"name": Path(train.__code__.co_filename).name}  # tells a renamed copy's runs apart
    flags = vars(args) | {"algorithm": _ALGORITHM, "script": script, "network": str(agent)}
    (folder / "args.json").write_text(json.dumps(flags, default=str))
    step, seconds, mean = 0, 0.0, None  # where the run stands
    due = args.eval_every or args.total_timesteps
    started = time.monotonic()
    with (folder / "metrics.jsonl").open("w", buffering=1) as log:
        for step in learn(agent, args):
            seconds = time.monotonic() - started
            if step >= min(due, args.total_timesteps):
                torch.save(agent.state_dict(), folder / "weights.tmp")
                (folder / "weights.tmp").replace(folder / "weights.pt")  # whole, or not at all
                if args.eval_episodes:
                    mean = evaluate(agent, args)
                    print(f"{folder}: step {step:,}, return {mean:.4g}")
                    row = {"step": step, "seconds": seconds, "eval_return": mean} | agent.losses
                    print(json.dumps(row, default=float), file=log)
                due += args.eval_every
                started = time.monotonic() - seconds  # the clock leaves out evaluation
    result = {"steps": step, "train_seconds": seconds, "eval_return_mean": mean}
    (folder / "result.json").write_text(json.dumps(result))
    return agent


if __name__ == "__main__":
    sys.path.append(".")  # for --env-id my_module:MyEnv-v0
    train(tyro.cli(Args))
