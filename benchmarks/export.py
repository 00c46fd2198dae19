"""Write a policy as an ONNX or torch.export file that turns raw observations into actions.

python -m benchmarks.export runs/NAME/policy.pt --out policy.onnx
"""

import importlib.util
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor

from .base.cli import UsageError, require, run_command
from .playing import graph as _graph
from .playing import policies as _policies
from .playing.scripts import in_one_line, set_up_process

_ROWS = 128  # observations on which the file is checked
_MOST_TIES = 2  # rows in which rounding may tip a choice between two equally good actions

_Batch = dict[str, Tensor]


@dataclass(kw_only=True)
class Args:
    """Export a complete script's policy, with its scaling, codes and clipping inside."""

    policy: tyro.conf.Positional[Path]  # a policy.pt, or a run's folder
    out: Path  # the file to write: .onnx or .pt2
    action_mask: bool = False  # add an input action_mask, true for each legal action
    joint_mask: bool = False  # the same, with an entry for each combination of a MultiDiscrete
    script: str | None = None  # the edited copy that trained the policy
    overwrite: bool = False  # replace a file that exists


def _check(args: Args) -> None:
    require(args.out.suffix in (".onnx", ".pt2"), f"--out must end in .onnx or .pt2: {args.out}")
    require(
        args.overwrite or not args.out.exists(), f"{args.out} exists: name another, or --overwrite"
    )
    require(args.out.parent.is_dir(), f"the folder {args.out.parent} does not exist")
    if args.out.suffix == ".onnx":
        packages = ("onnx", "onnxscript", "onnxruntime")
        found = all(map(importlib.util.find_spec, packages))
        require(found, f"an .onnx file needs packages: pip install {' '.join(packages)}")


def _inputs(args: Args, player: _policies.Complete) -> list[_graph.Input]:
    spaces = player.policy.spaces
    inputs = list(_graph.observed_inputs(spaces))
    if args.out.suffix == ".pt2":
        inputs = [replace(part, name=part.keyword) for part in inputs]
    names = [part.keyword for part in inputs]
    require(len(set(names)) == len(names), f"two parts of the observation share a name: {names}")
    if (args.action_mask or args.joint_mask) and "action_mask" not in names:
        require(not spaces.continuous, "Box actions take no mask")
        mend = "needs a policy that was trained with --joint-actions"
        require(not (args.joint_mask and spaces.factored), f"--joint-mask {mend}")
        width = (math.prod if args.joint_mask else sum)(spaces.action.sizes)
        leaf = player.script.Leaf((), "mask", (width,))
        inputs.append(_graph.Input("action_mask", leaf, False, per_dimension=not args.joint_mask))
    return inputs


def _trace(graph: _graph.Graph, batch: _Batch) -> torch.export.ExportedProgram:
    example = {part.keyword: batch[part.name][:2].clone() for part in graph.inputs}
    rows = {0: torch.export.Dim("batch")}
    return torch.export.export(graph, (), example, dynamic_shapes=dict.fromkeys(example, rows))


def _write_pt2(program: Any, names: list[str], path: Path) -> Callable[[_Batch], np.ndarray]:
    """Write the file, and give a function that runs what was written."""
    torch.export.save(program, path)
    module = torch.export.load(path).module()
    return lambda batch: module(**batch).numpy()


def _write_onnx(program: Any, names: list[str], path: Path) -> Callable[[_Batch], np.ndarray]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnxruntime

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    labels: Any = {"input_names": names, "output_names": ["action"]}
    torch.onnx.export(program, (), path, external_data=False, verbose=False, **labels)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda batch: session.run(["action"], {k: x.numpy() for k, x in batch.items()})[0]


def _agreement(actions: np.ndarray, policy: Any, inputs: list[_graph.Input], batch: _Batch) -> int:
    """In how many rows the file's actions are the policy's."""
    rows = [{name: values[i].numpy() for name, values in batch.items()} for i in range(_ROWS)]
    wanted = np.array([_graph.answer(policy, inputs, row) for row in rows], float)
    if actions.shape != wanted.shape:
        return 0
    slack = 1e-3 * wanted.std(axis=0) + 1e-5 * abs(wanted) if policy.spaces.continuous else 0
    return int((abs(actions - wanted) <= slack).reshape(_ROWS, -1).all(axis=1).sum())


def _export(args: Args) -> int:
    _check(args)
    player = _policies.load(str(args.policy), [args.script] if args.script else [])
    if not isinstance(player, _policies.Complete):
        raise UsageError(f"{args.policy} is not a complete script's policy, which export needs")
    policy, inputs = player.policy, _inputs(args, player)
    graph = _graph.Graph(player.script, policy, inputs).eval()
    batch = _graph.examples(policy, inputs, _ROWS)
    write = _write_onnx if args.out.suffix == ".onnx" else _write_pt2
    draft = args.out.with_stem(args.out.stem + ".tmp")
    try:
        with in_one_line("the export failed"), warnings.catch_warnings(action="ignore"):
            run = write(_trace(graph, batch), list(batch), draft)
            agreed = _agreement(run(batch), policy, inputs, batch)
        verdict = f"acts as load_policy does on {agreed} of {_ROWS} random observations"
        if agreed < _ROWS - _MOST_TIES:
            print(f"error: nothing is written, as the file only {verdict}", file=sys.stderr)
            return 1
        draft.replace(args.out)
    finally:
        draft.unlink(missing_ok=True)

    print(f"wrote {args.out}, which {verdict}")
    for part in inputs:
        print(f"input  {part}")
    print(f"output action: {_graph.described(graph.dtype, policy.spaces.action.shape)}")
    if not policy.spaces.continuous and all(part.leaf.kind != "mask" for part in inputs):
        print("It takes every action for legal; --action-mask adds an input for a mask.")
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, _export, argv)


if __name__ == "__main__":
    set_up_process()
    sys.exit(main())
