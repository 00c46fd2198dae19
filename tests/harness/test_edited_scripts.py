"""Every command plays a policy with the copy that trained it, or says that the code differs."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scripts import ROOT, read, refusal, small

import ppo
from benchmarks import evaluate, export, record
from benchmarks.base.script import import_script

OPPOSITE = ("rule_out(logits + noise, legal).argmax", "rule_out(noise - logits, legal).argmax")


def edited(name, old, new):
    source = (ROOT / f"{name}.py").read_text()
    assert old in source
    Path("mine.py").write_text(source.replace(old, new))
    return import_script("mine.py")


@pytest.fixture
def policy(capsys):
    """Trained into mine/ by a copy whose weights fit the stock script, and mean the opposite."""
    script = edited("ppo", *OPPOSITE)
    trained = script.train(small(script, run_dir="mine")).policy
    capsys.readouterr()
    return trained


def lengths(*flags):
    line = ["--policies", *flags, "--episodes", "3", "--out", "out", "--overwrite"]
    assert evaluate.main(line) == 0
    with open("out/episodes.csv") as file:
        return [row["length"] for row in csv.DictReader(file)]


def test_record_uses_the_named_copy_and_else_says_so(policy, capsys):
    assert record.main(["mine", "--episodes", "1", "--script", "mine.py"]) == 0
    demos = np.load("demos.npz")
    assert demos["actions"].tolist() == list(map(policy, demos["observations"]))
    assert not capsys.readouterr().err
    assert record.main(["mine", "--episodes", "1", "--out", "stock.npz"]) == 0
    assert "trained by mine.py, and that code differs" in capsys.readouterr().err


def test_evaluate_gives_each_policy_its_own_script(policy, capsys):
    ppo.train(small(ppo, run_dir="stock"))
    alone = lengths("stock") + lengths("mine", "--script", "mine.py")
    assert lengths("stock", "mine", "--script", "mine.py") == alone
    assert not capsys.readouterr().err
    assert lengths("stock", "mine") != alone
    (line,) = capsys.readouterr().err.splitlines()
    assert "mine.py" in line and "--script" in line


@pytest.mark.slow
def test_export_traces_the_named_copy_and_else_says_so(policy, capsys):
    assert export.main(["mine", "--out", "mine.pt2", "--script", "mine.py"]) == 0
    assert not capsys.readouterr().err
    states = torch.randn(8, 4) / 10
    actions = torch.export.load("mine.pt2").module()(obs=states)
    assert actions.tolist() == list(map(policy, states.numpy()))
    assert export.main(["mine", "--out", "stock.pt2"]) == 0
    assert "code differs" in capsys.readouterr().err


def test_a_run_of_compare_is_known_by_the_script_beside_it(policy, capsys):
    saved = read("mine/policy.pt")
    del saved["script"]  # as in a file of an earlier version
    Path("job/run").mkdir(parents=True)
    torch.save(saved, "job/run/policy.pt")
    lengths("job/run")
    assert not capsys.readouterr().err
    shutil.copy("mine.py", "job/script.py")
    lengths("job/run")
    assert f"trained by {Path('job/script.py')}" in capsys.readouterr().err


def test_a_file_cannot_choose_code_to_run(policy, capsys):
    torch.save(read("mine/policy.pt") | {"algorithm": "other.py"}, "other.pt")
    Path("other.py").write_text("open('ran', 'w')")
    assert "--script" in refusal(record, capsys, "other.pt")
    assert not Path("ran").exists()


def test_a_minimal_copy_is_known_by_its_layers(capsys):
    script = edited("minimal/ppo", "nn.ReLU()", "nn.Tanh()")
    script.train(script.Args(total_timesteps=64, num_envs=1, eval_episodes=3, seed=0, run_dir="m"))
    own = json.loads(Path("m/result.json").read_text())["eval_return_mean"]
    played = lengths("m", "--script", "mine.py", "--seed", "1000000000")
    assert np.mean(list(map(int, played))) == pytest.approx(own) and not capsys.readouterr().err
    lengths("m")
    assert "code differs" in capsys.readouterr().err


@pytest.mark.parametrize("wrapper", ["TimeAwareObservation", "NormalizeObservation"])
def test_a_minimal_copy_whose_wrapper_has_a_memory_is_refused(wrapper, capsys):
    wrapped = f"env = FlattenObservation(gym.wrappers.{wrapper}(env))"
    script = edited("minimal/ppo", "env = FlattenObservation(env)", wrapped)
    script.train(script.Args(total_timesteps=0, eval_episodes=0, run_dir="m"))
    assert wrapper in refusal(record, capsys, "m", "--script", "mine.py")
