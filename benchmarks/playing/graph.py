"""A policy as one torch module, from batches of raw observations to what env.step takes."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from inspect import Parameter, Signature
from keyword import iskeyword
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

DTYPES = {
    "real": torch.float32,
    "choice": torch.int64,
    "image": torch.uint8,
    "board": torch.int8,
    "mask": torch.bool,
}


@dataclass
class Input:
    name: str
    leaf: Any  # the script's Leaf
    observed: bool = True  # false for a mask that the env gives beside the observation
    per_dimension: bool = False  # of a mask: the dimensions lie side by side

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.leaf.kind]

    @property
    def keyword(self) -> str:
        """The name, as Python allows it for an argument."""
        word = re.sub(r"\W|^(?=\d)", "_", self.name)
        return word + "_" * (iskeyword(word) or word == "self")

    def __str__(self) -> str:
        return f"{self.name}: {described(self.dtype, self.leaf.shape)}"


def described(dtype: torch.dtype, shape: tuple[int, ...]) -> str:
    return f"{str(dtype).removeprefix('torch.')} [{', '.join(map(str, ('batch', *shape)))}]"


def observed_inputs(spaces: Any) -> Iterator[Input]:
    for leaf in spaces.leaves:
        keyed = leaf.path and isinstance(leaf.path[0], str) and leaf.path != ("action",)
        name = "_".join(map(str, leaf.path if keyed else ("obs", *leaf.path)))
        joint = math.prod(leaf.shape) == math.prod(spaces.action.sizes)
        yield Input(name, leaf, per_dimension=leaf.kind == "mask" and not joint)


class Graph(nn.Module):
    """The script's own Agent, between tensor forms of its Spaces.encode and Spaces.decode."""

    def __init__(self, script: ModuleType, policy: Any, inputs: list[Input]) -> None:
        super().__init__()
        self.script, self.inputs = script, inputs
        self.agent, self.spaces = policy.agent, policy.spaces
        self.dtype = torch.from_numpy(np.empty(0, self.spaces.dtype)).dtype

        def forward(**given: Tensor) -> Tensor:
            return self.act(given)

        # torch.export takes the inputs' names from the signature, and fails on a bare **given.
        named = [Parameter(part.keyword, Parameter.KEYWORD_ONLY) for part in inputs]
        vars(forward)["__signature__"] = Signature(named)
        self.forward = forward

    def act(self, given: dict[str, Tensor]) -> Tensor:
        rows = next(iter(given.values())).shape[0]
        vectors, images = [], []
        legal = torch.ones(rows, self.spaces.action_size, dtype=torch.bool)
        for part in self.inputs:
            value, leaf = given[part.keyword], part.leaf
            flat = value.reshape(rows, math.prod(leaf.shape))
            if leaf.kind == "real":
                vectors.append(flat)
            elif leaf.kind == "choice":
                vectors.append(one_hot(flat, leaf))
            elif leaf.kind == "mask":
                legal = legal & self.legal(flat, part.per_dimension)
            else:
                images.append(self.channels_first(value, leaf.shape))
        vector = torch.cat(vectors, 1) if vectors else torch.zeros(rows, 0)
        image = torch.cat(images, 1) if images else torch.zeros(rows, 0, 0, 0)
        action = self.decode(self.choose(self.script.Obs(vector, image, legal)))
        return action.reshape(rows, *self.spaces.action.shape).to(self.dtype)

    def choose(self, obs: Any) -> Tensor:
        if hasattr(self.agent, "epsilon"):  # a DQN's act keeps a list, which fixes the batch size
            return self.script.rule_out(self.agent(obs), obs.mask).argmax(dim=1)
        return self.agent.act(obs)

    def legal(self, mask: Tensor, per_dimension: bool) -> Tensor:
        if per_dimension and not self.spaces.factored:
            return mask[:, torch.tensor(self.spaces.columns)].all(dim=2)
        return mask

    def channels_first(self, images: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Shows the script a numbered picture, to see where it puts the channels."""
        numbered = np.arange(math.prod(shape))
        moved = self.script.channels_first(numbered.reshape(1, *shape))
        if not np.array_equal(moved.ravel(), numbered):
            images = images.movedim(-1, -3)
        return images.reshape(-1, *moved.shape[1:])

    def decode(self, action: Tensor) -> Tensor:
        spaces = self.spaces
        if spaces.factored:
            return action + torch.tensor(spaces.action.starts)
        if not spaces.continuous:
            return torch.tensor(spaces.choices)[action]
        if self.dtype != torch.float32:
            action = action.double() if self.dtype.is_floating_point else action.round().double()
        low, high = (torch.tensor(bound, dtype=action.dtype) for bound in (spaces.low, spaces.high))
        return action.maximum(low).minimum(high)


def one_hot(values: Tensor, leaf: Any) -> Tensor:
    """The entries [B, K] of a choice, as K one-hot codes side by side."""
    entry = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
    ranges = zip(leaf.starts, leaf.sizes, strict=True)
    meaning = np.concatenate([start + np.arange(size) for start, size in ranges])
    return (values[:, torch.tensor(entry)] == torch.tensor(meaning)).float()


def examples(policy: Any, inputs: list[Input], rows: int) -> dict[str, Tensor]:
    """Random inputs, whose numbers spread like those that the policy was trained on."""
    rng, spaces = np.random.default_rng(0), policy.spaces
    vector = rng.normal(size=(rows, spaces.vector_size))
    if (moments := getattr(policy.agent.encoder, "moments", None)) is not None:
        vector = moments.mean.numpy() + moments.std.numpy() * vector
    found, column = {}, 0
    for part in inputs:
        leaf, size = part.leaf, math.prod(part.leaf.shape)
        if leaf.kind == "real":
            values: np.ndarray = vector[:, column : column + size]
            column += size
        elif leaf.kind == "choice":
            values = rng.integers(leaf.sizes, size=(rows, size)) + leaf.starts
            column += sum(leaf.sizes)
        elif leaf.kind == "mask":
            values = example_masks(spaces, part, rows, rng)
        else:
            values = rng.integers(256 if leaf.kind == "image" else 2, size=(rows, size))
        found[part.name] = torch.tensor(values).reshape(rows, *leaf.shape).to(part.dtype)
    return found


def example_masks(spaces: Any, part: Input, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Random masks. In each row some action is legal, and it is the same one for every input."""
    sizes = spaces.action.sizes
    legal = rng.random((rows, math.prod(part.leaf.shape))) < 0.6
    kept = np.arange(rows)[:, None] % sizes
    if part.per_dimension:
        columns = kept + spaces.offsets
    else:
        columns = np.ravel_multi_index(tuple(kept.T), sizes)[:, None]
    np.put_along_axis(legal, columns, True, axis=1)
    return legal


def answer(policy: Any, inputs: list[Input], row: dict[str, np.ndarray]) -> np.ndarray:
    """What the policy itself does with one row of the inputs."""
    nest: dict[Any, Any] = {}  # a dict with the keys 0, 1, ... stands for a tuple
    mask: Any = None
    for part in inputs:
        value = row[part.name]
        if not part.observed:
            split = tuple(np.split(value, policy.spaces.offsets[1:]))
            mask = split if part.per_dimension else value
            continue
        path: list[Any] = ["obs", *part.leaf.path]
        *keys, last = path
        place = nest
        for key in keys:
            place = place.setdefault(key, {})
        place[last] = value
    return np.asarray(policy(nest["obs"], mask))
