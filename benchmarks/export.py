"""Write a policy as an ONNX or torch.export file that turns raw observations into actions.

python -m benchmarks.export runs/NAME/policy.pt --out policy.onnx
"""

import importlib.util
import logging
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from scipy.stats import ks_2samp

from .base.cli import require, run_command
from .base.files import replacing
from .playing.envs import in_one_line
from .playing.exported import ROWS, Batch, Exported, inputs_of, traced
from .playing.loading import load
from .playing.policies import Complete

MOST_TIES = 2  # rows in which rounding may tip a choice between two equally good actions
DRAWN_ROWS, DRAWS = 4, 256  # on which a file that draws is checked, and how often on each
FORMS = {  # of a mask, or of the scores, for actions of several dimensions
    True: ", an entry for each combination of the dimensions, with the last changing fastest",
    False: ", the dimensions side by side",
}

Run = Callable[[Batch], Any]  # gives the outputs of the file that was written, in a sequence


@dataclass(kw_only=True)
class Args:
    """Export a complete script's policy, with its scaling, codes and clipping inside."""

    policy: tyro.conf.Positional[Path]  # a policy.pt, or a run's folder
    out: Path  # the file to write: .onnx or .pt2
    action_mask: bool = False  # add an input action_mask, true for each legal action
    joint_mask: bool = False  # the same, with an entry for each combination of a MultiDiscrete
    scores: bool = False  # add an output with each action's probability, or a DQN's Q-values
    # let the file draw its actions, or give the most likely ones; by default, as the policy does
    sample: tyro.conf.DisallowNone[bool | None] = None
    script: str | None = None  # the edited copy that trained the policy
    overwrite: bool = False  # replace a file that exists


def check(args: Args) -> None:
    out = args.out
    require(out.suffix in (".onnx", ".pt2"), f"--out must end in .onnx or .pt2: {out}")
    require(args.overwrite or not out.exists(), f"{out} exists: name another, or --overwrite")
    require(out.parent.is_dir(), f"the folder {out.parent} does not exist")
    if out.suffix == ".onnx":
        packages = ("onnx", "onnxscript", "onnxruntime")
        found = all(map(importlib.util.find_spec, packages))
        require(found, f"an .onnx file needs packages: pip install {' '.join(packages)}")


def write_pt2(module: Exported, path: Path) -> Run:
    with path.open("wb") as file:  # given a path, torch would save its name too
        torch.export.save(traced(module), file)
    written = torch.export.load(path).module()
    return lambda batch: written(**batch) if module.with_scores else [written(**batch)]


def write_onnx(module: Exported, path: Path) -> Run:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnx
    import onnxruntime

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = {keyword: part.name for keyword, part in module.inputs.items()}
    outputs = ["action", "scores"] if module.with_scores else ["action"]
    labels: Any = {"input_names": list(names.values()), "output_names": outputs}
    program: Any = torch.onnx.export(traced(module), verbose=False, **labels)
    model = program.model_proto
    graph = model.graph
    del graph.value_info[:]  # the shapes inside, which a runtime works out
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # they hold paths of this machine
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda batch: session.run(outputs, {names[k]: x.numpy() for k, x in batch.items()})


def verdict(run: Run, module: Exported) -> tuple[bool, str]:
    """Whether the file acts as the policy does, and what it was seen to do."""
    found, own = run(module.examples), module.outputs(module.examples, False)
    # Draws cannot be compared one by one, so then the likeliest actions of the module are.
    actions = np.asarray(own[0] if module.draws else found[0])
    wanted = np.array([module.answer(row) for row in range(ROWS)], float)
    slack = 0 if module.spaces.action.sizes else 1e-3 * wanted.std(axis=0) + 1e-5 * abs(wanted)
    agreed = (abs(actions - wanted) <= slack).reshape(ROWS, -1).all(axis=1).sum()
    counted = f"acts as load_policy does on {agreed} of {ROWS} random observations"
    if agreed < ROWS - MOST_TIES:
        return False, f"only {counted}"
    if module.with_scores:
        largest = float(own[1].nan_to_num(neginf=0).abs().max())
        if not np.allclose(np.asarray(found[1]), own[1].numpy(), atol=1e-3 * largest):
            return False, "gives other scores than the policy's"
    for row in range(DRAWN_ROWS if module.draws else 0):
        same = {name: values[[row] * DRAWS] for name, values in module.examples.items()}
        both = run(same)[0], module.outputs(same, True)[0]
        draws = (np.asarray(x).reshape(DRAWS, -1).astype(np.float32) for x in both)
        if ks_2samp(*draws, method="asymp").pvalue.min() < 1e-9:
            return False, "draws otherwise than the policy does"
    return True, "draws its actions as load_policy does" if module.draws else counted


def typed(batch: torch.Tensor) -> str:
    shape = ", ".join(map(str, ("batch", *batch.shape[1:])))
    return f"{str(batch.dtype).removeprefix('torch.')} [{shape}]"


def describe(module: Exported, suffix: str) -> None:
    several = len(module.spaces.action.sizes) > 1
    for keyword, part in module.inputs.items():
        form = FORMS[part.joint] if several and part.leaf.kind == "mask" else ""
        print(f"input  {part.name if suffix == '.onnx' else keyword}: {typed(part.example)}{form}")
    action, *scores = module.outputs(module.examples, False)
    print(f"output action: {typed(action)}")
    if scores:
        form = FORMS[len(module.spaces.outputs) == 1] if several else ""
        meaning = "Q-values" if module.is_dqn else "probabilities"
        print(f"output scores: {typed(*scores)}, {meaning}{form}")
    if module.draws:
        print("Each call draws anew; with --no-sample the file gives the most likely actions.")
    elif module.policy.draws:
        print("The policy draws its actions, which scored better, but this file does not.")
    if module.spaces.action.sizes and all(x.leaf.kind != "mask" for x in module.inputs.values()):
        print("It takes every action for legal; --action-mask adds an input for a mask.")


def export(args: Args) -> int:
    check(args)
    player: Any = load(str(args.policy), {}, [args.script] if args.script else [])
    require(isinstance(player, Complete), f"{args.policy} is not a complete script's policy")
    inputs = inputs_of(player.policy, args.action_mask, args.joint_mask, args.scores)
    draws = player.draws if args.sample is None else args.sample
    module = Exported(player, inputs, draws, args.scores).eval()
    require(not (args.sample and module.is_dqn), "--sample: a DQN draws only to explore")
    require(module.spaces.action.sizes or not args.scores, "--scores needs discrete actions")
    write = write_onnx if args.out.suffix == ".onnx" else write_pt2
    with replacing(args.out) as draft, warnings.catch_warnings(action="ignore"):
        with in_one_line("the export failed"):
            agrees, outcome = verdict(write(module, draft), module)
        if not agrees:
            sys.exit(f"error: nothing is written, as the file {outcome}")
    print(f"wrote {args.out}, which {outcome}")
    describe(module, args.out.suffix)
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, export, argv)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
