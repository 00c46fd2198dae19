"""Looks at what stands above a script's divider: its network, and what its updates are given."""

import sys
from types import SimpleNamespace

import torch
from awkward_envs import brief


def new_agent(script, env_fn, **flags):
    """The Args of a run, and its agent before any training."""
    with script.open_run(brief(script, env_fn, **flags), env_fn, None) as run:
        return run.args, run.agent


def obs_of(script, vector=None, image=None, mask=None):
    """An Obs of vectors [B, V] or images [B, C, H, W]. With no mask, every action is legal."""
    rows = len(image if vector is None else vector)
    return script.Obs(
        torch.empty(rows, 0) if vector is None else torch.as_tensor(vector, dtype=torch.float32),
        torch.empty(rows, 0, 0, 0) if image is None else image,
        torch.ones(rows, 1, dtype=torch.bool) if mask is None else torch.tensor(mask),
    )


@torch.no_grad()
def outputs(policy, vectors):
    """What a policy's networks give: q, or logits and any critic's value."""
    agent = policy.agent
    obs = obs_of(sys.modules[type(agent).__module__], vectors)
    if not hasattr(agent, "actor"):
        return {"q": agent(obs)}
    found = {"logits": agent.actor(agent.encoder(obs))}
    if hasattr(agent, "critic"):
        found["value"] = agent.critic(agent.encoder(obs))
    return found


def caught_batches(script, monkeypatch):
    """A list that gains the batch of each call to update, with its parts as attributes."""
    update, batches = script.update, []

    def catching(*args):
        batch = next(x for x in args if isinstance(x, dict | tuple))
        batches.append(SimpleNamespace(**batch) if isinstance(batch, dict) else batch)
        return update(*args)

    monkeypatch.setattr(script, "update", catching)
    return batches
