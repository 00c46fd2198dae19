"""Faults of an env that spoil training, most of them in silence. Each line names its remedy."""

import importlib
import math
import re
import warnings
from collections.abc import Iterator, Sequence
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
    Single,
    in_one_line,
    is_text,
    layers,
    one_line,
    parse_kwargs,
    part_name,
    parts,
    search_current_folder,
    seed_globals,
)
from .masks import choices, mask_of, masks_in
from .replays import EnvFn, Replays

OPENING_SECONDS = 0.1  # a slow env plays fewer steps of each episode
MASK_WORDS = re.compile("mask|legal|valid|avail|allowed", re.IGNORECASE)
MASK_NAMES = re.compile(r"action_?mask|(legal|valid|available)_?(action|move)", re.IGNORECASE)


def action_bounds(env: gym.Env) -> Iterator[str]:
    def open_ends(space: Any) -> int:
        return np.isinf([space.low, space.high]).sum() if isinstance(space, gym.spaces.Box) else 0

    if not isinstance(space := env.action_space, gym.spaces.Box):
        return
    if stuck := np.flatnonzero(space.low == space.high).tolist():
        mend = "give the Box its true low and high (in MuJoCo, give each actuator a ctrlrange)"
        yield f"the bounds of the actions {stuck} have no width, so nothing can move them: {mend}"
    for wrapper, inner in pairwise(layers(env)):
        if open_ends(space) and open_ends(wrapper.action_space) > open_ends(inner.action_space):
            problem = f"{type(wrapper).__name__} hides the action bounds, {inner.action_space}"
            mend = "drop that wrapper, as the scripts clip actions themselves"
            yield f"{problem}, so a policy would explore only near 0: {mend}"


def unused_masks(env: gym.Env) -> Iterator[str]:
    sizes = choices(env.action_space)
    seed_globals(0)
    obs, info = env.reset(seed=0)
    if not sizes or mask_of(env, info) is not None or masks_in(obs):
        return
    for where, content in (("the observation", obs), ("info", info)):
        for path, value in parts(content):
            name = part_name(path)
            named = MASK_WORDS.search(name) and isinstance(value, list | np.ndarray)
            fits = named and np.size(value) in (sum(sizes), math.prod(sizes))
            if MASK_NAMES.search(name) or (fits and np.isin(value, (0, 1)).all()):
                mend = "name it action_mask, with a 1 or 0 for each action"
                yield f"the key {name!r} of {where} looks like a mask, and is not used: {mend}"


def bad_numbers(trial: Trial) -> Iterator[str]:
    if not np.isfinite(trial.rewards).all():
        yield "a reward was NaN or infinite in random play: pay a finite number in every state"
    if not all(np.isfinite(x).all() for x in trial.seen.values() if x.dtype.kind == "f"):
        yield "an observation was NaN or infinite in random play: clip it, or end the episode first"


def counts_steps(tracks: list[np.ndarray]) -> np.ndarray:
    """Which columns move evenly, from one first value to one last, in each episode's track."""
    first, last = tracks[0][[0, -1]].astype(float)
    counting = first != last
    for track in tracks:
        error = abs(track - np.linspace(first, last, len(track))).max(axis=0)
        counting &= error < 0.1 * abs(last - first) / len(track)
    return np.flatnonzero(counting)


def bad_inputs(trial: Trial) -> Iterator[str]:
    """Text that changes, and a clock, which shows an end that matters but a truncation denies."""
    clocks = []
    for path, values in trial.seen.items():
        name, shape = part_name(path), trial.spaces[path].shape
        if is_text(trial.spaces[path]):
            if (values != values[0]).any():
                yield f"the text {name} changes, and no script reads text: turn it into numbers"
        elif trial.truncated and len(shape) <= 1:
            columns = counts_steps([values[rows] for rows in trial.truncated])
            clocks += [f"{name}[{i}]" if shape else name for i in columns]
    if clocks:
        yield (
            f"{clocks[0]} counts the steps, and episodes end by truncation, so a policy will act "
            "as if they went on: return terminated at the deadline, or wrap the env in "
            "Deadline, from docs/commands.md; if nothing ends there, drop that input"
        )


def findings(env_fn: EnvFn, joint: bool, advice: list[str]) -> Iterator[str]:
    """Every finding, with one env open at a time unless two are being tried."""
    with closing(env_fn()) as env:
        yield from action_bounds(env)
        try:
            yield from unused_masks(env)
            trial = Trial(env, joint)
        except Exception:
            if not (outdated := list(old_api(env.unwrapped))):
                raise
            yield from outdated
            return
        advice += advice_on(env, trial)
    if broken := list(bad_numbers(trial)):
        yield from broken
        return  # NaN equals nothing, so all else would be found too
    yield from bad_inputs(trial)
    replays = Replays(env_fn, min(max(int(OPENING_SECONDS / trial.step_seconds), 5), 30), joint)
    unseeded = list(replays.seeding(env))
    yield from unseeded
    yield from replays.shared_state()
    with closing(env_fn()) as env:
        yield from gymnasium_api(env, joint, bool(unseeded))


class Examination(NamedTuple):
    findings: list[str]  # faults, each with its remedy
    advice: list[str]


def examine(env_fn: EnvFn, joint_actions: bool = False) -> Examination:
    """Examine the envs that env_fn makes, which must be a new one on each call."""
    found = Examination([], [])
    with warnings.catch_warnings(action="ignore"):  # gymnasium warns of much that does no harm
        try:
            for finding in findings(env_fn, joint_actions, found.advice):
                found.findings.append(finding)  # one by one, so that an error loses none
        except UsageError as error:  # a mask that cannot be obeyed
            found.findings.append(str(error))
        except Exception as error:
            found.findings.append(f"random play ended in {one_line(error)}: mend that first")
    return found


def make(env_id: str, kwargs: Json, limit: int | None) -> gym.Env:
    """The env's single form, unless it has none, or is Atari's, whose vector form differs."""
    module, _, name = env_id.rpartition(":")
    if module:
        search_current_folder()
        importlib.import_module(module)
    spec = gym.registry.get(name)
    if not spec or (spec.entry_point and not str(spec.vector_entry_point).startswith("ale_py")):
        options: Json = {"max_episode_steps": limit} | kwargs
        return gym.make(name, **options)
    env = Single(gym.make_vec(name, 1, **kwargs))
    return gym.wrappers.TimeLimit(env, limit) if limit else env


def env_maker(env_id: str, env_kwargs: str | None, limit: int | None) -> EnvFn:
    """What makes the env that the flags name, once that has been seen to work."""
    env_fn = partial(make, env_id, parse_kwargs(env_kwargs), limit)
    with in_one_line(f"{env_id} cannot be made"):
        env_fn().close()
    return env_fn


def findings_in(env_id: str, env_flags: Sequence[str] = ()) -> list[str]:
    """The findings in the env that a script would train on with these flags."""
    flags = flag_values(env_flags)
    limit = int(float(flags["max-episode-steps"])) if "max-episode-steps" in flags else None
    env_fn = env_maker(env_id, flags.get("env-kwargs"), limit)
    return examine(env_fn, "joint-actions" in flags).findings
