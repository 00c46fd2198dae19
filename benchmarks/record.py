"""Record demonstrations, and a video if asked, from a trained policy or a rule.

python -m benchmarks.record runs/NAME/policy.pt --episodes 50 --out demos.npz
"""

import copy
import importlib.util
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro

from .base.cli import Count, UsageError, require, run_command
from .base.files import FORMAT_VERSION
from .base.script import import_script
from .base.tables import return_format
from .playing import policies as _policies
from .playing.envs import parse_kwargs, seed_globals
from .playing.scripts import in_one_line, note, set_up_process

PIECE = 32  # steps that are held one by one before they are packed


@dataclass
class Args:
    """Play a policy and save what it saw and did, in the form that bc.py reads."""

    policy: tyro.conf.Positional[Path]  # a policy.pt, a run's folder, module:function, or random
    episodes: Count = 10  # episodes to play
    out: Path = Path("demos.npz")  # the file to write
    min_return: float | None = None  # drop episodes that score less
    video: Path | None = None  # also write the first kept episode as a .gif or .mp4
    sample: bool = False  # draw actions, where the default is the most likely ones
    seed: int = 0  # seeds the env and the drawn actions
    env_id: str | None = None  # another env than the one that the policy was trained on
    env_kwargs: str | None = None  # other arguments for the env, as JSON
    script: str | None = None  # the edited copy that trained the policy
    overwrite: bool = False  # replace files that exist


@dataclass
class Episode:
    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    frames: list[np.ndarray] = field(default_factory=list)


def check(args: Args) -> None:
    require(args.episodes > 0 and args.seed >= 0, "--episodes must be above 0, --seed at least 0")
    require(args.out.suffix == ".npz", f"--out must end in .npz: {args.out}")
    if args.video:
        require(args.video.suffix in (".gif", ".mp4"), "--video must end in .gif or .mp4")
        packages = ["imageio", "imageio_ffmpeg"][: 1 + (args.video.suffix == ".mp4")]
        found = all(map(importlib.util.find_spec, packages))
        require(found, f"--video needs packages: pip install {' '.join(packages)}")
    for path in filter(None, (args.out, args.video)):
        require(args.overwrite or not path.exists(), f"{path} exists: name another, or --overwrite")
        require(path.parent.is_dir(), f"the folder {path.parent} does not exist")


def open_env(args: Args, script: ModuleType) -> gym.vector.VectorEnv:
    """One env for a policy.pt, made as its script makes them."""
    return _open_env(args, _policies.load(str(args.policy), [str(script.__file__)]))


def _open_env(args: Args, player: _policies.Player) -> gym.vector.VectorEnv:
    saved = player.trained_on
    kwargs = {} if args.env_id else saved.env_kwargs
    if args.env_kwargs:
        kwargs = parse_kwargs(args.env_kwargs)
    setting = replace(saved, env_id=args.env_id or saved.env_id, env_kwargs=kwargs)
    dropped = [key for key in saved.env_kwargs if key not in kwargs]
    if dropped and setting.env_id == saved.env_id:
        note(f"the policy was trained with {dropped} in --env-kwargs, and now plays without")
    if args.video:
        with closing(player.open_env(setting)) as probe:
            drawn = "rgb_array" in probe.metadata.get("render_modes", ())
        require(drawn, f"--video: {setting.env_id} has no rgb_array render mode in this form")
        setting.env_kwargs = kwargs | {"render_mode": "rgb_array"}
    return player.open_env(setting)


def play(
    env: gym.vector.VectorEnv,
    policy: Any,
    seed: int | None,
    sample: bool,
    film: bool,
    take: Callable[[Episode], None] | None = None,
) -> Episode:
    """Play one episode. Given take, its steps go there piece by piece, and only frames stay."""
    episode, ended = Episode(), False
    batch, info = env.reset(seed=seed)
    while not ended:
        obs = copy.deepcopy(next(gym.vector.utils.iterate(env.observation_space, batch)))
        mask = copy.copy(info.get("action_mask", [None])[0])
        action = policy(obs, mask, deterministic=not sample)
        if film:
            frames: Any = env.render()
            episode.frames.append(frames[0])
        sent = np.array(action)[None]  # a copy, as some envs change their action in place
        batch, reward, terminated, truncated, info = env.step(sent)
        episode.observations.append(obs)
        episode.masks.append(mask)
        episode.actions.append(action)
        episode.rewards.append(float(reward[0]))
        ended = terminated[0] or truncated[0]
        if take and (ended or len(episode.actions) == PIECE):
            take(episode)
            episode = Episode(frames=episode.frames)
    return episode


def flat_mask(mask: Any, spaces: Any) -> Any:
    """One array: side by side for a policy with a softmax per dimension, and else joint."""
    if getattr(spaces, "factored", False):
        return spaces.legal(mask)
    return import_script("ppo").joint_mask(mask)


def to_arrays(episodes: list[Episode], spaces: Any) -> dict[str, Any]:
    arrays = {
        "format_version": FORMAT_VERSION,
        "actions": np.array([action for episode in episodes for action in episode.actions]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "episode_starts": np.concatenate([np.arange(len(x.actions)) == 0 for x in episodes]),
        "episode_returns": np.array([sum(episode.rewards) for episode in episodes]),
    }
    for leaf in spaces.leaves:
        rows = [reduce(getitem, leaf.path, obs) for x in episodes for obs in x.observations]
        arrays["/".join(map(str, ("observations", *leaf.path)))] = np.array(rows)
    masks = [mask for episode in episodes for mask in episode.masks]
    if any(mask is not None for mask in masks):
        masks = [x if x is None else flat_mask(x, spaces) for x in masks]
        anything = np.ones(next(np.size(x) for x in masks if x is not None))
        arrays["action_masks"] = np.array(
            [anything if x is None else np.ravel(x) for x in masks], bool
        )
    return arrays


class Recording:
    """The steps kept so far, as bytes that grow in place, so that the data is never held twice."""

    def __init__(self, spaces: Any) -> None:
        self.spaces = spaces
        self.columns: dict[str, bytearray] = {}
        self.layouts: dict[str, np.ndarray] = {}  # an array of one row, for each column
        self.steps = 0
        self.starts = [0]  # the first step of each kept episode, and of the one being played
        self.returns: list[float] = []
        self.running_return = 0.0

    @property
    def size(self) -> int:
        return sum(map(len, self.columns.values()))

    def add(self, piece: Episode) -> None:
        arrays = to_arrays([piece], self.spaces)
        for name in ("format_version", "episode_starts", "episode_returns"):
            del arrays[name]
        for name, rows in arrays.items():
            self.layouts.setdefault(name, rows[:1].copy())
            self.columns.setdefault(name, bytearray())
        if "action_masks" in self.columns:  # a step that had no mask allowed every action
            unmasked = 0 if "action_masks" in arrays else len(piece.actions)
            self.allow_all_until(self.steps + unmasked)
        for name, rows in arrays.items():
            self.columns[name] += rows.astype(self.layouts[name].dtype, copy=False).tobytes()
        self.steps += len(piece.actions)
        self.running_return = sum(piece.rewards, self.running_return)

    def allow_all_until(self, step: int) -> None:
        masks = self.columns["action_masks"]
        masks += b"\1" * (step * self.layouts["action_masks"].nbytes - len(masks))

    def end_episode(self, min_return: float | None) -> None:
        if min_return is None or self.running_return >= min_return:
            self.returns.append(self.running_return)
            self.starts.append(self.steps)
        else:
            self.steps = self.starts[-1]
            for name, column in self.columns.items():
                del column[self.steps * self.layouts[name].nbytes :]
        self.running_return = 0.0

    def arrays(self) -> dict[str, Any]:
        arrays: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "episode_starts": np.isin(np.arange(self.steps), self.starts),
            "episode_returns": np.array(self.returns),
        }
        for name, layout in self.layouts.items():
            rows = np.frombuffer(self.columns[name], layout.dtype)
            arrays[name] = rows.reshape(self.steps, *layout.shape[1:])
        return arrays


def play_all(args: Args, env: gym.vector.VectorEnv, policy: Any) -> tuple[Recording, list]:
    """The episodes to keep, and the frames of the first."""
    recording = Recording(policy.spaces)
    frames: list[np.ndarray] = []
    dqn = import_script("dqn")  # its check knows this machine's limits
    try:
        for i in range(args.episodes):
            film = bool(args.video and not recording.returns)
            episode = play(env, policy, None if i else args.seed, args.sample, film, recording.add)
            recording.end_episode(args.min_return)
            if film:
                frames = episode.frames
            expected = recording.size * args.episodes // (i + 1)
            dqn.check_memory(expected, "record fewer --episodes")
    except dqn.InputError as error:
        raise UsageError(str(error)) from error
    except MemoryError as error:
        raise UsageError("the recording does not fit in memory: record fewer --episodes") from error
    return recording, frames


def write_files(args: Args, arrays: dict[str, Any], frames: list[np.ndarray], fps: float) -> None:
    drafts = {path: path.with_stem(path.stem + ".tmp") for path in (args.out, args.video) if path}
    try:
        np.savez_compressed(drafts[args.out], **arrays)
        if args.video:
            import imageio.v3

            speed: Any = (
                {"fps": fps} if args.video.suffix == ".mp4" else {"duration": 1000 / fps, "loop": 0}
            )
            imageio.v3.imwrite(drafts[args.video], frames, **speed)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {args.out}: {error}") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def record(args: Args) -> int:
    check(args)
    player = _policies.load(str(args.policy), [args.script] if args.script else [])
    torch.manual_seed(args.seed)
    seed_globals(args.seed)
    env = _open_env(args, player)
    with closing(env), in_one_line(f"{args.policy} failed to play"):
        recording, frames = play_all(args, env, player.meet(env))
    require(recording.returns, f"no episode reached --min-return {args.min_return}: lower it")
    arrays = recording.arrays()
    write_files(args, arrays, frames, env.metadata.get("render_fps", 30))
    size = f"{len(recording.returns)} of {args.episodes} episodes, {recording.steps:,} steps"
    mean = arrays["episode_returns"].mean()
    print(f"wrote {args.out}: {size}, mean return {mean:{return_format(min(abs(mean), 1))}}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, record, argv)


if __name__ == "__main__":
    set_up_process()
    sys.exit(main())
