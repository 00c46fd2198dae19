"""For the harness's tests: a script with no torch in it, and a cluster on the loopback address."""

import json
import os
import subprocess
import sys
from pathlib import Path

from scripts import wait_until

from benchmarks import compare
from benchmarks.base.folders import read_outcome

# Its return is `level` less the square of x's distance from 3, plus a little by seed. While a file
# `hold` exists, a run with x above `calm` waits halfway. It saves a checkpoint there.
TOY = """
import json, os, sys, time
from dataclasses import dataclass
from pathlib import Path
import tyro

HOME = Path({home!r})

@dataclass
class Args:
    x: float = 0.0
    level: float = 100.0
    calm: float = -99.0
    crash: bool = False
    lucky: bool = False
    tilt: float = 0.0
    width: int = 4
    sizes: tuple[int, ...] = (8, 8)
    env_id: str = ""
    seed: int = 1
    threads: int = 1
    total_timesteps: int = 4
    eval_every: int = 1
    eval_episodes: int = 1
    run_dir: Path = Path()
    resume: Path | None = None

    def __post_init__(self):
        if self.width < 1:
            raise ValueError("width must be at least 1")

def train(args):
    args.run_dir.mkdir(exist_ok=True)
    score = args.level - (args.x - 3) ** 2 + args.seed / 1000
    score += -args.tilt if args.env_id == "CartPole-v1" else 9 * args.tilt
    if args.lucky:
        score += 50 if args.seed < 100 else -50
    with open(args.run_dir / "metrics.jsonl", "w", buffering=1) as log:
        for step in range(args.eval_every, args.total_timesteps + 1, args.eval_every):
            print(json.dumps(dict(step=step, seconds=step, eval_return=score)), file=log)
            if 2 * step == args.total_timesteps:
                (args.run_dir / "checkpoint.pt").write_text(json.dumps(LINE))
                while (HOME / "hold").exists() and args.x > args.calm:
                    (HOME / f"{{os.getpid()}}.pid").touch()
                    time.sleep(0.02)
    if args.crash:
        raise FloatingPointError("the loss is NaN")
    result = dict(steps=step, train_seconds=step, eval_return_mean=score)
    (args.run_dir / "result.json").write_text(json.dumps(result))

if __name__ == "__main__":
    LINE = sys.argv[1:]
    if LINE[0] == "--resume":
        (HOME / "resumed").touch()
        LINE = [*json.loads(Path(LINE[1], "checkpoint.pt").read_text()), "--run-dir", LINE[1]]
    train(tyro.cli(Args, args=LINE))
"""
BRIEF = ["--total-timesteps", "4", "--evaluations", "4", "--out", "out", "--workers", "1"]
COMPARE_TOY = ["--algos", "toy.py", *BRIEF, "--seeds", "1"]

# For a real script.
TINY = ["--total-timesteps", "600", "--evaluations", "3", "--eval-episodes", "3", "--out", "out"]
QUICK = "--num-envs 4 --num-steps 25 --update-epochs 1"

# An env that the harness has never seen. While the file `hold` exists, it stalls in mid-run.
MY_ENV = """
import os, pathlib, sys, time
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Stalling(CartPoleEnv):
    age = 0

    def step(self, action):
        self.age += 1
        if self.age >= 60 and "--run-dir" in sys.argv and os.path.exists({folder!r} + "/hold"):
            pathlib.Path({folder!r}, f"{{os.getpid()}}-{{os.getppid()}}.pid").touch()
            time.sleep(0.02)
        return super().step(action)

gym.register("Stalling-v0", Stalling, max_episode_steps=30, reward_threshold=25)
"""


def write_toy():
    Path("toy.py").write_text(TOY.format(home=str(Path.cwd())))


def toy_line(*algos):
    """COMPARE_TOY, for these entries in place of its own."""
    return ["--algos", *algos, *COMPARE_TOY[2:]]


def entries(out="out"):
    return json.loads(Path(out, "summary.json").read_text())["entries"]


def planned(**flags):
    """The jobs and experts of a comparison with these flags."""
    return compare.comparison_of(compare.Args(**flags)).jobs()


def outcomes():
    return [read_outcome(folder) for folder in sorted(Path("out").glob("runs/*/*/*"))]


def held():
    """The process ids of the toy runs that have waited."""
    return [int(path.stem) for path in Path().glob("*.pid")]


def start(stack, *line, **options):
    process = subprocess.Popen([sys.executable, "-m", *line], **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def start_cluster(stack, workers):
    """Gives its address, the scheduler and the workers, which see none of the project's files."""
    home = Path("elsewhere").resolve()
    home.mkdir()
    bare = {"cwd": home, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    card = home / "scheduler.json"
    line = ["dask", "scheduler", *loopback, "--port", "0", "--scheduler-file", card]
    scheduler = start(stack, *line, **bare)
    wait_until(lambda: card.exists() and card.read_text().strip().endswith("}"))
    address = json.loads(card.read_text())["address"]
    line = ["dask", "worker", address, *loopback, "--nthreads", "1", "--no-nanny"]
    line += ["--local-directory", home]
    return address, scheduler, [start(stack, *line, **bare) for _ in range(workers)]
