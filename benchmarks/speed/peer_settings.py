"""What each library is given in each measure of peers. A list [x] stands for x falling to 0.

The Zoo's settings are from rl-baselines3-zoo, hyperparams/ppo.yml and hyperparams/dqn.yml.
"""

import importlib.util

from ..base.files import Json
from ..base.script import import_script

WORK_STEPS = 40_960
Contenders = dict[str, Json]  # the settings of each, by its name in the table


def equal_work(both: Json, ours: Json, peer: Json) -> Contenders:
    return {"ours": both | ours, "SB3": both | peer, "SBX": both | peer}


def layers(sizes: list[int]) -> Json:
    return {"policy_kwargs": {"net_arch": sizes}}


def ppo_work(total: int) -> Contenders:
    """4 envs x 128 steps, 4 epochs x 4 minibatches, 64-64 ReLU actor and critic."""
    both: Json = {"total_timesteps": total, "num_envs": 4}
    both |= {"learning_rate": 2.5e-4, "ent_coef": 0.01, "gamma": 0.99}
    ours = {"num_steps": 128, "update_epochs": 4, "num_minibatches": 4, "anneal_lr": False}
    peer = {"n_steps": 128, "n_epochs": 4, "batch_size": 128, "relu": True}
    return equal_work(both, ours, peer | layers([64, 64]))


def dqn_work(total: int, batch: int, every: int, start: int, sizes: list[int]) -> Contenders:
    """One env, 1-step targets, the Huber loss (SBX has only the squared error), no LayerNorm."""
    both: Json = {"total_timesteps": total, "num_envs": 1, "learning_starts": start}
    both |= {"batch_size": batch, "buffer_size": 10_000}
    both |= {"learning_rate": 2.5e-4, "exploration_fraction": 0.1}
    ours: Json = {"train_frequency": every, "target_network_frequency": 250, "tau": 1.0}
    ours |= {"n_step": 1, "loss": "huber", "end_e": 0.05, "anneal_lr": False}
    ours |= {"hidden_sizes": sizes, "layer_norm": False}
    peer = {"train_freq": every, "target_update_interval": 250}
    return equal_work(both, ours, peer | layers(sizes))


def dqn_cartpole_work() -> Contenders:
    """dqn_work, with settings under which both sides learn CartPole without LayerNorm.

    SBX's DQN keeps the first rate of a schedule.
    """
    both = {"gamma": 0.98, "buffer_size": 50_000, "learning_rate": 7e-4}
    ours = {"n_step": 10, "target_network_frequency": 500, "anneal_lr": True}
    peer = {"n_steps": 10, "target_update_interval": 500, "learning_rate": [7e-4]}
    changes = equal_work(both, ours, peer)
    settings = dqn_work(WORK_STEPS, 128, 10, 1000, [120, 84])
    return {name: settings[name] | changes[name] for name in settings}


def ppo_race() -> Contenders:
    zoo: Json = {"total_timesteps": 100_000, "num_envs": 8, "n_steps": 32, "batch_size": 256}
    zoo |= {"n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    zoo |= {"learning_rate": [1e-3], "clip_range": [0.2]}

    args = import_script("ppo").Args()
    names = ("total_timesteps", "num_envs", "gamma", "gae_lambda", "ent_coef")
    same = {name: getattr(args, name) for name in names} | layers(list(args.hidden_sizes))
    same |= {"n_steps": args.num_steps, "n_epochs": args.update_epochs, "relu": True}
    same |= {"batch_size": args.num_envs * args.num_steps // args.num_minibatches}
    same |= {"learning_rate": [args.learning_rate], "normalize": {"gamma": args.gamma}}
    return {"ours": {}, "SB3, Zoo settings": zoo, "SB3, our settings": same}


def dqn_race() -> Contenders:
    """SB3 takes no LayerNorm and no squared error."""
    zoo: Json = {"total_timesteps": 50_000, "num_envs": 1, "learning_starts": 1000}
    zoo |= {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000}
    zoo |= {"train_freq": 256, "gradient_steps": 128, "target_update_interval": 10}
    zoo |= {"exploration_fraction": 0.16, "exploration_final_eps": 0.04} | layers([256, 256])

    args = import_script("dqn").Args()
    names = ["total_timesteps", "num_envs", "learning_starts", "batch_size", "buffer_size"]
    names += ["gamma", "exploration_fraction", "tau"]
    same = {name: getattr(args, name) for name in names} | layers(list(args.hidden_sizes))
    same |= {"train_freq": args.train_frequency // args.num_envs, "n_steps": args.n_step}
    same |= {"target_update_interval": args.target_network_frequency}
    same |= {"exploration_final_eps": args.end_e}
    same |= {"learning_rate": [args.learning_rate], "normalize": {"norm_reward": False}}
    return {"ours": {}, "SB3, Zoo settings": zoo, "SB3, our settings": same}


def lander_race() -> Contenders:
    """Ours are the defaults, with the Zoo's budget."""
    budget: Json = {"total_timesteps": 1_000_000}
    zoo: Json = {"num_envs": 16, "n_steps": 1024, "batch_size": 64, "n_epochs": 4}
    zoo |= {"gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
    return {"ours": budget, "SB3, Zoo settings": budget | zoo}


def picture_race() -> Contenders:
    """The Zoo's Atari settings, with three times our default budget."""
    zoo: Json = {"total_timesteps": 200_000, "num_envs": 8, "n_steps": 128, "batch_size": 256}
    zoo |= {"n_epochs": 4, "learning_rate": [2.5e-4], "clip_range": [0.1], "ent_coef": 0.01}
    return {"ours": {}, "SB3, Zoo settings": zoo}


def contenders(measure: str) -> Contenders:
    """Neither peer has a Double DQN, so ours meets their DQN, which makes one pass fewer."""
    settings = {
        "ppo-work": lambda: ppo_work(WORK_STEPS),
        "dqn-work": dqn_cartpole_work,
        "double-dqn-work": dqn_cartpole_work,
        "ppo-frames": lambda: ppo_work(2048),
        "dqn-frames": lambda: dqn_work(960, 32, 4, 100, []),
        "ppo-race": ppo_race,
        "dqn-race": dqn_race,
        "lander-race": lander_race,
        "picture-race": picture_race,
    }[measure]()
    if measure.endswith("frames") or not importlib.util.find_spec("sbx"):
        settings.pop("SBX", None)
    return settings
