"""A policy as one torch module, from batches of raw observations to what env.step takes."""

import math
import re
from dataclasses import dataclass
from inspect import Parameter, Signature
from keyword import iskeyword
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .masks import fits_both_forms, split

ROUNDING = 1e-3  # the share of an input's spread that float32 may round away

Batch = dict[str, Tensor]


@dataclass
class Input:
    name: str
    leaf: Any  # the script's Leaf
    dtype: torch.dtype
    joint: bool = False  # of a mask: it has an entry for each combination of the dimensions
    observed: bool = True  # false for a mask that the env gives beside the observation

    @property
    def keyword(self) -> str:
        """The name, as Python allows it for an argument."""
        word = re.sub(r"\W|^(?=\d)", "_", self.name)
        return word + "_" * (iskeyword(word) or word == "self")


def vector_columns(spaces: Any) -> list[slice]:
    """For each leaf, where the script puts it in its vector. Images and masks take no room."""
    columns, start = [], 0
    for leaf in spaces.leaves:
        width = math.prod(leaf.shape) if leaf.kind == "real" else sum(leaf.sizes)
        columns.append(slice(start, start + width))
        start += width
    return columns


def spread(policy: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each entry of the vector, as the policy scales it."""
    moments = getattr(policy.agent.encoder, "moments", None)
    if moments is None:
        width = vector_columns(policy.spaces)[-1].stop
        return np.zeros(width), np.ones(width)
    return moments.mean.numpy(), moments.std.numpy()


def observed_inputs(policy: Any, outputs: list[str]) -> list[Input]:
    """An input for each leaf. A real one is float32, unless that would erase what it tells."""
    spaces, sizes = policy.spaces, policy.spaces.action.sizes
    mean, std = spread(policy)
    erased = np.finfo("f").eps * abs(mean) > ROUNDING * std
    dtypes = {"real": torch.float32, "choice": torch.int64, "mask": torch.bool}
    dtypes["image"] = torch.int8 if spaces.record["board"] else torch.uint8
    inputs = []
    for leaf, columns in zip(spaces.leaves, vector_columns(spaces), strict=True):
        name = "_".join(map(str, leaf.path))
        if not leaf.path or not isinstance(leaf.path[0], str) or name in outputs:
            name = "_".join(map(str, ("obs", *leaf.path)))
        fine = leaf.kind == "real" and spaces.vector_dtype == "float64" and erased[columns].any()
        joint = math.prod(leaf.shape) != sum(sizes) or fits_both_forms(sizes)
        inputs.append(Input(name, leaf, torch.float64 if fine else dtypes[leaf.kind], joint))
    return inputs


class Exported(nn.Module):
    """The script's own Agent.act, between tensor forms of its encoding and decoding."""

    def __init__(
        self, script: ModuleType, policy: Any, inputs: list[Input], draws: bool, scores: bool
    ) -> None:
        super().__init__()
        self.script, self.inputs, self.draws, self.with_scores = script, inputs, draws, scores
        self.agent, self.spaces = policy.agent, policy.spaces
        self.dtype = getattr(torch, self.spaces.record["action_dtype"])

        def forward(**given: Tensor) -> Any:
            return self.outputs(given) if scores else self.outputs(given)[0]

        # torch.export takes the inputs' names from the signature, and fails on a bare **given.
        named = [Parameter(part.keyword, Parameter.KEYWORD_ONLY) for part in inputs]
        vars(forward)["__signature__"] = Signature(named)
        self.forward = forward

    def outputs(self, given: Batch) -> tuple[Tensor, ...]:
        obs = self.encode(given)
        action = self.decode(self.agent.act(obs, self.draws))
        action = action.reshape(obs.mask.shape[0], *self.spaces.action.shape).to(self.dtype)
        return (action, self.scores(obs)) if self.with_scores else (action,)

    def scores(self, obs: Any) -> Tensor:
        """A DQN's Q-values, or the probabilities of each softmax, side by side."""
        agent = self.agent
        if not hasattr(agent, "head"):
            return torch.where(obs.mask, agent(obs), -math.inf)
        chances = agent.head.table(agent.actor(agent.encoder(obs)), obs.mask).softmax(dim=2)
        return torch.cat([chances[:, i, :size] for i, size in enumerate(self.spaces.outputs)], 1)

    def encode(self, given: Batch) -> Any:
        rows = next(iter(given.values())).shape[0]
        vectors, images = [], []
        legal = torch.ones(rows, sum(self.spaces.outputs), dtype=torch.bool)
        dtype = getattr(torch, self.spaces.vector_dtype)
        for part in self.inputs:
            value, leaf = given[part.keyword], part.leaf
            flat = value.reshape(rows, math.prod(leaf.shape))
            if leaf.kind == "real":
                vectors.append(flat.to(dtype))
            elif leaf.kind == "choice":
                vectors.append(one_hot(flat, leaf).to(dtype))
            elif leaf.kind == "mask":
                legal = legal & self.legal(flat, part.joint)
            else:
                images.append(self.channels_first(value, leaf.shape))
        vector = torch.cat(vectors, 1) if vectors else torch.zeros(rows, 0)
        image = torch.cat(images, 1) if images else torch.zeros(rows, 0, 0, 0)
        return self.script.Obs(vector, image, legal)

    def legal(self, mask: Tensor, joint: bool) -> Tensor:
        """A mask with an entry for each of the network's outputs."""
        sizes = self.spaces.action.sizes
        if joint or len(self.spaces.outputs) == len(sizes):
            return mask
        return mask[:, torch.tensor(self.spaces.choices + np.cumsum(sizes) - sizes)].all(dim=2)

    def channels_first(self, images: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Shows the script a numbered picture, to see where it puts the channels."""
        numbered = np.arange(math.prod(shape))
        moved = self.script.channels_first(numbered.reshape(1, *shape))
        if not np.array_equal(moved.ravel(), numbered):
            images = images.movedim(-1, -3)
        return images.reshape(-1, *moved.shape[1:])

    def decode(self, action: Tensor) -> Tensor:
        leaf = self.spaces.action
        if len(self.spaces.outputs) < len(leaf.sizes):
            action = torch.tensor(self.spaces.choices.copy())[action.reshape(-1)]
        if leaf.sizes:
            return action.reshape(-1, len(leaf.sizes)) + torch.tensor(leaf.starts)
        if self.dtype != torch.float32:
            action = action.double() if self.dtype.is_floating_point else action.round().double()
        low, high = torch.tensor(self.spaces.record["action_bounds"], dtype=action.dtype)
        return action.maximum(low).minimum(high)


def one_hot(values: Tensor, leaf: Any) -> Tensor:
    """The entries [B, K] of a choice, as K one-hot codes side by side."""
    entry = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
    ranges = zip(leaf.starts, leaf.sizes, strict=True)
    meaning = np.concatenate([start + np.arange(size) for start, size in ranges])
    return values[:, torch.tensor(entry)] == torch.tensor(meaning)


def examples(policy: Any, inputs: list[Input], rows: int) -> Batch:
    """Random inputs, whose numbers spread like those that the policy was trained on."""
    rng, spaces = np.random.default_rng(0), policy.spaces
    mean, std = spread(policy)
    vector = mean + std * rng.normal(size=(rows, len(mean)))
    columns = dict(zip(spaces.leaves, vector_columns(spaces), strict=True))
    batch = {}
    for part in inputs:
        leaf, size = part.leaf, math.prod(part.leaf.shape)
        if leaf.kind == "real":
            values: np.ndarray = vector[:, columns[leaf]]
        elif leaf.kind == "choice":
            values = rng.integers(leaf.sizes, size=(rows, size)) + leaf.starts
        elif leaf.kind == "mask":
            values = example_masks(spaces.action.sizes, part, rows, rng)
        else:
            values = rng.integers(256 if part.dtype == torch.uint8 else 2, size=(rows, size))
        batch[part.keyword] = torch.tensor(values).reshape(rows, *leaf.shape).to(part.dtype)
    return batch


def example_masks(sizes: Any, part: Input, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Random masks. In each row some action is legal, and it is the same one for every input."""
    legal = rng.random((rows, math.prod(part.leaf.shape))) < 0.6
    kept = np.arange(rows)[:, None] % sizes
    if part.joint:
        columns = np.ravel_multi_index(tuple(kept.T), sizes)[:, None]
    else:
        columns = kept + np.cumsum(sizes) - sizes
    np.put_along_axis(legal, columns, True, axis=1)
    return legal


def answer(policy: Any, inputs: list[Input], batch: Batch, row: int) -> np.ndarray:
    """The most likely action for one row of the inputs, by the loaded policy itself."""
    nest: dict[Any, Any] = {}  # a dict with the keys 0, 1, ... stands for a tuple
    mask: Any = None
    for part in inputs:
        value = batch[part.keyword][row].numpy()
        if not part.observed:
            mask = value if part.joint else tuple(split(value, policy.spaces.action.sizes))
            continue
        path: list[Any] = ["obs", *part.leaf.path]
        place = nest
        for key in path[:-1]:
            place = place.setdefault(key, {})
        place[path[-1]] = value
    return np.asarray(policy(nest["obs"], mask, deterministic=True))
