"""Lets a script take each gradient step as one CUDA graph, with no change to its code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ..base.cli import require

MAX_SHAPES = 64  # batches of further shapes are stepped eagerly, as each graph holds its inputs


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, dict):
        return tensors_in(tuple(value.values()))
    if isinstance(value, tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def cloned(value: Any) -> Any:
    """A copy of the tensors in nested dicts and tuples. All else stays the same object."""
    if isinstance(value, dict):
        return {key: cloned(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(cloned, value))
    return value.clone() if isinstance(value, Tensor) else value


class Graph:
    """The graph of one step, for one shape of batch, with the tensors that it reads and writes."""

    def __init__(self, step: Callable[..., Any], arguments: tuple[Any, ...], pool: Any) -> None:
        device = tensors_in(arguments)[0].device
        self.arguments = tuple(
            torch.full((), x, device=device) if isinstance(x, float) else cloned(x)
            for x in arguments
        )
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, pool):  # this records the step, and does not take it
            self.result = step(*self.arguments)

    def replay(self, arguments: tuple[Any, ...]) -> Any:
        for slot, value in zip(self.arguments, arguments, strict=True):
            if isinstance(value, float):
                slot.fill_(value)
            for tensor, source in zip(tensors_in(slot), tensors_in(value), strict=False):
                tensor.copy_(source)
        self.graph.replay()
        return cloned(self.result)


class Graphed:
    """A step that runs eagerly on the first batch of each shape, and as a graph from then on."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self.step = step
        self.graphs: dict[tuple[Any, ...], Graph] = {}
        self.pool: Any = None  # working memory, which the graphs share as they never run at once

    def __call__(self, *arguments: Any) -> Any:
        tensors = tensors_in(arguments)
        require(tensors[0].is_cuda, "CUDA graphs need a GPU: give --device cuda")
        # A graph holds on to its networks, so no later object can take one of these ids.
        owners = [id(x) for x in arguments if not isinstance(x, float | tuple | dict | Tensor)]
        key = (*owners, *(tensor.shape for tensor in tensors))
        if key in self.graphs:
            return self.graphs[key].replay(arguments)
        result = self.step(*arguments)  # lets cuBLAS and cuDNN set themselves up
        if len(self.graphs) < MAX_SHAPES:
            self.graphs[key] = Graph(self.step, arguments, self.pool)
            self.pool = self.graphs[key].graph.pool()
        return result


@contextmanager
def graphed(script: ModuleType) -> Iterator[Graphed]:
    """Within this block the script takes its gradient steps as CUDA graphs."""
    name = "learn" if hasattr(script, "learn") else "update"
    steady = name == "learn" or not hasattr(script, "collect")
    require(steady, "graphs would not be reused: this script learns from whole rollouts")
    step = Graphed(getattr(script, name))
    with patch.object(script, name, step):
        yield step
