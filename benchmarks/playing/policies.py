"""Random play, a rule, and the file of a complete or a minimal script, each as a policy."""

import copy
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import NormalizeObservation, TimeLimit

from ..base.cli import UsageError, require
from ..base.files import Json
from ..base.folders import saved_flags
from ..base.script import import_script
from ..base.upgrade import current_policy, opened
from .envs import Single, layers, search_current_folder, seed_globals
from .episodes import Act, at_random
from .masks import Actions

ENV_FLAGS = ["env_id", "env_kwargs", "eval_env_kwargs", "max_episode_steps"]
ENV_FLAGS += ["vector_mode", "joint_actions"]
# From what a run saved, and a test of whether a script fits it, to the script that should play it.
FindScript = Callable[[Json, Callable[[ModuleType], bool]], ModuleType]


def note(message: str) -> None:
    print(f"note: {message}", file=sys.stderr)


class Player:
    """A policy that has yet to meet its env. This base plays legal actions at random."""

    trained = False
    names_env = False  # whether it was saved with an env
    draws = False  # whether it is a trained policy that draws its actions unless told otherwise
    obeys_masks = True
    chosen_on: Json | None = None  # the held-out arguments on which it was picked as the best
    label = ""
    entry = ""  # of the comparison that it is a run of
    planned = 0  # that entry's runs

    def __init__(self, given: Json) -> None:
        self.script = import_script("ppo")  # which makes its envs
        self.args = self.script.Args(**{"env_id": ""} | given)

    @property
    def setting(self) -> Json:
        """The flags of its env: its own, with the given ones laid over."""
        return {name: getattr(self.args, name) for name in ENV_FLAGS}

    def open_env(self, setting: Json) -> gym.Env:
        """A fresh env, made as for an evaluation, so that frames are preprocessed alike."""
        require(setting["env_id"], "no policy names its env: give --env-id")
        env = self.script.make_env(self.script.Args(**vars(self.args) | setting))
        return Single(env) if isinstance(env, gym.vector.VectorEnv) else env

    @contextmanager
    def playing(self, setting: Json, seed: int, sample: bool | None) -> Iterator[tuple[Any, Act]]:
        """An env, and the policy's way to act in it: by its own rule, if sample is None."""
        torch.manual_seed(seed)
        seed_globals(seed)
        with self.open_env(setting) as env:
            yield env, self.meet(env, setting["joint_actions"], sample)

    def meet(self, env: gym.Env, joint: bool, sample: bool | None) -> Act:
        return at_random(env.action_space, int(torch.randint(2**31, ())), joint)


class Rule(Player):
    """A function from an observation to an action. It also gets the mask if it asks for one."""

    def __init__(self, given: Json, module: str, name: str) -> None:
        super().__init__(given)
        search_current_folder()
        found = importlib.import_module(module.removesuffix(".py").replace("/", "."))
        require(callable(getattr(found, name, None)), f"{module} has no function {name}")
        self.function, self.clipped = getattr(found, name), False

    def meet(self, env: gym.Env, joint: bool, sample: bool | None) -> Act:
        actions = Actions(env.action_space, joint)
        takes_mask = "mask" in inspect.signature(self.function).parameters

        def act(obs: Any, mask: Any) -> Any:
            extra = {"mask": copy.deepcopy(mask)} if takes_mask else {}
            action = self.fitted(self.function(copy.deepcopy(obs), **extra), actions.space)
            if not actions.allows(actions.legal(obs, mask), action):
                mend = "a parameter named mask gets the one from the env"
                raise UsageError(f"it gave {action}, which the env's mask forbids: {mend}")
            return action

        return act

    def fitted(self, action: Any, space: Any) -> Any:
        """The action in its space's shape and type. A Box clips it, as it does any policy's."""
        given = np.asarray(action)
        if given.dtype.kind in "fiub" and given.size == np.prod(space.shape):
            values = given.reshape(space.shape)
            if isinstance(space, gym.spaces.Box):
                values = values.clip(space.low, space.high)
                unchanged = np.allclose(values.flat, given.flat, atol=0, equal_nan=True)
                if not (unchanged or self.clipped):
                    self.clipped = True
                    note(f"{self.label} gave {given.tolist()}: actions are clipped to {space}")
            typed = np.asarray(values, space.dtype)
            if (typed.dtype.kind == "f" or (typed == values).all()) and typed in space:
                return typed[()] if isinstance(space, gym.spaces.Discrete) else typed
        raise UsageError(f"it gave {given.tolist()!r}, which is not in {space}")


class Complete(Player):
    """A policy.pt, best.pt or checkpoint.pt, of any release. Its own script makes its envs."""

    trained = True

    def __init__(self, given: Json, file: Path, find_script: FindScript) -> None:
        def fits(script: ModuleType) -> bool:
            own = vars(script).get("ALGORITHM") == saved["algorithm"]
            outdated = own and len(inspect.signature(script.load_policy).parameters) == 1
            mend = "use its own --evaluate, or make the same edit in today's script"
            require(not outdated, f"{script.__file__} is a copy of an earlier release: {mend}")
            return own

        saved = opened(file)
        self.script = find_script(saved, fits)
        with current_policy(file) as readable:
            self.policy = self.script.load_policy(readable, **given)
        self.args, self.draws = self.policy.args, self.policy.draws
        self.names_env = bool(saved["args"].get("env_id"))
        if "eval_return" in saved and saved["args"].get("env_id") == self.args.env_id:
            self.chosen_on = saved["args"].get("eval_env_kwargs")

    def meet(self, env: gym.Env, joint: bool, sample: bool | None) -> Act:
        policy = self.policy.fitted(env.observation_space, env.action_space)
        deterministic = None if sample is None else not sample
        return lambda obs, mask: policy(obs, mask, deterministic)


class Question(gym.Env):
    """An episode of one step, which shows an observation and keeps the action that it gets."""

    obs = action = None

    def __init__(self, like: gym.Env) -> None:
        self.observation_space, self.action_space = like.observation_space, like.action_space

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> Any:
        return self.obs, {}

    def step(self, action: Any) -> Any:
        self.action = action
        return self.obs, 0.0, True, False, {}


class Minimal(Player):
    """A weights.pt. Its rule stands only in its script's evaluate, so that is asked each step."""

    trained = True
    obeys_masks = False

    def __init__(self, given: Json, file: Path, find_script: FindScript) -> None:
        self.saved, self.find_script = saved_flags(file.parent), find_script
        self.names_env = bool(self.saved.get("env_id"))
        self.weights = torch.load(file, "cpu", weights_only=True)
        super().__init__({"env_id": self.saved.get("env_id", ""), "vector_mode": "sync"} | given)

    def meet(self, env: gym.Env, joint: bool, sample: bool | None) -> Act:
        question = Question(env)
        bare: Json = {"max_episode_steps": 1, "order_enforce": False, "disable_env_checker": True}
        gym.registry["Question-v0"] = EnvSpec("Question-v0", lambda **_: question, **bare)
        self.saved |= {"env_id": "Question-v0", "eval_episodes": 1, "device": "cpu"}
        script = self.find_script(self.saved, self.fits)
        args, adapted, agent = self.rebuild(script)
        agent.eval().load_state_dict(self.weights)
        for wrapper in filter(has_memory, layers(adapted)[:-1]):
            problem = f"the wrapper {type(wrapper).__name__} of adapt has a memory"
            raise UsageError(f"{problem}: move it into a registered env, and give that --env-id")
        if sample:  # evaluate plays the mode of the policy, so let that be a draw
            require(hasattr(agent, "policy"), "--sample: a minimal DQN saves no rule for exploring")
            policy = agent.policy
            agent.policy = lambda obs: SimpleNamespace(mode=policy(obs).sample())

        def act(obs: Any, mask: Any) -> Any:
            question.obs = obs
            script.evaluate(agent, args)
            return question.action

        return act

    def rebuild(self, script: ModuleType) -> tuple[Any, gym.Env, Any]:
        """The script's flags, its adapted env and its untrained agent."""
        args = object.__new__(script.Args)  # with the class's defaults under the saved flags
        vars(args).update(self.saved)
        adapted = script.adapt(gym.make(args.env_id))
        flags = list(inspect.signature(script.Agent).parameters)[1:]
        return args, adapted, script.Agent(adapted, *(getattr(args, name) for name in flags))

    def fits(self, script: ModuleType) -> bool:
        """Whether the script's network has the saved weights' shapes, and the saved layers."""
        if not hasattr(script, "adapt"):
            return False
        *_, agent = self.rebuild(script)
        shapes = [{k: x.shape for k, x in y.items()} for y in (self.weights, agent.state_dict())]
        networks = (self.saved.get("network", str(agent)), str(agent))
        kinds = [re.findall(r": (\w+)\(", network) for network in networks]
        return shapes[0] == shapes[1] and kinds[0] == kinds[1]


def has_memory(wrapper: gym.Env) -> bool:
    """Whether it may do more than turn one observation, action or reward into another."""
    plain = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper, TimeLimit)
    has_own_step = all(type(wrapper).step is not kind.step for kind in plain)
    return has_own_step or isinstance(wrapper, NormalizeObservation)
