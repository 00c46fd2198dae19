"""Record demonstrations, and a video if asked, from a trained policy or a rule.

python -m benchmarks.record runs/NAME/policy.pt --episodes 50 --out demos.npz
"""

import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro

from .base.cli import Count, UsageError, require, run_command
from .base.files import FORMAT_VERSION, Json, replacing
from .base.tables import return_format
from .playing.envs import in_one_line, is_text, part_at, parts
from .playing.episodes import Act, Step, play
from .playing.loading import given_flags, load
from .playing.masks import Actions, combined, fits_both_forms


@dataclass
class Args:
    """Play a policy and save what it saw and did, in the form that bc.py reads."""

    policy: tyro.conf.Positional[Path]  # a policy.pt, a run's folder, module:function, or random
    episodes: Count = 10  # episodes to play
    out: Path = Path("demos.npz")  # the file to write
    min_return: float | None = None  # drop episodes that score less
    video: Path | None = None  # also write the first kept episode as a .gif or .mp4
    # draw actions, or play the most likely ones; by default, as the policy does
    sample: tyro.conf.DisallowNone[bool | None] = None
    seed: int = 0  # seeds the env and the drawn actions
    env_id: str | None = None  # another env than the one that the policy was trained on
    env_kwargs: str | None = None  # arguments for the env, as JSON, laid over the saved ones
    max_episode_steps: Count | None = None  # a time limit in place of the saved one
    joint_actions: bool = False  # a flat mask that fits two forms is over all combinations
    script: str | None = None  # the edited copy that trained the policy
    overwrite: bool = False  # replace files that exist


def check(args: Args) -> None:
    require(args.episodes > 0, "--episodes must be above 0")
    require(0 <= args.seed < 2**31, "--seed must be at least 0, and below 2**31")
    require(args.out.suffix == ".npz", f"--out must end in .npz: {args.out}")
    if args.video:
        require(args.video.suffix in (".gif", ".mp4"), "--video must end in .gif or .mp4")
        packages = ["imageio", "imageio_ffmpeg"] if args.video.suffix == ".mp4" else ["imageio"]
        found = all(map(importlib.util.find_spec, packages))
        require(found, f"--video needs packages: pip install {' '.join(packages)}")
    for path in filter(None, (args.out, args.video)):
        require(args.overwrite or not path.exists(), f"{path} exists: name another, or --overwrite")
        require(path.parent.is_dir(), f"the folder {path.parent} does not exist")


class Recording:
    """The episodes that were kept, as bytes that grow in place, so that they are held once."""

    def __init__(self, env: Any, joint: bool) -> None:
        self.env, self.actions = env, Actions(env.action_space, joint)
        self.observed = {path: x for path, x in parts(env.observation_space) if not is_text(x)}
        spaces = {"/".join(map(str, ("observations", *k))): x for k, x in self.observed.items()}
        spaces["actions"] = env.action_space
        for name, space in spaces.items():
            require(space.shape is not None, f"{name} must be one array, and not {space}")
        self.row = {name: np.empty(space.shape, space.dtype) for name, space in spaces.items()}
        self.row |= {"rewards": np.empty((), float), "episode_starts": np.empty((), bool)}
        self.columns = {name: bytearray() for name in self.row}
        self.masks: list[np.ndarray | None] = []  # one for each step
        self.returns: list[float] = []
        self.frames: list[Any] = []  # of the first episode
        self.cut = 0  # episodes that the scripts' own cap ended

    def play(self, act: Act, seed: int | None, args: Args, with_masks: bool) -> None:
        """Play an episode, and keep it if it scores enough."""
        start, frames = len(self.masks), []

        def film_and_act(obs: Any, mask: Any) -> Any:
            frames.append(np.array(self.env.render()))
            return act(obs, mask)

        for step in play(self.env, film_and_act if args.video and not self.returns else act, seed):
            self.add(step)
            self.masks.append(self.flat(step.mask) if with_masks else None)
        require(np.isfinite(step.total), "a reward is NaN or infinite")
        if args.min_return is None or step.total >= args.min_return:
            self.returns.append(step.total)
            self.frames += frames
            self.cut += step.cut
        else:
            del self.masks[start:]
            for name, column in self.columns.items():
                del column[start * self.row[name].nbytes :]

    def add(self, step: Step) -> None:
        values = [part_at(step.obs, path) for path in self.observed]
        values += [step.action, step.reward, step.length == 1]
        for (name, cell), value in zip(self.row.items(), values, strict=True):
            cell[...] = value = np.reshape(value, cell.shape)
            whole = cell.dtype.kind in "fb" or np.array_equal(cell, value)
            require(whole, f"'{name}' holds a value that its space's {cell.dtype} cannot")
            self.columns[name] += cell.tobytes()

    def flat(self, mask: Any) -> np.ndarray | None:
        """A mask as one row, in the env's form, unless side by side could be taken for joint."""
        if mask is None:
            return None
        legal = self.actions.read(mask)
        return combined(legal) if fits_both_forms(self.actions.sizes) else np.concatenate(legal)

    def widened(self, mask: np.ndarray | None, width: int) -> np.ndarray:
        if mask is None:
            return np.ones(width, bool)
        return mask if len(mask) == width else combined(self.actions.read(mask))

    def arrays(self) -> Json:
        arrays = {
            name: np.frombuffer(self.columns[name], cell.dtype).reshape(-1, *cell.shape)
            for name, cell in self.row.items()
        }
        if widths := {len(mask) for mask in self.masks if mask is not None}:
            width = max(widths)  # of an env that gives both forms, the joint one can hold all
            arrays["action_masks"] = np.array([self.widened(mask, width) for mask in self.masks])
        return arrays | {"episode_returns": self.returns, "format_version": FORMAT_VERSION}


def write_video(path: Path, frames: list[Any], fps: float) -> None:
    import imageio.v3

    speed: Any = {"fps": fps} if path.suffix == ".mp4" else {"duration": 1000 / fps, "loop": 0}
    with replacing(path) as draft:
        imageio.v3.imwrite(draft, frames, **speed)


def record(args: Args) -> int:
    check(args)
    player = load(str(args.policy), given_flags(args), [args.script] if args.script else [])
    setting = player.setting
    setting["eval_env_kwargs"] = {}  # what is held out must not get into demonstrations
    if args.video:
        with in_one_line(player.label), player.open_env(setting) as env:
            can_render = "rgb_array" in env.metadata.get("render_modes", ())
        require(can_render, f"--video: {setting['env_id']} renders no rgb_array in this form")
        setting["env_kwargs"] = setting["env_kwargs"] | {"render_mode": "rgb_array"}
    with in_one_line(player.label), player.playing(setting, args.seed, args.sample) as (env, act):
        kept = Recording(env, setting["joint_actions"])
        try:
            for episode in range(args.episodes):
                kept.play(act, None if episode else args.seed, args, player.obeys_masks)
                size = sum(map(len, kept.columns.values()))
                to_come = size * (args.episodes - episode - 1) // (episode + 1)
                np.empty(min(to_come, 2**62), np.uint8)  # asking for memory is free, and fails now
        except MemoryError as error:
            raise UsageError("the steps do not fit in memory: record fewer --episodes") from error
    require(kept.returns, f"no episode reached --min-return {args.min_return}: lower it")
    arrays = kept.arrays()
    with replacing(args.out) as draft:
        np.savez_compressed(draft, **arrays)
        if args.video:
            write_video(args.video, kept.frames, env.metadata.get("render_fps", 30))

    count = f"{len(kept.returns)} of {args.episodes} episodes, {len(kept.masks):,} steps"
    mean = float(np.mean(kept.returns))
    print(f"wrote {args.out}: {count}, mean return {mean:{return_format(min(abs(mean), 1))}}")
    if player.draws and args.sample is None:
        print("The policy draws its actions; --no-sample plays its most likely ones.")
    if kept.cut:
        print(f"{kept.cut} were cut short, as the env has no time limit: give --max-episode-steps.")
    if "action_masks" in arrays and fits_both_forms(kept.actions.sizes):
        print("Its masks have an entry for each combination: give bc.py --joint-actions.")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, record, argv)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
