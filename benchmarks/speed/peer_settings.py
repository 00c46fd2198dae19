"""The measures of peers, and what each library is given. A list [x] stands for x falling to 0.

The Zoo's settings are from rl-baselines3-zoo, hyperparams/ppo.yml and hyperparams/dqn.yml.
"""

import math
from typing import NamedTuple

from ..base.files import Json
from ..base.script import import_script
from .peer_runs import FRAMES

CARTPOLE, MEADOW = "CartPole-v1", "benchmarks.probe_tasks:Probe/Meadow-v0"
ZOO = "SB3, Zoo settings"


class Measure(NamedTuple):
    script: str  # ours. Neither peer has a Double DQN, so ours meets their DQN.
    env_id: str
    contenders: dict[str, Json]  # the settings of each, by its name in the table
    figure: str = "rate"  # what is compared: or seconds, train_seconds or score
    goal: float = math.inf  # the return that ends a race
    eval_every: int = 0
    episodes: int = 10  # of an evaluation


def equal_work(script: str, env_id: str, both: Json, ours: Json, peer: Json) -> Measure:
    contenders = {"ours": both | ours, "SB3": both | peer}
    if env_id == FRAMES:
        return Measure(script, env_id, contenders, episodes=1)
    return Measure(script, env_id, contenders | {"SBX": both | peer})


def ppo_work(env_id: str, total: int) -> Measure:
    both: Json = {"total_timesteps": total, "num_envs": 4, "hidden_sizes": [64, 64]}
    both |= {"learning_rate": 2.5e-4, "ent_coef": 0.01, "gamma": 0.99}
    ours = {"num_steps": 128, "update_epochs": 4, "num_minibatches": 4, "anneal_lr": False}
    peer = {"n_steps": 128, "n_epochs": 4, "batch_size": 128}
    return equal_work("ppo", env_id, both, ours, peer)


def dqn_work(script: str, env_id: str, both: Json, every: int, n: int, target: int) -> Measure:
    """One env, the Huber loss (SBX has only the squared error), and no LayerNorm."""
    ours: Json = {"train_frequency": every, "n_step": n, "target_network_frequency": target}
    ours |= {"tau": 1.0, "loss": "huber", "end_e": 0.05, "layer_norm": False, "anneal_lr": False}
    peer: Json = {"train_freq": every, "n_steps": n, "target_update_interval": target}
    if isinstance(both["learning_rate"], list):
        ours |= {"learning_rate": both["learning_rate"][0], "anneal_lr": True}
    both = both | {"num_envs": 1, "exploration_fraction": 0.1}
    return equal_work(script, env_id, both, ours, peer)


def dqn_cartpole(script: str) -> Measure:
    """Settings under which both sides learn. SBX's DQN keeps the first rate of a schedule."""
    both: Json = {"total_timesteps": 40_960, "learning_starts": 1000, "buffer_size": 50_000}
    both |= {"batch_size": 128, "hidden_sizes": [120, 84], "learning_rate": [7e-4], "gamma": 0.98}
    return dqn_work(script, CARTPOLE, both, every=10, n=10, target=500)


def dqn_frames() -> Measure:
    both: Json = {"total_timesteps": 960, "learning_starts": 100, "buffer_size": 10_000}
    both |= {"batch_size": 32, "hidden_sizes": [], "learning_rate": 2.5e-4}
    return dqn_work("dqn", FRAMES, both, every=4, n=1, target=250)


def cartpole_race(script: str, zoo: Json, same: Json, names: list[str]) -> Measure:
    """SB3 runs with the Zoo's settings, and with ours as far as it takes them."""
    args = import_script(script).Args
    names = ["total_timesteps", "num_envs", "gamma", "hidden_sizes", *names]
    same |= {name: getattr(args, name) for name in names} | {"learning_rate": [args.learning_rate]}
    contenders = {"ours": {}, ZOO: zoo, "SB3, our settings": same}
    return Measure(script, CARTPOLE, contenders, "seconds", goal=475, eval_every=4096)


def ppo_race() -> Measure:
    zoo: Json = {"total_timesteps": 100_000, "num_envs": 8, "n_steps": 32, "batch_size": 256}
    zoo |= {"n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    zoo |= {"learning_rate": [1e-3], "clip_range": [0.2]}
    args = import_script("ppo").Args
    same = {"n_steps": args.num_steps, "n_epochs": args.update_epochs}
    same["batch_size"] = args.num_envs * args.num_steps // args.num_minibatches
    same["normalize"] = {"gamma": args.gamma}
    return cartpole_race("ppo", zoo, same, ["gae_lambda", "ent_coef"])


def dqn_race() -> Measure:
    zoo: Json = {"total_timesteps": 50_000, "learning_starts": 1000, "hidden_sizes": [256, 256]}
    zoo |= {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000}
    zoo |= {"train_freq": 256, "gradient_steps": 128, "target_update_interval": 10}
    zoo |= {"exploration_fraction": 0.16, "exploration_final_eps": 0.04}
    args = import_script("dqn").Args
    same = {"train_freq": args.train_frequency // args.num_envs, "n_steps": args.n_step}
    same["target_update_interval"] = args.target_network_frequency
    same |= {"exploration_final_eps": args.end_e, "normalize": {"norm_reward": False}}
    names = ["learning_starts", "batch_size", "buffer_size", "exploration_fraction", "tau"]
    return cartpole_race("dqn", zoo, same, names)


def lander_race() -> Measure:
    """Ours are the defaults, with the Zoo's budget. An evaluation follows each of its rollouts."""
    budget: Json = {"total_timesteps": 1_000_000}
    zoo = budget | {"num_envs": 16, "n_steps": 1024, "batch_size": 64, "n_epochs": 4}
    zoo |= {"gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
    contenders = {"ours": budget, ZOO: zoo}
    return Measure("ppo", "LunarLander-v3", contenders, "train_seconds", 200, eval_every=16_384)


def picture_race() -> Measure:
    """The Zoo's Atari settings. An episode scores 0 or 1, so a few would let luck end the race."""
    zoo: Json = {"total_timesteps": 200_000, "num_envs": 8, "n_steps": 128, "batch_size": 256}
    zoo |= {"n_epochs": 4, "learning_rate": [2.5e-4], "clip_range": [0.1], "ent_coef": 0.01}
    return Measure("ppo", MEADOW, {"ours": {}, ZOO: zoo}, "train_seconds", 0.9, 4096, episodes=100)


def measures() -> dict[str, Measure]:
    found = {
        "ppo-work": ppo_work(CARTPOLE, 40_960),
        "dqn-work": dqn_cartpole("dqn"),
        "double-dqn-work": dqn_cartpole("double_dqn"),
        "ppo-frames": ppo_work(FRAMES, 2048),
        "dqn-frames": dqn_frames(),
        "ppo-race": ppo_race(),
        "dqn-race": dqn_race(),
        "lander-race": lander_race(),
        "picture-race": picture_race(),
    }
    for script in ("ppo", "dqn"):
        for env_id, steps in [(CARTPOLE, 5000), (CARTPOLE, 10_000), ("Acrobot-v1", 20_000)]:
            defaults = {name: {"total_timesteps": steps} for name in ("ours", "SB3")}
            name = f"short-runs {script} {env_id} {steps}"
            found[name] = Measure(script, env_id, defaults, "score", episodes=20)
    return found
