"""For the harness's tests: a script with no torch in it, an env, and short ways to use them."""

import json
import signal
import subprocess
import sys
import threading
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
    env_kwargs: str = "{{}}"
    max_episode_steps: int | None = None
    table: str = ""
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

# It pays what the file prize.txt says. With no reach, benchmarks.check finds a fault in it.
MY_ENV = """
import gymnasium as gym

class Priced(gym.Env):
    observation_space = gym.spaces.Discrete(1)

    def __init__(self, reach=0.0):
        self.action_space = gym.spaces.Box(-reach, reach, (1,))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(open("prize.txt").read()), True, False, {}

gym.register("Priced-v0", Priced, max_episode_steps=1)
"""
ON_MY_ENV = ["--env-ids", "my_env:Priced-v0"]


def write_toy():
    Path("toy.py").write_text(TOY.format(home=str(Path.cwd())))
    Path("my_env.py").write_text(MY_ENV)
    Path("prize.txt").write_text("1")


def edit_toy(old, new, path="toy.py"):
    source = Path("toy.py").read_text()
    assert old in source
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(source.replace(old, new))


def set_level(level, first="", path="toy.py"):
    """Makes the toy's level this expression, which is worked out after the statement `first`."""
    edit_toy("    score = args.level", f"    {first}\n    score = 9 + {level}", path)


def toy_line(*algos):
    """COMPARE_TOY, for these entries in place of its own."""
    return ["--algos", *algos, *COMPARE_TOY[2:]]


def summary(key, out="out"):
    return json.loads(Path(out, "summary.json").read_text())[key]


def returns():
    """Those of all runs, without the little that a toy adds for its seed."""
    runs = [run for row in summary("entries") for run in row["runs"]]
    return [round(run["return"]) if "return" in run else None for run in runs]


def results():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("result.json")}


def planned(**flags):
    """The jobs of a comparison with these flags."""
    return compare.comparison_of(compare.Args(**{"seeds": 1} | flags)).jobs()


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


def interrupt_once(condition, number=signal.SIGINT):
    """The signal lands on a thread other than the main one."""

    def interrupt():
        wait_until(condition)
        signal.raise_signal(number)

    threading.Thread(target=interrupt).start()
