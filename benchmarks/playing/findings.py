"""Faults of an env that spoil training, most of them in silence. Each line names its remedy."""

import copy
import math
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice, pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env, data_equivalence

from ..base.script import ROOT
from .advice import Trial
from .envs import (
    Step,
    choices,
    endless_play,
    layers,
    mask_of,
    one_line,
    parts,
    random_action,
    random_episode,
    seed_globals,
    seeded,
    with_place,
)

EnvFn = Callable[[], gym.Env]
SEEDS = (1, 2, 3)
OPENING_SECONDS = 0.1  # a slow env plays fewer steps of each episode
DRIFT = 0.03  # of an observation's size
MASK_WORDS = re.compile("mask|legal|valid|avail|allowed", re.IGNORECASE)
MASK_NAMES = re.compile(r"action_?mask|(legal|valid|available)_?(action|move)", re.IGNORECASE)


def old_api(env: gym.Env) -> Iterator[str]:
    """Asks the bare env, because gymnasium's wrappers fail on old answers without saying why."""
    env = env.unwrapped
    try:
        answer: Any = env.reset(seed=0, options=None)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        yield "reset has gym's old form: define it as reset(self, *, seed=None, options=None)"
        answer = env.reset()
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
        yield "reset gives gym's old answer, the observation alone: return obs, info"
        answer = answer, {}
    with suppress(Exception):  # the caller reports any other fault
        answer = env.step(random_action(env.action_space, mask_of(env, *answer)))
    if len(answer) == 4:
        yield "step gives gym's old four answers: return obs, reward, terminated, truncated, info"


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
    first = next(random_episode(env, 0))
    if not sizes or mask_of(env, first.obs, first.info) is not None:
        return
    ignored = "looks like a mask of legal actions, and is not used as one"
    for where, content in (("the observation", first.obs), ("info", first.info)):
        for path, value in parts(content):
            name = "/".join(map(str, path))
            fits = is_binary(value) and np.size(value) in (sum(sizes), math.prod(sizes))
            if MASK_NAMES.search(name) or (fits and MASK_WORDS.search(name)):
                mend = "name it action_mask, with a 1 or 0 for each action"
                yield f"the key {name!r} of {where} {ignored}: {mend}"


def is_binary(value: Any) -> bool:
    return isinstance(value, list | np.ndarray) and all(x in (0, 1) for x in np.ravel(value))


def bad_numbers(steps: list[Step]) -> Iterator[str]:
    if not all(np.isfinite(step.reward).all() for step in steps):
        yield "a reward was NaN or infinite in random play: pay a finite number in every state"
    arrays = (np.asarray(value) for step in steps for _, value in parts(step.obs))
    if not all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f"):
        yield "an observation was NaN or infinite in random play: clip it, or end the episode first"


def disturbance(env: gym.Env) -> Callable[[], None]:
    """Takes a step in this env on each call, and leaves the global generators as they were."""
    steps = endless_play(env)

    def step() -> None:
        numpy_state, python_state = np.random.get_state(), random.getstate()
        next(steps)
        np.random.set_state(numpy_state)
        random.setstate(python_state)

    return step


def numbers(obs: Any) -> np.ndarray:
    arrays = [np.ravel(value) for _, value in parts(obs)]
    return np.concatenate([[], *(array for array in arrays if array.dtype.kind in "fiub")])


def alike(first: list, second: list) -> bool:
    """Whether two openings agree. Physics engines drift apart, by little at first: that passes."""
    for step, (ours, theirs) in enumerate(zip(first, second, strict=False)):
        if not data_equivalence(ours, theirs):
            a, b = numbers(ours[0]), numbers(theirs[0])
            return step > 0 and bool(0 < np.linalg.norm(a - b) < DRIFT * np.linalg.norm(a))
    return True


class Replays:
    """Plays the openings of a few seeded episodes again and again, and sees what changes them."""

    def __init__(self, env_fn: EnvFn, length: int) -> None:
        self.env_fn, self.length = env_fn, length
        self.alone = self.in_a_fresh_env()
        self.copies_agree = all(map(alike, self.alone, self.in_a_fresh_env()))

    def opening(self, env: gym.Env, seed: int, meanwhile: Callable[[], object] = tuple) -> list:
        """The first observations, rewards and ends of an episode. meanwhile runs at each step."""
        seen = []
        for step in islice(random_episode(env, seed), self.length):
            seen.append(copy.deepcopy(step[:4]))
            meanwhile()
        return seen

    def open(self) -> closing[gym.Env]:
        seed_globals(0)
        return closing(self.env_fn())

    def in_a_fresh_env(self) -> list:
        with self.open() as env:
            return [self.opening(env, seed) for seed in SEEDS]

    def repeats(self, depth: int) -> bool:
        """Whether an episode goes the same way twice in a row, below this many wrappers."""
        with self.open() as env:
            layer = layers(env)[depth]
            return all(alike(self.opening(layer, x), self.opening(layer, x)) for x in SEEDS)

    def seeding(self) -> Iterator[str]:
        with self.open() as env:
            names = [type(layer).__name__ for layer in layers(env)]
            declared = env.spec and env.spec.nondeterministic
        if declared or self.repeats(0):
            return
        inside_out = reversed(range(len(names)))
        depth = next((x for x in inside_out if not self.repeats(x)), len(names) - 1)
        mend = "call super().reset(seed=seed) and draw all that varies from self.np_random"
        if not self.copies_agree:
            yield f"the seed does not decide the episodes of {names[depth]}: {mend}"
        elif depth < len(names) - 1:
            yield (
                f"the wrapper {names[depth]} keeps running statistics, or other state, from one "
                "episode to the next, and evaluation would start it afresh: drop it, as the "
                "complete scripts scale observations and rewards themselves"
            )
        else:
            yield (
                "episodes differ from reset to reset, but not by the seed, so every copy of the "
                f"env plays the same ones, and an evaluation counts one many times: {mend}"
            )

    def shared_state(self) -> Iterator[str]:
        """Plays one copy while another plays too. It must go as it did alone."""
        mend = "keep all state in self, or train with --vector-mode async"
        try:
            with self.open() as env, self.open() as other:
                disturb = disturbance(other)
                together = [self.opening(env, seed, disturb) for seed in SEEDS]
        except Exception as error:
            yield f"two copies of the env fail in one process, with {with_place(error)}: {mend}"
            return
        if self.copies_agree and not all(map(alike, self.alone, together)):
            yield f"copies of the env in one process disturb each other: {mend}"


class AsInTraining(gym.Wrapper):
    """Treats an env as the scripts do, where gymnasium's checker would find a harmless fault."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            seed_globals(seed)
            gym.Env.reset(self.unwrapped, seed=seed)  # Replays judges the seeding, by its effect
        self.last = self.env.reset(seed=seed, options=options)
        return self.last

    def step(self, action: Any) -> Any:
        if (mask := mask_of(self.env, *self.last)) is not None:
            action = random_action(seeded(self.action_space, 0), mask)
        step = Step(*self.env.step(copy.copy(action)))
        self.last = (step.obs, step.info)
        return tuple(step)


def gymnasium_api(env: gym.Env, known_not_to_repeat: bool) -> Iterator[str]:
    try:
        check_env(AsInTraining(env), skip_render_check=True, skip_close_check=True)
    except (AssertionError, gym.error.Error) as error:
        if not (known_not_to_repeat and "deterministic" in str(error).lower()):
            yield f"gymnasium's checker says: {one_line(error).partition(': ')[2]}"


def findings(env_fn: EnvFn, trial: Trial) -> Iterator[str]:
    """Every finding, with one env open at a time."""
    with closing(env_fn()) as env:
        yield from action_bounds(env)
        try:
            yield from unused_masks(env)
            trial.play(env)
        except Exception:
            if outdated := list(old_api(env)):
                yield from outdated
                return
            raise
    if broken := list(
        bad_numbers(trial.steps)
    ):  # NaN equals nothing, so all else would be found too
        yield from broken
        return
    affordable = int(OPENING_SECONDS / trial.step_seconds)
    replays = Replays(env_fn, min(max(affordable, 5), 30))
    unseeded = list(replays.seeding())
    yield from unseeded
    yield from replays.shared_state()
    with closing(env_fn()) as env:
        yield from gymnasium_api(env, bool(unseeded))


def findings_apart(
    env_id: str, env_kwargs: str | None = None, max_episode_steps: str | int | None = None
) -> list[str] | None:
    """The findings, from a process of its own, or None if the env could not be examined."""
    package = __name__.rsplit(".", 2)[0]
    home = ROOT if package == "benchmarks" else ROOT.parent
    start = f"import sys; sys.path.append({str(home)!r}); from {package}.check import main"
    command = [sys.executable, "-c", f"{start}; sys.exit(main())", "--env-id", env_id]
    command += ["--env-kwargs", env_kwargs or "{}", "--max-episode-steps", str(max_episode_steps)]
    with suppress(subprocess.TimeoutExpired):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
        found = re.findall("^finding: (.*)", done.stdout, re.MULTILINE)
        if found or done.returncode == 0:
            return found
    return None
