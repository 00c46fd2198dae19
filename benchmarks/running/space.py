"""Reads the flags that a search may vary, and checks them against the script's own Args."""

import io
import json
import math
import shlex
from collections.abc import Sequence
from contextlib import redirect_stderr
from difflib import get_close_matches
from itertools import product
from typing import Any

import tyro
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from ..base import script
from ..base.cli import UsageError, require
from ..base.files import Json
from .entries import Entry, require_no_secret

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
FIXED = (*script.SET_BY_HARNESS, *script.NOT_TRAINING, *script.TASK_FLAGS)


def option_words(flag: str, option: str) -> list[str]:
    switches = {"true": [f"--{flag}"], "false": [f"--no-{flag}"]}
    return switches.get(option.lower(), [f"--{flag}", *option.split()])


def rounded(value: float, span: FloatDistribution) -> float:
    """To three digits beyond those that both ends share, so that the flag is short to paste."""
    size = max(abs(span.low), abs(span.high))
    digits = 3 + max(0, round(math.log10(size / (span.high - span.low))))
    return min(max(float(f"{value:.{digits}g}"), span.low), span.high)


class Space:
    """For each flag to vary, an Optuna distribution. budget holds the flags that all trials get."""

    def __init__(self, entry: Entry, search: Sequence[str], budget: Sequence[str] = ()) -> None:
        self.entry = entry
        self.budget = budget
        self.module, error = script.load(entry.path, entry.source)
        require(not error, f"--algo {entry.label} cannot be imported: {error!r}")
        self.known = script.flags_of(entry.path, entry.source)
        require(self.known, f"--algo {entry.label} has no dataclass Args to read flags from")
        self.given = {flag.removeprefix("no-") for flag in script.flag_values(entry.flags)}
        self.base = self.parse([], f"--algo {entry.label}")
        texts = search or self.usual()
        require(texts, f"{entry.label} has none of the usual flags to vary: name some in --search")
        self.distributions: dict[str, Any] = dict(map(self.read, texts))
        require(len(self.distributions) == len(texts), "--search must name each flag once")

    def usual(self) -> list[str]:
        flags = set(self.known) - self.given
        if "sigma0" in self.known:  # noisy layers explore in place of epsilon
            flags.discard("exploration-fraction")
        if self.entry.is_clone:  # its envs only evaluate
            flags.discard("num-envs")
        return [f"{flag}={values}" for flag, values in USUAL.items() if flag in flags]

    def parse(self, words: list[str], blamed: str) -> Any:
        """The Args that the script would get, so that it is the judge of its own flags."""
        words = [*self.budget, *self.entry.flags, *words]
        with redirect_stderr(io.StringIO()) as errors:
            try:
                if hasattr(self.module, "ALGORITHM") and hasattr(self.module, "parse_args"):
                    return self.module.parse_args(words)
                return tyro.cli(self.module.Args, args=words)
            except ValueError as error:
                raise UsageError(f"{blamed}: {error}") from error
            except SystemExit as error:
                raise UsageError(f"{blamed}: {script.cause_in(errors.getvalue())}") from error

    def value_of(self, flag: str, option: str, blamed: str = "") -> Any:
        return getattr(self.parse(option_words(flag, option), blamed), flag.replace("-", "_"))

    def read(self, text: str) -> tuple[str, Any]:
        name, _, values = text.partition("=")
        flag = name.replace("_", "-")
        require_no_secret([f"--{flag}"])
        blamed = f"--search {text}"
        require(values, f"{blamed}: write FLAG=A,B,C or FLAG=LOW:HIGH or FLAG=LOW:HIGH:log")
        require(flag not in FIXED, f"{blamed}: that flag is the same for every trial")
        require(flag not in self.given, f"{blamed}: --algo already sets that flag")
        free = [name for name in self.known if name not in FIXED]
        others = ", ".join(get_close_matches(flag, free) or free)
        require(flag in self.known, f"{blamed}: the script has no such flag, but it has {others}")
        if ":" in values:
            return flag, self.read_range(flag, values, blamed)
        options = [option.strip() for option in values.split(",")]
        distinct = all(options) and len(set(options)) == len(options)
        require(distinct, f"{blamed}: a value is empty or repeated")
        for option in options:
            self.value_of(flag, option, blamed)
        return flag, CategoricalDistribution(options)

    def read_range(self, flag: str, values: str, blamed: str) -> Any:
        log = values.endswith(":log")
        try:
            low, high = map(float, values.removesuffix(":log").split(":"))
        except ValueError as error:
            raise UsageError(f"{blamed}: a range is LOW:HIGH or LOW:HIGH:log") from error
        require(-math.inf < low < high < math.inf, f"{blamed}: LOW must be below HIGH, both finite")
        require(low > 0 or not log, f"{blamed}: a log range must start above 0")
        for end in (low, high):
            value = self.value_of(flag, str(int(end) if end.is_integer() else end), blamed)
            require(isinstance(value, int | float), f"{blamed}: list its values, as in A,B,C")
        if isinstance(value, int):
            return IntDistribution(int(low), int(high), log=log)
        return FloatDistribution(low, high, log=log)

    def described(self) -> list[Json]:
        """As a study keeps it among its settings."""
        described: list[Json] = []
        for flag, x in self.distributions.items():
            if isinstance(x, CategoricalDistribution):
                described.append({"flag": flag, "options": x.choices})
            else:
                span = {"flag": flag, "low": x.low, "high": x.high, "log": x.log}
                described.append(span | {"whole": isinstance(x, IntDistribution)})
        return described

    def defaults(self, saved: Json) -> Json:
        """The defaults that lie in the space. Those that a run saved go before those of Args."""
        point = {}
        for flag, x in self.distributions.items():
            name = flag.replace("-", "_")
            default = saved.get(name, getattr(self.base, name))
            if isinstance(x, CategoricalDistribution):
                for option in map(str, x.choices):
                    value = self.value_of(flag, option)
                    if default in (value, json.loads(json.dumps(value, default=str))):
                        point[flag] = option
            elif default is not None and x.low <= default <= x.high:
                point[flag] = default
        return point

    def grid(self, defaults: Json, most: int) -> list[Json]:
        """Every point but the defaults, if there are no ranges and at most so many."""
        lists = [getattr(x, "choices", ()) for x in self.distributions.values()]
        size = math.prod(map(len, lists)) - (len(defaults) == len(lists))
        if not all(lists) or size > most:
            return []
        points = (dict(zip(self.distributions, values, strict=True)) for values in product(*lists))
        return [point for point in points if point != defaults]

    def flags(self, point: Json) -> str:
        words = []
        for flag, x in self.distributions.items():
            value = rounded(point[flag], x) if isinstance(x, FloatDistribution) else point[flag]
            words += option_words(flag, str(value))
        return shlex.join(words)
