"""Every command plays a policy with the copy that trained it, or says that the code differs."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from played_envs import played, recorded, returns
from scripts import ROOT, read, refusal, small

import ppo
from benchmarks import evaluate, export, record
from benchmarks.base.script import import_script


def edited(name, old, new, copy="mine.py"):
    source = (ROOT / f"{name}.py").read_text("utf-8")
    assert old in source
    Path(copy).write_text(source.replace(old, new), "utf-8")
    return import_script(f"./{copy}")


def scores(*flags):
    return returns(played("--policies", *flags, "--episodes", 3, "--no-sample"))


def test_each_policy_is_played_by_its_own_script(capsys):
    script = edited("ppo", ".argmax(dim=2)", ".argmin(dim=2)")  # its weights fit the stock script
    script.train(small(script, run_dir="mine"))
    ppo.train(small(ppo, run_dir="stock"))
    own, stock = scores("mine", "--script", "mine.py"), scores("stock")
    assert scores("stock", "mine", "--script", "mine.py") == stock + own
    assert "note:" not in capsys.readouterr().err
    assert "--script mine.py" in refusal(evaluate, capsys, "--policies", "stock", "mine")
    assert scores("mine", "--script", "ppo") != own and "differs" in capsys.readouterr().err

    upgraded = {"script": {"name": "ppo.py", "sha256": "0"}}
    torch.save(read("stock/policy.pt") | upgraded, "stock/policy.pt")
    assert scores("stock", "mine", "--script", "mine.py") == stock + own

    shutil.copytree("mine", "all/job/run")  # as compare leaves it
    shutil.copy("mine.py", "all/job/script.py")
    run = {"entry": "mine.py --gamma 0.9", "env_id": "CartPole-v1", "seed": 1, "folder": "job"}
    Path("all/plan.json").write_text(json.dumps({"format_version": 1, "runs": [run]}))
    assert "--script mine.py" in refusal(evaluate, capsys, "--policies", "all")
    assert scores("all", "--script", "mine.py") == own


def test_a_copy_that_kept_the_stock_name_is_known_by_its_layers(capsys):
    script = edited("ppo", "nn.ReLU(inplace=True)", "nn.Tanh()", "ppo.py")
    script.train(small(script, run_dir="tanh"))
    assert evaluate.main(["--policies", "tanh"]) == 2
    assert "network differs" in capsys.readouterr().err
    assert len(scores("tanh", "--script", "./ppo.py")) == 3


def test_a_script_may_lie_in_another_clone():
    Path("clone/benchmarks").mkdir(parents=True)
    Path("clone/benchmarks/__init__.py").touch()
    shutil.copy(ROOT / "ppo.py", "clone")
    ppo.train(small(ppo, run_dir="run"))
    assert scores("run", "--script", "clone/ppo.py") == scores("run")


@pytest.mark.slow
def test_a_dqn_copy_is_played_and_exported_by_its_own_rule(capsys):
    script = edited("dqn", "argmax(", "argmin(")
    policy = script.train(small(script, run_dir="mine")).policy
    demos = recorded("mine", "--episodes", 2, "--script", "mine.py")
    assert export.main(["mine", "--out", "mine.pt2", "--script", "mine.py", "--scores"]) == 0
    actions, q = torch.export.load("mine.pt2").module()(obs=torch.tensor(demos["observations"]))
    assert actions.tolist() == demos["actions"].tolist() == q.argmin(dim=1).tolist()
    assert actions.tolist() == list(map(policy, demos["observations"]))
    assert "--script mine.py" in refusal(export, capsys, "mine", "--out", "stock.pt2")


def test_neither_a_copy_of_an_earlier_release_nor_code_that_a_file_names_is_used(capsys):
    ppo.train(small(ppo, run_dir="mine"))
    Path("old.py").write_text('ALGORITHM = "ppo"\ndef load_policy(path): ...\n')
    assert "earlier release" in refusal(record, capsys, "mine", "--script", "old.py")
    torch.save(read("mine/policy.pt") | {"algorithm": "other.py"}, "other.pt")
    Path("other.py").write_text("open('ran', 'w')")
    assert "--script" in refusal(record, capsys, "other.pt")
    assert not Path("ran").exists()


def test_a_minimal_copy_is_known_by_its_layers_and_acts_by_its_own_rule(capsys):
    edited("minimal/dqn", "nn.ELU", "nn.Softsign", "soft.py")
    script = edited(Path("soft").resolve(), "argmax(", "argmin(")
    agent = script.train(script.Args(total_timesteps=64, num_envs=1, eval_episodes=0, run_dir="m"))
    demos = recorded("m", "--script", "mine.py", "--episodes", 2)
    q = agent(torch.tensor(demos["observations"]))
    assert demos["actions"].tolist() == q.argmin(dim=1).tolist()
    assert "--script that trained it" in refusal(evaluate, capsys, "--policies", "m")


def test_a_minimal_copy_with_the_stock_layers_is_not_played_by_the_stock_script(capsys):
    script = edited("minimal/dqn", "argmax(", "argmin(")
    script.train(script.Args(total_timesteps=64, num_envs=1, eval_episodes=0, run_dir="m"))
    assert "--script mine.py" in refusal(evaluate, capsys, "--policies", "m")
    assert scores("m", "--script", "mine.py") != scores("m", "--script", "minimal/dqn")


@pytest.mark.parametrize("wrapper", ["TimeAwareObservation", "NormalizeObservation"])
def test_a_minimal_copy_whose_wrapper_has_a_memory_is_refused(wrapper, capsys):
    wrapped = f"env = FlattenObservation(gym.wrappers.{wrapper}(env))"
    script = edited("minimal/ppo", "env = FlattenObservation(env)", wrapped)
    script.train(small(script, total_timesteps=2, eval_episodes=0, run_dir="m"))
    assert wrapper in refusal(record, capsys, "m", "--script", "mine.py")
