"""One run of one library, in a process of its own, from a task in JSON to figures in JSON.

It imports a library only when asked, because the time to start is part of what is measured.
"""

import importlib
import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

Json = dict[str, Any]
Task = SimpleNamespace  # the fields of a Measure, with library, settings, seed and started
FRAMES = "Frames-v0"
STEP_TIMES: list[float] = []


class Clock(gym.Wrapper):
    """Notes the CPU time of every real step of every env, the same way for each library."""

    def step(self, action: Any) -> Any:
        STEP_TIMES.append(time.process_time())
        return self.env.step(action)


class Frames(gym.Env):
    """Costs next to nothing and shows Atari-sized frames, so that only the learner is timed."""

    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)
    frames = np.random.default_rng(0).integers(256, size=(16, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> Any:
        super().reset(seed=seed)
        return self.frames[0], {}

    def step(self, action: Any) -> Any:
        return self.frames[self.np_random.integers(16)], float(action == 0), False, False, {}


gym.register(FRAMES, lambda **_: Frames(), max_episode_steps=100, disable_env_checker=True)


def make_env(task: Task) -> gym.Env:
    """SB3's make_vec_env is not used: it sets a render mode, which slows LunarLander fourfold."""
    return Clock(gym.make(task.env_id)) if task.figure == "rate" else gym.make(task.env_id)


def judge(task: Task, steps: int, score: float, train_seconds: float, last: bool = False) -> None:
    """Take an evaluation. The last one, or the first that reaches the goal, ends the process."""
    if not last and score < task.goal:
        return
    figures = {"steps": steps, "score": score, "solved": score >= task.goal}
    figures |= {"train_seconds": train_seconds, "seconds": time.time() - task.started}
    status = Path("/proc/self/status").read_text()  # getrusage's peak includes the parent's
    figures["peak_mb"] = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    if task.figure == "rate":  # over the middle half, past warm-up and any compiling
        total = task.settings["total_timesteps"]
        start, end = total // 4 + 100, total * 3 // 4 + 100  # at the same point of two rollouts
        figures["rate"] = (end - start) / (STEP_TIMES[end] - STEP_TIMES[start])
    print(json.dumps(figures), flush=True)
    sys.exit(0)


def run_ours(task: Task) -> None:
    script, log = importlib.import_module(task.script), []

    def on_log(row: Json) -> None:
        log.append(row)
        if "eval_return" in row:  # the log's clock stands still during evaluations
            judge(task, row["step"], row["eval_return"], row["seconds"])

    flags = task.settings | {"env_id": task.env_id, "seed": task.seed, "device": "cpu"}
    flags |= {"eval_every": task.eval_every, "eval_episodes": task.episodes, "threads": 1}
    env_fn = partial(make_env, task) if task.figure == "rate" else None
    with tempfile.TemporaryDirectory() as folder:
        result = script.train(script.Args(**flags, run_dir=folder), env_fn, on_log)
    judge(task, result.steps, float(np.mean(result.eval_returns)), log[-1]["seconds"], last=True)


def build_peer(task: Task) -> Any:
    """A Stable-Baselines3 or SBX model. A list [x] among its settings stands for x falling to 0."""
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    settings = {k: x for k, x in task.settings.items() if k != "total_timesteps"}
    envs: Any = DummyVecEnv([partial(make_env, task)] * settings.pop("num_envs", 1))
    if scaling := settings.pop("normalize", None):
        envs = VecNormalize(envs, **scaling)
    if (sizes := settings.pop("hidden_sizes", None)) is not None:  # with ReLU, as ours
        sbx = task.library == "sbx"
        relu = importlib.import_module("flax.linen").relu if sbx else torch.nn.ReLU
        settings["policy_kwargs"] = {"net_arch": sizes, "activation_fn": relu}
    for name, value in settings.items():
        if isinstance(value, list):
            settings[name] = lambda left, start=value[0]: start * left
    kind = getattr(importlib.import_module(task.library), "PPO" if task.script == "ppo" else "DQN")
    policy = "CnnPolicy" if len(envs.observation_space.shape) == 3 else "MlpPolicy"
    return kind(policy, envs, seed=task.seed, device="cpu", **settings)


def evaluate_peer(model: Any, task: Task) -> float:
    """One greedy episode in each of several envs, stepped side by side."""
    envs = gym.make_vec(task.env_id, task.episodes)  # as fast as ours, since a race counts it
    obs, _ = envs.reset(seed=model.num_timesteps + task.seed)
    playing, returns = np.ones(task.episodes, bool), np.zeros(task.episodes)
    scaler = model.get_vec_normalize_env()
    while playing.any():
        action = model.predict(scaler.normalize_obs(obs) if scaler else obs, deterministic=True)[0]
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(action))
        returns += reward * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def run_peer(task: Task) -> None:
    model = build_peer(task)
    start = time.perf_counter()

    def evaluate(last: bool = False) -> None:
        nonlocal start
        train_seconds = time.perf_counter() - start
        judge(task, model.num_timesteps, evaluate_peer(model, task), train_seconds, last)
        start = time.perf_counter() - train_seconds  # the training clock stands still

    def each_step(*_: object) -> bool:
        # One step late, so that the policy has learnt from the last rollout, as ours has.
        before = model.num_timesteps - model.n_envs
        if before and before % task.eval_every < model.n_envs:
            evaluate()
        return True

    model.learn(task.settings["total_timesteps"], callback=each_step if task.eval_every else None)
    evaluate(last=True)


if __name__ == "__main__":
    given = Task(**json.loads(sys.argv[1]))
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    (run_ours if given.library == "ours" else run_peer)(given)
