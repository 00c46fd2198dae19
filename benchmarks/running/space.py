"""Reads the flags that a search may vary, and checks them against the script's own Args."""

import io
import math
import shlex
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, fields, is_dataclass
from difflib import get_close_matches
from itertools import product
from typing import Any

from ..base import script as _contract
from ..base.cli import UsageError, require
from .execute import cause_in
from .jobs import SET_BY_HARNESS, Entry

# A script's usual space is those of these flags that it has.
USUAL = {
    "learning-rate": "1e-4:2e-2:log",
    "gamma": "0.9,0.95,0.98,0.99,0.995",
    "num-envs": "4,8,16,32",
    "num-steps": "16,32,64,128",
    "gae-lambda": "0.8:1",
    "ent-coef": "0,0.001,0.01,0.05",
    "update-epochs": "2:16:log",
    "critic-steps": "1:16:log",
    "n-step": "1,3,5,10",
    "batch-size": "32,64,128,256",
    "target-network-frequency": "64:8192:log",
    "exploration-fraction": "0.02:0.5:log",
    "sigma0": "0.1:1:log",
    "weight-decay": "1e-4:1:log",
}
# These would change what is measured, and not how well it is learned.
FIXED = (*SET_BY_HARNESS, *_contract.NOT_TRAINING, *_contract.TASK_FLAGS)


@dataclass(frozen=True)
class Choice:
    flag: str
    options: tuple[str, ...]

    def words(self, value: str) -> list[str]:
        switches = {"true": f"--{self.flag}", "false": f"--no-{self.flag}"}
        if value.lower() in switches:
            return [switches[value.lower()]]
        return [f"--{self.flag}", *value.split()]

    def suggest(self, trial: Any) -> list[str]:
        return self.words(trial.suggest_categorical(self.flag, self.options))


@dataclass(frozen=True)
class Range:
    flag: str
    low: float
    high: float
    log: bool
    whole: bool

    def suggest(self, trial: Any) -> list[str]:
        if self.whole:
            count = trial.suggest_int(self.flag, int(self.low), int(self.high), log=self.log)
            return [f"--{self.flag}", str(count)]
        value = trial.suggest_float(self.flag, self.low, self.high, log=self.log)
        # Three digits beyond those that both ends share, so that the flag is short to paste.
        size = max(abs(self.low), abs(self.high))
        digits = 3 + max(0, round(math.log10(size / (self.high - self.low))))
        rounded = float(f"{value:.{digits}g}")
        return [f"--{self.flag}", str(min(max(rounded, self.low), self.high))]


def args_class(entry: Entry) -> Any:
    module, error = _contract.load(entry.path, entry.source)
    require(not error, f"--algo {entry.label} cannot be imported: {error!r}")
    kind: Any = getattr(module, "Args", None)
    require(is_dataclass(kind), f"--algo {entry.label} has no dataclass Args to read flags from")
    return kind


class Space:
    """The dimensions of a search, and the script's defaults where they lie within them."""

    def __init__(self, entry: Entry, search: Sequence[str], *, budget: Sequence[str] = ()) -> None:
        self.entry = entry
        self._budget = budget  # its flags, which a script's defaults may follow
        self.kind = args_class(entry)
        self.known = [field.name.replace("_", "-") for field in fields(self.kind)]
        given = [word.replace("_", "-") for word in entry.flags if word.startswith("--")]
        self.given = {word.removeprefix("--").removeprefix("no-") for word in given}
        self.base = self.parse([], f"--algo {entry.label}")
        self.defaults: dict[str, Any] = {}
        self.dimensions = [self.read(text) for text in search or self.usual()]
        flags = [dimension.flag for dimension in self.dimensions]
        require(flags, f"{entry.label} has none of the usual flags to vary: name some in --search")
        require(len(flags) == len(set(flags)), "--search must name each flag once")

    def usual(self) -> list[str]:
        flags = set(self.known) - self.given
        if "sigma0" in self.known:  # noisy layers explore in place of epsilon
            flags.discard("exploration-fraction")
        if self.entry.clones:  # its envs only evaluate
            flags.discard("num-envs")
        return [f"{flag}={values}" for flag, values in USUAL.items() if flag in flags]

    def parse(self, words: list[str], blamed: str) -> Any:
        """The Args that the script would get, so that it is the judge of its own flags."""
        module = _contract.load(self.entry.path, self.entry.source)[0]
        with redirect_stderr(io.StringIO()) as errors:
            try:
                return _contract.parse(module, [*self._budget, *self.entry.flags, *words])
            except ValueError as error:
                raise UsageError(f"{blamed}: {error}") from error
            except SystemExit as error:
                cause = cause_in(errors.getvalue().strip().splitlines() or ["refused"])
                raise UsageError(f"{blamed}: {cause}") from error

    def read(self, text: str) -> Choice | Range:
        name, _, values = text.partition("=")
        flag = name.replace("_", "-")
        blamed = f"--search {text}"
        require(values, f"{blamed}: write FLAG=A,B,C or FLAG=LOW:HIGH or FLAG=LOW:HIGH:log")
        require(flag not in FIXED, f"{blamed}: that flag is the same for every trial")
        require(flag not in self.given, f"{blamed}: --algo already sets that flag")
        free = [name for name in self.known if name not in FIXED]
        others = ", ".join(get_close_matches(flag, free) or free)
        require(flag in self.known, f"{blamed}: the script has no such flag, but it has {others}")
        if ":" in values:
            return self.read_range(flag, values, blamed)
        return self.read_choice(flag, values, blamed)

    def read_choice(self, flag: str, values: str, blamed: str) -> Choice:
        choice = Choice(flag, tuple(option.strip() for option in values.split(",")))
        distinct = all(choice.options) and len(set(choice.options)) == len(choice.options)
        require(distinct, f"{blamed}: a value is empty or repeated")
        for option in choice.options:
            if self.parse(choice.words(option), blamed) == self.base:
                self.defaults[flag] = option
        return choice

    def read_range(self, flag: str, values: str, blamed: str) -> Range:
        log = values.endswith(":log")
        try:
            low, high = map(float, values.removesuffix(":log").split(":"))
        except ValueError as error:
            raise UsageError(f"{blamed}: a range is LOW:HIGH or LOW:HIGH:log") from error
        require(-math.inf < low < high < math.inf, f"{blamed}: LOW must be below HIGH, both finite")
        require(low > 0 or not log, f"{blamed}: a log range must start above 0")
        name = flag.replace("-", "_")
        for end in (low, high):
            word = str(int(end) if end.is_integer() else end)
            value = getattr(self.parse([f"--{flag}", word], blamed), name)
            require(isinstance(value, int | float), f"{blamed}: list its values, as in A,B,C")
        default = getattr(self.base, name)
        if default is not None and low <= default <= high:
            self.defaults[flag] = default
        return Range(flag, low, high, log, whole=isinstance(value, int))

    def grid(self, most: int) -> list[dict[str, str]]:
        """Every point but the defaults, if there are no ranges and at most so many."""
        choices = [x for x in self.dimensions if isinstance(x, Choice)]
        size = math.prod(len(choice.options) for choice in choices)
        size -= len(self.defaults) == len(choices)
        if choices != self.dimensions or size > most:
            return []
        points = product(*([(x.flag, option) for option in x.options] for x in choices))
        return [point for point in map(dict, points) if point != self.defaults]

    def suggest(self, trial: Any) -> str:
        """The trial's flags. The first trial has none, as it runs the defaults."""
        if trial.number == 0:
            for dimension in self.dimensions:
                if dimension.flag in self.defaults:
                    dimension.suggest(trial)  # so that the sampler learns from it too
            return ""
        return shlex.join(
            word for dimension in self.dimensions for word in dimension.suggest(trial)
        )
