"""Play trained policies, rules and random play on the same episodes, and compare them.

python -m benchmarks.evaluate --policies my_env:rule runs/mine --episodes 50 --out results/judged
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from scipy import stats

from .analysis.stats import interval, iqm
from .base.cli import Count, UsageError, require, run_command
from .base.tables import return_format, shown_interval, table, write_csv
from .playing import policies as _policies
from .playing.envs import parse_kwargs, parts, seed_globals
from .playing.policies import Act, Player, Setting
from .playing.scripts import in_one_line, note, set_up_process


@dataclass(kw_only=True)
class Args:
    """Play each policy on the same episodes, and compare it with the first."""

    # each a policy.pt, a run's or a comparison's folder, module:function, or random
    policies: tuple[str, ...]
    env_id: str | None = None  # by default the env of the first trained policy
    env_kwargs: str | None = None  # arguments for the env, as JSON, laid over the saved ones
    max_episode_steps: Count | None = None  # a time limit in place of the saved one
    episodes: Count | None = None  # episodes for each policy; by default 20
    # in place of --episodes: a JSON list, or a file of one, with the options of each reset
    reset_options: str | None = None
    seed: int = 0  # the first episode's seed; the others count up from it
    sample: bool = False  # draw actions, where the default is the most likely ones
    script: tuple[str, ...] = ()  # the edited copies that trained any of the policies
    out: Path | None = None  # a folder for episodes.csv
    overwrite: bool = False  # replace an episodes.csv that exists


class _Episode(NamedTuple):
    total: float
    length: int
    info: dict[str, float]  # the numbers in its last info


class _LastInfo(gym.Wrapper):
    """Remembers the info that the scripts' Adapter throws away."""

    def step(self, action: Any) -> Any:
        *outcome, self.info = self.env.step(action)
        return *outcome, self.info


def _numbers(info: dict[str, Any]) -> dict[str, float]:
    found = {}
    for path, value in parts(info):
        name = "/".join(map(str, path))
        single = isinstance(value, int | float | np.generic | np.ndarray) and np.size(value) == 1
        if single and np.asarray(value).dtype.kind in "fiub" and not str(path[-1]).startswith("_"):
            number = np.asarray(value).item()
            found[name] = int(number) if isinstance(number, bool) else number
    return found


def _seed(seed: int) -> None:
    seed_globals(seed)
    torch.manual_seed(seed)


def _episodes(
    env: gym.vector.VectorEnv, act: Act, args: Args, options: Sequence[Any]
) -> Iterator[_Episode]:
    last = None
    if isinstance(env, gym.vector.SyncVectorEnv):
        adapter: Any = env.envs[0]
        last = adapter.env = _LastInfo(adapter.env)
    for seed, option in enumerate(options, args.seed):
        _seed(seed)
        batch, info = env.reset(seed=seed, options=json.loads(json.dumps(option)))  # a fresh copy
        total, length, ended = 0.0, 0, False
        while not ended:
            obs = next(gym.vector.utils.iterate(env.observation_space, batch))
            action = act(obs, info.get("action_mask", [None])[0], not args.sample)
            batch, reward, terminated, truncated, info = env.step(np.array(action)[None])
            total += float(reward[0])
            length += 1
            ended = terminated[0] or truncated[0]
        yield _Episode(total, length, _numbers(last.info if last else info))


def _play(player: Player, setting: Setting, args: Args, options: Sequence[Any]) -> list[_Episode]:
    player.flags.num_envs = 1  # or some policies would get an env's vector form, with other seeds
    _seed(args.seed)
    env = player.open_env(setting)
    with closing(env), in_one_line(f"{player.label} failed in {setting.env_id}"):
        return list(_episodes(env, player.meet(env), args, options))


def _options(args: Args) -> Sequence[Any]:
    """The options of each episode's reset."""
    if args.reset_options is None:
        count = 20 if args.episodes is None else args.episodes
        require(0 < count <= 10**7, "--episodes must be between 1 and 10,000,000")
        return [None] * count
    require(args.episodes is None, "give --episodes or --reset-options, not both")
    text = args.reset_options
    form = """a JSON list of objects, as in '[{"day": 1}, {"day": 2}]', or a file of one"""
    try:
        options = json.loads(Path(text).read_text("utf-8") if os.path.isfile(text) else text)
    except ValueError as error:
        raise UsageError(f"--reset-options takes {form}: {error}") from error
    listed = isinstance(options, list) and all(isinstance(option, dict) for option in options)
    require(listed and options, f"--reset-options takes {form}")
    return options


def _setting(args: Args, players: list[Player]) -> Setting:
    """The env that all play: that of the first trained policy, changed by the flags."""

    def changed(saved: Setting) -> Setting:
        if args.env_id and saved.env_id not in ("", args.env_id):
            saved = Setting(vector_mode=saved.vector_mode)
        return replace(
            saved,
            env_id=args.env_id or saved.env_id,
            env_kwargs=saved.env_kwargs | parse_kwargs(args.env_kwargs),
            max_episode_steps=args.max_episode_steps or saved.max_episode_steps,
        )

    trained = [player for player in players if player.judged_on != Setting()] or players
    setting = changed(trained[0].judged_on)
    for player in trained[1:]:
        if str(changed(player.judged_on)) != str(setting):
            note(f"{player.label} is from {player.judged_on}, and plays {setting} like the others")
    return setting


def _mean_cells(values: np.ndarray, sign: str = "") -> list[str]:
    """A mean, and its 95% interval by Student's t."""
    mean = values.mean()
    form = f"{sign}z{return_format(max(abs(mean), values.std()))}"
    if len(values) < 2:
        return [format(mean, form), "-"]
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return [format(mean, form), shown_interval([mean - half, mean + half], form)]


def _info_cell(episodes: list[_Episode], key: str) -> str:
    values = [episode.info[key] for episode in episodes if key in episode.info]
    if not values:
        return "-"
    mean = float(np.mean(values))
    partial = f" (in {len(values)} of {len(episodes)})" if len(values) < len(episodes) else ""
    return format(mean, ".4g" if abs(mean) < 1e3 else ".0f") + partial


def _policy_rows(players: list[Player], played: list[list[_Episode]]) -> list[list[str]]:
    keys = list(dict.fromkeys(key for episodes in played for x in episodes for key in x.info))
    returns = np.array([[episode.total for episode in episodes] for episodes in played])
    rows = [
        ["policy", "return", "95% interval", "minus the first", "95% interval", "length", *keys]
    ]
    for index, (player, episodes) in enumerate(zip(players, played, strict=True)):
        lead = _mean_cells(returns[index] - returns[0], "+") if index else ["-", "-"]
        length = f"{np.mean([episode.length for episode in episodes]):.1f}"
        infos = [_info_cell(episodes, key) for key in keys]
        rows.append([player.label, *_mean_cells(returns[index]), *lead, length, *infos])
    return rows


def _entry_rows(players: list[Player], played: list[list[_Episode]]) -> list[list[str]]:
    """For the runs of a comparison: each entry over its seeds, as compare reports it."""
    means: dict[str, list[float]] = {}
    for player, episodes in zip(players, played, strict=True):
        if player.entry:
            means.setdefault(player.entry, []).append(float(np.mean([x.total for x in episodes])))
    rows = [["entry", "seeds", "return (IQM)", "95% interval over seeds"]]
    for entry, runs in means.items():
        middle = float(iqm(runs))
        form = return_format(middle)
        ends = shown_interval(interval(runs), form)
        rows.append([entry, str(len(runs)), format(middle, form), ends])
    return rows


def _csv_row(label: str, seed: int, option: Any, episode: _Episode) -> dict[str, Any]:
    row = {"policy": label, "seed": seed, "return": episode.total, "length": episode.length}
    if option is not None:
        row["options"] = json.dumps(option)
    return row | {f"info/{key}" if key in row else key: x for key, x in episode.info.items()}


def _evaluate(args: Args) -> int:
    options = _options(args)
    require(args.policies, f"--policies takes {_policies.KINDS}")
    require(0 <= args.seed < 2**31 - len(options), "--seed must be at least 0, and below 2**31")
    limit = args.max_episode_steps
    require(limit is None or limit > 0, "--max-episode-steps must be above 0")
    file = args.out / "episodes.csv" if args.out else None
    if file:
        require(args.overwrite or not file.exists(), f"{file} exists: name another, or --overwrite")
    players = _policies.load_all(args.policies, args.script, args.env_id)
    setting = _setting(args, players)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)

    played = [_play(player, setting, args, options) for player in players]
    seeds = range(args.seed, args.seed + len(options))
    print(f"{setting}: each policy played the seeds {seeds[0]} to {seeds[-1]}\n")
    for rows in (_policy_rows(players, played), _entry_rows(players, played)):
        if len(rows) > 1:
            print(table(rows), end="\n\n")
    if file:
        lines = [
            _csv_row(player.label, *each)
            for player, episodes in zip(players, played, strict=True)
            for each in zip(seeds, options, episodes, strict=True)
        ]
        write_csv(file, lines)
        print(f"wrote {file}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, _evaluate, argv)


if __name__ == "__main__":
    set_up_process()
    sys.exit(main())
