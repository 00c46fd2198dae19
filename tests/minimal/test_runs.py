"""The minimal scripts' run folders, seeds, flags and evaluations, alone and under the harness."""

import random
import runpy
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from awkward_envs import Breaks, Gives, Quiz
from gymnasium.spaces import Box
from minimal_scripts import each, name_of, new_agent, record, result, same_weights, tiny, toy
from scripts import ALL, EACH_FAMILY, EACH_LOOP, files_of, log_rows, read, read_json, spy, words
from torch.testing import assert_close
from toy_envs import Bandit, Toy

from benchmarks import compare
from minimal import dqn, ppo


def test_a_run_logs_as_it_goes_and_its_clock_leaves_out_evaluation(monkeypatch):
    def slow_evaluation(agent, args):
        logged.append(len(log_rows("run")))
        for _ in range(10_000):
            next(ticks)
        return evaluate(agent, args)

    ticks, logged, evaluate = count(), [], ppo.evaluate
    monkeypatch.setattr(ppo, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    monkeypatch.setattr(ppo, "evaluate", slow_evaluation)
    ppo.train(tiny(ppo, env_id=toy(Toy, 4), total_timesteps=80, eval_every=32))
    rows = log_rows("run")
    assert [(row["step"], row["eval_return"]) for row in rows] == [(32, 4), (64, 4), (80, 4)]
    assert logged == [0, 1, 2] and 0 < rows[0]["seconds"] < rows[2]["seconds"] < 10_000
    assert result() == {"steps": 80, "train_seconds": rows[2]["seconds"], "eval_return_mean": 4}


@each(ALL)
@pytest.mark.slow
def test_the_seed_alone_fixes_a_run_whose_folder_rebuilds_its_agent_and_is_left_alone(script):
    record(env_id := toy(Quiz))
    for folder, flags in {"run": {}, "quiet": {"eval_episodes": 0}, "other": {"seed": 2}}.items():
        script.train(tiny(script, env_id=env_id, run_dir=folder, eval_every=16, **flags))
    assert same_weights("run", "quiet") and not same_weights("run", "other")
    assert result("quiet")["eval_return_mean"] is None and "loss" in str(log_rows("run")[-1])

    flags, before = read_json("quiet/args.json"), files_of("quiet")
    assert flags.pop("algorithm") == f"minimal/{name_of(script)}"
    assert flags.pop("script") == {"name": f"{name_of(script)}.py"}
    network, args = flags.pop("network"), script.Args(**flags)
    agent = new_agent(script, args)
    agent.load_state_dict(read("quiet/weights.pt"))
    with pytest.raises(SystemExit, match="--run-dir"):
        script.train(args)
    assert str(agent) == network and files_of("quiet") == before


def test_an_env_that_draws_from_the_global_generators_repeats():
    class Dice(Quiz):
        def observe(self):
            return np.float32([np.random.rand(), random.random(), self.lamp])

    for folder in ("first", "second"):
        dqn.train(tiny(dqn, env_id=toy(Dice), run_dir=folder))
    assert same_weights("first", "second")


def stop(*_):
    raise KeyboardInterrupt


@each(EACH_FAMILY)
def test_a_run_that_is_stopped_in_an_evaluation_keeps_its_weights(script, demos, monkeypatch):
    updates = spy(monkeypatch, script, "update")
    monkeypatch.setattr(script, "evaluate", stop)
    with pytest.raises(KeyboardInterrupt):
        script.train(tiny(script, total_timesteps=640, eval_every=32))
    assert_close(read("run/weights.pt"), updates[-1][0][0].state_dict())
    assert not Path("run/result.json").exists()


def test_a_stop_within_a_save_leaves_the_earlier_weights_whole(monkeypatch):
    def torn_the_second_time(weights, path):
        save(weights, path)
        if Path("run/weights.pt").exists():
            stop(Path(path).write_bytes(b"PK"))

    save = torch.save
    monkeypatch.setattr(torch, "save", torn_the_second_time)
    with pytest.raises(KeyboardInterrupt):
        ppo.train(tiny(ppo, eval_every=32, eval_episodes=0))
    assert read("run/weights.pt").keys() == new_agent(ppo, ppo.Args()).state_dict().keys()


@each(["dqn", "reinforce", "ppo"])
def test_nan_or_a_crash_stops_a_run_and_leaves_its_folder_free(script):
    for env_id, cause in [
        (toy(Bandit, best=np.nan), "NaN"),
        (toy(Gives, space=Box(0, 1, (1,)), value=np.float32([np.inf])), "NaN"),
        (toy(Breaks, fault="raise", at=4), "diverged"),
    ]:
        with pytest.raises((ValueError, ZeroDivisionError), match=cause):
            script.train(tiny(script, env_id=env_id))
        assert not Path("run/weights.pt").exists()


FLAGS = {
    "reinforce": "gamma learning_rate",
    "vpg": "gamma gae_lambda ent_coef critic_steps learning_rate",
    "ppo": "gamma gae_lambda ent_coef clip_coef update_epochs num_minibatches learning_rate",
    "dqn": "gamma end_e exploration_fraction buffer_size batch_size learning_starts"
    " train_frequency target_network_frequency learning_rate",
    "dueling_noisy_dqn": "sigma0",
    "bc": "epochs batch_size learning_rate",
}


@each(FLAGS)
@pytest.mark.slow
def test_each_flag_takes_effect(script, demos):
    base = {"eval_episodes": 0, "learning_rate": 0.01, "buffer_size": 32, "learning_starts": 32}
    base |= {"target_network_frequency": 64, "end_e": 0.8, "exploration_fraction": 1.0}
    script.train(tiny(script, **base))
    for flag in FLAGS[name_of(script)].split():
        value = getattr(tiny(script, **base), flag)
        less = max(1, value // 4) if isinstance(value, int) else value / 4
        script.train(tiny(script, **base | {flag: less, "run_dir": flag}))
        assert not same_weights("run", flag), flag


@each(EACH_LOOP)
def test_the_learning_rate_falls_towards_0(script, demos, monkeypatch):
    rates = []
    monkeypatch.setattr(torch.optim.Adam, "step", lambda x: rates.append(x.param_groups[0]["lr"]))
    script.train(tiny(script, total_timesteps=400, epochs=8, learning_rate=1))
    assert rates == sorted(rates, reverse=True) and rates[0] > 0.9 and 0 < rates[-1] < 0.3


@each(["dqn", "dueling_noisy_dqn", "ppo"])
def test_each_evaluation_plays_the_same_episodes_greedily_and_in_turn_in_one_env(script):
    class Uneven(Toy):
        """Pays its action, for one step in its first episode, two in its second, and so on."""

        length = 0

        def reset(self, **options):
            self.length += 1
            seeds.append(options["seed"])
            return super().reset(**options)

        def outcome(self, action):
            return float(action), self.t == self.length

    seeds, args = [], tiny(script, env_id=toy(Uneven, 50), eval_episodes=9)
    agent = new_agent(script, args)
    *_, last = (x for x in getattr(agent, "actor", agent).modules() if type(x) is torch.nn.Linear)
    with torch.no_grad():
        for key, weight in agent.named_parameters():
            weight.fill_("sigma" in key)
        last.bias[1] = 0.01  # action 1 is the best, but only just
    assert script.evaluate(agent, args) == script.evaluate(agent, args) == 5
    assert seeds[:9] == seeds[9:] and len(set(seeds)) == 9


def test_as_a_command_it_finds_an_envs_module_in_the_current_folder(monkeypatch):
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    Path("own_pole.py").write_text(f"import gymnasium\ngymnasium.register('Pole-v0', {entry!r})")
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    monkeypatch.setattr(sys, "path_importer_cache", {})
    monkeypatch.setattr(sys, "argv", ["dqn.py", *words(tiny(dqn, env_id="own_pole:Pole-v0"))])
    runpy.run_path(dqn.__file__, run_name="__main__")
    assert result()["eval_return_mean"] > 0


@pytest.mark.slow
def test_the_harness_runs_them_and_skips_a_dqn_on_box_actions():
    record("Pendulum-v1")
    algos = ["minimal/ppo.py --num-envs 2", "minimal/dqn.py", "minimal/bc.py --demos demos.npz"]
    line = ["--env-ids", "Pendulum-v1", "--total-timesteps", "256", "--evaluations", "2"]
    line += ["--eval-episodes", "2", "--seeds", "1", "--workers", "1", "--out", "out"]
    assert compare.main(["--algos", *algos, *line]) == 0
    entries = read_json("out/summary.json")["entries"]
    assert [row["runs"][0]["status"] for row in entries] == ["finished", "skipped", "finished"]
    assert entries[0]["curve"]["steps"] == [128, 256] and entries[2]["uses_demos"]
