"""Each minimal script learns CartPole."""

import pytest
import torch
from minimal_scripts import each, new_agent, result
from scripts import LEARNERS, log_rows

from minimal import bc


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
    bc.train(bc.Args(demos=demos, run_dir="run", epochs=60, eval_episodes=3))
    losses = [row["loss"] for row in log_rows("run")]
    assert len(losses) == 60 and losses[-1] < losses[0] / 3
    assert result()["eval_return_mean"] >= 475 and result()["steps"] == 60 * 400
