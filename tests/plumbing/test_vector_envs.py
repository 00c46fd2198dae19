"""Native vector envs, and envs in worker processes."""

import os
import re
import subprocess
from functools import partial

import awkward_envs as envs
import pytest
import torch
from awkward_envs import LENGTH, WHOLE, brief, fit
from processes import started
from scripts import (
    ANY,
    ANY_Q_LEARNER,
    EACH_FAMILY,
    EACH_LEARNER_LOOP,
    EACH_RUN,
    log_rows,
    over,
    refusal,
    spy,
    words,
)

import bc


def lengths(result):
    return {row.get("episodic_length") for row in log_rows(result.run_dir)} - {None}


@over(ANY)
@pytest.mark.parametrize("name", ["SameStep", "NoReset", "OnTensors", "OnlyNextStep"])
def test_a_native_vector_env_is_used_only_where_it_gives_whole_episodes(script, name):
    many = {"num_envs": 8, "eval_episodes": 8, "num_steps": 16, "total_timesteps": 160}
    result = script.train(brief(script, env_id=f"awkward_envs:{name}-v0", **many))
    assert result.eval_returns == [LENGTH] * 8
    assert lengths(result) == (set() if script is bc else {LENGTH})


@over(EACH_RUN)
def test_an_unusable_vector_env_with_no_single_form_is_refused(script, capsys):
    line = words(brief(script, env_id="awkward_envs:OnlySameStep-v0"))
    message = refusal(script, capsys, *line)
    assert "OnlySameStep-v0" in message and re.search("reset|next.step", message, re.IGNORECASE)


@over(EACH_RUN)
def test_an_env_fn_that_gives_a_vector_env_is_told_the_way(script):
    with pytest.raises(script.InputError, match="vector_entry_point"):
        script.train(brief(script), partial(envs.native, 2))


@over(EACH_FAMILY)
@pytest.mark.parametrize("mode", ["auto", "async"])
def test_an_env_that_can_be_open_only_once_is_trained_and_evaluated(script, mode):
    result = fit(script, envs.Licensed, num_envs=1, vector_mode=mode)
    assert result.eval_returns == WHOLE and (result.run_dir / "result.json").exists()
    assert lengths(result) <= {LENGTH}
    assert script.play(script.Args(evaluate=result.run_dir / "policy.pt"), envs.Licensed) == WHOLE


@pytest.mark.slow
@pytest.mark.posix
@over(ANY)
def test_a_command_ends_if_some_workers_cannot_make_their_env(script):
    args = brief(script, env_id="awkward_envs:Licensed-v0", vector_mode="async", num_envs=3)
    with started(script.__file__, *words(args), stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "FileExistsError" in errors


@over(EACH_LEARNER_LOOP)
def test_an_env_may_train_a_model_of_its_own(script):
    class Curious(envs.Paid):
        def __init__(self):
            self.model = torch.nn.Linear(3, 1)

        def reward(self, action):
            with torch.enable_grad():
                self.model(torch.ones(3)).square().sum().backward()
            return float(self.model.bias.grad is not None)

    assert fit(script, Curious, total_timesteps=16).eval_returns == WHOLE


THREADED = """
import importlib, awkward_envs as envs
for script in map(importlib.import_module, ["ppo", "dqn", "bc"]):
    flags = {"threads": 2, "hidden_sizes": (256, 256), "vector_mode": "async", "eval_every": 24}
    assert envs.fit(script, envs.Simulated, **flags).eval_returns == [envs.LENGTH] * 2
"""


@pytest.mark.slow
@pytest.mark.posix
def test_workers_may_call_torch_after_the_learner_has_used_its_threads(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    with started("-c", THREADED, stderr=subprocess.PIPE, text=True) as process:
        errors = process.communicate(timeout=90)[1]
    assert process.returncode == 0, errors


@pytest.mark.posix
@over(ANY_Q_LEARNER)
def test_no_worker_is_forked_once_training_has_begun(script, monkeypatch):
    """A later fork would pin a copy of the replay's memory."""
    forks, counts = spy(monkeypatch, os, "fork"), []
    args = brief(script, vector_mode="async", eval_every=20)
    script.train(args, envs.Paid, lambda row: counts.append(len(forks)))
    assert set(counts) == {len(forks)}
