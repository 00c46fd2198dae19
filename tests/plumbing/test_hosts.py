"""A script works wherever it is put: alone, renamed, in a notebook or in another program."""

import json
import shutil
import signal
import sys
import threading
import types
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_envs import LENGTH, PAID, brief
from scripts import (
    ALL,
    EACH_RUN,
    ROOT,
    assert_saved_up_to_the_log,
    longer,
    over,
    python,
    same_weights,
    small,
    spy,
    words,
)
from toy_envs import Sign

ALONE = """
import json, sys, my_copy
assert my_copy.main(sys.argv[1:] + ["--run-dir", "run"]) == 0
assert my_copy.main(["--resume", "run", *{longer}]) == 0
assert my_copy.main(["--evaluate", "run/policy.pt"]) == 0
policy = my_copy.load_policy("run/policy.pt")
assert policy([0, 0, 0.1, 0]) in (0, 1)
assert not {{"tensorboard", "minari", "torch._dynamo"}} & set(sys.modules)
other = my_copy.load_policy("other/policy.pt")
print(json.dumps([other([x]) for x in range(700, 1300, 10)]))
"""


@pytest.mark.slow
@over(ALL)
def test_a_renamed_copy_works_alone_and_a_policy_needs_no_other_file(
    script, quick, tmp_path, monkeypatch
):
    x = np.random.default_rng(0).normal(size=(500, 1))
    np.savez("sign.npz", observations=100 * x + 1000, actions=(x > 0).astype(int))
    flags = {"total_timesteps": 2000, "num_envs": 32, "num_steps": 4, "learning_rate": 0.02}
    args = small(script, demos="sign.npz", max_episode_steps=9, **flags)
    with monkeypatch.context() as patch:
        saves = spy(patch, script, "policy_file")
        trained = script.train(args, partial(Sign, 100, 1000))
    in_memory = script.Policy(saves[-1][0][0], trained.policy.spaces)
    expected = [in_memory([x]) for x in range(700, 1300, 10)]
    assert expected[10:25] == [0] * 15 and expected[35:50] == [1] * 15

    (tmp_path / "other").mkdir()
    shutil.move(trained.run_dir / "policy.pt", "other")
    shutil.copy(ROOT / f"{script.ALGORITHM}.py", "my_copy.py")
    monkeypatch.delenv("PYTHONPATH")
    longer = ["--epochs", "5"] if script.ALGORITHM == "bc" else ["--total-timesteps", "4e2"]
    done = python("-c", ALONE.format(longer=longer), *words(quick()))
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout.splitlines()[-1]) == expected


@over(ALL)
def test_a_script_pasted_into_a_notebook_trains_and_stops(script, monkeypatch):
    cell = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", cell)
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel-1.json"])
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    with suppress(SystemExit):
        exec(Path(script.__file__).read_text(), vars(cell))
    assert not Path("runs").exists()
    assert cell.train(brief(cell, **PAID)).eval_returns == [LENGTH] * 2
    with pytest.raises(KeyboardInterrupt):
        args = cell.Args(resume="run", **longer(script))
        cell.train(args, on_log=lambda row: signal.raise_signal(signal.SIGINT))
    assert_saved_up_to_the_log()


@over(EACH_RUN)
def test_train_leaves_the_process_as_it_found_it(script, quick):
    def state():
        return [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)), torch.get_num_threads()]

    torch.set_num_threads(2)
    before, results = state(), [script.train(quick())]
    thread = threading.Thread(target=lambda: results.append(script.train(quick())))
    thread.start()
    thread.join()
    assert state() == before and same_weights(results[0].run_dir, results[1].run_dir)
