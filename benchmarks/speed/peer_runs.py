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
from typing import Any, NamedTuple, NoReturn

import gymnasium as gym
import numpy as np

Json = dict[str, Any]
SOLVED, EVAL_EVERY, EVAL_EPISODES = 475, 4096, 10


class Course(NamedTuple):
    """An env, with the return that wins a race on it and the steps between evaluations."""

    env_id: str
    goal: float
    eval_every: int


CARTPOLE = Course("CartPole-v1", SOLVED, EVAL_EVERY)
LANDER = Course("LunarLander-v3", 200, 16_384)  # one rollout of the Zoo's settings
MEADOW = Course("benchmarks.probe_tasks:Probe/Meadow-v0", 0.9, EVAL_EVERY)


def course(task: Json) -> Course:
    if task.get("picture"):
        return MEADOW
    return LANDER if task.get("lander") else CARTPOLE


def race_episodes(task: Json) -> int:
    """A picture's episode scores 0 or 1, so a few would let luck end the race."""
    return 100 if task.get("picture") else EVAL_EPISODES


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
    """SB3's make_vec_env is not used: it sets a render mode, which slows LunarLander fourfold."""

    def make() -> gym.Env:
        if task["frames"]:
            env: gym.Env = gym.wrappers.TimeLimit(Frames(), 100)
        else:
            env = gym.make(course(task).env_id)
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


def speeds(total: int, call_seconds: float) -> Json:
    """Real steps per second, over the middle half and over the whole call that trained."""
    return {"rate": steady_rate(total), "call_rate": len(Clock.times) / call_seconds}


class Referee:
    """Takes a race's evaluations, and ends the process at the first that reaches the goal."""

    def __init__(self, task: Json) -> None:
        self.task = task
        self.standing: Json = {"import_seconds": time.time() - task["started"]}

    def judge(self, steps: int, score: float, train_seconds: float) -> None:
        self.standing |= {"steps": steps, "score": score, "train_seconds": train_seconds}
        if score >= course(self.task).goal:
            finish(self.task, solved=True, **self.standing)

    def give_up(self) -> NoReturn:
        finish(self.task, solved=False, **self.standing)


def race_ours(script: Any, flags: Json, task: Json) -> None:
    referee = Referee(task)

    def on_log(row: Json) -> None:
        if "eval_return" in row:  # the log's clock stands still during evaluations
            referee.judge(row["step"], row["eval_return"], row["seconds"])

    env_id, _, every = course(task)
    args = script.Args(**flags, env_id=env_id, eval_every=every, eval_episodes=race_episodes(task))
    script.train(args, on_log=on_log)
    referee.give_up()


def time_ours(script: Any, flags: Json, task: Json) -> None:
    args = script.Args(**flags, eval_episodes=0)
    start = time.perf_counter()
    result = script.train(args, env_maker(task, timed=True))
    rates = speeds(args.total_timesteps, time.perf_counter() - start)
    episodes = 1 if task["frames"] else EVAL_EPISODES
    trial = script.Args(evaluate=result.run_dir / "policy.pt", eval_episodes=episodes, device="cpu")
    returns = script.play(trial, env_maker(task, timed=False))
    finish(task, **rates, score=float(np.mean(returns)))


def run_ours(task: Json) -> None:
    script = importlib.import_module(task["algorithm"])
    with tempfile.TemporaryDirectory() as folder:
        flags = task["settings"] | {"seed": task["seed"], "run_dir": folder}
        flags |= {"threads": 1, "device": "cpu"}
        (race_ours if task["race"] else time_ours)(script, flags, task)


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
    policy = "CnnPolicy" if task["frames"] or task.get("picture") else "MlpPolicy"
    return kind(policy, envs, seed=task["seed"], device="cpu", **settings), total


def evaluate_peer(model: Any, task: Json, seed: int) -> float:
    """One greedy episode in each of several envs, stepped side by side."""
    count = 1 if task["frames"] else race_episodes(task)
    envs = (
        gym.vector.SyncVectorEnv([env_maker(task, False)] * count)
        if task["frames"]
        else gym.make_vec(course(task).env_id, count)
    )
    obs, playing, returns = envs.reset(seed=seed)[0], np.ones(count, bool), np.zeros(count)
    scaler = model.get_vec_normalize_env()
    while playing.any():
        action = model.predict(scaler.normalize_obs(obs) if scaler else obs, deterministic=True)[0]
        obs, reward, terminated, truncated, _ = envs.step(np.asarray(action))
        returns += reward * playing
        playing &= ~(terminated | truncated)
    return float(returns.mean())


def race_peer(task: Json) -> None:
    referee = Referee(task)
    model, total = build_peer(task)
    start = time.perf_counter()

    def evaluate() -> None:
        nonlocal start
        steps = model.num_timesteps
        train_seconds = time.perf_counter() - start
        referee.judge(steps, evaluate_peer(model, task, steps + task["seed"]), train_seconds)
        start = time.perf_counter() - train_seconds  # the training clock stands still

    def each_step(*_: object) -> bool:
        # One step late, so that the policy has learnt from the last rollout, as ours has.
        before = model.num_timesteps - model.n_envs
        if before and before % course(task).eval_every < model.n_envs:
            evaluate()
        return True

    model.learn(total, callback=each_step)
    evaluate()
    referee.give_up()


def time_peer(task: Json) -> None:
    model, total = build_peer(task)
    start = time.perf_counter()
    model.learn(total)
    rates = speeds(total, time.perf_counter() - start)
    score = evaluate_peer(model, task, task["seed"])
    replay = vars(getattr(model, "replay_buffer", model)).values()
    finish(task, **rates, score=score, replay_bytes=sum(getattr(x, "nbytes", 0) for x in replay))


def run_peer(task: Json) -> None:
    importlib.import_module(task["library"])
    (race_peer if task["race"] else time_peer)(task)


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    sys.path[0] = given["root"]
    (run_ours if given["library"] == "ours" else run_peer)(given)
