"""From the words of a command line to the policies that they name."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..base.cli import UsageError, require
from ..base.files import Json
from ..base.folders import has_result, read_plan
from .minimal import Minimal
from .policies import Complete, Player, Rule
from .scripts import Hints, note

KINDS = "a policy.pt, a run's or a comparison's folder, module:function, or random"


def file_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / "policy.pt", folder / "weights.pt")), None)


def load(word: str, given: Json, hints: Hints) -> Player:
    """One policy, with the given flags of the env laid over its own."""
    path = Path(word).expanduser()
    if word == "random":
        return Player(word, given)
    if not path.exists():
        require(re.search(r":\w+$", word), f"{word} is not a file: give {KINDS}")
        return Rule(word, given)
    file = file_in(path) if path.is_dir() else path
    if not file:
        raise UsageError(f"{word} holds no policy.pt or weights.pt: give one run's folder")
    kind = Minimal if file.name == "weights.pt" else Complete
    return kind(word, given, file, hints)


def load_comparison(folder: Path, given: Json, scripts: Sequence[str], prefix: str) -> list[Player]:
    """A comparison's finished runs on the given env, or on its only one."""
    runs = read_plan(folder)["runs"]
    env_ids = list(dict.fromkeys(run["env_id"] for run in runs))
    if len(env_ids) > 1:
        runs = [run for run in runs if run["env_id"] == given.get("env_id")]
        require(runs, f"{folder}: choose an --env-id of {env_ids}")
    planned = Counter(run["entry"] for run in runs)
    players = []
    for run in runs:
        label = f"{prefix}{run['entry']}, seed {run['seed']}"
        home = folder / run["folder"] / "run"
        if not (has_result(home) and file_in(home)):
            note(f"{label} is left out: {folder} holds no finished policy of it")
            continue
        player = load(str(home), given, Hints(scripts, alone=False, entry=run["entry"]))
        player.label = label
        player.entry = prefix + run["entry"]
        player.planned = planned[run["entry"]]
        players.append(player)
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
            players.append(load(word, given, Hints(scripts, alone)))
    return players
