"""Random play, a rule and a complete script's file, each as a policy that can meet an env."""

import copy
import importlib
import inspect
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ..base.cli import UsageError, require
from ..base.files import Json
from ..base.script import import_script
from ..base.upgrade import current_policy, opened
from .envs import as_single, search_current_folder, seed_globals
from .episodes import Act, at_random
from .masks import Actions
from .scripts import Hints, Origin, in_one_line, note
from .settings import Setting


def seed_all(seed: int) -> None:
    """Seed what policies draw from, and the generators that some envs use."""
    torch.manual_seed(seed)
    seed_globals(seed)


class Player:
    """A policy that has yet to meet its env. This base plays legal actions at random."""

    draws = False  # whether it is a trained policy that draws its actions unless told otherwise
    names_env = False  # whether it was saved with an env
    obeys_masks = True

    def __init__(self, label: str, given: Json) -> None:
        self.label = label
        self.setting = Setting(**given)  # its own, with the given flags laid over
        self.chosen_on: Json = {}  # the held-out arguments on which it was picked as the best
        self.entry = ""  # of the comparison that it is a run of
        self.planned = 0  # that entry's runs

    def make_env(self, setting: Setting) -> Any:
        script = import_script("ppo")
        return script.make_env(script.Args(**vars(setting)))

    def open_env(self, setting: Setting) -> gym.Env:
        """One fresh env, made as for an evaluation, so that frames are preprocessed alike."""
        require(setting.env_id, "no policy names its env: give --env-id")
        with in_one_line(f"{self.label} has no env"):
            return as_single(self.make_env(setting))

    def meet(self, env: gym.Env, setting: Setting, sample: bool | None) -> Act:
        """Its way to act in this env. If sample is None, by its own rule."""
        return at_random(env.action_space, int(torch.randint(2**31, ())), setting.joint_actions)


class Rule(Player):
    """A function from an observation to an action. It also gets the mask if it asks for one."""

    def __init__(self, label: str, given: Json) -> None:
        super().__init__(label, given)
        module, _, name = label.rpartition(":")
        search_current_folder()
        with in_one_line(f"the rule {label} cannot be imported"):
            found = importlib.import_module(module.removesuffix(".py").replace("/", "."))
        require(callable(getattr(found, name, None)), f"{module} has no function {name}")
        self.function = getattr(found, name)
        self.takes_mask = "mask" in inspect.signature(self.function).parameters
        self.clipped = False

    def meet(self, env: gym.Env, setting: Setting, sample: bool | None) -> Act:
        actions = Actions(env.action_space, setting.joint_actions)

        def act(obs: Any, mask: Any) -> Any:
            extra = {"mask": copy.deepcopy(mask)} if self.takes_mask else {}
            with in_one_line(f"the rule {self.label} failed"):
                answer = self.function(copy.deepcopy(obs), **extra)
            action = self.fitted(answer, actions.space)
            if not actions.allows(actions.legal(obs, mask), action):
                problem = f"the rule {self.label} gave {action}, which the env's mask forbids"
                raise UsageError(f"{problem}: a parameter named mask gets the one from the env")
            return action

        return act

    def fitted(self, action: Any, space: Any) -> Any:
        """The action in its space's shape and type. A Box clips it, as it does any policy's."""
        given = np.asarray(action)
        if given.dtype.kind in "fiub" and given.size == np.prod(space.shape):
            values = given.reshape(space.shape)
            if isinstance(space, gym.spaces.Box):
                values = self.within(values, space)
            typed = np.asarray(values, space.dtype)
            if (typed.dtype.kind == "f" or (typed == values).all()) and typed in space:
                return typed[()] if isinstance(space, gym.spaces.Discrete) else typed
        raise UsageError(f"the rule {self.label} gave {given.tolist()!r}, which is not in {space}")

    def within(self, values: np.ndarray, space: gym.spaces.Box) -> np.ndarray:
        inside = values.clip(space.low, space.high)
        if not self.clipped and not np.allclose(inside, values, atol=0, equal_nan=True):
            self.clipped = True
            note(f"the rule {self.label} gave {values.tolist()}: actions are clipped to {space}")
        return inside


class Complete(Player):
    """A policy.pt, best.pt or checkpoint.pt, of any release."""

    def __init__(self, label: str, given: Json, path: Path, hints: Hints) -> None:
        super().__init__(label, given)
        saved = opened(path)
        origin = Origin(path, saved, hints)
        self.script = origin.candidates()[0]
        takes_flags = len(inspect.signature(self.script.load_policy).parameters) > 1
        mend = "use its own --evaluate, or make the same edit in today's script"
        require(takes_flags, f"{self.script.__file__} is a copy of an earlier release: {mend}")
        origin.vouch_for(self.script)
        with current_policy(path) as readable, in_one_line(f"{path} cannot be loaded"):
            self.policy = self.script.load_policy(readable, **given)
        self.draws = self.policy.draws
        self.setting = Setting.of(self.policy.args)
        self.names_env = bool(saved["args"].get("env_id"))
        if "eval_return" in saved and saved["args"].get("env_id") == self.setting.env_id:
            self.chosen_on = saved["args"].get("eval_env_kwargs") or {}

    def make_env(self, setting: Setting) -> Any:
        """By its own script and flags, as a copy may wrap its envs."""
        return self.script.make_env(self.script.Args(**vars(self.policy.args) | vars(setting)))

    def meet(self, env: gym.Env, setting: Setting, sample: bool | None) -> Act:
        policy = self.policy.fitted(env.observation_space, env.action_space)
        deterministic = None if sample is None else not sample
        return lambda obs, mask: policy(obs, mask, deterministic)
