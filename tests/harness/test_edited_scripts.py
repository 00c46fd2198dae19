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

OPPOSITE = (".argmax(dim=2)", ".argmin(dim=2)")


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
    line = ["--policies", *flags, "--episodes", "3", "--no-sample", "--out", "out", "--overwrite"]
    assert evaluate.main(line) == 0
    with open("out/episodes.csv") as file:
        return [row["length"] for row in csv.DictReader(file)]


def test_record_uses_the_named_copy_and_else_refuses(policy, capsys):
    assert record.main(["mine", "--episodes", "1", "--script", "mine.py", "--no-sample"]) == 0
    demos = np.load("demos.npz")
    assert demos["actions"].tolist() == [policy(x, None, True) for x in demos["observations"]]
    assert not capsys.readouterr().err
    assert "--script mine.py" in refusal(record, capsys, "mine", "--out", "stock.npz")


def test_evaluate_gives_each_policy_its_own_script(policy, capsys):
    ppo.train(small(ppo, run_dir="stock"))
    own = lengths("mine", "--script", "mine.py")
    assert lengths("stock", "mine", "--script", "mine.py") == lengths("stock") + own
    assert not capsys.readouterr().err
    assert "--script mine.py" in refusal(evaluate, capsys, "--policies", "stock", "mine")
    assert lengths("mine", "--script", "ppo") != own and "differs" in capsys.readouterr().err


def test_a_policy_of_an_earlier_stock_script_is_not_given_to_anothers_copy(policy):
    ppo.train(small(ppo, run_dir="stock"))
    expected = lengths("stock")
    earlier = {"script": {"name": "ppo.py", "sha256": "0"}}
    torch.save(read("stock/policy.pt") | earlier, "stock/policy.pt")
    assert lengths("stock", "mine", "--script", "mine.py")[:3] == expected


def test_a_copy_that_kept_the_stock_name_is_known_by_its_layers(capsys):
    Path("copy").mkdir()
    source = (ROOT / "ppo.py").read_text("utf-8").replace("nn.ReLU(inplace=True)", "nn.Tanh()")
    Path("copy/ppo.py").write_text(source, "utf-8")
    script = import_script("copy/ppo.py")
    script.train(small(script, run_dir="tanh"))
    assert evaluate.main(["--policies", "tanh"]) == 2
    assert "network differs" in capsys.readouterr().err
    assert len(lengths("tanh", "--script", "copy/ppo.py")) == 3


@pytest.mark.slow
def test_a_dqn_copy_is_played_and_exported_by_its_own_rule(capsys):
    script = edited("dqn", "argmax(", "argmin(")
    policy = script.train(small(script, run_dir="mine")).policy
    assert record.main(["mine", "--episodes", "2", "--script", "mine.py"]) == 0
    assert export.main(["mine", "--out", "mine.pt2", "--script", "mine.py", "--scores"]) == 0
    demos = np.load("demos.npz")
    actions, q = torch.export.load("mine.pt2").module()(obs=torch.tensor(demos["observations"]))
    assert actions.tolist() == demos["actions"].tolist() == q.argmin(dim=1).tolist()
    assert actions.tolist() == list(map(policy, demos["observations"]))
    assert "--script mine.py" in refusal(export, capsys, "mine", "--out", "stock.pt2")


def test_a_run_of_compare_is_known_by_its_entry(policy, capsys):
    shutil.copytree("mine", "all/job/run")
    shutil.copy("mine.py", "all/job/script.py")
    run = {"entry": "mine.py --gamma 0.9", "env_id": "CartPole-v1", "seed": 1, "folder": "job"}
    Path("all/plan.json").write_text(json.dumps({"format_version": 1, "runs": [run]}))
    assert "--script mine.py" in refusal(evaluate, capsys, "--policies", "all")
    assert lengths("all", "--script", "mine.py") == lengths("mine", "--script", "mine.py")


def test_a_copy_of_an_earlier_release_is_refused_in_a_line(policy, capsys):
    Path("old.py").write_text('ALGORITHM = "ppo"\ndef load_policy(path): ...\n')
    assert "earlier release" in refusal(record, capsys, "mine", "--script", "old.py")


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
    assert "--script that trained it" in refusal(evaluate, capsys, "--policies", "m")


def test_a_minimal_copy_acts_by_the_rule_of_its_own_evaluation():
    script = edited("minimal/dqn", "argmax(", "argmin(")
    agent = script.train(script.Args(total_timesteps=64, num_envs=1, eval_episodes=0, run_dir="m"))
    assert record.main(["m", "--script", "mine.py", "--episodes", "2"]) == 0
    demos = np.load("demos.npz")
    q = agent(torch.tensor(demos["observations"]))
    assert demos["actions"].tolist() == q.argmin(dim=1).tolist()


@pytest.mark.parametrize("wrapper", ["TimeAwareObservation", "NormalizeObservation"])
def test_a_minimal_copy_whose_wrapper_has_a_memory_is_refused(wrapper, capsys):
    wrapped = f"env = FlattenObservation(gym.wrappers.{wrapper}(env))"
    script = edited("minimal/ppo", "env = FlattenObservation(env)", wrapped)
    script.train(
        script.Args(total_timesteps=2, num_envs=1, num_steps=8, eval_episodes=0, run_dir="m")
    )
    assert wrapper in refusal(record, capsys, "m", "--script", "mine.py")
