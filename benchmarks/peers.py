"""Measure the scripts beside Stable-Baselines3 (SB3) and SBX, in turn, on one core.

python -m benchmarks.peers --out results/peers.json
"""

import importlib.util
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Literal

from tqdm import tqdm

from .base.cli import processor, require, run_command
from .base.files import Json
from .base.script import ROOT
from .base.tables import shown, table
from .speed import short_runs
from .speed.figures import require_writable, save_figures
from .speed.peer_settings import contenders

SB3 = "stable_baselines3"
Measure = Literal[
    "ppo-work",
    "dqn-work",
    "double-dqn-work",
    "ppo-frames",
    "dqn-frames",
    "ppo-race",
    "dqn-race",
    "lander-race",
    "picture-race",
    "short-runs",
]


@dataclass
class Args:
    """Compare speed, memory and return with SB3 and, where it is installed, SBX."""

    measures: tuple[Measure, ...] = (
        "ppo-work",
        "dqn-work",
        "ppo-frames",
        "dqn-frames",
        "ppo-race",
        "dqn-race",
    )
    """work, frames: equal work on CartPole or on images; race: time to a return of 475 on
    CartPole; lander-race: PPO's training time to a return of 200 on LunarLander; picture-race:
    the same to 0.9 on the probe Meadow; short-runs: returns after 5,000 to 20,000 steps, with
    each library's defaults"""
    rounds: int = 3  # turns of each library at equal work
    seeds: int | None = None  # in races and short-runs; by default 10 on CartPole races, else 5
    first_seed: int = 101  # the defaults were tuned on seeds below 100
    out: Path = Path("results/peers.json")  # where every run's figures go


def run_once(measure: Measure, name: str, settings: Json, seed: int) -> Json:
    subject, kind = measure.rsplit("-", 1)
    library = {"ours": "ours", "SBX": "sbx"}.get(name, SB3)
    double = "double_dqn" if name == "ours" else "dqn"
    algorithm = {"lander": "ppo", "picture": "ppo", "double-dqn": double}.get(subject, subject)
    task: Json = {"library": library, "algorithm": algorithm, "settings": settings, "seed": seed}
    task |= {"race": kind == "race", "frames": kind == "frames", "lander": subject == "lander"}
    task |= {"picture": subject == "picture", "root": str(ROOT)}
    command = [sys.executable, str(Path(__file__).parent / "speed" / "peer_runs.py")]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    task["started"] = time.time()
    done = subprocess.run(
        [*command, json.dumps(task)], capture_output=True, text=True, env=one_thread
    )
    if done.returncode:
        raise RuntimeError(f"{name} failed at {measure}:\n{done.stderr}")
    return {"seed": seed} | json.loads(done.stdout.splitlines()[-1])


def figure_rows(label: str, runs: dict[str, list[Json]], key: str) -> list[list[str]]:
    """Medians. A ratio is taken within each round, so a slow minute hits both of its sides."""
    rows = []
    for name, results in runs.items():
        pairs = list(zip(runs["ours"], results, strict=True))
        middle = median(x[key] for x in results)
        if key.endswith("seconds"):  # a run that never got there counts with its whole time
            ratio = median(theirs[key] / ours[key] for ours, theirs in pairs)
            solved = f"{sum(x['solved'] for x in results)} of {len(results)} got there"
            figure = f"{middle:.1f} s ({solved})"
        else:
            ratio = median(ours[key] / theirs[key] for ours, theirs in pairs)
            figure = f"{middle:,.0f} steps/s"
        peak = median(x["peak_mb"] for x in results)
        score = median(x["score"] for x in results)
        lead = shown(None if name == "ours" else ratio, ".2f")
        rows.append([label, name, figure, lead, f"{peak:.0f}", f"{score:.3g}"])
    return rows


def summary_rows(measure: str, runs: dict[str, list[Json]]) -> list[list[str]]:
    """A race's seconds, or the speed over the middle half of a run and then over the whole call."""
    if measure.endswith("race"):
        clock = "train_seconds" if measure in ("lander-race", "picture-race") else "seconds"
        return figure_rows(measure, runs, clock)
    rows = figure_rows(measure, runs, "rate")
    if "call_rate" in runs["ours"][0]:
        rows += figure_rows(f"{measure}, whole call", runs, "call_rate")
    return rows


def turns(args: Args, measure: Measure) -> int:
    if measure.endswith(("work", "frames")):
        return args.rounds
    return args.seeds or (10 if measure in ("ppo-race", "dqn-race") else 5)


def measure_all(args: Args) -> int:
    require(importlib.util.find_spec(SB3), "peers needs a package: pip install stable-baselines3")
    require(sys.platform == "linux", "peers needs Linux, to pin a core and read peak memory")
    require(args.rounds > 0, "--rounds must be above 0")
    require(args.seeds is None or args.seeds > 0, "--seeds must be above 0")
    if "lander-race" in args.measures:
        found = all(map(importlib.util.find_spec, ("Box2D", "pygame")))
        require(found, "lander-race needs packages: pip install box2d pygame-ce")
    packages = ["torch", "gymnasium", SB3] + ["sbx-rl"] * bool(importlib.util.find_spec("sbx"))
    results: Json = {"versions": {name: version(name) for name in packages}}
    results["processor"] = processor()
    rows = [["measure", "library", "median", "ours is faster by", "peak MB", "return"]]
    require_writable(args.out, Args.out)
    for measure in args.measures:
        seeds = range(args.first_seed, args.first_seed + turns(args, measure))
        if measure == "short-runs":
            results[measure] = short_runs.measure(seeds)
            save_figures(args.out, results, Args.out)
            print(table(short_runs.table_rows(results[measure])))
            continue
        settings = contenders(measure)
        runs: dict[str, list[Json]] = {name: [] for name in settings}
        for seed in tqdm(seeds, measure, disable=None):
            for name in settings:
                runs[name].append(run_once(measure, name, settings[name], seed))
        results[measure] = runs
        save_figures(args.out, results, Args.out)
        rows += summary_rows(measure, runs)
    if len(rows) > 1:
        print(table(rows))
    print(f"processor: {results['processor']}")
    if "sbx-rl" not in packages:
        print("SBX was left out: pip install sbx-rl")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, measure_all, argv)


if __name__ == "__main__":
    sys.exit(main())
