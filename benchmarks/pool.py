"""Registers EnvPool's envs, which step in C++, as gymnasium vector envs named Pool/ID.

python ppo.py --env-id benchmarks.pool:Pool/LunarLander-v3
"""

import importlib
import importlib.util
import warnings
from typing import Any

import gymnasium as gym
from gymnasium.vector.utils import batch_space

if not importlib.util.find_spec("envpool"):
    raise gym.error.DependencyNotInstalled(
        "Pool/ envs need the envpool extra: pip install '.[envpool]', or pip install envpool"
    )
envpool = importlib.import_module("envpool")
warnings.filterwarnings("ignore", ".*precision lowered by casting")  # EnvPool's bounds are float64

FAMILIES = ("envpool.classic_control", "envpool.box2d", "envpool.mujoco.gym", "envpool.atari")
REFUSED = {
    "seed": "--seed sets it",
    "env_seed": "--seed sets it",
    "batch_size": "every env must answer each step",
    "max_num_players": "each env has one player",
    "reward_clip": "the returns would not be the game's own",
    "episodic_life": "the returns would be those of one life",
}


def read_spaces(task: str, options: dict[str, Any]) -> tuple[gym.Space, gym.Space]:
    """One env's observation and action spaces. Options that cannot be used are refused here."""
    for name, reason in REFUSED.items():
        if name in options:
            raise gym.error.Error(f"Pool/{task} takes no {name}: {reason}")
    if options.get("render_mode") == "human":
        raise gym.error.Error(f"Pool/{task} cannot be shown: film it with benchmarks.record")
    try:
        spec = envpool.make_spec(task, **options)
    except (TypeError, ValueError) as error:
        config = envpool.make_spec(task).config
        known = ", ".join(name for name in config._fields if name not in REFUSED)
        raise gym.error.Error(f"EnvPool refuses {options}; {task} has {known}") from error
    if spec.config.num_threads < 0:
        raise gym.error.Error("num_threads must be at least 1, or 0 for one per core")
    return spec.gymnasium_observation_space, spec.gymnasium_action_space


class Pool(gym.vector.VectorEnv):
    """A shell around a pool, which takes its seeds only when it is made."""

    metadata = {  # noqa: RUF012 (as gymnasium declares it)
        "autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP,
        "render_modes": ["rgb_array"],
    }

    def __init__(self, task: str, num_envs: int = 1, **options: Any) -> None:
        self.task = task
        self.num_envs = num_envs
        self.options = {"num_threads": 1} | options
        self.render_mode = options.get("render_mode")
        self.pool: Any = None
        self.single_observation_space, self.single_action_space = read_spaces(task, options)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """A seed makes a new pool. With none, the envs go on with their random streams."""
        super().reset(seed=seed)
        if seed is not None or self.pool is None:
            self.close_extras()
            seeds = self.np_random.integers(2**31, size=self.num_envs)
            self.pool = envpool.make_gymnasium(
                self.task, num_envs=self.num_envs, seed=seeds, **self.options
            )
        return self.pool.reset(options=options)

    def step(self, actions: Any) -> Any:
        return self.pool.step(actions)

    def render(self) -> Any:
        return tuple(self.pool.render(range(self.num_envs)))

    def close_extras(self, **_: Any) -> None:
        if self.pool is not None:
            self.pool.close()
        self.pool = None  # its threads end when nothing holds it


def register_envs() -> None:
    for task, (family, _, config) in envpool.registration.registry.specs.items():
        if family in FAMILIES and "/" not in task:
            twin = gym.registry.get(task)  # EnvPool's own thresholds differ from gymnasium's
            gym.register(
                f"Pool/{task}",
                vector_entry_point=f"{__name__}:Pool",
                max_episode_steps=config["max_episode_steps"],
                reward_threshold=twin.reward_threshold if twin else None,
                kwargs={"task": task},
            )


register_envs()
