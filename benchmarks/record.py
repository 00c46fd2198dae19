"""Record demonstrations, and a video if asked, from a trained policy or a rule.

python -m benchmarks.record runs/NAME/policy.pt --episodes 50 --out demos.npz
"""

import importlib.util
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
import tyro

from .base.cli import Count, UsageError, require, run_command
from .base.files import replacing
from .base.tables import return_format
from .playing.episodes import Act, cut_short, play
from .playing.loading import load
from .playing.masks import fits_both_forms
from .playing.policies import Player, seed_all
from .playing.recording import Recording
from .playing.scripts import Hints, in_one_line
from .playing.settings import Setting, given_flags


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


class Played(NamedTuple):
    recording: Recording
    frames: list[Any]  # of the first episode that was kept
    cut: int  # kept episodes that the scripts' own cap ended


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


def setting_of(args: Args, player: Player) -> Setting:
    """The env that it was trained on: what is held out must not get into demonstrations."""
    setting = replace(player.setting, eval_env_kwargs={})
    if args.video:
        with closing(player.open_env(setting)) as env:
            drawn = "rgb_array" in env.metadata.get("render_modes", ())
        require(drawn, f"--video: {setting.env_id} has no rgb_array render mode in this form")
        setting.env_kwargs = setting.env_kwargs | {"render_mode": "rgb_array"}
    return setting


def filming(env: gym.Env, act: Act, frames: list[Any]) -> Act:
    def film_and_act(obs: Any, mask: Any) -> Any:
        frames.append(np.array(env.render()))
        return act(obs, mask)

    return film_and_act


def play_all(args: Args, env: gym.Env, player: Player, setting: Setting) -> Played:
    act = player.meet(env, setting, args.sample)
    recording = Recording(env, setting.joint_actions)
    frames: list[Any] = []
    cut = 0
    for episode in range(args.episodes):
        film = args.video and not recording.returns
        if film:
            frames.clear()
        seed = None if episode else args.seed
        for step in play(env, filming(env, act, frames) if film else act, seed):
            recording.add(step if player.obeys_masks else step._replace(mask=None))
        was_cut = cut_short(env, step, recording.steps - recording.starts[-1])
        if recording.end_episode(args.min_return):
            cut += was_cut
        to_come = recording.size * args.episodes // (episode + 1) - recording.size
        np.empty(min(to_come, 2**62), np.uint8)  # asking for memory is free, and fails at once
    return Played(recording, frames, cut)


def write_video(path: Path, frames: list[Any], fps: float) -> None:
    import imageio.v3

    speed: Any = {"fps": fps} if path.suffix == ".mp4" else {"duration": 1000 / fps, "loop": 0}
    with replacing(path) as draft:
        imageio.v3.imwrite(draft, frames, **speed)


def record(args: Args) -> int:
    check(args)
    player = load(str(args.policy), given_flags(args), Hints([args.script] if args.script else []))
    seed_all(args.seed)
    setting = setting_of(args, player)
    with closing(player.open_env(setting)) as env, in_one_line(f"{args.policy} failed to play"):
        try:
            recording, frames, cut = play_all(args, env, player, setting)
        except MemoryError as error:
            problem = "the recording does not fit in memory"
            raise UsageError(f"{problem}: record fewer --episodes") from error
    require(recording.returns, f"no episode reached --min-return {args.min_return}: lower it")
    with replacing(args.out) as draft:
        np.savez_compressed(draft, **recording.arrays())
        if args.video:
            write_video(args.video, frames, env.metadata.get("render_fps", 30))

    size = f"{len(recording.returns)} of {args.episodes} episodes, {recording.steps:,} steps"
    mean = float(np.mean(recording.returns))
    print(f"wrote {args.out}: {size}, mean return {mean:{return_format(min(abs(mean), 1))}}")
    if player.draws and args.sample is None:
        print("The policy draws its actions; --no-sample plays its most likely ones.")
    if cut:
        print(f"{cut} were cut short, as the env has no time limit: --max-episode-steps sets one.")
    if recording.joint_masks and fits_both_forms(recording.actions.sizes):
        print("Its masks have an entry for each combination: give bc.py --joint-actions.")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, record, argv)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
