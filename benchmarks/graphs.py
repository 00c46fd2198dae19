"""Train on a GPU with each gradient step replayed as one CUDA graph.

python -m benchmarks.graphs dqn --device cuda --env-id ale_py:ALE/Pong-v5

A graph repeats the kernels that it recorded and runs no Python. In an edited copy, whatever varies
from step to step must therefore be a tensor that is changed in place, or an argument of the step.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .base.cli import UsageError, require
from .base.script import import_script

MAX_SHAPES = 64  # batches of further shapes are stepped eagerly, as each graph holds its inputs


def tensors_in(value: Any) -> list[Tensor]:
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


class Recording:
    """The graph of one step, for one shape of batch, with the tensors that it reads and writes."""

    def __init__(self, step: Callable[..., Any], arguments: tuple[Any, ...], pool: Any) -> None:
        self.arguments = tuple(
            torch.full((), x, device="cuda") if isinstance(x, float) else cloned(x)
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
        self.recordings: dict[tuple[Any, ...], Recording] = {}
        self.pool: Any = None  # working memory, which the graphs share as they never run at once

    def __call__(self, *arguments: Any) -> Any:
        tensors = tensors_in(arguments)
        require(tensors[0].is_cuda, "CUDA graphs need a GPU: give --device cuda")
        # A recording holds on to its networks, so no later object can take one of these ids.
        owners = [id(x) for x in arguments if not isinstance(x, float | tuple | Tensor)]
        key = (*owners, *(tensor.shape for tensor in tensors))
        if key in self.recordings:
            return self.recordings[key].replay(arguments)
        result = self.step(*arguments)  # lets cuBLAS and cuDNN set themselves up
        if len(self.recordings) < MAX_SHAPES:
            self.recordings[key] = Recording(self.step, arguments, self.pool)
            self.pool = self.recordings[key].graph.pool()
        return result


@contextmanager
def graphed(script: ModuleType) -> Iterator[Graphed]:
    """Within this block the script takes its gradient steps as CUDA graphs."""
    name = "learn" if hasattr(script, "learn") else "update"
    steady = name == "learn" or not hasattr(script, "collect")
    require(steady, "graphs would not be reused: this script learns from whole rollouts")
    step = Graphed(getattr(script, name))
    setattr(script, name, step)
    try:
        yield step
    finally:
        setattr(script, name, step.step)


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    try:
        require(words and words[0][:1] != "-", "name a script or a copy first, then give its flags")
        script = import_script(words[0])
        require(hasattr(script, "main"), f"{words[0]} is not one of the complete scripts")
        with graphed(script):
            return script.main(words[1:])
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
