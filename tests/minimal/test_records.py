"""What a minimal run keeps, and what it does about envs with bad habits."""

import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_envs import Breaks, Quiz
from minimal_scripts import each, name_of, new_agent, same_weights, tiny, toy
from scripts import ALL, LEARNERS, ROOT, log_rows, python, read, spy, words
from torch.testing import assert_close


@each(ALL)
def test_the_saved_flags_rebuild_the_agent(script, demos):
    args = tiny(script, run_dir=Path("run"), sigma0=0.25)
    script.train(args)
    flags = json.loads(Path("run/args.json").read_text())
    algorithm, network = flags.pop("algorithm"), flags.pop("network")
    assert algorithm == f"minimal/{name_of(script)}" and flags == vars(args) | {"run_dir": "run"}
    agent = new_agent(script, script.Args(**flags))
    agent.load_state_dict(read("run/weights.pt"))
    assert str(agent) == network


@each(LEARNERS)
def test_the_log_has_the_last_updates_losses(script, monkeypatch):
    calls = spy(monkeypatch, torch.Tensor, "backward")
    script.train(tiny(script, ent_coef=0.0))
    row, last = log_rows("run")[-1], calls[-1][0][0].item()
    names = {
        "reinforce": ["policy_loss"],
        "vpg": ["value_loss"],
        "ppo": ["policy_loss", "value_loss"],
    }
    logged = sum(row[name] for name in names.get(name_of(script), ["td_loss"]))
    assert logged == pytest.approx(last)


class Glitch(Quiz):
    """Shows one bad number, as an episode ends."""

    def __init__(self, value):
        self.value = value

    def observe(self):
        return np.float32([0, self.value if self.over() else 0, 0])


@each(["dqn", "double_dqn", "dueling_noisy_dqn", "ppo"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_observation_that_is_not_finite_stops_the_run(script, value):
    env_id = toy(Glitch, 9, value=value)
    with pytest.raises(ValueError, match="NaN"):
        script.train(tiny(script, env_id=env_id, total_timesteps=16, eval_episodes=0))
    assert not Path("run/weights.pt").exists()


@each(["dqn"])
def test_an_env_that_draws_from_the_global_generators_repeats(script):
    class Careless(Quiz):
        def observe(self):
            return np.float32([np.random.rand(), random.random(), 0])

    for folder in ("first", "second"):
        script.train(tiny(script, env_id=toy(Careless), run_dir=folder))
    assert same_weights("first", "second")


@each(["ppo", "dqn"])
def test_a_failed_start_leaves_its_folder_free_and_a_run_with_no_log_does_not(script):
    with pytest.raises(ZeroDivisionError):
        script.train(tiny(script, env_id=toy(Breaks, fault="raise"), total_timesteps=200))
    script.train(tiny(script, eval_episodes=0))
    with pytest.raises(SystemExit, match="already holds a run"):
        script.train(tiny(script))


def stop(*_):
    raise KeyboardInterrupt


@each(ALL)
def test_a_run_that_is_stopped_in_an_evaluation_keeps_its_weights(script, demos, monkeypatch):
    updates = spy(monkeypatch, script, "update")
    monkeypatch.setattr(script, "evaluate", stop)
    with pytest.raises(KeyboardInterrupt):
        script.train(tiny(script, total_timesteps=640, eval_every=32))
    assert_close(read("run/weights.pt"), updates[-1][0][0].state_dict())
    assert not Path("run/result.json").exists()


@each(["ppo"])
@pytest.mark.parametrize("episodes", [0, 2])
def test_a_stop_within_a_save_leaves_the_earlier_weights_whole(script, episodes, monkeypatch):
    saved, save = [], torch.save

    def torn_the_second_time(weights, path):
        if saved:
            Path(path).write_bytes(b"PK")
            stop()
        saved.append(copy.deepcopy(weights))
        save(weights, path)

    monkeypatch.setattr(torch, "save", torn_the_second_time)
    with pytest.raises(KeyboardInterrupt):
        script.train(tiny(script, eval_every=32, eval_episodes=episodes))
    assert_close(read("run/weights.pt"), saved[0])


@each(["ppo"])
def test_each_evaluation_plays_the_same_episodes_and_each_episode_has_its_own_seed(script):
    class Lottery(Quiz):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    seeds = []
    args = tiny(script, env_id=toy(Lottery), eval_episodes=3)
    for _ in range(2):
        script.evaluate(new_agent(script, args), args)
    assert seeds[:3] == seeds[3:] and len(set(seeds)) == 3


@pytest.mark.slow
@each(["ppo"])
def test_an_envs_module_is_found_in_the_current_folder(script, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    Path("mine.py").write_text(f"import gymnasium\ngymnasium.register('Mine-v0', {entry!r})")
    done = python(ROOT / "minimal/ppo.py", *words(tiny(script, env_id="mine:Mine-v0")))
    assert done.returncode == 0 and Path("run/weights.pt").exists(), done.stderr
