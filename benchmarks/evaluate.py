"""Play trained policies, rules and random play on the same episodes, and compare them.

python -m benchmarks.evaluate --policies my_env:rule runs/mine --episodes 50 --out results/judged
"""

import json
import math
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import tyro
from scipy import stats

from .analysis.stats import interval, iqm
from .base.cli import Count, UsageError, require, run_command
from .base.files import Json, read_json
from .base.tables import return_format, shown_interval, table, write_csv
from .playing.envs import part_name, parts
from .playing.episodes import cut_short, play
from .playing.loading import load_all
from .playing.policies import Player, seed_all
from .playing.scripts import in_one_line, note
from .playing.settings import Setting, given_flags, without_secrets

MOST_CUT = 3  # episodes that run into the scripts' cap; a stuck policy would go on for minutes


@dataclass(kw_only=True)
class Args:
    """Play each policy on the same episodes, and compare it with the first."""

    # each a policy.pt, a run's or a comparison's folder, module:function, or random
    policies: tuple[str, ...]
    env_id: str | None = None  # by default the env of the first trained policy
    env_kwargs: str | None = None  # arguments for the env, as JSON, laid over the saved ones
    max_episode_steps: Count | None = None  # a time limit in place of the saved one
    joint_actions: bool = False  # a flat mask that fits two forms is over all combinations
    episodes: Count | None = None  # episodes for each policy; by default 20
    # in place of --episodes: a JSON list, or a file of one, with the options of each reset
    reset_options: str | None = None
    seed: int = 0  # the first episode's seed; the others count up from it
    # draw actions, or play the most likely ones; by default, as each policy does
    sample: tyro.conf.DisallowNone[bool | None] = None
    script: tuple[str, ...] = ()  # the edited copies that trained any of the policies
    out: Path | None = None  # a folder for episodes.csv
    overwrite: bool = False  # replace an episodes.csv that exists


class Episode(NamedTuple):
    seed: int
    options: Json | None
    total: float
    length: int
    cut: bool  # whether the scripts' own cap ended it
    info: dict[str, float]  # the numbers in its last info


Played = dict[Player, list[Episode]]


def reset_options(args: Args) -> Sequence[Json | None]:
    """The options of each episode's reset."""
    if args.reset_options is None:
        count = 20 if args.episodes is None else args.episodes
        require(0 < count <= 10**7, "--episodes must be between 1 and 10,000,000")
        return [None] * count
    require(args.episodes is None, "give --episodes or --reset-options, not both")
    text = args.reset_options
    form = """a JSON list of objects, as in '[{"day": 1}, {"day": 2}]', or a file of one"""
    try:
        options = read_json(Path(text)) if os.path.isfile(text) else json.loads(text)
    except ValueError as error:
        raise UsageError(f"--reset-options takes {form}: {error}") from error
    listed = isinstance(options, list) and all(isinstance(option, dict) for option in options)
    require(listed and options, f"--reset-options takes {form}")
    return options


def shared_setting(players: list[Player]) -> Setting:
    """The env that all play: that of the first trained policy, with the given flags laid over."""
    trained = [player for player in players if player.names_env]
    trained = trained or [max(players, key=lambda player: player.setting != Setting())]
    setting = trained[0].setting
    for player in trained[1:]:
        if player.setting.task != setting.task:
            note(f"{player.label} is from {player.setting}, and plays {setting} like the others")
    return setting


def require_unseen(player: Player, setting: Setting, asked: Json) -> None:
    """The best of many scores on some data is too high, and would be so again on that data."""
    chosen_on, (_, kwargs, _) = player.chosen_on, setting.task
    same = chosen_on and all(key in kwargs and kwargs[key] == x for key, x in chosen_on.items())
    if same and not asked.keys() & chosen_on.keys():
        shown = json.dumps(without_secrets(chosen_on))
        problem = f"{player.label} was chosen for its score on {shown}, which flatters it"
        raise UsageError(f"{problem}: name the data to judge it on with --env-kwargs")


def numbers_in(info: Json) -> dict[str, float]:
    found = {}
    for path, value in parts(info):
        single = isinstance(value, int | float | np.generic | np.ndarray) and np.size(value) == 1
        if single and np.asarray(value).dtype.kind in "fiub" and not str(path[-1]).startswith("_"):
            number = np.asarray(value).item()
            found[part_name(path)] = int(number) if isinstance(number, bool) else number
    return found


def play_all(player: Player, setting: Setting, args: Args, options: Sequence[Any]) -> list[Episode]:
    """Its episodes, in turn in one fresh env."""
    episodes: list[Episode] = []
    cut = 0
    seed_all(args.seed)
    with closing(player.open_env(setting)) as env, in_one_line(f"{player.label} failed to play"):
        act = player.meet(env, setting, args.sample)
        for seed, option in enumerate(options, args.seed):
            seed_all(seed)
            total, length = 0.0, 0
            for step in play(env, act, seed, option):
                total += step.reward
                length += 1
            require(math.isfinite(total), f"a reward is NaN or infinite at the seed {seed}")
            was_cut = cut_short(env, step, length)
            episodes.append(Episode(seed, option, total, length, was_cut, numbers_in(step.info)))
            cut += was_cut
            if cut == MOST_CUT:
                break
    return episodes


def mean_cells(values: Sequence[float], sign: str = "") -> list[str]:
    """A mean, and its 95% interval by Student's t."""
    mean = float(np.mean(values))
    form = f"{sign}z{return_format(max(abs(mean), float(np.std(values))))}"
    if len(values) < 2:
        return [format(mean, form), "-"]
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [format(mean, form), shown_interval([mean - half, mean + half], form)]


def info_cell(episodes: list[Episode], key: str) -> str:
    values = [episode.info[key] for episode in episodes if key in episode.info]
    if not values:
        return "-"
    mean = float(np.mean(values))
    partial = f" (in {len(values)} of {len(episodes)})" if len(values) < len(episodes) else ""
    return format(mean, ".4g" if abs(mean) < 1e3 else ".0f") + partial


def policy_rows(played: Played) -> list[list[str]]:
    keys = list(dict.fromkeys(key for own in played.values() for x in own for key in x.info))
    header = ["policy", "return", "95% interval", "minus the first", "95% interval", "length"]
    rows = [header + keys]
    first = next(iter(played.values()))
    for player, episodes in played.items():
        leads = [ours.total - theirs.total for ours, theirs in zip(episodes, first, strict=False)]
        row = [player.label, *mean_cells([episode.total for episode in episodes])]
        row += ["-", "-"] if episodes is first else mean_cells(leads, "+")
        row.append(f"{np.mean([episode.length for episode in episodes]):.1f}")
        rows.append(row + [info_cell(episodes, key) for key in keys])
    return rows


def entry_rows(played: Played) -> list[list[str]]:
    """For the runs of a comparison: each entry over its seeds."""
    means: dict[tuple[str, int], list[float]] = {}
    for player, episodes in played.items():
        if player.entry:
            mean = float(np.mean([episode.total for episode in episodes]))
            means.setdefault((player.entry, player.planned), []).append(mean)
    rows = [["entry", "seeds", "return (IQM)", "95% interval over seeds"]]
    for (entry, planned), runs in means.items():
        seeds = str(planned) if len(runs) == planned else f"{len(runs)} of {planned}"
        middle = float(iqm(runs))
        form = return_format(middle)
        rows.append([entry, seeds, format(middle, form), shown_interval(interval(runs), form)])
    return rows


def csv_rows(played: Played) -> list[Json]:
    any_cut = any(episode.cut for episodes in played.values() for episode in episodes)
    rows = []
    for player, episodes in played.items():
        for seed, options, total, length, cut, info in episodes:
            row = {"policy": player.label, "seed": seed, "return": total, "length": length}
            if any_cut:
                row["cut"] = int(cut)
            if options is not None:
                row["options"] = json.dumps(options)
            rows.append(row | {f"info/{key}" if key in row else key: x for key, x in info.items()})
    return rows


def show(played: Played, args: Args) -> None:
    for rows in (policy_rows(played), entry_rows(played)):
        if len(rows) > 1:
            print(table(rows), end="\n\n")
    for player, episodes in played.items():
        if player.draws and args.sample is None:
            print(f"{player.label} draws its actions; --no-sample plays its most likely ones.")
        if cut := [episode.length for episode in episodes if episode.cut]:
            print(
                f"{player.label} played {len(episodes)} episodes, of which {len(cut)} were cut "
                f"short at {cut[0]:,} steps and have no true return: "
                "--max-episode-steps sets another limit."
            )


def evaluate(args: Args) -> int:
    options = reset_options(args)
    require(0 <= args.seed < 2**31 - len(options), "--seed must be at least 0, and below 2**31")
    file = args.out / "episodes.csv" if args.out else None
    if file:
        require(args.overwrite or not file.exists(), f"{file} exists: name another, or --overwrite")
    given = given_flags(args)
    players = load_all(args.policies, given, args.script)
    setting = shared_setting(players)
    for player in players if args.reset_options is None else ():
        require_unseen(player, setting, given.get("env_kwargs", {}))
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)  # a bad path should fail before the work

    played = {player: play_all(player, setting, args, options) for player in players}
    print(f"{setting}: episodes with the seeds {args.seed} to {args.seed + len(options) - 1}\n")
    show(played, args)
    if file:
        write_csv(file, csv_rows(played))
        print(f"wrote {file}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, evaluate, argv)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
