"""The minimal scripts' run folders, seeds, flags and evaluations, alone and under the harness."""

import importlib
import json
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import tyro
from minimal_scripts import each, name_of, new_agent, record, result, same_weights, tiny, toy
from scripts import ALL, LEARNERS, log_rows, read
from toy_envs import Bandit, Toy

from benchmarks import compare
from minimal import bc


@each(LEARNERS)
def test_a_run_logs_as_it_goes_and_its_clock_leaves_out_evaluation(script, monkeypatch, capsys):
    ticks, logged, evaluate = count(), [], script.evaluate

    def slow_evaluation(agent, args):
        logged.append(len(log_rows("run")))
        for _ in range(10_000):
            next(ticks)
        return evaluate(agent, args)

    monkeypatch.setattr(script, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    monkeypatch.setattr(script, "evaluate", slow_evaluation)
    agent = script.train(tiny(script, env_id=toy(Toy, 4), total_timesteps=80, eval_every=32))
    rows = log_rows("run")
    assert [(row["step"], row["eval_return"]) for row in rows] == [(32, 4), (64, 4), (80, 4)]
    assert logged == [0, 1, 2] and len(capsys.readouterr().out.splitlines()) == 3
    assert 0 < rows[0]["seconds"] < rows[1]["seconds"] < rows[2]["seconds"] < 10_000
    assert result() == {"steps": 80, "train_seconds": rows[2]["seconds"], "eval_return_mean": 4}
    torch.testing.assert_close(read("run/weights.pt"), agent.state_dict())


@each(ALL)
def test_the_seed_alone_fixes_the_weights_and_0_turns_evaluation_off(script, demos):
    script.train(tiny(script, run_dir="often", eval_every=16))
    script.train(tiny(script, run_dir="never", eval_every=16, eval_episodes=0))
    script.train(tiny(script, run_dir="other", eval_every=0, seed=2))
    assert same_weights("often", "never") and not same_weights("often", "other")
    scored = [sum("eval_return" in row for row in log_rows(x)) for x in ("never", "other")]
    assert scored == [0, 0 if script is bc else 1]
    assert result("never")["eval_return_mean"] is None and result("other")["eval_return_mean"] > 0


@each(ALL)
def test_a_folder_that_holds_a_run_is_left_alone(script, demos):
    script.train(tiny(script))
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(SystemExit, match="already holds a run"):
        script.train(tiny(script, seed=2))
    assert before == {path: path.read_bytes() for path in Path("run").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("reinforce", "gamma learning_rate"),
        ("vpg", "gamma gae_lambda ent_coef critic_steps learning_rate"),
        ("ppo", "gamma gae_lambda ent_coef clip_coef update_epochs num_minibatches learning_rate"),
        ("dqn", "gamma end_e exploration_fraction buffer_size batch_size learning_starts"),
        ("dqn", "train_frequency target_network_frequency learning_rate"),
        ("dueling_noisy_dqn", "sigma0"),
        ("bc", "epochs batch_size learning_rate"),
    ],
)
def test_each_flag_takes_effect(name, flags, demos):
    script = importlib.import_module(f"minimal.{name}")
    base = {"eval_episodes": 0, "learning_rate": 0.01, "buffer_size": 32, "learning_starts": 32}
    base |= {"target_network_frequency": 64, "end_e": 0.8, "exploration_fraction": 1.0}
    script.train(tiny(script, **base))
    for flag in flags.split():
        value = getattr(tiny(script, **base), flag)
        less = max(1, value // 4) if isinstance(value, int) else value / 4
        script.train(tiny(script, **base | {flag: less, "run_dir": flag}))
        assert not same_weights("run", flag), flag


@pytest.mark.slow
@each(ALL)
def test_the_learning_rate_falls_towards_0(script, demos, monkeypatch):
    rates = []
    monkeypatch.setattr(
        torch.optim.Adam, "step", lambda self: rates.append(self.param_groups[0]["lr"])
    )
    script.train(tiny(script, env_id="CartPole-v1", total_timesteps=400, epochs=8, learning_rate=1))
    assert rates == sorted(rates, reverse=True) and rates[0] > 0.9 and 0 < rates[-1] < 0.3


@each(ALL)
def test_evaluation_is_greedy_and_plays_its_episodes_in_turn_in_one_env(script):
    class Uneven(Toy):
        """Pays its action, for one step in its first episode, two in its second, and so on."""

        length = 0

        def reset(self, **options):
            self.length += 1
            return super().reset(**options)

        def outcome(self, action):
            return float(action), self.t == self.length

    args = tiny(script, env_id=toy(Uneven, 50), eval_episodes=9)
    agent = new_agent(script, args)
    *_, last = (x for x in getattr(agent, "actor", agent).modules() if type(x) is torch.nn.Linear)
    with torch.no_grad():
        for key, weight in agent.named_parameters():
            weight.fill_("sigma" in key)
        last.bias[1] = 0.01  # action 1 is the best, but only just
    assert script.evaluate(agent, args) == 5


@each(LEARNERS)
def test_a_nan_reward_stops_the_run(script):
    with pytest.raises(ValueError, match=r"(?i)nan"):
        script.train(tiny(script, env_id=toy(Bandit, best=np.nan)))
    assert not Path("run/weights.pt").exists()


@each(ALL)
def test_a_negative_learning_rate_is_refused(script, demos):
    with pytest.raises(ValueError, match="learning rate"):
        script.train(tiny(script, learning_rate=-0.01))


@each(ALL)
def test_an_evaluation_closes_its_env(script):
    closed = []

    class Closes(Toy):
        def close(self):
            closed.append(self)

    args = tiny(script, env_id=toy(Closes), eval_episodes=3)
    script.evaluate(new_agent(script, args), args)
    assert len(closed) == 1


@pytest.mark.slow
def test_the_harness_runs_them_and_skips_a_dqn_on_box_actions():
    record("Pendulum-v1")
    algos = ["minimal/ppo.py --num-envs 2", "minimal/dqn.py", "minimal/bc.py --demos demos.npz"]
    line = ["--env-ids", "Pendulum-v1", "--total-timesteps", "256", "--evaluations", "2"]
    line += ["--eval-episodes", "2", "--seeds", "1", "--workers", "1", "--out", "out"]
    assert compare.main(["--algos", *algos, *line]) == 0
    entries = json.loads(Path("out/summary.json").read_text())["entries"]
    assert [row["runs"][0]["status"] for row in entries] == ["finished", "skipped", "finished"]
    assert entries[0]["curve"]["steps"] == [128, 256] and entries[2]["uses_demos"]


@each(ALL)
def test_the_flags_of_the_harness_are_taken(script, demos):
    entry = f"minimal/{name_of(script)}" + " --demos demos.npz" * (script is bc)
    (job,), _ = compare.comparison_of(compare.Args(algos=(entry,), seeds=1)).jobs()
    args = tyro.cli(script.Args, args=[*job.flags, "--run-dir", "run"])
    assert (args.seed, args.threads, args.run_dir) == (101, 1, "run")
