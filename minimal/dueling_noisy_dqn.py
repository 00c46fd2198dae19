# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.11,<3", "numpy>=2,<3", "gymnasium>=1.4,<2", "tyro>=1.0.16,<2"]
# ///
"""Double DQN with dueling streams (Wang et al., 2016, https://arxiv.org/abs/1511.06581) and noisy
layers (Fortunato et al., 2018, https://arxiv.org/abs/1706.10295).

Explore through noise on the weights, which each pass draws anew. Keep what happens in a replay,
and on random batches from it move Q(s, a) = V(s) + A(s, a) - mean A(s, .) to

    reward + gamma * Q_target(s', argmax over a' of Q(s', a')),  where Q_target is an old copy of Q

Try `python minimal/dueling_noisy_dqn.py --env-id CartPole-v1`. Shapes: N envs, B rows, A actions.
"""

import copy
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

_ALGORITHM = "minimal/dueling_noisy_dqn"  # tells the harness which script loads the weights


@dataclass
class Args:
    total_timesteps: int = 100_000  # env steps to train for, rounded up to a step of all envs
    num_envs: int = 32  # envs stepped side by side
    buffer_size: int = 20_000  # transitions that the replay holds
    batch_size: int = 128  # transitions per update
    learning_starts: int = 2_000  # env steps before the first update
    train_frequency: int = 32  # env steps per update
    target_network_frequency: int = 128  # env steps between target copies; the papers wait longer
    gamma: float = 0.998  # discount per step; at the papers' 0.99 the cart drifts off the track
    sigma0: float = 1.5  # first size of the noise; the paper's 0.5 explores too little here
    learning_rate: float = 1e-2  # Adam's step size, which falls to 0; Mnih et al. use RMSprop

    env_id: str = "CartPole-v1"  # any gymnasium env with Discrete actions
    seed: int = 1  # the same seed gives the same run
    device: str = "cpu"  # where the network runs: cpu or cuda
    threads: int = 1  # torch threads; small networks gain nothing from more
    eval_every: int = 20_000  # env steps between evaluations; 0: only at the end
    eval_episodes: int = 10  # episodes per evaluation; 0: none
    run_dir: str | None = None  # the run's folder, by default a new one under runs/


def activation() -> nn.Module:
    """Beyond the paper's bare ReLU: LayerNorm and ELU keep bootstrapped values steady."""
    return nn.Sequential(nn.LayerNorm(64), nn.ELU())


class NoisyLinear(nn.Module):
    """A linear layer with weights mu + sigma * noise. It learns sigma: how much to explore."""

    def __init__(self, inputs: int, outputs: int, sigma0: float) -> None:
        super().__init__()
        self.mu = nn.Linear(inputs, outputs)
        self.sigma_weight = nn.Parameter(torch.full((outputs, inputs), sigma0 / inputs**0.5))
        self.sigma_bias = nn.Parameter(torch.full((outputs,), sigma0 / inputs**0.5))

    def forward(self, x: Tensor, noisy: bool) -> Tensor:
        if not noisy:  # an evaluation plays with the mean weights, so that it is repeatable
            return self.mu(x)
        # Factorised noise: one fresh draw per input and one per output, not one per weight.
        noise_in = draw_noise(self.mu.in_features, x.device)
        noise_out = draw_noise(self.mu.out_features, x.device)
        weight = self.mu.weight + self.sigma_weight * torch.outer(noise_out, noise_in)
        bias = self.mu.bias + self.sigma_bias * noise_out
        return nn.functional.linear(x, weight, bias)


def draw_noise(size: int, device: torch.device) -> Tensor:
    normal = torch.randn(size, device=device)
    return normal.sign() * normal.abs().sqrt()


class Agent(nn.Module):
    def __init__(self, env: gym.Env, sigma0: float) -> None:
        super().__init__()
        inputs = gym.spaces.flatdim(env.observation_space)
        outputs = gym.spaces.flatdim(env.action_space)
        self.first = nn.Sequential(nn.Linear(inputs, 64), activation())  # no noise, like their CNN
        self.second = NoisyLinear(64, 64, sigma0)  # in the papers, each stream has its own
        self.activation = activation()
        self.value = NoisyLinear(64, 1, sigma0)
        self.advantage = NoisyLinear(64, outputs, sigma0)
        self.losses: dict[str, Tensor] = {}  # of the last update, for the log

    def forward(self, obs: Tensor, noisy: bool = True) -> Tensor:
        """Q(s, .) [B, A]: the discounted return to expect from each action."""
        hidden = self.activation(self.second(self.first(obs), noisy))
        value = self.value(hidden, noisy)
        advantage = self.advantage(hidden, noisy)
        # Centred, or a constant could move between the two streams and leave Q as it was.
        return value + advantage - advantage.mean(dim=1, keepdim=True)

    def explore(self, obs: Tensor) -> Tensor:
        """The best action in each env [N] under fresh noise. All N envs share the one draw."""
        return self(obs).argmax(dim=1)


class Batch(NamedTuple):
    obs: Tensor  # [B, ...], as are the others
    action: Tensor
    reward: Tensor
    next_obs: Tensor  # what the action led to, even if the episode ended there
    terminated: Tensor  # 1 if nothing can follow next_obs; a time limit is not termination


@torch.no_grad()
def play(agent: Agent, args: Args) -> Iterator[Batch]:
    """Take one step in each env, again and again."""
    envs = gym.make_vec(args.env_id, args.num_envs, "sync", wrappers=[adapt])
    obs, _ = envs.reset(seed=args.seed * args.num_envs)  # env i adds i, so seeds share no env
    while True:
        action = agent.explore(floats(obs, args.device)).cpu().numpy()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        ended = terminated | truncated
        yield Batch(*(floats(x, args.device) for x in (obs, action, reward, next_obs, terminated)))
        obs = next_obs
        if ended.any():  # reset those envs now, or they would spend their next step on it
            obs, _ = envs.reset(options={"reset_mask": ended})


class Replay:
    """A ring of the newest transitions, with one tensor for each field of a Batch."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.added = 0
        self.columns: list[Tensor] = []

    def add(self, batch: Batch) -> None:
        if not self.columns:
            self.columns = [part.new_empty(self.size, *part.shape[1:]) for part in batch]
        rows = (self.added + torch.arange(len(batch.obs))) % self.size
        for column, part in zip(self.columns, batch, strict=True):
            column[rows] = part
        self.added += len(rows)

    def sample(self, count: int) -> Batch:
        rows = torch.randint(min(self.added, self.size), (count,))
        return Batch(*(column[rows] for column in self.columns))


@torch.no_grad()
def td_target(agent: Agent, target: Agent, batch: Batch, gamma: float) -> Tensor:
    """What Q(s, a) should be [B]: the reward, plus the discounted value of the best next action."""
    next_q = target(batch.next_obs)
    # A max over next_q would pick its luckiest error too, so the other network chooses.
    best = agent(batch.next_obs).argmax(dim=1, keepdim=True)
    next_value = next_q.gather(1, best).squeeze(1)
    return batch.reward + gamma * (1 - batch.terminated) * next_value


def update(agent: Agent, optimizer: torch.optim.Optimizer, batch: Batch, goal: Tensor) -> None:
    q = agent(batch.obs).gather(1, batch.action.long()[:, None]).squeeze(1)
    loss = (q - goal).square().mean()  # Mnih et al. clip errors and rewards, to suit Atari
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    agent.losses = {"td_loss": loss.detach(), "q_value": q.detach().mean()}


def learn(agent: Agent, args: Args) -> Iterator[int]:
    """Play and update in turn, and yield the number of env steps so far."""
    transitions = play(agent, args)
    replay = Replay(args.buffer_size)
    target = copy.deepcopy(agent)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)
    for step in range(0, args.total_timesteps, args.num_envs):
        progress = step / args.total_timesteps
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - progress)
        replay.add(next(transitions))
        for env_step in range(step, step + args.num_envs):  # as if the N steps came one by one
            if env_step >= args.learning_starts and env_step % args.train_frequency == 0:
                batch = replay.sample(args.batch_size)
                update(agent, optimizer, batch, td_target(agent, target, batch, args.gamma))
            if env_step % args.target_network_frequency == 0:
                target.load_state_dict(agent.state_dict())
        yield step + args.num_envs


def floats(array: np.ndarray, device: str) -> Tensor:
    return torch.as_tensor(np.asarray_chkfinite(array, np.float32), device=device)  # refuses NaN


def adapt(env: gym.Env) -> gym.Wrapper:
    """Flatten observations, and take actions as the agent gives them: an index."""
    if env.spec and not env.spec.max_episode_steps:
        env = TimeLimit(env, 10_000)  # or an episode might never end
    env = FlattenObservation(env)
    if isinstance(choice := env.action_space, gym.spaces.Discrete):
        return TransformAction(env, lambda i: choice.start + i, gym.spaces.Discrete(choice.n))
    raise SystemExit(f"this script needs discrete actions, not {env.action_space}")


@torch.inference_mode()
def evaluate(agent: Agent, args: Args) -> float:
    """The mean return of greedy episodes, played in turn in an env that training never sees."""
    env = adapt(gym.make(args.env_id))
    total = 0.0
    for episode in range(args.eval_episodes):
        obs, _ = env.reset(seed=10**9 + args.seed * args.eval_episodes + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            q = agent(floats(obs[None], args.device), noisy=False)
            obs, reward, terminated, truncated, _ = env.step(int(q.argmax()))
            total += float(reward)
    env.close()
    return total / args.eval_episodes


def train(args: Args) -> Agent:
    """Learn, with pauses to save and evaluate, and write the run's folder."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):  # an env may draw from any
        seed(args.seed % 2**32)
    torch.set_num_threads(args.threads)
    agent = Agent(adapt(gym.make(args.env_id)), args.sigma0).to(args.device)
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
