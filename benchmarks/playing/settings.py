"""The env that a policy is played in, by the flags that the scripts take for it."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

from ..base.cli import require
from ..base.files import Json
from .envs import parse_kwargs

SECRET = re.compile("api_key|password|secret|access_token", re.IGNORECASE)


@dataclass
class Setting:
    env_id: str = ""
    env_kwargs: Json = field(default_factory=dict)
    eval_env_kwargs: Json = field(default_factory=dict)
    max_episode_steps: int | None = None
    vector_mode: str = "auto"
    joint_actions: bool = False

    @classmethod
    def of(cls, args: Any) -> "Setting":
        return cls(*(getattr(args, flag.name) for flag in fields(cls)))

    @property
    def task(self) -> tuple[str, Json, int | None]:
        """What decides the returns: the env, its arguments and its time limit."""
        return self.env_id, self.env_kwargs | self.eval_env_kwargs, self.max_episode_steps

    def __str__(self) -> str:
        env_id, kwargs, limit = self.task
        arguments = f" {without_secrets(kwargs)}" if kwargs else ""
        return env_id + arguments + (f", cut at {limit:,} steps" if limit else "")


def without_secrets(value: Any) -> Any:
    """Runs of earlier releases may hold a secret, and what commands print is passed around."""
    if isinstance(value, list | tuple):
        return type(value)(map(without_secrets, value))
    if isinstance(value, dict):
        return {k: "***" if SECRET.search(str(k)) else without_secrets(x) for k, x in value.items()}
    return value


def given_flags(args: Any) -> Json:
    """Those of a command's flags that change the env and were given, as the scripts take them."""
    limit = args.max_episode_steps
    require(limit is None or limit > 0, "--max-episode-steps must be above 0")
    flags = {
        "env_id": args.env_id,
        "env_kwargs": parse_kwargs(args.env_kwargs),
        "max_episode_steps": limit,
        "joint_actions": args.joint_actions,
    }
    return {name: value for name, value in flags.items() if value}
