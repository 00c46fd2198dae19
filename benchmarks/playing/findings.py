"""Faults of an env that spoil training, most of them in silence. Each line names its remedy."""

import importlib
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ..base.cli import UsageError
from ..base.files import Json
from ..base.script import flag_values
from .advice import Trial, advice_on
from .api import gymnasium_api, old_api
from .envs import (
    EnvFn,
    Single,
    is_text,
    layers,
    one_line,
    parse_kwargs,
    part_at,
    part_name,
    parts,
    search_current_folder,
    seed_globals,
    with_place,
)
from .episodes import Step
from .masks import MaskError, choices, mask_finder, masks_in
from .replays import Replays

OPENING_SECONDS = 0.1  # a slow env plays fewer steps of each episode
MASK_WORDS = re.compile("mask|legal|valid|avail|allowed", re.IGNORECASE)
MASK_NAMES = re.compile(r"action_?mask|(legal|valid|available)_?(action|move)", re.IGNORECASE)


class Examination(NamedTuple):
    findings: list[str]  # faults, each with its remedy
    advice: list[str]


def action_bounds(env: gym.Env) -> Iterator[str]:
    space = env.action_space
    if not isinstance(space, gym.spaces.Box):
        return
    if stuck := np.flatnonzero(space.low == space.high).tolist():
        yield (
            f"the bounds of the actions {stuck} have no width, so nothing can move them: "
            "give the Box its true low and high (in MuJoCo, give each actuator a ctrlrange)"
        )
    for wrapper, wrapped in pairwise(layers(env)):
        inner = wrapped.action_space
        if open_ends(space) and open_ends(wrapper.action_space) > open_ends(inner):
            yield (
                f"the wrapper {type(wrapper).__name__} hides the action bounds, {inner}, so a "
                "policy would explore only near 0: drop it, as the scripts clip actions themselves"
            )


def open_ends(space: gym.Space) -> int:
    if not isinstance(space, gym.spaces.Box):
        return 0
    return int(np.isinf([space.low, space.high]).sum())


def unused_masks(env: gym.Env) -> Iterator[str]:
    sizes, _ = choices(env.action_space)
    seed_globals(0)
    obs, info = env.reset(seed=0)
    if not sizes or mask_finder(env)(info) is not None or list(masks_in(obs)):
        return
    ignored = "looks like a mask of legal actions, and is not used as one"
    for where, content in (("the observation", obs), ("info", info)):
        for path, value in parts(content):
            name = part_name(path)
            fits = is_binary(value) and np.size(value) in (sum(sizes), math.prod(sizes))
            if MASK_NAMES.search(name) or (fits and MASK_WORDS.search(name)):
                mend = "name it action_mask, with a 1 or 0 for each action"
                yield f"the key {name!r} of {where} {ignored}: {mend}"


def is_binary(value: Any) -> bool:
    return isinstance(value, list | np.ndarray) and all(x in (0, 1) for x in np.ravel(value))


def bad_numbers(trial: Trial) -> Iterator[str]:
    if not all(math.isfinite(step.reward) for step in trial.steps):
        yield "a reward was NaN or infinite in random play: pay a finite number in every state"
    arrays = (np.asarray(value) for obs in trial.observations() for _, value in parts(obs))
    if not all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f"):
        yield "an observation was NaN or infinite in random play: clip it, or end the episode first"


def changing_text(space: gym.Space, trial: Trial) -> Iterator[str]:
    for path, part in parts(space):
        if is_text(part) and len({part_at(obs, path) for obs in trial.observations()}) > 1:
            problem = f"the text {part_name(path)} changes, and no script reads text"
            yield f"{problem}: turn it into numbers in a wrapper"


def counts_steps(episodes: list[list[Step]], path: tuple) -> np.ndarray:
    """Which entries of this part move evenly, from one first value to one last, in each episode."""
    tracks = []
    for episode in episodes:
        seen = [episode[0].obs, *(step.next_obs for step in episode)]
        tracks.append(np.array([np.ravel(part_at(obs, path)) for obs in seen], float))
    first, last = tracks[0][0], tracks[0][-1]
    counting = first != last
    for track in tracks:
        error = abs(track - np.linspace(first, last, len(track))).max(axis=0)
        counting &= error < 0.1 * abs(last - first) / len(track)
    return np.flatnonzero(counting)


def deadline(space: gym.Space, trial: Trial) -> Iterator[str]:
    """An env that shows its clock has an end that matters, which a truncation denies."""
    cut = [x for x in trial.episodes if x[-1].truncated and not x[-1].terminated and len(x) > 1]
    for path, part in parts(space) if cut else ():
        if is_text(part) or part.shape is None or len(part.shape) > 1:
            continue
        for index in counts_steps(cut, path):
            name = part_name(path) + (f"[{index}]" if part.shape else "")
            yield (
                f"{name} counts the steps, and episodes end by truncation, so a policy will act "
                "as if they went on: return terminated at the deadline, or wrap the env in "
                "Deadline, from docs/commands.md; if nothing ends there, drop that input"
            )
            return


def findings(env_fn: EnvFn, joint: bool, advise: Callable[[str], object]) -> Iterator[str]:
    """Every finding, with one env open at a time unless two are being tried."""
    with closing(env_fn()) as env:
        space = env.observation_space
        yield from action_bounds(env)
        try:
            yield from unused_masks(env)
            trial = Trial(env, joint)
        except Exception:
            if outdated := list(old_api(env)):
                yield from outdated
                return
            raise
        for line in advice_on(env, trial):
            advise(line)
    if broken := list(bad_numbers(trial)):
        yield from broken
        return  # NaN equals nothing, so all else would be found too
    yield from changing_text(space, trial)
    yield from deadline(space, trial)
    affordable = int(OPENING_SECONDS / trial.step_seconds)
    replays = Replays(env_fn, min(max(affordable, 5), 30), joint)
    unseeded = list(replays.seeding())
    yield from unseeded
    yield from replays.shared_state()
    with closing(env_fn()) as env:
        yield from gymnasium_api(env, joint, bool(unseeded))


def examine(env_fn: EnvFn, joint_actions: bool = False) -> Examination:
    """Examine the envs that env_fn makes, which must be a new one on each call."""
    found = Examination([], [])
    with warnings.catch_warnings(action="ignore"):  # gymnasium warns of much that does no harm
        try:
            for finding in findings(env_fn, joint_actions, found.advice.append):
                found.findings.append(finding)  # one by one, so that an error loses none
        except MaskError as error:
            found.findings.append(str(error))
        except Exception as error:
            found.findings.append(f"random play ended in {with_place(error)}: mend that first")
    return found


def make(env_id: str, kwargs: Json, limit: int | None) -> gym.Env:
    """The env's single form, unless it has none, or is Atari's, whose vector form differs."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    spec = gym.registry.get(name)
    atari = spec and str(spec.vector_entry_point).startswith("ale_py")
    if not spec or (spec.entry_point and not atari):
        options: Json = {"max_episode_steps": limit} | kwargs
        return gym.make(name, **options)
    env = Single(gym.make_vec(name, 1, **kwargs))
    return gym.wrappers.TimeLimit(env, limit) if limit else env


def env_maker(env_id: str, env_kwargs: str | None, limit: int | None) -> EnvFn:
    """What makes the env that the flags name, once that has been seen to work."""
    env_fn = partial(make, env_id, parse_kwargs(env_kwargs), limit)
    search_current_folder()
    try:
        env_fn().close()
    except Exception as error:
        raise UsageError(f"{env_id} cannot be made: {one_line(error)}") from error
    return env_fn


def findings_in(env_id: str, env_flags: Sequence[str] = ()) -> list[str]:
    """The findings in the env that a script would train on with these flags."""
    flags = flag_values(env_flags)
    limit = int(float(flags["max-episode-steps"])) if "max-episode-steps" in flags else None
    env_fn = env_maker(env_id, flags.get("env-kwargs"), limit)
    return examine(env_fn, "joint-actions" in flags).findings
