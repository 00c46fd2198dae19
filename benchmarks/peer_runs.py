"""One measurement of one library, in a process of its own. peers.py starts it.

It reads a JSON task from its argument and prints a JSON result. It imports a library only when
asked, because the time to start is part of what is measured.
"""

import importlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

Json = dict[str, Any]
SOLVED, EVAL_EVERY, EVAL_EPISODES = 475, 4096, 10


class Clock(gym.Wrapper):
    """Notes the time of every real step of every env, the same way for each library."""

    times: list[float] = []  # noqa: RUF012 (shared on purpose)

    def step(self, action: Any) -> Any:
        self.times.append(time.perf_counter())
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


def env_maker(task: Json, timed: bool) -> Callable[[], gym.Env]:
    def make() -> gym.Env:
        env = gym.wrappers.TimeLimit(Frames(), 100) if task["frames"] else gym.make("CartPole-v1")
        return Clock(env) if timed else env

    return make


def finish(task: Json, **result: Any) -> NoReturn:
    result["seconds"] = time.time() - task["started"]
    # Not getrusage, whose peak includes that of the parent process.
    status = Path("/proc/self/status").read_text()
    result["peak_mb"] = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    print(json.dumps(result), flush=True)
    sys.exit(0)


def steady_rate(total: int) -> float:
    """Steps per second over the middle half of the run, past warm-up and any compiling."""
    first, last = total // 4 + 100, total * 3 // 4 + 100  # at the same point of two rollouts
    return (last - first) / (Clock.times[last] - Clock.times[first])


def run_ours(task: Json) -> None:
    script = importlib.import_module(task["algorithm"])
    ready = time.time() - task["started"]
    with tempfile.TemporaryDirectory() as folder:
        flags = task["settings"] | {
            "seed": task["seed"],
            "run_dir": folder,
            "threads": 1,
            "device": "cpu",
        }
        if task["race"]:

            def on_log(row: Json) -> None:
                if row.get("eval_return", 0) >= SOLVED:
                    finish(
                        task,
                        solved=True,
                        steps=row["step"],
                        score=row["eval_return"],
                        import_seconds=ready,
                    )

            args = script.Args(**flags, eval_every=EVAL_EVERY, eval_episodes=EVAL_EPISODES)
            result = script.train(args, on_log=on_log)
            score = float(np.mean(result.eval_returns))
            finish(task, solved=False, steps=result.steps, score=score, import_seconds=ready)
        args = script.Args(**flags, eval_episodes=1 if task["frames"] else EVAL_EPISODES)
        result = script.train(args, env_maker(task, timed=True))
    finish(task, rate=steady_rate(args.total_timesteps), score=float(np.mean(result.eval_returns)))


def build_peer(task: Json) -> tuple[Any, int]:
    """A Stable-Baselines3 or SBX model, and its budget. A list [x] stands for x falling to 0."""
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv

    torch.set_num_threads(1)
    settings = dict(task["settings"])
    total, count = settings.pop("total_timesteps"), settings.pop("num_envs")
    for name, value in settings.items():
        if isinstance(value, list):
            settings[name] = lambda left, start=value[0]: start * left
    envs: Any = DummyVecEnv([env_maker(task, timed=not task["race"])] * count)
    if scaling := settings.pop("normalize", None):
        from stable_baselines3.common.vec_env import VecNormalize

        envs = VecNormalize(envs, **scaling)
    if settings.pop("relu", False):
        relu = (
            importlib.import_module("flax.linen").relu
            if task["library"] == "sbx"
            else torch.nn.ReLU
        )
        settings["policy_kwargs"] = settings["policy_kwargs"] | {"activation_fn": relu}
    kind = getattr(importlib.import_module(task["library"]), task["algorithm"].upper())
    policy = "CnnPolicy" if task["frames"] else "MlpPolicy"
    return kind(policy, envs, seed=task["seed"], device="cpu", **settings), total


def evaluate_peer(model: Any, task: Json, seed: int) -> float:
    """One greedy episode in each of several envs, stepped side by side as ours are."""
    count = 1 if task["frames"] else EVAL_EPISODES
    envs = (
        gym.vector.SyncVectorEnv([env_maker(task, False)] * count)
        if task["frames"]
        else gym.make_vec("CartPole-v1", count)
    )
    obs, playing, returns = envs.reset(seed=seed)[0], np.ones(count, bool), np.zeros(count)
    scaler = model.get_vec_normalize_env()
    while playing.any():
        action = model.predict(scaler.normalize_obs(obs) if scaler else obs, deterministic=True)[0]
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(action))
        returns += reward * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def run_peer(task: Json) -> None:
    importlib.import_module(task["library"])
    ready = time.time() - task["started"]
    model, total = build_peer(task)

    def each_step(*_: object) -> bool:
        steps = model.num_timesteps
        if (
            steps % EVAL_EVERY < model.n_envs
            and (score := evaluate_peer(model, task, steps + task["seed"])) >= SOLVED
        ):
            finish(task, solved=True, steps=steps, score=score, import_seconds=ready)
        return True

    model.learn(total, callback=each_step if task["race"] else None)
    score = evaluate_peer(model, task, task["seed"])
    if task["race"]:
        finish(task, solved=False, steps=total, score=score, import_seconds=ready)
    replay = vars(getattr(model, "replay_buffer", model)).values()
    finish(
        task,
        rate=steady_rate(total),
        score=score,
        replay_bytes=sum(getattr(x, "nbytes", 0) for x in replay),
    )


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    sys.path[0] = given["root"]
    (run_ours if given["library"] == "ours" else run_peer)(given)
