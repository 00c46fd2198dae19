"""People copy a script to change its network, and the plumbing must go along with that."""

import numpy as np
import pytest
import torch
from awkward_envs import LAMPS, Quiz, fit
from scripts import EACH_FAMILY, EACH_LEARNER_FAMILY, EACH_LOOP, log_rows, over, read, resume
from torch import nn

import bc
import dqn


def edit_agent(script, monkeypatch, edit):
    """As if edit(self) were the last line of Agent.__init__. Gives a list of first weights."""
    original, firsts = script.Agent.__init__, []

    def __init__(self, *args, **kwargs):
        original(self, *args, **kwargs)
        edit(self)
        firsts.append({name: x.detach().clone() for name, x in self.named_parameters()})

    monkeypatch.setattr(script.Agent, "__init__", __init__)
    return firsts


@over(EACH_LOOP)
def test_a_frozen_layer_and_an_unused_head_stay_while_the_rest_trains(script, monkeypatch):
    def edit(agent):
        next(x for x in agent.modules() if isinstance(x, nn.Linear)).requires_grad_(False)
        agent.encoder.spare = nn.Linear(3, 2, bias=False)  # which comes first among the weights

    firsts = edit_agent(script, monkeypatch, edit)
    fit(script, Quiz, run_dir="run", weight_decay=0)
    weights = resume(script, Quiz).policy.agent.state_dict()
    unmoved = [torch.equal(weights[name], first) for name, first in firsts[0].items()]
    assert unmoved[:5] == [True, True, True, False, False]


class Spelling(Quiz):
    """Shows the same lamps in every episode, and its return spells out the actions."""

    def observe(self):
        return np.float32(np.arange(3) == self.t % 3)

    def reward(self, action):
        return float(action * 3**self.t)


@over(EACH_FAMILY)
def test_dropout_is_on_in_updates_and_off_in_evaluations_and_policies(script, monkeypatch):
    def add_dropout(agent):
        agent.encoder.dropout = nn.Dropout(0.5)
        agent.encoder.register_forward_hook(lambda encoder, _, features: encoder.dropout(features))

    def noted(agent, *args, **kwargs):
        modes.append(agent.encoder.dropout.training)
        return update(agent, *args, **kwargs)

    update, modes = script.update, []
    edit_agent(script, monkeypatch, add_dropout)
    monkeypatch.setattr(script, "update", noted)
    result = fit(script, Spelling, eval_episodes=3, eval_every=24, learning_rate=1e-20)
    assert len(modes) > 1 and all(modes)
    spelled = sum(result.policy(LAMPS[t % 3], deterministic=True) * 3**t for t in range(6))
    assert (
        script.play(script.Args(evaluate=result.run_dir, sample=False), Spelling) == [spelled] * 3
    )
    assert script.play(script.Args(evaluate=result.run_dir), Spelling) == result.eval_returns
    if script is bc:
        run = fit(bc, Quiz, epochs=4, learning_rate=1e-20, validation_fraction=0.5).run_dir
        assert len({row["validation_loss"] for row in log_rows(run)}) == 1


@over(EACH_LEARNER_FAMILY)
def test_a_policy_of_another_network_is_refused_by_the_stock_script(script, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(nn, "ReLU", lambda inplace=False: nn.Tanh())
        fit(script, Quiz, run_dir="run")
    with monkeypatch.context() as patch:
        edit_agent(script, patch, lambda agent: agent.add_module("spare", nn.Linear(3, 2)))
        fit(script, Quiz, run_dir="larger")
    for use, cause in [
        (lambda: script.load_policy("run"), "network"),
        (lambda: resume(script, Quiz), "network"),
        (lambda: fit(script, Quiz, init_from="larger"), "spare"),
    ]:
        with pytest.raises(script.InputError, match=cause):
            use()


def test_a_column_of_the_replay_and_a_torch_optimiser_outlast_a_resume(monkeypatch):
    def write_one_more(replay, **columns):
        write(replay, **columns, **{"bonus": columns["reward"] + 7} if "reward" in columns else {})

    def begin_with_one_more(run, **parts):
        model = nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        if not run.args.resume:
            model(torch.tensor([7.0])).backward()
            optimizer.step()
        begin(run, **parts, curiosity=model, own=optimizer)

    write, begin = dqn.Replay.write, dqn.Run.begin
    monkeypatch.setattr(dqn.Replay, "write", write_one_more)
    monkeypatch.setattr(dqn.Run, "begin", begin_with_one_more)
    fit(dqn, Quiz, run_dir="run")
    steps, parts = resume(dqn, Quiz).steps, read("run/checkpoint.pt")["parts"]
    real, bonus, reward = map(parts["replay"]["columns"].get, ("real", "bonus", "reward"))
    assert real.sum() == steps and (bonus[real] == reward[real] + 7).all()
    assert parts["own"]["state"][0]["momentum_buffer"].item() == 7
