"""A run's files, clock and evaluations tell the truth, however the run ends."""

import json
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scripts import ALL, LEARNERS, log_rows, over, read, small
from toy_envs import Toy


@over(ALL)
def test_nan_weights_are_not_saved_though_the_loss_is_finite(script, quick, monkeypatch):
    update = script.update

    def spoiling_update(agent, *args, **kwargs):
        losses = update(agent, *args, **kwargs)
        next(agent.parameters()).data[0] = float("nan")
        return losses

    monkeypatch.setattr(script, "update", spoiling_update)
    one_update_an_epoch = {"batch_size": 400, "validation_fraction": 0}
    with pytest.raises(script.RunError, match="NaN"):
        script.train(quick(run_dir="run", checkpoint_seconds=0, **one_update_an_epoch))
    for file in ("run/policy.pt", "run/checkpoint.pt"):
        assert all(x.isfinite().all() for x in read(file)["weights"].values())


@over(ALL)
def test_a_result_goes_when_the_policy_that_it_spoke_of_does(script, quick):
    steps = script.train(quick(run_dir="run", epochs=1, total_timesteps=50)).steps
    assert Path("run/result.json").exists()
    longer = {"epochs": 9} if script.ALGORITHM == "bc" else {"total_timesteps": 2000}
    with pytest.raises(KeyboardInterrupt):
        args = script.Args(resume="run", **longer)
        script.train(args, on_log=lambda row: signal.raise_signal(signal.SIGINT))
    assert read("run/checkpoint.pt")["steps"] > steps and not Path("run/result.json").exists()


@over(ALL)
def test_the_first_ctrl_c_waits_and_the_second_does_not(script, quick):
    outlived = []

    def press_twice(row):
        for press in (1, 2):
            signal.raise_signal(signal.SIGINT)
            outlived.append(press)

    with pytest.raises(KeyboardInterrupt):
        script.train(quick(), on_log=press_twice)
    assert outlived == [1]


@over(LEARNERS)
def test_a_target_alone_brings_twenty_evaluations(script):
    flags = {"total_timesteps": 320, "num_steps": 4, "max_episode_steps": 2, "update_epochs": 1}
    run = script.train(small(script, target_return=99, **flags), Toy).run_dir
    steps = [row["step"] for row in log_rows(run) if "eval_return" in row]
    assert [step // 16 for step in steps] == list(range(1, 21))


@over(ALL)
def test_an_evaluation_has_twenty_episodes_by_default(script, demos):
    budget = {"demos": demos, "epochs": 1} if script.ALGORITHM == "bc" else {"total_timesteps": 0}
    args = script.Args(env_id="CartPole-v1", max_episode_steps=2, **budget)
    assert script.train(args).eval_returns == [2] * 20


@over(ALL)
def test_the_training_clock_stands_still_during_evaluations(script, monkeypatch):
    class Ticking(Toy):
        """Each step of any copy takes one second of a made-up clock, and nothing else does."""

        now = 0.0

        def outcome(self, action):
            Ticking.now += 1
            return 1.0, False

    clocks = dict.fromkeys(("monotonic", "perf_counter"), lambda: Ticking.now)
    monkeypatch.setattr(script, "time", SimpleNamespace(**vars(time) | clocks))
    np.savez("still.npz", observations=[[0.0]] * 8, actions=[0, 1] * 4)
    args = small(script, demos="still.npz", max_episode_steps=25, eval_every=80)
    result = script.train(args, Ticking)
    trained = 0 if script.ALGORITHM == "bc" else result.steps
    assert Ticking.now >= trained + 50
    seconds = json.loads((result.run_dir / "result.json").read_text())["train_seconds"]
    for reading in (seconds, log_rows(result.run_dir)[-1]["seconds"]):
        assert trained <= reading <= trained + 6  # an evaluation's last step may be counted
