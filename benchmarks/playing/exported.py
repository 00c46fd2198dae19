"""A policy as one torch module, from batches of raw observations to what env.step takes."""

import math
import re
from collections import defaultdict
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..base.cli import require
from .envs import part_at
from .masks import fits_both_forms, split
from .policies import Complete

ROWS = 128  # of the examples, on which a file is checked
ROUNDING = 1e-3  # the share of an input's spread that float32 may round away

Batch = dict[str, Tensor]


class Input(NamedTuple):
    name: str
    leaf: Any  # the script's Leaf, with no path for a mask that is given beside the observation
    example: Tensor  # random rows, which spread like those that the policy was trained on
    joint: bool  # of a mask: it has an entry for each combination of the dimensions


def inputs_of(policy: Any, action_mask: bool, joint_mask: bool, scores: bool) -> dict[str, Input]:
    """The parts of the observation, and a mask if it is needed or asked for, by their keywords."""
    spaces, sizes, rng = policy.spaces, policy.spaces.action.sizes, np.random.default_rng(0)
    inputs, column = [], 0
    for leaf in spaces.leaves:
        name = "_".join(map(str, leaf.path))
        taken = name == "action" or (scores and name == "scores")
        if not leaf.path or not isinstance(leaf.path[0], str) or taken:
            name = "_".join(map(str, ("obs", *leaf.path)))
        joint = math.prod(leaf.shape) != sum(sizes) or fits_both_forms(sizes)
        inputs.append(Input(name, leaf, example(policy, leaf, column, joint, rng), joint))
        column += math.prod(leaf.shape) if leaf.kind == "real" else sum(leaf.sizes)
    if joint_mask:
        require(len(spaces.outputs) == 1, "--joint-mask needs training with --joint-actions")
        spaces.record["joint"] = True  # which is how it then reads a mask that fits both forms
    taken = any(part.name == "action_mask" for part in inputs)
    if policy.needs_mask or ((action_mask or joint_mask) and not taken):
        require(sizes, "Box actions take no mask")
        joint = joint_mask or (spaces.record.get("joint", False) and not action_mask)
        leaf = type(spaces.action)(None, "mask", (math.prod(sizes) if joint else sum(sizes),))
        name = "info_action_mask" if taken else "action_mask"
        inputs.append(Input(name, leaf, example(policy, leaf, column, joint, rng), joint))
    words = [re.sub(r"\W|^(?=\d)", "_", part.name) for part in inputs]
    words = [word + "_" * (iskeyword(word) or word == "self") for word in words]
    require(len(set(words)) == len(words), f"two parts of the observation share a name: {words}")
    return dict(zip(words, inputs, strict=True))


def example(policy: Any, leaf: Any, column: int, joint: bool, rng: np.random.Generator) -> Tensor:
    """Rows in the input's type. A real leaf starts at this column of the script's vector."""
    spaces, shape = policy.spaces, (ROWS, math.prod(leaf.shape))
    if leaf.kind == "real":
        mean, std = np.zeros(1), np.ones(1)
        if (moments := policy.agent.encoder.moments) is not None:
            mean, std = (x[column : column + shape[1]].numpy() for x in (moments.mean, moments.std))
        erased = (np.finfo("f").eps * abs(mean) > ROUNDING * std).any()  # by float32
        values = rng.normal(mean, std, shape).astype(spaces.vector_dtype if erased else "float32")
    elif leaf.kind == "choice":
        values = rng.integers(leaf.sizes, size=shape) + leaf.starts
    elif leaf.kind == "mask":  # every mask allows the first action, so that some action is legal
        values = rng.random(shape) < 0.6
        values[:, 0 if joint else np.cumsum(spaces.action.sizes) - spaces.action.sizes] = True
    elif spaces.record["board"]:
        values = rng.integers(2, size=shape, dtype=np.int8)
    else:
        values = rng.integers(256, size=shape, dtype=np.uint8)
    return torch.tensor(values).reshape(ROWS, *leaf.shape)


class Exported(nn.Module):
    """The script's own Agent.act, between tensor forms of its encoding and decoding."""

    def __init__(self, player: Complete, inputs: dict[str, Input], draws: bool, scores: bool):
        super().__init__()
        self.script, self.policy = player.script, player.policy
        self.agent, self.spaces = player.policy.agent, player.policy.spaces
        self.inputs, self.draws, self.with_scores = inputs, draws, scores
        self.is_dqn = not hasattr(self.agent, "head")

        def forward(**given: Tensor) -> Any:
            return self.outputs(given, draws) if scores else self.outputs(given, draws)[0]

        # torch.export takes the inputs' names from the signature, and fails on a bare **given.
        named = [Parameter(keyword, Parameter.KEYWORD_ONLY) for keyword in inputs]
        vars(forward)["__signature__"] = Signature(named)
        self.forward = forward

    @property
    def examples(self) -> Batch:
        return {keyword: part.example for keyword, part in self.inputs.items()}

    def outputs(self, given: Batch, draws: bool) -> tuple[Tensor, ...]:
        obs = self.encode(given)
        action = self.decode(self.agent.act(obs, draws))
        action = action.reshape(obs.mask.shape[0], *self.spaces.action.shape)
        action = action.to(getattr(torch, self.spaces.record["action_dtype"]))
        return (action, self.scores(obs)) if self.with_scores else (action,)

    def scores(self, obs: Any) -> Tensor:
        """A DQN's Q-values, or the probabilities of each softmax, side by side."""
        if self.is_dqn:
            return torch.where(obs.mask, self.agent(obs), -math.inf)
        logits = self.agent.head.table(self.agent.actor(self.agent.encoder(obs)), obs.mask)
        chances = logits.softmax(dim=2)
        return torch.cat([chances[:, i, :size] for i, size in enumerate(self.spaces.outputs)], 1)

    def encode(self, given: Batch) -> Any:
        spaces, sizes = self.spaces, self.spaces.action.sizes
        rows, vectors, images = next(iter(given.values())).shape[0], [], []
        legal = torch.ones(rows, sum(spaces.outputs), dtype=torch.bool)
        for keyword, (_, leaf, _, joint) in self.inputs.items():
            flat = given[keyword].reshape(rows, math.prod(leaf.shape))
            if leaf.kind in ("real", "choice"):
                numbers = one_hot(flat, leaf) if leaf.sizes else flat
                vectors.append(numbers.to(getattr(torch, spaces.vector_dtype)))
            elif leaf.kind == "image":
                images.append(self.channels_first(given[keyword], leaf.shape))
            elif joint or len(spaces.outputs) == len(sizes):
                legal = legal & flat
            else:  # a combination is legal if each of its parts is
                columns = torch.tensor(spaces.choices + np.cumsum(sizes) - sizes)
                legal = legal & flat[:, columns].all(dim=2)
        vector = torch.cat(vectors, 1) if vectors else torch.zeros(rows, 0)
        image = torch.cat(images, 1) if images else torch.zeros(rows, 0, 0, 0)
        return self.script.Obs(vector, image, legal)

    def channels_first(self, images: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Shows the script a numbered picture, to see where it puts the channels."""
        numbered = np.arange(math.prod(shape))
        moved = self.script.channels_first(numbered.reshape(1, *shape))
        if not np.array_equal(moved.ravel(), numbered):
            images = images.movedim(-1, -3)
        return images.reshape(-1, *moved.shape[1:])

    def decode(self, action: Tensor) -> Tensor:
        leaf, record = self.spaces.action, self.spaces.record
        if len(self.spaces.outputs) < len(leaf.sizes):
            action = torch.tensor(self.spaces.choices.copy())[action.reshape(-1)]
        if leaf.sizes:
            return action.reshape(-1, len(leaf.sizes)) + torch.tensor(leaf.starts)
        if record["action_dtype"] != "float32":
            action = (action if "float" in record["action_dtype"] else action.round()).double()
        low, high = torch.tensor(record["action_bounds"], dtype=action.dtype)
        return action.maximum(low).minimum(high)

    def answer(self, row: int) -> Any:
        """The most likely action for one row of the examples, by the loaded policy itself."""
        given, mask = tree(), None
        for _, leaf, examples, joint in self.inputs.values():
            value = examples[row].numpy()
            if leaf.path is None:
                mask = value if joint else tuple(split(value, self.spaces.action.sizes))
            else:
                path = ("obs", *leaf.path)
                part_at(given, path[:-1])[path[-1]] = value
        return self.policy(given["obs"], mask, deterministic=True)


def tree() -> dict:
    """Nested dicts that grow as they are read. One with the keys 0, 1, ... stands for a tuple."""
    return defaultdict(tree)


def one_hot(values: Tensor, leaf: Any) -> Tensor:
    """The entries [B, K] of a choice, as K one-hot codes side by side."""
    entry = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
    meaning = np.concatenate(list(map(np.arange, leaf.sizes))) + np.array(leaf.starts)[entry]
    return values[:, torch.tensor(entry)] == torch.tensor(meaning)


def traced(module: Exported) -> torch.export.ExportedProgram:
    """The module for batches of any size, with no path of this machine in it."""
    batch = {name: values[:2].clone() for name, values in module.examples.items()}
    rows = {0: torch.export.Dim("batch")}
    program = torch.export.export(module, (), batch, dynamic_shapes=dict.fromkeys(batch, rows))
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else ():
            for key in ("stack_trace", "nn_module_stack"):
                node.meta.pop(key, None)
    return program
