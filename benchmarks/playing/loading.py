"""From the words of a command line to the policies that they name, each with its script.

No code is run because a file names it: only the stock scripts, and those that the user names.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from ..base.cli import require
from ..base.files import Json
from ..base.folders import has_result, read_plan
from ..base.script import SCRIPTS, import_script
from .envs import in_one_line, parse_kwargs
from .policies import Complete, Minimal, Player, Rule, note

KINDS = "a policy.pt, a run's or a comparison's folder, module:function, or random"


def given_flags(args: Any) -> Json:
    """Those of a command's flags that change the env and were given, as the scripts take them."""
    flags = {"env_id": args.env_id, "max_episode_steps": args.max_episode_steps}
    flags |= {"joint_actions": args.joint_actions or None}
    given = {name: value for name, value in flags.items() if value is not None}
    return given | {"env_kwargs": parse_kwargs(args.env_kwargs)}


def digest(script: Path) -> str:
    return hashlib.sha256(script.read_text("utf-8").encode()).hexdigest()


def find_script(
    file: Path, named: Sequence[str], alone: bool, entry: str, saved: Json, fits: Callable
) -> ModuleType:
    """The likeliest script that fits a policy. If the policy is alone, a named script plays it."""
    algorithm = str(saved.get("algorithm", "minimal/"))  # such as ppo or minimal/ppo
    stem = algorithm.removeprefix("minimal/")
    stock = f"{stem}.py"
    # A minimal script saves no digest, and the earliest releases no name either.
    record = saved.get("script") or {"name": stock if stem == algorithm else ""}
    name, sha256 = record["name"], record.get("sha256", "")
    copy = file.parent.parent / "script.py"
    if file.parent.name == "run" and copy.is_file():  # compare trains with this copy
        found = re.search(r"[^\s/\\'\"]+\.py\b", entry.partition(" --")[0])
        name, sha256 = found[0] if found else stock, sha256 or digest(copy)

    scripts = own = [import_script(word) for word in named]
    if stem in SCRIPTS and not (named and alone):
        scripts = [*own, import_script(algorithm)]
    paths = {Path(str(script.__file__)): script for script in scripts if fits(script)}
    require(paths, "no script fits it and the env: give the --env-id and --script that trained it")
    path = min(paths, key=lambda path: (digest(path) != sha256, path.name != name))
    if sha256 != digest(path):
        meant = paths[path] in own and (alone or path.name in (name, stock))
        mend = f"give --script {name}, or --script {algorithm} for the stock one"
        require(meant or name in ("", stock), f"it was trained by the copy {name}: {mend}")
    if sha256 not in ("", digest(path)):
        mend = "That is right after an upgrade; name an edited copy with --script"
        note(f"the code that trained {file} differs from {path.name}, which plays it here. {mend}")
    return paths[path]


def file_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / "policy.pt", folder / "weights.pt")), None)


def load(
    word: str, given: Json, scripts: Sequence[str], alone: bool = True, entry: str = ""
) -> Player:
    """One policy, with the given flags of the env laid over its own."""
    path = Path(word).expanduser()
    with in_one_line(f"{word} cannot be loaded"):
        if word == "random":
            player = Player(given)
        elif not path.exists():
            require(re.search(r":\w+$", word), f"it is not a file: give {KINDS}")
            player = Rule(given, *word.rsplit(":", 1))
        else:
            file: Any = file_in(path) if path.is_dir() else path
            require(file, "it holds no policy.pt or weights.pt: give one run's folder")
            kind = Minimal if file.name == "weights.pt" else Complete
            player = kind(given, file, partial(find_script, file, scripts, alone, entry))
    player.label = word
    return player


def load_comparison(folder: Path, given: Json, scripts: Sequence[str], prefix: str) -> list[Player]:
    """A comparison's finished runs on the given env, or on its only one."""
    runs = read_plan(folder)["runs"]
    env_ids = sorted({run["env_id"] for run in runs})
    runs = [run for run in runs if len(env_ids) == 1 or run["env_id"] == given.get("env_id")]
    require(runs, f"{folder}: choose an --env-id of {env_ids}")
    players = []
    for run in runs:
        label, home = f"{prefix}{run['entry']}, seed {run['seed']}", folder / run["folder"] / "run"
        if has_result(home) and file_in(home):
            player = load(str(home), given, scripts, alone=False, entry=run["entry"])
            player.label, player.entry = label, prefix + run["entry"]
            player.planned = sum(other["entry"] == run["entry"] for other in runs)
            players.append(player)
        else:
            note(f"{label} is left out: {folder} holds no finished policy of it")
    require(players, f"{folder} holds no finished policy")
    return players


def load_all(words: Sequence[str], given: Json, scripts: Sequence[str]) -> list[Player]:
    """Entries of several comparisons may share a name, so each then has its folder in front."""
    require(words, f"--policies takes {KINDS}")
    paths = {word: Path(word).expanduser() for word in words}
    comparisons = [word for word, path in paths.items() if (path / "plan.json").is_file()]
    alone = sum(path.exists() for path in paths.values()) == 1
    players = []
    for word, path in paths.items():
        if word in comparisons:
            prefix = f"{word}: " if len(comparisons) > 1 else ""
            players += load_comparison(path, given, scripts, prefix)
        else:
            players.append(load(word, given, scripts, alone))
    return players
