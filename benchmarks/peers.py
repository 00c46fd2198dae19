"""Measure the scripts beside Stable-Baselines3 (SB3) and SBX, in turn, on one core.

python -m benchmarks.peers --out results/peers.json
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from tqdm import tqdm

from .analysis.stats import iqm
from .base.cli import processor, require, run_command
from .base.files import Json, output, require_free, write_json
from .base.script import ROOT
from .base.tables import table
from .speed.peer_settings import Measure, measures

SB3 = "stable_baselines3"
USUAL = ("ppo-work", "dqn-work", "ppo-frames", "dqn-frames", "ppo-race", "dqn-race")


@dataclass
class Args:
    """Compare speed, memory and return with SB3 and, where it is installed, SBX."""

    measures: tuple[str, ...] = USUAL
    """work, frames: equal work on CartPole or on images; race: time to a return of 475 on
    CartPole. Also double-dqn-work; lander-race: PPO's training time to 200 on LunarLander;
    picture-race: the same to 0.9 on the probe Meadow; short-runs: returns after 5,000 to 20,000
    steps, with each library's defaults"""
    rounds: int = 3  # turns of each library at equal work
    seeds: int | None = None  # in races and short-runs; by default 10 on CartPole races, else 5
    first_seed: int = 101  # the defaults were tuned on seeds below 100
    alone: bool = False  # leave the other libraries out, as when timing an edit
    out: Path = Path("results/peers.json")  # where every run's figures go


def run_once(measure: Measure, name: str, seed: int) -> Json:
    task = measure._asdict() | {"settings": measure.contenders[name], "seed": seed}
    task |= {"library": {"ours": "ours", "SBX": "sbx"}.get(name, SB3), "started": time.time()}
    command = [sys.executable, "-m", "benchmarks.speed.peer_runs", json.dumps(task)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, cwd=ROOT, env=one_thread, capture_output=True, text=True)
    require(done.returncode == 0, f"{name} failed on {measure.env_id}:\n{done.stderr}")
    return {"seed": seed} | json.loads(done.stdout.splitlines()[-1])


def summary_rows(label: str, runs: dict[str, list[Json]]) -> list[list[str]]:
    """Medians, but for the returns of short runs, which are interquartile means.

    A ratio is taken within each round, so a slow minute hits both of its sides.
    """
    rows, key = [], measures()[label].figure
    for name, own in runs.items():
        middle, pairs = median(x[key] for x in own), zip(runs["ours"], own, strict=True)
        figure = lead = "-"
        if key == "rate":
            figure = f"{middle:,.0f} steps/s"
            lead = f"{median(ours[key] / theirs[key] for ours, theirs in pairs):.2f}"
        elif key != "score":  # a run that never got there counts with its whole time
            figure = f"{middle:.1f} s ({sum(x['solved'] for x in own)} of {len(own)} got there)"
            lead = f"{median(theirs[key] / ours[key] for ours, theirs in pairs):.2f}"
        peak, returns = median(x["peak_mb"] for x in own), [x["score"] for x in own]
        score = iqm(returns) if key == "score" else median(returns)
        lead = "-" if name == "ours" else lead
        rows.append([label, name, figure, lead, f"{peak:.0f}", f"{score:.3g}"])
    return rows


def measure_all(args: Args) -> int:
    require(args.alone or find_spec(SB3), "peers needs a package: pip install stable-baselines3")
    require(sys.platform == "linux", "peers needs Linux, to pin a core and read peak memory")
    require(args.rounds > 0, "--rounds must be above 0")
    require(args.seeds is None or args.seeds > 0, "--seeds must be above 0")
    if "lander-race" in args.measures:
        require(find_spec("Box2D") and find_spec("pygame"), "first pip install box2d pygame-ce")
    known = dict.fromkeys(label.split()[0] for label in measures())
    require(known.keys() >= set(args.measures), f"--measures takes any of {', '.join(known)}")
    named = args.out != Args.out
    require_free([] if named else [args.out])
    args.out.parent.mkdir(parents=True, exist_ok=True)
    others = {} if args.alone else {"SB3": SB3} | ({"SBX": "sbx-rl"} if find_spec("sbx") else {})
    packages = ["torch", "gymnasium", *others.values()]
    results: Json = {"versions": {x: version(x) for x in packages}, "processor": processor()}
    rows = [["measure", "library", "median", "ours is faster by", "peak MB", "return"]]
    for label, measure in measures().items():
        if label.split()[0] not in args.measures:
            continue
        seeds = args.seeds or (10 if measure.figure == "seconds" else 5)
        turns = args.rounds if measure.figure == "rate" else seeds
        runs: Json = {x: [] for x in measure.contenders if x.split(",")[0] in ("ours", *others)}
        for seed in tqdm(range(args.first_seed, args.first_seed + turns), label, disable=None):
            for name in runs:
                runs[name].append(run_once(measure, name, seed))
        results[label] = runs
        with output(args.out, named) as draft:
            write_json(draft, results)
        rows += summary_rows(label, runs)
    print(table(rows), f"processor: {processor()}", sep="\n")
    if not (args.alone or "SBX" in others):
        print("SBX was left out: pip install sbx-rl")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, measure_all, argv)


if __name__ == "__main__":
    sys.exit(main())
