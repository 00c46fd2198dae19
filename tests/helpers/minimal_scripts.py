"""Short ways to run the minimal scripts."""

from dataclasses import fields
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Dict, Tuple
from scripts import over, read, read_json


def each(names):
    """Run a test once per minimal script, given as the module `script`."""
    return over([f"minimal.{name}" for name in names])


def name_of(script):
    return script.__name__.removeprefix("minimal.")


def toy(kind, limit=5, **options):
    """Register a toy env under a new id."""
    env_id = f"Minimal{len(gym.registry)}-v0"
    gym.register(env_id, lambda: kind(**options), max_episode_steps=limit, disable_env_checker=True)
    return env_id


def tiny(script, **flags):
    """Args for a run of a few updates, in the folder `run`. Flags that it lacks are left out."""
    base = {"total_timesteps": 64, "num_envs": 2, "num_steps": 8, "update_epochs": 2}
    base |= {"learning_starts": 16, "train_frequency": 16, "batch_size": 8, "epochs": 2}
    base |= {"eval_episodes": 2, "run_dir": "run", "demos": "demos.npz"}
    known = {field.name for field in fields(script.Args)}
    return script.Args(**{key: value for key, value in (base | flags).items() if key in known})


def new_agent(script, args):
    env = script.adapt(gym.make(args.env_id))
    return script.Agent(env, args.sigma0) if hasattr(args, "sigma0") else script.Agent(env)


def columns(name, space, points):
    """Points of a space, as the arrays of a file of demonstrations."""
    if not isinstance(space, Dict | Tuple):
        return {name: np.array(points)}
    keys = space.keys() if isinstance(space, Dict) else range(len(space))
    parts = [columns(f"{name}/{key}", space[key], [x[key] for x in points]) for key in keys]
    return {key: array for part in parts for key, array in part.items()}


def record(env_id, actions=None):
    """Write demos.npz with random observations, which it gives, and by default random actions."""
    env = gym.make(env_id)
    seen = [env.observation_space.sample() for _ in range(32)]
    actions = actions or [env.action_space.sample() for _ in seen]
    np.savez("demos.npz", actions=actions, **columns("observations", env.observation_space, seen))
    return seen


def result(folder="run"):
    return read_json(Path(folder, "result.json"))


def same_weights(first, second):
    a, b = (read(Path(folder, "weights.pt")) for folder in (first, second))
    return all(torch.equal(a[key], b[key]) for key in a)


def td_target(script, agent, target, batch, gamma):
    networks = [target] if name_of(script) == "dqn" else [agent, target]
    return script.td_target(*networks, batch, gamma)
