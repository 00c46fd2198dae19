"""People copy a script to change its network, and the plumbing must go along with that."""

import numpy as np
import pytest
import torch
from awkward_envs import LAMPS, Quiz, fit
from scripts import (
    ALL,
    ANY_Q_LEARNER,
    EACH_FAMILY,
    EACH_LOOP,
    EACH_NETWORK,
    log_rows,
    over,
    read,
    resume,
)
from torch import nn

import bc


def edit_agent(script, monkeypatch, edit):
    """As if edit(self) were the last line of Agent.__init__. Gives a list of first weights."""
    original, firsts = script.Agent.__init__, []

    def __init__(self, *args, **kwargs):
        original(self, *args, **kwargs)
        edit(self)
        firsts.append({name: x.detach().clone() for name, x in self.named_parameters()})

    monkeypatch.setattr(script.Agent, "__init__", __init__)
    return firsts


def first_layer(agent):
    return next(layer for layer in agent.modules() if isinstance(layer, nn.Linear))


@over(EACH_LOOP)
def test_a_frozen_layer_stays_while_the_rest_trains_and_resumes(script, monkeypatch):
    firsts = edit_agent(script, monkeypatch, lambda agent: first_layer(agent).requires_grad_(False))
    fit(script, Quiz, run_dir="run")
    resume(script, Quiz)
    weights = read("run/policy.pt")["weights"]
    unmoved = [torch.equal(weights[name], first) for name, first in firsts[0].items()]
    assert unmoved[:2] == [True, True] and not any(unmoved[2:4])


def add_a_head(agent):
    agent.encoder.spare = nn.Linear(3, 2)


@over(EACH_LOOP)
def test_a_head_that_no_loss_uses_changes_nothing_else(script, monkeypatch):
    def add_it_without_drawing(agent):
        with torch.random.fork_rng(devices=[]):
            add_a_head(agent)

    stock = read(fit(script, Quiz).run_dir / "policy.pt")["weights"]
    edit_agent(script, monkeypatch, add_it_without_drawing)
    edited = read(fit(script, Quiz).run_dir / "policy.pt")["weights"]
    assert edited["encoder.spare.weight"].isfinite().all()
    torch.testing.assert_close({name: edited[name] for name in stock}, stock, rtol=0, atol=1e-4)


class Spelling(Quiz):
    """Shows the same lamps in every episode, and its return spells out the actions."""

    def observe(self):
        return np.float32(np.arange(3) == self.t % 3)

    def reward(self, action):
        return float(action * 3**self.t)


def add_dropout(agent):
    agent.encoder.dropout = nn.Dropout(0.5)
    agent.encoder.register_forward_hook(lambda encoder, _, features: encoder.dropout(features))


@over(ALL)
def test_dropout_is_on_in_updates_and_off_in_evaluations_and_policies(script, monkeypatch):
    edit_agent(script, monkeypatch, add_dropout)
    update, modes = script.update, []

    def noted(agent, *args, **kwargs):
        modes.append(agent.encoder.dropout.training)
        return update(agent, *args, **kwargs)

    monkeypatch.setattr(script, "update", noted)
    result = fit(script, Spelling, eval_episodes=3, eval_every=24, learning_rate=1e-6)
    assert len(modes) > 1 and all(modes)

    spelled = sum(result.policy(LAMPS[t % 3], deterministic=True) * 3**t for t in range(6))
    greedy = script.Args(evaluate=result.run_dir, sample=False)
    assert script.play(greedy, Spelling) == [spelled] * 3
    again = script.play(script.Args(evaluate=result.run_dir), Spelling)
    assert result.eval_returns == again  # which a loaded policy plays with no dropout


def test_dropout_is_off_when_bc_validates(monkeypatch):
    edit_agent(bc, monkeypatch, add_dropout)
    run = fit(bc, Quiz, epochs=4, learning_rate=1e-20, validation_fraction=0.5).run_dir
    assert len({row["validation_loss"] for row in log_rows(run)}) == 1


@over(EACH_FAMILY)
def test_weights_that_do_not_fit_an_edited_network_are_named(script, monkeypatch):
    stock = fit(script, Quiz).run_dir / "policy.pt"
    with monkeypatch.context() as patch:
        edit_agent(script, patch, add_a_head)
        with pytest.raises(script.InputError, match=r"encoder\.spare\.(weight|bias)"):
            fit(script, Quiz, init_from=stock)
        edited = fit(script, Quiz).run_dir / "policy.pt"
    with pytest.raises(script.InputError, match=r"encoder\.spare\.(weight|bias)"):
        fit(script, Quiz, init_from=edited)

    def widen(agent):
        first_layer(agent).weight = nn.Parameter(torch.zeros(16, 4))

    edit_agent(script, monkeypatch, widen)
    with pytest.raises(script.InputError, match=r"(actor|net)\.0\.weight"):
        fit(script, Quiz, init_from=stock)


@over(EACH_NETWORK)
def test_a_policy_with_other_activations_is_refused_by_the_stock_script(script, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(nn, "ReLU", lambda inplace=False: nn.Tanh())
        edited = fit(script, Quiz, run_dir="run")
        assert script.play(script.Args(evaluate="run"), Quiz) == edited.eval_returns
    for use in (
        lambda: script.load_policy("run"),
        lambda: script.play(script.Args(evaluate="run"), Quiz),
        lambda: resume(script, Quiz),
        lambda: fit(script, Quiz, init_from="run"),
    ):
        with pytest.raises(script.InputError, match="network"):
            use()


@over(ANY_Q_LEARNER)
def test_a_column_added_to_the_replay_outlasts_a_resume(script, monkeypatch):
    write = script.Replay.write

    def write_one_more(replay, **columns):
        if "reward" in columns:
            columns["bonus"] = columns["reward"] + 7
        write(replay, **columns)

    monkeypatch.setattr(script.Replay, "write", write_one_more)
    fit(script, Quiz, run_dir="run")
    steps = resume(script, Quiz).steps
    columns = read("run/checkpoint.pt")["parts"]["replay"]["columns"]
    real = columns["real"]
    assert real.sum() == steps and (columns["bonus"][real] == columns["reward"][real] + 7).all()


@over(EACH_FAMILY)
def test_a_torch_optimiser_is_saved_and_restored_as_a_part(script, monkeypatch):
    begin, optimizers = script.Run.begin, []

    def begin_with_one_more(run, **parts):
        model = nn.Linear(1, 1)
        optimizers.append(torch.optim.SGD(model.parameters(), momentum=0.9))
        if not run.args.resume:
            model(torch.tensor([7.0])).backward()
            optimizers[0].step()
        begin(run, **parts, curiosity=model, its_optimizer=optimizers[-1])

    monkeypatch.setattr(script.Run, "begin", begin_with_one_more)
    fit(script, Quiz, run_dir="run")
    resume(script, Quiz)
    assert optimizers[1].state_dict()["state"][0]["momentum_buffer"].item() == 7
