"""Measure training on a GPU, with eager steps and with CUDA graphs, beside the same machine's CPU.

python -m benchmarks.gpu --out results/gpu.json
"""

import io
import sys
import tempfile
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import torch

from .base.cli import require, run_command
from .base.files import Json
from .base.script import import_script
from .base.tables import table
from .speed.cuda_graphs import graphed
from .speed.figures import require_writable, save_figures
from .speed.peer_runs import env_maker

MODES = ("cpu", "cuda", "graphs")
FRAMES: Json = {"num_envs": 8, "hidden_sizes": ()}
PPO_FRAMES = FRAMES | {"total_timesteps": 8192, "num_steps": 128, "learning_rate": 2.5e-4}
DQN_FRAMES = FRAMES | {"total_timesteps": 4000, "train_frequency": 8, "batch_size": 32}
DQN_FRAMES |= {"learning_rate": 1e-4, "learning_starts": 200, "buffer_size": 10_000}
CASES: dict[str, Json] = {  # on CartPole, the defaults
    "ppo CartPole": {},
    "dqn CartPole": {},
    "dueling_noisy_dqn CartPole": {},
    "ppo frames": PPO_FRAMES,
    "dqn frames": DQN_FRAMES,
}


@dataclass
class Args:
    """Train on the CPU, on the GPU, and on the GPU with CUDA graphs, in turn."""

    rounds: int = 3  # turns of each, at seeds from 101
    out: Path = Path("results/gpu.json")  # where every run's figures go


def run_once(case: str, mode: str, seed: int) -> Json:
    name, env = case.split()
    script = import_script(name)
    env_fn = env_maker({"frames": True}, timed=False) if env == "frames" else None
    rows: list[Json] = []
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(redirect_stdout(io.StringIO()))
        if mode == "graphs":
            stack.enter_context(graphed(script))
        device = "cpu" if mode == "cpu" else "cuda"
        args = script.Args(**CASES[case], seed=seed, device=device, run_dir=folder)
        result = script.train(args, env_fn, rows.append)
    return {"seed": seed, "rate": rows[-1]["sps"], "score": mean(result.eval_returns)}


def summary_row(case: str, runs: dict[str, list[Json]]) -> list[str]:
    """Each mode's median speed and return, then the median of the rounds' gains from graphs."""
    cells = [
        f"{median(x['rate'] for x in results):,.0f} ({median(x['score'] for x in results):.0f})"
        for results in runs.values()
    ]
    pairs = zip(runs["graphs"], runs["cuda"], strict=True)
    return [case, *cells, f"{median(a['rate'] / b['rate'] for a, b in pairs):.1f}"]


def measure_all(args: Args) -> int:
    require(args.rounds > 0, "--rounds must be above 0")
    require(torch.cuda.is_available(), "torch finds no GPU")
    results: Json = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    results["cpu_threads"] = torch.get_num_threads()
    rows = [["steps/s (return)", *MODES, "graphs / cuda"]]
    require_writable(args.out, Args.out)
    for case in CASES:
        runs: dict[str, list[Json]] = {mode: [] for mode in MODES}
        for seed in range(101, 101 + args.rounds):
            for mode in MODES:
                runs[mode].append(run_once(case, mode, seed))
        results[case] = runs
        save_figures(args.out, results, Args.out)
        rows.append(summary_row(case, runs))
    print(table(rows))
    print(f"GPU: {results['gpu']}")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, measure_all, argv)


if __name__ == "__main__":
    sys.exit(main())
