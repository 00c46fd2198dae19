"""The minimal scripts as programs: their text, their run folders, their spaces and the harness."""

import ast
import importlib
import json
import re
import sys
import tomllib
from dataclasses import fields
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
import tyro
from devices import OneDevice, cuda
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from minimal_scripts import each, name_of, new_agent, record, result, same_weights, tiny, toy
from scripts import ALL, LEARNERS, POLICY_GRADIENTS, Q_LEARNERS, ROOT, log_rows, read, spy
from toy_envs import Bandit, Shows, Toy

from benchmarks import compare
from minimal import bc, dqn, ppo

POLICIES = [*POLICY_GRADIENTS, "bc"]
MOST_LINES = {"reinforce": 180, "bc": 180, "dueling_noisy_dqn": 260}
NESTED = Dict(
    board=Box(0, 255, (2, 3), np.uint8),
    pair=Tuple([Discrete(3, start=-1), MultiBinary(2)]),
    dials=MultiDiscrete([2, 3]),
)


# --- The text -------------------------------------------------------------------------------------


def source(name):
    return (ROOT / f"minimal/{name}.py").read_text()


def definitions(name):
    lines, found = source(name).splitlines(), {}
    for node in ast.parse(source(name)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            start = min(part.lineno for part in [node, *node.decorator_list])
            found[node.name] = lines[start - 1 : node.end_lineno]
    return found


@pytest.mark.parametrize("name", ALL)
def test_a_script_is_short_and_stands_alone(name):
    text = source(name)
    assert len(text.splitlines()) <= MOST_LINES.get(name, 220)
    assert not re.search(r"# (fmt|noqa|type):", text)
    header = tomllib.loads(re.sub(r"(?m)^# ", "", text.split("# ///")[1].removeprefix(" script")))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(header["dependencies"]) <= set(project["dependencies"])
    imported = set(re.findall(r"(?m)^\s*(?:from|import) (\w+)", text)) - sys.stdlib_module_names
    assert imported == {re.match(r"\w+", line)[0] for line in header["dependencies"]}
    docstring = ast.get_docstring(ast.parse(text))
    assert "https://" in docstring and f"python minimal/{name}.py" in docstring


@pytest.mark.parametrize(
    ("lower", "upper", "lesson"),
    [
        ("reinforce", "vpg", "Args Agent Rollout play advantages update learn"),
        ("vpg", "ppo", "Args update"),
        ("dqn", "double_dqn", "td_target learn"),
        (
            "double_dqn",
            "dueling_noisy_dqn",
            "Args NoisyLinear draw_noise Agent learn evaluate train",
        ),
        ("reinforce", "bc", "Args Rollout Batch play advantages read load update learn train"),
    ],
)
def test_neighbours_differ_only_in_their_lesson(lower, upper, lesson):
    a, b = definitions(lower), definitions(upper)
    assert {key for key in a | b if a.get(key) != b.get(key)} == set(lesson.split())


@pytest.mark.parametrize(
    ("first", "second", "part", "changed"),
    [
        ("ppo", "dqn", "train", 0),
        ("ppo", "dqn", "floats", 0),
        ("ppo", "dqn", "evaluate", 1),
        ("ppo", "dqn", "adapt", 2),
        ("vpg", "reinforce", "Agent", 0),
        ("vpg", "reinforce", "learn", 5),
        ("dqn", "double_dqn", "learn", 1),
        ("double_dqn", "dueling_noisy_dqn", "learn", 0),
        ("double_dqn", "dueling_noisy_dqn", "evaluate", 1),
        ("double_dqn", "dueling_noisy_dqn", "train", 1),
    ],
)
def test_a_shared_part_keeps_all_but_a_few_lines(first, second, part, changed):
    new = [line for line in definitions(second)[part] if line not in definitions(first)[part]]
    assert len(new) == changed, new


@pytest.mark.parametrize("name", ALL)
def test_every_flag_is_one_of_the_complete_script(name):
    short, complete = (importlib.import_module(x).Args for x in (f"minimal.{name}", name))
    assert {x.name for x in fields(short)} <= {x.name for x in fields(complete)}


# --- Runs -----------------------------------------------------------------------------------------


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


@each(ALL)
def test_the_learning_rate_falls_towards_0(script, demos, monkeypatch):
    rates = []
    monkeypatch.setattr(
        torch.optim.Adam, "step", lambda self: rates.append(self.param_groups[0]["lr"])
    )
    script.train(tiny(script, env_id="CartPole-v1", total_timesteps=400, epochs=8, learning_rate=1))
    assert rates == sorted(rates, reverse=True) and rates[0] > 0.9 and 0 < rates[-1] < 0.3


@each(ALL)
def test_evaluation_is_greedy_and_counts_each_episode_once(script):
    class Uneven(Toy):
        """Pays its action, for one step in the first env, two in the second, and so on."""

        made = count()

        def __init__(self):
            self.length = next(self.made)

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


# --- Spaces ---------------------------------------------------------------------------------------


@each(ALL)
def test_nested_observations_and_actions_that_start_above_0(script):
    class Offset(Shows):
        action_space = Discrete(3, start=5)  # the toy asserts that each action lies in it

    env_id = toy(Offset, observation_space=NESTED)
    record(env_id)
    script.train(tiny(script, env_id=env_id))
    assert result()["eval_return_mean"] == 5


@each(POLICIES)
def test_box_actions_are_shaped_clipped_and_learned(script):
    best = np.array([[1], [-1]], np.float32)
    env_id = toy(Bandit, action_space=Box(-3, 3, (2, 1)), best=best)
    record(env_id, [best] * 32)
    flags = {"total_timesteps": 1600, "num_envs": 16, "num_steps": 4, "learning_rate": 0.01}
    script.train(tiny(script, env_id=env_id, epochs=10, num_minibatches=1, **flags))
    assert result()["eval_return_mean"] > -1  # an action of 0 gets -2


@each(ALL)
def test_other_actions_are_refused_before_a_folder_is_made(script):
    space = Box(-1, 1, (1,)) if name_of(script) in Q_LEARNERS else MultiDiscrete([2, 2])
    with pytest.raises(SystemExit, match="needs discrete actions"):
        script.train(tiny(script, env_id=toy(Bandit, action_space=space)))
    assert not Path("run").exists()


@each(POLICIES)
def test_a_box_of_integers_is_refused(script):
    with pytest.raises(SystemExit, match="a float Box"):
        script.adapt(Bandit(Box(0, 5, (2,), np.int64)))


@each(ALL)
def test_an_adapted_env_declares_the_actions_that_it_takes(script):
    assert script.adapt(Bandit(Discrete(3, start=5))).action_space == Discrete(3)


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
def test_an_evaluation_closes_its_envs(script):
    closed = []

    class Closes(Toy):
        def close(self):
            closed.append(self)

    args = tiny(script, env_id=toy(Closes), eval_episodes=3)
    script.evaluate(new_agent(script, args), args)
    assert len(closed) >= 3


@pytest.mark.parametrize("script", [dqn, ppo], ids=["dqn", "ppo"])
def test_only_an_env_with_no_time_limit_gets_one(script):
    limits = [script.adapt(gym.make(toy(Toy, x))).spec.max_episode_steps for x in (None, 20_000)]
    assert limits == [10_000, 20_000]


def test_a_clone_sees_logged_observations_as_the_env_shows_them():
    env_id = toy(Shows, observation_space=NESTED)
    seen = record(env_id)
    flat = np.array([gym.spaces.flatten(NESTED, obs) for obs in seen])
    np.testing.assert_array_equal(bc.load(tiny(bc, env_id=env_id)).obs, flat)


@pytest.mark.parametrize(
    ("shape", "cause"), [((9, 4), "9 observations for 8 actions"), ((8, 2, 2), r"shape \(2, 2\)")]
)
def test_demonstrations_that_would_be_misread_are_refused(shape, cause):
    np.savez("demos.npz", observations=np.zeros(shape), actions=np.zeros(8, int))
    with pytest.raises(SystemExit, match=cause):
        bc.train(tiny(bc))
    assert not Path("run").exists()


def test_a_logged_state_outside_the_envs_is_refused():
    np.savez("demos.npz", observations=[0, -1], actions=[0, 0])  # -1 would index the last state
    with pytest.raises(SystemExit, match=r"outside the env's Discrete\(16\)"):
        bc.load(tiny(bc, env_id="FrozenLake-v1"))


# --- Learning -------------------------------------------------------------------------------------


@each(LEARNERS)
def test_defaults_learn_cartpole(script):
    """To save time, this stops at ten times the return of random play."""
    args = script.Args(eval_episodes=3)
    torch.manual_seed(args.seed)
    agent, due = new_agent(script, args), 4000
    for step in script.learn(agent, args):
        if step >= due:
            due += 4000
            if script.evaluate(agent, args) >= 220:
                return
    pytest.fail("no evaluation reached 220")


def test_a_clone_balances_the_pole(demos):
    bc.train(tyro.cli(bc.Args, args=["--demos", demos, "--run-dir", "run", "--epochs", "60"]))
    losses = [row["loss"] for row in log_rows("run")]
    assert len(losses) == 60 and losses[-1] < losses[0] / 3
    assert result()["eval_return_mean"] >= 475 and result()["steps"] == 60 * 400


# --- The harness and devices ----------------------------------------------------------------------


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
    (job,), _ = compare.plan(compare.Args(algos=(entry,), seeds=1))
    args = tyro.cli(script.Args, args=[*job.flags, "--run-dir", "run"])
    assert (args.seed, args.threads, args.run_dir) == (101, 1, "run")


@each(ALL)
def test_an_update_keeps_to_one_device(script, demos, monkeypatch):
    """Without a GPU, meta tensors stand in for its own. They have shapes but no values."""
    with monkeypatch.context() as patch:
        calls = spy(patch, script, "update")
        script.train(tiny(script, eval_episodes=0))
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    monkeypatch.setattr(torch, "randperm", lambda size: torch.arange(size, device="meta"))
    agent, _, batch, *rest = calls[0][0]
    agent.to("meta")
    batch = type(batch)(*(part.to("meta") for part in batch))
    rest = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in rest]
    with OneDevice():
        script.update(agent, torch.optim.SGD(agent.parameters()), batch, *rest)
        if hasattr(agent, "explore"):
            assert agent.explore(batch.obs).is_meta
    assert all(x.is_meta for x in agent.parameters())


@cuda
@each(ALL)
@pytest.mark.parametrize("box", [False, True], ids=["discrete", "box"])
def test_cuda_learns(script, box):
    if box and name_of(script) in Q_LEARNERS:
        pytest.skip("the DQNs need discrete actions")
    best = np.array([1, -1], np.float32) if box else 2
    env_id = toy(Bandit, action_space=Box(-3, 3, (2,)) if box else Discrete(4), best=best)
    record(env_id, [best] * 32)
    flags = {"total_timesteps": 3200, "num_envs": 16, "num_steps": 4, "learning_rate": 0.01}
    agent = script.train(tiny(script, env_id=env_id, device="cuda", epochs=10, **flags))
    assert all(x.is_cuda for x in agent.parameters())
    assert result()["eval_return_mean"] > -1  # an action of 0 gets -2, and a wrong one -1 or less
