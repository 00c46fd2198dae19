"""The scripts under test, and short ways to run them. A new script joins by its name below."""

import dataclasses
import importlib
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
Q_LEARNERS = ["dqn", "double_dqn", "dueling_noisy_dqn"]
ACTOR_CRITICS = ["vpg", "ppo"]
POLICY_GRADIENTS = ["reinforce", *ACTOR_CRITICS]
LEARNERS = Q_LEARNERS + POLICY_GRADIENTS
BOOTSTRAPPERS = Q_LEARNERS + ACTOR_CRITICS
ALL = [*LEARNERS, "bc"]

# The copy test proves shared code equal, so a check of it needs only one script for each copy.
ANY = ["ppo"]  # for code that is the same in all seven
ANY_Q_LEARNER = ["dqn"]  # for the replay and the rest that the three share
EACH_RUN = ["ppo", "bc"]  # for Run, of which bc.py has its own
EACH_LEARNER_FAMILY = ["dqn", "ppo"]  # for code that Q-values and policies do not share
EACH_FAMILY = [*EACH_LEARNER_FAMILY, "bc"]  # for spaces, envs and Run
EACH_LEARNER_LOOP = ["dqn", "reinforce", "vpg", "ppo"]  # for train and Args
EACH_LOOP = [*EACH_LEARNER_LOOP, "bc"]
EACH_NETWORK = ["dqn", "dueling_noisy_dqn", "reinforce", "ppo", "bc"]  # for Agent
EACH_ACTOR = ["reinforce", "ppo", "bc"]  # for an Agent that gives a distribution of actions


def over(names):
    """Run a test once per script, given as the module `script`."""
    return pytest.mark.parametrize("script", [*map(importlib.import_module, names)], ids=names)


def small(script, **flags):
    """Args for a run of a few updates. Flags that the script lacks are left out."""
    base = {
        "total_timesteps": 200,
        "num_envs": 2,
        "num_steps": 16,
        "update_epochs": 2,
        "num_minibatches": 2,
        "hidden_sizes": (16,),
        "eval_episodes": 2,
        "buffer_size": 2000,
        "batch_size": 16,
        "learning_starts": 40,
        "train_frequency": 16,
        "target_network_frequency": 64,
        "epochs": 3,
        "device": "cpu",
        "threads": 1,
    }
    known = {field.name for field in dataclasses.fields(script.Args)}
    return script.Args(**{k: v for k, v in (base | flags).items() if k in known})


def longer(script):
    return {"epochs": 4} if script.ALGORITHM == "bc" else {"total_timesteps": 120}


def resume(script, env_fn=None, on_log=None, **flags):
    """Go on with the folder "run", by default to a larger budget."""
    return script.train(script.Args(resume="run", **longer(script) | flags), env_fn, on_log)


def words(args):
    """The command line that gives these Args."""
    line = []
    for name, value in vars(args).items():
        flag = name.replace("_", "-")
        if value is None or value == {}:
            continue
        if isinstance(value, bool):
            line.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, dict):
            line += [f"--{flag}", json.dumps(value)]
        else:
            line += [f"--{flag}", *map(str, value if isinstance(value, tuple) else [value])]
    return line


def python(*line, **options):
    command = [sys.executable, *map(str, line)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def refusal(script, capsys, *line):
    """Run a command line that must exit with 2, and give its message."""
    capsys.readouterr()
    with pytest.raises(SystemExit, match="2"):
        sys.exit(script.main(list(map(str, line))))
    message = capsys.readouterr().err.strip()
    assert len(message.splitlines()) == 1 or "--help" in message, message  # tyro's own are longer
    return message


def write_demos(**arrays):
    np.savez("data.npz", **arrays)
    return "data.npz"


def log_rows(run_dir):
    return [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]


def read_json(path):
    return json.loads(Path(path).read_text())


def files_of(run_dir):
    """The bytes of each file that is not hidden, by its name."""
    return {path.name: path.read_bytes() for path in Path(run_dir).glob("[!.]*")}


def read(path):
    return torch.load(path, weights_only=True)


def saved_steps(run_dir="run"):
    return read(Path(run_dir, "checkpoint.pt"))["state"]["steps"]


def same_weights(first, second):
    a, b = (read(Path(run_dir, "policy.pt"))["weights"] for run_dir in (first, second))
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def spy(monkeypatch, owner, name):
    """Record the positional arguments and the result of each call to owner.name."""
    calls, original = [], getattr(owner, name)

    def recorder(*args, **kwargs):
        calls.append((args, original(*args, **kwargs)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recorder)
    return calls


def parameters(agent):
    return [parameter.detach().clone() for parameter in agent.parameters()]


def follow_updates(script, monkeypatch, then=lambda agent: None):
    """A list that gains the agent's parameters after each update."""
    update, history = script.update, []

    def followed(agent, *args, **kwargs):
        losses = update(agent, *args, **kwargs)
        then(agent)
        history.append(parameters(agent))
        return losses

    monkeypatch.setattr(script, "update", followed)
    return history


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def alive(pid):
    """Whether a process still runs. A zombie does not."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")
