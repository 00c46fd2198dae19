"""The run folder, seeds, resuming and the Python interface."""

import json
import random
import shutil
import signal
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from scripts import (
    ALL,
    LEARNERS,
    Q_LEARNERS,
    ROOT,
    log_rows,
    over,
    python,
    read,
    same_weights,
    small,
    spy,
    words,
)
from torch.testing import assert_close
from toy_envs import Sign, Toy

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
def test_the_run_folder_and_the_last_lines(script, quick, capsys):
    result = script.train(quick(seed=7))
    assert result.run_dir.name.startswith(f"CartPole-v1__{script.ALGORITHM}__7__")
    assert {path.name for path in result.run_dir.iterdir()} == set(script.RUN_FILES)
    flags = json.loads((result.run_dir / "args.json").read_text())
    assert flags["seed"] == 7 and flags["versions"]["gymnasium"] == gym.__version__
    summary = json.loads((result.run_dir / "result.json").read_text())
    assert summary["steps"] == result.steps and summary["eval_returns"] == result.eval_returns
    assert summary["eval_return_mean"] == np.mean(result.eval_returns)
    assert summary["train_seconds"] > 0
    assert read(result.run_dir / "policy.pt")["format_version"] == 1
    evaluation, folder, watch = capsys.readouterr().out.splitlines()[-3:]
    assert "2 episodes" in evaluation and str(result.run_dir) in folder
    assert f"--evaluate {result.run_dir}/policy.pt" in watch
    assert script.play(script.Args(evaluate=result.run_dir / "policy.pt")) == result.eval_returns


@over(ALL)
def test_a_seed_fixes_the_weights_with_evaluation_on_or_off(script, quick):
    quiet = script.train(quick(eval_episodes=0))
    assert quiet.eval_returns == []
    assert same_weights(quiet.run_dir, script.train(quick(eval_every=50)).run_dir)
    assert not same_weights(quiet.run_dir, script.train(quick(seed=2)).run_dir)


@over(LEARNERS)
def test_no_two_envs_share_a_stream(script):
    class Notes(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.extend([] if seed is None else [seed])
            return super().reset(seed=seed)

    seeds = []
    for seed in (1, 2):
        args = small(script, seed=seed, num_envs=4, eval_episodes=8)
        script.train(args, lambda: Notes(gym.make("CartPole-v1")))
    assert len(set(seeds)) == len(seeds) == 2 * (4 + 8)


@over(["ppo", "dqn"])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_envs_that_use_global_generators_are_seeded_too(script, mode, monkeypatch):
    class Careless(Toy):
        def observe(self):
            return np.float32([np.random.rand() + random.random() + torch.rand(())])

    steps = spy(monkeypatch, script.Envs, "step")
    first, second = (
        script.train(small(script, max_episode_steps=5, vector_mode=mode, eval_every=n), Careless)
        for n in (0, 50)
    )
    assert same_weights(first.run_dir, second.run_dir)
    assert len(steps[0][1].obs.vector.unique()) == 2


@over(LEARNERS)
def test_env_fn_gets_the_time_limit_and_must_make_new_envs(script):
    args = small(script, max_episode_steps=3e1, total_timesteps=1)
    result = script.train(args, lambda: gym.make("MountainCar-v0", max_episode_steps=10))
    assert result.eval_returns == [-30, -30]
    shared = Toy()
    with pytest.raises(ValueError, match="a new env on each call"):
        script.train(args, lambda: shared)


@over(LEARNERS)
def test_sync_and_async_envs_give_the_same_weights(script):
    runs = [script.train(small(script, vector_mode=mode)) for mode in ("sync", "async")]
    assert same_weights(runs[0].run_dir, runs[1].run_dir)
    assert runs[0].eval_returns == runs[1].eval_returns


@over(LEARNERS)
def test_a_budget_of_100_steps_trains_with_a_bounded_overshoot(script):
    args = script.Args(total_timesteps=100, eval_episodes=0)
    untrained = script.train(script.Args(total_timesteps=0, eval_episodes=0))
    result = script.train(args)
    turn = getattr(args, "num_steps", 500 if script.ALGORITHM == "reinforce" else 1)
    assert 100 <= result.steps < 100 + turn * args.num_envs
    before, after = (next(run.policy.agent.parameters()) for run in (untrained, result))
    assert not torch.equal(before, after)


@over(LEARNERS)
def test_evaluations_come_when_due_and_a_target_stops_the_run(script):
    result = script.train(small(script, total_timesteps=1000, eval_every=300))
    steps = [row["step"] for row in log_rows(result.run_dir) if "eval_return" in row]
    assert [step // 300 for step in steps] == [1, 2, 3, 3] and steps[-1] == result.steps
    stopped = script.train(small(script, total_timesteps=1000, eval_every=300, target_return=5))
    assert stopped.steps == steps[0] == log_rows(stopped.run_dir)[-1]["step"]
    assert script.train(script.Args(resume=stopped.run_dir)).steps == stopped.steps
    assert script.train(script.Args(resume=stopped.run_dir, target_return=None)).steps >= 1000


@over(LEARNERS)
def test_resume_restores_everything_and_typed_flags_win(script, monkeypatch):
    first = script.train(small(script, gamma=0.5, learning_rate=0.004))
    saved, rows = read(first.run_dir / "checkpoint.pt"), log_rows(first.run_dir)
    assert script.main(["--resume", str(first.run_dir)]) == 0  # nothing is left to do
    again = read(first.run_dir / "checkpoint.pt")
    for name in ("weights", "rng", "steps", "episodes"):
        assert_close(again[name], saved[name], rtol=0, atol=0)
    for name in saved["parts"].keys() - {"replay"}:
        assert_close(again["parts"][name], saved["parts"][name], rtol=0, atol=0)
    assert log_rows(first.run_dir) == rows

    default = script.Args().gamma
    line = ["--resume", str(first.run_dir), "--total-timesteps", "6e2", "--gamma", str(default)]
    assert script.main(line) == 0
    flags = json.loads((first.run_dir / "args.json").read_text())
    assert (flags["gamma"], flags["learning_rate"], flags["num_envs"]) == (default, 0.004, 2)
    longer = log_rows(first.run_dir)
    assert longer[: len(rows)] == rows and longer[-1]["step"] >= 600
    share_left = longer[len(rows)]["learning_rate"] / 0.004
    assert 1 - longer[len(rows)]["step"] / 600 < share_left < 1.001 - first.steps / 600


@over(ALL)
def test_init_from_takes_the_weights_the_env_and_the_network(script, quick, demos):
    first = script.train(quick(max_episode_steps=7, hidden_sizes=(5, 6), seed=3))
    flags = {"demos": demos, "epochs": 1} if script.ALGORITHM == "bc" else {"total_timesteps": 1}
    args = script.Args(init_from=first.run_dir / "policy.pt", learning_rate=1e-12, **flags)
    second = script.train(args)
    assert set(second.eval_returns) == {7} and second.run_dir != first.run_dir
    weights = (dict(run.policy.agent.named_parameters()) for run in (first, second))
    assert_close(*([x for key, x in named.items() if "critic" not in key] for named in weights))


@over(Q_LEARNERS)
def test_a_checkpoint_holds_only_the_filled_rows(script):
    runs = [script.train(small(script, buffer_size=size)) for size in (1000, 1_000_000)]
    sizes = [(run.run_dir / "checkpoint.pt").stat().st_size for run in runs]
    assert sizes[1] < sizes[0] + 100
    assert read(runs[1].run_dir / "checkpoint.pt")["parts"]["replay"]["real"].sum() == runs[1].steps


@over(Q_LEARNERS)
def test_the_textbook_flags_train(script):
    flags = {"optimizer": "rmsprop", "loss": "huber", "layer_norm": False, "normalize_obs": False}
    result = script.train(small(script, n_step=1, gamma=1, tau=1, anneal_lr=False, **flags))
    assert {row["learning_rate"] for row in log_rows(result.run_dir)} == {script.Args.learning_rate}
    assert not read(result.run_dir / "checkpoint.pt")["parts"]["optimizer"]["mean"].any()


@over(ALL)
def test_train_leaves_the_process_as_it_found_it(script, quick):
    def state():
        return [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)), torch.get_num_threads()]

    torch.set_num_threads(2)
    before, results = state(), [script.train(quick())]
    thread = threading.Thread(target=lambda: results.append(script.train(quick())))
    thread.start()
    thread.join()
    assert state() == before and same_weights(results[0].run_dir, results[1].run_dir)


@over(ALL)
def test_numpy_numbers_and_floats_for_counts_are_taken(script, quick):
    args = quick(seed=np.int64(3), learning_rate=np.float64(0.01), eval_episodes=3e0)
    assert len(script.train(args).eval_returns) == 3


@over(ALL)
def test_tensorboard_gets_the_log(script, quick):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = script.train(quick(tensorboard=True))
    events = reader.EventAccumulator(str(result.run_dir)).Reload().Scalars("sps")
    assert [event.step for event in events] == [row["step"] for row in log_rows(result.run_dir)]


@over(ALL)
def test_render_shows_the_episodes(script, quick, monkeypatch):
    policy = script.train(quick(max_episode_steps=3)).run_dir / "policy.pt"
    frames = spy(monkeypatch, gym.envs.classic_control.CartPoleEnv, "render")
    assert script.main(["--evaluate", str(policy), "--render", "--eval-episodes", "1"]) == 0
    assert len(frames) == 4


@over(["ppo", "dueling_noisy_dqn"])
def test_an_agent_exports(script, quick):
    policy = script.train(quick()).policy
    example, other = (policy.spaces.encode(np.random.randn(n, 4), None, (n,)) for n in (2, 5))
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(
        policy.agent, (example,), dynamic_shapes=[script.Obs(*[batch] * 3)]
    )
    assert_close(program.module()(other), policy.agent(other))
