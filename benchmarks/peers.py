"""Measure the scripts beside Stable-Baselines3 (SB3) and SBX, in turn, on one core.

python -m benchmarks.peers --out results/peers.json
"""

import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Literal

from tqdm import tqdm

from .base.cli import require, run_command
from .base.files import Json, write_json
from .base.script import ROOT, import_script
from .base.tables import shown, table
from .speed import short_runs as _short_runs

SB3 = "stable_baselines3"
WORK_STEPS = 40_960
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


def ppo_work(total: int) -> dict[str, Json]:
    """4 envs x 128 steps, 4 epochs x 4 minibatches, 64-64 ReLU actor and critic."""
    both: Json = {
        "total_timesteps": total,
        "num_envs": 4,
        "learning_rate": 2.5e-4,
        "ent_coef": 0.01,
        "gamma": 0.99,
    }
    ours: Json = {"num_steps": 128, "update_epochs": 4, "num_minibatches": 4, "anneal_lr": False}
    peer: Json = {"n_steps": 128, "n_epochs": 4, "batch_size": 128, "relu": True}
    peer |= {"policy_kwargs": {"net_arch": [64, 64]}}
    return {"ours": both | ours, "SB3": both | peer, "SBX": both | peer}


def dqn_work(
    total: int, batch: int, every: int, start: int, layers: list[int], rate: float = 2.5e-4
) -> dict[str, Json]:
    """One env, 1-step targets, the Huber loss (SBX has only the squared error), no LayerNorm."""
    both: Json = {
        "total_timesteps": total,
        "num_envs": 1,
        "learning_rate": rate,
        "batch_size": batch,
    }
    both |= {"buffer_size": 10_000, "learning_starts": start, "exploration_fraction": 0.1}
    ours: Json = {"train_frequency": every, "target_network_frequency": 250, "hidden_sizes": layers}
    ours |= {"n_step": 1, "loss": "huber", "end_e": 0.05, "anneal_lr": False}
    ours |= {"layer_norm": False, "tau": 1.0}
    peer: Json = {
        "train_freq": every,
        "target_update_interval": 250,
        "policy_kwargs": {"net_arch": layers},
    }
    return {"ours": both | ours, "SB3": both | peer, "SBX": both | peer}


def _cartpole_work() -> dict[str, Json]:
    """dqn_work, with settings under which both sides learn CartPole without LayerNorm.

    SBX's DQN keeps the first rate of a schedule.
    """
    rate = 7e-4
    both: Json = {"gamma": 0.98, "buffer_size": 50_000}
    ours: Json = {"n_step": 10, "target_network_frequency": 500, "anneal_lr": True}
    peer: Json = {"n_steps": 10, "target_update_interval": 500, "learning_rate": [rate]}
    settings = dqn_work(WORK_STEPS, 128, 10, 1000, [120, 84], rate)
    return {name: x | both | (ours if name == "ours" else peer) for name, x in settings.items()}


def ppo_race() -> dict[str, Json]:
    """The Zoo's settings are from rl-baselines3-zoo, hyperparams/ppo.yml. [x] falls from x to 0."""
    zoo: Json = {"total_timesteps": 100_000, "num_envs": 8, "n_steps": 32, "batch_size": 256}
    zoo |= {
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": [1e-3],
        "clip_range": [0.2],
    }
    script = import_script("ppo")
    args = script.Args()
    epochs, ent_coef = script.epochs_and_bonus(args, continuous=False)
    same: Json = {
        name: getattr(args, name) for name in ("total_timesteps", "num_envs", "gamma", "gae_lambda")
    }
    same |= {"n_steps": args.num_steps, "n_epochs": epochs, "ent_coef": ent_coef}
    same |= {"batch_size": args.num_envs * args.num_steps // args.num_minibatches}
    same |= {
        "learning_rate": [args.learning_rate],
        "relu": True,
        "normalize": {"gamma": args.gamma},
    }
    same |= {"policy_kwargs": {"net_arch": list(args.hidden_sizes)}}
    return {"ours": {}, "SB3, Zoo settings": zoo, "SB3, our settings": same}


def dqn_race() -> dict[str, Json]:
    """The Zoo's settings are from hyperparams/dqn.yml. SB3 takes no LayerNorm or squared error."""
    zoo: Json = {
        "total_timesteps": 50_000,
        "num_envs": 1,
        "learning_rate": 2.3e-3,
        "batch_size": 64,
    }
    zoo |= {
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "train_freq": 256,
        "gradient_steps": 128,
    }
    zoo |= {
        "target_update_interval": 10,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
    }
    zoo |= {"policy_kwargs": {"net_arch": [256, 256]}}
    args = import_script("dqn").Args()
    names = ("total_timesteps", "num_envs", "gamma", "batch_size", "buffer_size", "learning_starts")
    same: Json = {name: getattr(args, name) for name in (*names, "exploration_fraction", "tau")}
    same |= {"train_freq": args.train_frequency // args.num_envs, "n_steps": args.n_step}
    same |= {
        "target_update_interval": args.target_network_frequency,
        "exploration_final_eps": args.end_e,
    }
    same |= {"learning_rate": [args.learning_rate], "normalize": {"norm_reward": False}}
    same |= {"policy_kwargs": {"net_arch": list(args.hidden_sizes)}}
    return {"ours": {}, "SB3, Zoo settings": zoo, "SB3, our settings": same}


def lander_race() -> dict[str, Json]:
    """The Zoo's settings are from hyperparams/ppo.yml. Ours are the defaults, with its budget."""
    budget: Json = {"total_timesteps": 1_000_000}
    zoo: Json = {"num_envs": 16, "n_steps": 1024, "batch_size": 64, "n_epochs": 4}
    zoo |= {"gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
    return {"ours": budget, "SB3, Zoo settings": budget | zoo}


def _picture_race() -> dict[str, Json]:
    """The Zoo's Atari settings, from hyperparams/ppo.yml, with three times our default budget."""
    zoo: Json = {"total_timesteps": 200_000, "num_envs": 8, "n_steps": 128, "batch_size": 256}
    zoo |= {"n_epochs": 4, "learning_rate": [2.5e-4], "clip_range": [0.1], "ent_coef": 0.01}
    return {"ours": {}, "SB3, Zoo settings": zoo}


def contenders(measure: Measure) -> dict[str, Json]:
    """Neither peer has a Double DQN, so ours meets their DQN, which makes one pass fewer."""
    settings = {
        "ppo-work": lambda: ppo_work(WORK_STEPS),
        "dqn-work": _cartpole_work,
        "ppo-frames": lambda: ppo_work(2048),
        "dqn-frames": lambda: dqn_work(960, 32, 4, 100, []),
        "ppo-race": ppo_race,
        "dqn-race": dqn_race,
        "lander-race": lander_race,
        "picture-race": _picture_race,
    }[measure.removeprefix("double-")]()
    if measure.endswith("frames") or not importlib.util.find_spec("sbx"):
        settings.pop("SBX", None)
    return settings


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


def processor() -> str:
    """The processor's name. On ARM, Linux gives none, so the architecture stands in for it."""
    found = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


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
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for measure in args.measures:
        seeds = range(args.first_seed, args.first_seed + turns(args, measure))
        if measure == "short-runs":
            results[measure] = _short_runs.measure(seeds)
            write_json(args.out, results)
            print(table(_short_runs.table_rows(results[measure])))
            continue
        settings = contenders(measure)
        runs: dict[str, list[Json]] = {name: [] for name in settings}
        for seed in tqdm(seeds, measure, disable=None):
            for name in settings:
                runs[name].append(run_once(measure, name, settings[name], seed))
        results[measure] = runs
        write_json(args.out, results)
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
