"""Play trained policies, rules and random play on the same episodes, and compare them.

python -m benchmarks.evaluate --policies my_env:rule runs/mine --episodes 50 --out results/judged
"""

import json
import math
import os
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from scipy import stats

from .analysis.stats import interval, iqm
from .base.cli import Count, require, run_command
from .base.files import Json, read_json
from .base.tables import return_format, shown_interval, table, write_csv
from .playing.envs import in_one_line, part_name, parts
from .playing.episodes import Step, play
from .playing.loading import given_flags, load_all
from .playing.policies import Player, note
from .running.entries import SECRET

MOST_CUT = 3  # episodes that run into the scripts' cap; a stuck policy would go on for minutes

Played = dict[Player, list[Step]]  # each episode's last step, with only the numbers of its info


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


def reset_options(args: Args) -> list[Any]:
    """The options of each episode's reset."""
    text = args.reset_options
    if text is None:
        count = 20 if args.episodes is None else args.episodes
        require(0 < count <= 10**7, "--episodes must be between 1 and 10,000,000")
        return [None] * count
    require(args.episodes is None, "give --episodes or --reset-options, not both")
    with in_one_line("--reset-options takes a JSON list of objects, or a file of one"):
        require(os.path.isfile(text) or "[" in text, f"there is no file {text}")
        options = read_json(Path(text)) if os.path.isfile(text) else json.loads(text)
        listed = isinstance(options, list) and {type(option) for option in options} == {dict}
        require(listed, """one such as '[{"day": 1}, {"day": 2}]'""")
    return options


def described(setting: Json) -> str:
    """What decides the returns. Runs of earlier releases may hold a secret, which is not shown."""
    kwargs = sorted((setting["env_kwargs"] | setting["eval_env_kwargs"]).items())
    shown = {key: "***" if SECRET.search(repr((key, x))) else x for key, x in kwargs}
    text, limit = setting["env_id"] + (f" {shown}" if shown else ""), setting["max_episode_steps"]
    return f"{text}, cut at {limit:,} steps" if limit else text


def shared_setting(players: list[Player]) -> Json:
    """The env that all play: that of the first trained policy, with the given flags laid over."""
    with_env = [player for player in players if player.names_env]
    first, *others = with_env or [max(players, key=lambda player: player.trained)]
    for player in others:
        if (own := described(player.setting)) != described(first.setting):
            note(f"{player.label} is from {own}, and plays {described(first.setting)}")
    return first.setting


def require_unseen(player: Player, setting: Json, asked: Json) -> None:
    """The best of many scores on some data is too high, and would be so again on that data."""
    chosen_on, kwargs = player.chosen_on or {}, setting["env_kwargs"] | setting["eval_env_kwargs"]
    same = chosen_on and chosen_on.items() <= kwargs.items() and not asked.keys() & chosen_on.keys()
    problem = f"{player.label} was chosen for its score on {described(setting)}, which flatters it"
    require(not same, f"{problem}: name the data to judge it on with --env-kwargs")


def numbers_in(info: Json) -> Json:
    found = {}
    for path, value in parts(info):
        single = isinstance(value, int | float | np.generic | np.ndarray) and np.size(value) == 1
        if single and np.asarray(value).dtype.kind in "fiub" and not str(path[-1]).startswith("_"):
            found[part_name(path)] = np.asarray(value).item() * 1  # a bool becomes 1 or 0
    return found


def play_all(player: Player, setting: Json, args: Args, options: list[Any]) -> list[Step]:
    """Its episodes, in turn in one fresh env."""
    episodes, cut = [], 0
    with in_one_line(player.label), player.playing(setting, args.seed, args.sample) as (env, act):
        for seed, option in enumerate(options, args.seed):
            torch.manual_seed(seed)
            (last,) = deque(play(env, act, seed, option), maxlen=1)
            require(math.isfinite(last.total), f"a reward is NaN or infinite at the seed {seed}")
            episodes.append(last._replace(obs=None, next_obs=None, info=numbers_in(last.info)))
            cut += last.cut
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


def info_cell(episodes: list[Step], key: str) -> str:
    values = [episode.info[key] for episode in episodes if key in episode.info]
    if not values:
        return "-"
    mean = float(np.mean(values))
    partial = f" (in {len(values)} of {len(episodes)})" if len(values) < len(episodes) else ""
    return format(mean, ".4g" if abs(mean) < 1e3 else ".0f") + partial


def policy_rows(played: Played) -> list[list[str]]:
    keys = list(dict.fromkeys(key for own in played.values() for x in own for key in x.info))
    header = ["policy", "return", "95% interval", "minus the first", "95% interval", "length"]
    rows, first = [header + keys], next(iter(played.values()))
    for player, episodes in played.items():
        leads = [ours.total - theirs.total for ours, theirs in zip(episodes, first, strict=False)]
        row = [player.label, *mean_cells([episode.total for episode in episodes])]
        row += ["-", "-"] if episodes is first else mean_cells(leads, "+")
        row.append(f"{np.mean([episode.length for episode in episodes]):.1f}")
        rows.append(row + [info_cell(episodes, key) for key in keys])
    return rows


def entry_rows(played: Played) -> list[list[str]]:
    """For the runs of a comparison: each entry over its seeds."""
    rows = [["entry", "seeds", "return (IQM)", "95% interval over seeds"]]
    for entry, planned in {x.entry: x.planned for x in played if x.entry}.items():
        own = [episodes for player, episodes in played.items() if player.entry == entry]
        runs = [float(np.mean([episode.total for episode in episodes])) for episodes in own]
        seeds = str(planned) if len(runs) == planned else f"{len(runs)} of {planned}"
        form = return_format(float(iqm(runs)))
        rows.append([entry, seeds, format(iqm(runs), form), shown_interval(interval(runs), form)])
    return rows


def csv_rows(played: Played, options: list[Any], seed: int) -> list[Json]:
    any_cut = any(episode.cut for episodes in played.values() for episode in episodes)
    rows = []
    for player, episodes in played.items():
        for i, end in enumerate(episodes):
            row: Json = {"policy": player.label, "seed": seed + i}
            row |= {"return": end.total, "length": end.length}
            row |= {"cut": int(end.cut)} if any_cut else {}
            row |= {} if options[i] is None else {"options": json.dumps(options[i])}
            rows.append(row | {f"info/{k}" if k in row else k: x for k, x in end.info.items()})
    return rows


def show(played: Played, args: Args) -> None:
    for rows in (policy_rows(played), entry_rows(played)):
        if len(rows) > 1:
            print(table(rows), end="\n\n")
    for player, episodes in played.items():
        if player.draws and args.sample is None:
            print(f"{player.label} draws its actions; --no-sample plays its most likely ones.")
        if cut := [episode.length for episode in episodes if episode.cut]:
            count = f"played {len(episodes)} episodes, of which {len(cut)} were cut short"
            mend = "--max-episode-steps sets another limit"
            print(f"{player.label} {count} at {cut[0]:,} steps and have no true return: {mend}.")


def evaluate(args: Args) -> int:
    options, given = reset_options(args), given_flags(args)
    require(0 <= args.seed < 2**31 - len(options), "--seed must be at least 0, and below 2**31")
    players = load_all(args.policies, given, args.script)
    setting = shared_setting(players)
    for player in players if args.reset_options is None else ():
        require_unseen(player, setting, given["env_kwargs"])
    if file := args.out and args.out / "episodes.csv":
        require(args.overwrite or not file.exists(), f"{file} exists: name another, or --overwrite")
        file.parent.mkdir(parents=True, exist_ok=True)  # a bad path should fail before the work

    played = {player: play_all(player, setting, args, options) for player in players}
    seeds = f"{args.seed} to {args.seed + len(options) - 1}"
    print(f"{described(setting)}: episodes with the seeds {seeds}\n")
    show(played, args)
    if file:
        write_csv(file, csv_rows(played, options, args.seed))
        print(f"wrote {file}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, evaluate, argv)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
