"""The one way in which commands load a policy, of any kind, and open an env for it."""

import copy
import importlib
import inspect
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from ..base.cli import UsageError, require
from ..base.folders import read_plan
from ..base.script import import_script
from .envs import layers, masks_in, random_action, search_current_folder, seeded
from .scripts import Origin, in_one_line, note

Act = Callable[[Any, Any, bool], Any]  # from an observation, a mask, and whether to be greedy
KINDS = "a policy.pt, a run's or a comparison's folder, module:function, or random"


@dataclass
class Setting:
    """An env, by the scripts' flags."""

    env_id: str = ""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    vector_mode: str = "auto"

    @classmethod
    def of(cls, flags: Any) -> "Setting":
        return cls(*(getattr(flags, part.name) for part in fields(cls)))

    def __str__(self) -> str:
        kwargs = f" {self.env_kwargs}" if self.env_kwargs else ""
        limit = f", cut at {self.max_episode_steps:,} steps" if self.max_episode_steps else ""
        return f"{self.env_id}{kwargs}{limit}"


@dataclass
class Actor:
    """Any policy in its env, in the form of the scripts' Policy."""

    act: Act
    spaces: Any

    def __call__(self, obs: Any, mask: Any = None, deterministic: bool = True) -> Any:
        return self.act(obs, mask, deterministic)


class Player:
    """A policy that has yet to meet its env. This base plays legal actions at random."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.entry = ""  # of the comparison that it is a run of
        self.script = import_script("ppo")  # opens its envs
        self.flags = self.script.Args(env_id="", num_envs=1)
        self.trained_on = self.judged_on = Setting()

    def open_env(self, setting: Setting) -> gym.vector.VectorEnv:
        """One fresh env, made as the script makes them, so that frames are preprocessed alike."""
        require(setting.env_id, "no policy names its env: give --env-id")
        flags = copy.copy(self.flags)
        vars(flags).update(vars(setting), evaluate=self.label)
        if flags.vector_mode == "async":
            flags.vector_mode = "sync"
        with in_one_line(f"{setting.env_id} cannot be made"):
            return self.script.make_envs(flags, None, 1)

    def meet(self, env: gym.vector.VectorEnv) -> Actor:
        spaces = self.script.Spaces.of(env.single_observation_space, env.single_action_space)
        return Actor(self.acting_in(env), spaces)

    def acting_in(self, env: gym.vector.VectorEnv) -> Act:
        space = seeded(env.single_action_space, int(torch.randint(2**31, ())))

        def act(obs: Any, mask: Any, greedy: bool) -> Any:
            masks = masks_in(obs) if mask is None else [mask]
            return random_action(space, masks[0] if masks else None)

        return act


class Rule(Player):
    """A function from an observation to an action. It also gets the mask if it asks for one."""

    def __init__(self, label: str) -> None:
        super().__init__(label)
        module, _, name = label.rpartition(":")
        search_current_folder()
        with in_one_line(f"the rule {label} cannot be imported"):
            found = importlib.import_module(module.removesuffix(".py").replace("/", "."))
        require(callable(getattr(found, name, None)), f"{module} has no function {name}")
        self.function = getattr(found, name)
        self.takes_mask = "mask" in inspect.signature(self.function).parameters
        self.clipped = False

    def acting_in(self, env: gym.vector.VectorEnv) -> Act:
        def act(obs: Any, mask: Any, greedy: bool) -> Any:
            extra = {"mask": mask} if self.takes_mask else {}
            with in_one_line(f"the rule {self.label} failed"):
                action = self.function(copy.deepcopy(obs), **extra)
            return self.fitted(action, env.single_action_space)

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
                return typed
        raise UsageError(f"the rule {self.label} gave {given.tolist()!r}, which is not in {space}")

    def within(self, values: np.ndarray, space: gym.spaces.Box) -> np.ndarray:
        inside = values.clip(space.low, space.high)
        if not self.clipped and not np.allclose(inside, values, atol=0, equal_nan=True):
            self.clipped = True
            note(f"the rule {self.label} gave {values.tolist()}: actions are clipped to {space}")
        return inside


class Complete(Player):
    """A policy.pt, best.pt or checkpoint.pt."""

    def __init__(self, label: str, path: Path, scripts: Sequence[str], only_named: bool) -> None:
        super().__init__(label)
        with in_one_line(f"{path} cannot be loaded"):
            saved = self.script.load(path, True)  # any script can read any header
            origin = Origin.of(path, saved)
            self.script = origin.candidates(scripts, only_named)[0]
            if not origin.matches(self.script):
                origin.note_other_code(self.script)
            self.policy = self.script.load_policy(path)
            self.flags = self.script.with_saved_flags(self.script.Args(evaluate=path))
        self.judged_on = Setting.of(self.flags)
        self.trained_on = replace(self.judged_on, env_kwargs=saved["args"]["env_kwargs"])

    def meet(self, env: gym.vector.VectorEnv) -> Actor:
        own = self.policy.spaces
        here = self.script.Spaces.of(env.single_observation_space, env.single_action_space)
        require(str(own) == str(here), f"{self.label}: the policy has {own}; the env, {here}")
        bounds = [[spaces.low.tolist(), spaces.high.tolist()] for spaces in (own, here)]
        if bounds[0] != bounds[1]:
            note(f"{self.label} acts within the bounds {bounds[0]}, and the env has {bounds[1]}")
        return Actor(self.policy, own)


class Minimal(Player):
    """The weights.pt of a minimal script. The flags beside it say how to rebuild its network."""

    def __init__(self, label: str, path: Path, scripts: Sequence[str], only_named: bool) -> None:
        super().__init__(label)
        flags = path.with_name("args.json")
        with in_one_line(f"{path} cannot be loaded"):
            self.saved = json.loads(flags.read_text()) if flags.exists() else {}
            self.weights = torch.load(path, "cpu", weights_only=True)
        self.origin = Origin.of(path, self.saved)
        self.candidates = self.origin.candidates(scripts, only_named)
        setting = Setting(self.saved.get("env_id", ""), vector_mode="sync")
        self.trained_on = self.judged_on = setting

    def rebuild(self, script: ModuleType, env: gym.vector.VectorEnv) -> tuple[gym.Env, Any]:
        """The script's wrappers around an env that has only spaces, and its untrained agent."""
        shell: gym.Env = gym.Env()
        shell.observation_space = env.single_observation_space
        shell.action_space = env.single_action_space
        adapted = script.adapt(gym.wrappers.TimeLimit(shell, 1))  # some wrappers ask for a limit
        flags = list(inspect.signature(script.Agent).parameters)[1:]
        values = [self.saved.get(name, getattr(script.Args, name, None)) for name in flags]
        return adapted, script.Agent(adapted, *values)

    def acting_in(self, env: gym.vector.VectorEnv) -> Act:
        with in_one_line(f"{self.label} cannot be rebuilt"):
            script = max(self.candidates, key=lambda script: self.has_its_layers(script, env))
            adapted, agent = self.rebuild(script, env)
        shapes = [{k: x.shape for k, x in y.items()} for y in (self.weights, agent.state_dict())]
        mend = "give the --env-id and the --script that trained it"
        require(shapes[0] == shapes[1], f"{self.label} does not fit this env and script: {mend}")
        if not (self.origin.matches(script) and self.has_its_layers(script, env)):
            self.origin.note_other_code(script)
        agent.load_state_dict(self.weights)
        return self.through(layers(adapted)[:-1], agent.eval())

    def has_its_layers(self, script: ModuleType, env: gym.vector.VectorEnv) -> bool:
        _, agent = self.rebuild(script, env)
        return self.saved.get("network") in (None, str(agent))

    def through(self, wrappers: list[Any], agent: Any) -> Act:
        """Act on raw observations, by applying the wrappers of the script's adapt."""
        for wrapper in wrappers:
            problem = f"{self.label} needs the wrapper {type(wrapper).__name__} of adapt"
            mend = "move it into a registered env, and give that --env-id"
            require(not has_memory(wrapper), f"{problem}, which has a memory: {mend}")

        def act(obs: Any, mask: Any, greedy: bool) -> Any:
            for wrapper in reversed(wrappers):
                if isinstance(wrapper, gym.ObservationWrapper):
                    obs = wrapper.observation(obs)
            action = minimal_action(agent, torch.tensor(obs, dtype=torch.float32)[None], greedy)
            for wrapper in wrappers:
                if isinstance(wrapper, gym.ActionWrapper):
                    action = wrapper.action(action)
            return action

        return act


def has_memory(wrapper: gym.Wrapper) -> bool:
    """Whether it may do more than turn one observation, action or reward into another."""
    plain = (gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper, gym.wrappers.TimeLimit)
    has_own_step = all(type(wrapper).step is not kind.step for kind in plain)
    return has_own_step or isinstance(wrapper, gym.wrappers.NormalizeObservation)


@torch.no_grad()
def minimal_action(agent: Any, obs: torch.Tensor, greedy: bool) -> Any:
    if hasattr(agent, "policy"):
        policy = agent.policy(obs)
        return (policy.mode if greedy else policy.sample()).numpy()[0]
    require(greedy, "--sample: a minimal DQN saves no rule for exploring")
    quiet = {"noisy": False} if "noisy" in inspect.signature(agent.forward).parameters else {}
    return agent(obs, **quiet).argmax(dim=1).numpy()[0]


def file_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / "policy.pt", folder / "weights.pt")), None)


def load(word: str, scripts: Sequence[str] = (), only_named: bool = True) -> Player:
    """One policy. Unless only_named is off, a stock script plays it only if none is named."""
    path = Path(word).expanduser()
    if word == "random":
        return Player(word)
    if not path.exists():
        require(re.search(r":\w+$", word), f"{word} is not a file: give {KINDS}")
        return Rule(word)
    file = file_in(path) if path.is_dir() else path
    if not file:
        raise UsageError(f"{word} holds no policy.pt or weights.pt: give one run's folder")
    kind = Minimal if file.name == "weights.pt" else Complete
    return kind(word, file, scripts, only_named and bool(scripts))


def load_comparison(folder: Path, scripts: Sequence[str], env_id: str | None) -> list[Player]:
    """A comparison's finished runs on this env, or on its only one."""
    runs = read_plan(folder)["runs"]
    env_ids = list(dict.fromkeys(run["env_id"] for run in runs))
    require(len(env_ids) == 1 or env_id in env_ids, f"{folder}: choose an --env-id of {env_ids}")
    players = []
    for run in runs:
        if len(env_ids) > 1 and run["env_id"] != env_id:
            continue
        label, home = f"{run['entry']}, seed {run['seed']}", folder / run["folder"] / "run"
        if not ((home / "result.json").exists() and file_in(home)):
            note(f"{label} is left out: {folder} holds no finished policy of it")
            continue
        player = load(str(home), scripts, only_named=False)
        player.label, player.entry = label, run["entry"]
        players.append(player)
    require(players, f"{folder} holds no finished policy")
    return players


def load_all(words: Sequence[str], scripts: Sequence[str], env_id: str | None) -> list[Player]:
    players = []
    saved = [word for word in words if Path(word).exists()]
    for word in words:
        if Path(word, "plan.json").is_file():
            players += load_comparison(Path(word), scripts, env_id)
        else:
            players.append(load(word, scripts, only_named=len(saved) == 1))
    return players
