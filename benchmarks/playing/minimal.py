"""The weights.pt of a minimal script, as a policy. The flags beside it rebuild its network."""

import inspect
import re
from dataclasses import fields
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import torch

from ..base.cli import require
from ..base.files import Json
from ..base.folders import saved_flags
from ..base.script import ROOT
from .envs import layers
from .episodes import Act
from .policies import Player
from .scripts import Hints, Origin, in_one_line
from .settings import Setting


class Question(gym.Env):
    """An episode of one step, which shows an observation and keeps the action that it gets."""

    def __init__(self, like: gym.Env) -> None:
        self.observation_space, self.action_space = like.observation_space, like.action_space
        self.obs: Any = None
        self.action: Any = None

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Any, Json]:
        return self.obs, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Json]:
        self.action = action
        return self.obs, 0.0, True, False, {}


class Minimal(Player):
    obeys_masks = False

    def __init__(self, label: str, given: Json, path: Path, hints: Hints) -> None:
        self.saved = saved_flags(path.parent)
        self.names_env = bool(self.saved.get("env_id"))
        own = {"env_id": self.saved.get("env_id", ""), "vector_mode": "sync"}
        super().__init__(label, own | given)
        with in_one_line(f"{path} cannot be loaded"):
            self.weights = torch.load(path, "cpu", weights_only=True)
        self.origin = Origin(path, self.saved, hints)
        self.candidates = self.origin.candidates()

    def meet(self, env: gym.Env, setting: Setting, sample: bool | None) -> Act:
        script = max(self.candidates, key=lambda script: self.fits(script, env))
        mend = "give the --env-id and the --script that trained it"
        require(self.fits(script, env), f"{self.label} does not fit this env and script: {mend}")
        self.origin.vouch_for(script)
        wrappers, agent = self.rebuild(script, env)
        agent.load_state_dict(self.weights)
        for wrapper in wrappers:
            problem = f"{self.label} needs the wrapper {type(wrapper).__name__} of adapt"
            mend = "move it into a registered env, and give that --env-id"
            require(not has_memory(wrapper), f"{problem}, which has a memory: {mend}")
        if sample or Path(str(script.__file__)).parent == ROOT / "minimal":
            return through(wrappers, agent.eval(), bool(sample))
        return self.as_in_its_evaluation(script, agent.eval(), Question(env))

    def rebuild(self, script: ModuleType, env: gym.Env) -> tuple[list[Any], Any]:
        """The wrappers of the script's adapt, from the outside in, and its untrained agent."""
        adapted = script.adapt(gym.wrappers.TimeLimit(Question(env), 1))  # some ask for a limit
        flags = list(inspect.signature(script.Agent).parameters)[1:]
        values = [self.saved.get(name, getattr(script.Args, name, None)) for name in flags]
        return layers(adapted)[:-1], script.Agent(adapted, *values)

    def fits(self, script: ModuleType, env: gym.Env) -> bool:
        """Whether the script's network has the saved weights' shapes, and the saved layers."""
        _, agent = self.rebuild(script, env)
        shapes = [{k: x.shape for k, x in y.items()} for y in (self.weights, agent.state_dict())]
        networks = (self.saved.get("network", str(agent)), str(agent))
        kinds = [re.findall(r": (\w+)\(", network) for network in networks]
        return shapes[0] == shapes[1] and kinds[0] == kinds[1]

    def as_in_its_evaluation(self, script: ModuleType, agent: Any, question: Question) -> Act:
        """A copy's rule stands only in its evaluate, so that plays each step as an episode."""
        env_id = "MinimalQuestion-v0"
        gym.registry[env_id] = gym.envs.registration.EnvSpec(
            env_id, lambda **_: question, max_episode_steps=1, disable_env_checker=True
        )
        flags = {"demos": ""} | self.saved | {"env_id": env_id, "eval_episodes": 1, "device": "cpu"}
        args = script.Args(
            **{x.name: flags[x.name] for x in fields(script.Args) if x.name in flags}
        )

        def act(obs: Any, mask: Any) -> Any:
            question.obs = obs
            script.evaluate(agent, args)
            return question.action

        return act


def has_memory(wrapper: gym.Wrapper) -> bool:
    """Whether it may do more than turn one observation, action or reward into another."""
    plain = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper, gym.wrappers.TimeLimit)
    has_own_step = all(type(wrapper).step is not kind.step for kind in plain)
    return has_own_step or isinstance(wrapper, gym.wrappers.NormalizeObservation)


def through(wrappers: list[Any], agent: Any, sample: bool) -> Act:
    """Act on raw observations by the stock rule, between the wrappers of the script's adapt."""
    has_policy = hasattr(agent, "policy")
    require(has_policy or not sample, "--sample: a minimal DQN saves no rule for exploring")
    quiet = {"noisy": False} if "noisy" in inspect.signature(agent.forward).parameters else {}

    @torch.no_grad()
    def act(obs: Any, mask: Any) -> Any:
        for wrapper in reversed(wrappers):
            if isinstance(wrapper, gym.ObservationWrapper):
                obs = wrapper.observation(obs)
        batch = torch.tensor(obs, dtype=torch.float32)[None]
        if has_policy:
            chosen = agent.policy(batch).sample() if sample else agent.policy(batch).mode
        else:
            chosen = agent(batch, **quiet).argmax(dim=1)
        action = chosen.numpy()[0]
        for wrapper in wrappers:
            if isinstance(wrapper, gym.ActionWrapper):
                action = wrapper.action(action)
        return action

    return act
