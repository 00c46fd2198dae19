"""Returns after a few thousand steps, with our defaults and with Stable-Baselines3's."""

import io
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import product

import numpy as np
from scipy.stats import trim_mean

from ..base.files import Json
from ..base.script import import_script

BUDGETS = (("CartPole-v1", 5_000), ("CartPole-v1", 10_000), ("Acrobot-v1", 20_000))
EPISODES = 20


def our_run(algorithm: str, env_id: str, steps: int, seed: int) -> Json:
    script = import_script(algorithm)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        flags: Json = {"env_id": env_id, "seed": seed, "eval_episodes": EPISODES}
        result = script.train(script.Args(total_timesteps=steps, run_dir=folder, **flags))
    return {"seed": seed, "steps": result.steps, "return": float(np.mean(result.eval_returns))}


def sb3_run(algorithm: str, env_id: str, steps: int, seed: int) -> Json:
    import gymnasium as gym
    import stable_baselines3
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv

    torch.set_num_threads(1)
    kind = getattr(stable_baselines3, algorithm.upper())
    model = kind("MlpPolicy", gym.make(env_id), seed=seed, device="cpu").learn(steps)
    envs = DummyVecEnv([lambda: gym.make(env_id)] * EPISODES)
    envs.seed(10**6 + seed * EPISODES)
    mean, _ = evaluate_policy(model, envs, EPISODES, warn=False)
    return {"seed": seed, "steps": model.num_timesteps, "return": float(np.mean(mean))}


def measure(seeds: Sequence[int]) -> list[Json]:
    """For each algorithm and budget, the runs of both libraries. Nothing here is timed."""
    return [
        {"algorithm": algorithm, "env_id": env_id, "budget": steps}
        | {"ours": [our_run(algorithm, env_id, steps, seed) for seed in seeds]}
        | {"SB3": [sb3_run(algorithm, env_id, steps, seed) for seed in seeds]}
        for algorithm, (env_id, steps) in product(("ppo", "dqn"), BUDGETS)
    ]


def table_rows(cases: list[Json]) -> list[list[str]]:
    rows = [["algorithm", "env", "steps", "ours", "SB3"]]
    for case in cases:
        sides = ([run["return"] for run in case[side]] for side in ("ours", "SB3"))
        returns = [trim_mean(side, 0.25) for side in sides]  # the interquartile mean
        label = [case["algorithm"], case["env_id"], f"{case['budget']:,}"]
        rows.append([*label, *(f"{value:.0f}" for value in returns)])
    return rows
