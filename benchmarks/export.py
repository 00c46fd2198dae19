"""Write a policy as an ONNX or torch.export file that turns raw observations into actions.

python -m benchmarks.export runs/NAME/policy.pt --out policy.onnx
"""

import importlib.util
import math
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from scipy.stats import ks_2samp

from .base.cli import UsageError, require, run_command
from .base.files import replacing
from .playing.exported import Batch, Exported, Input, answer, examples, observed_inputs
from .playing.formats import Run, write_onnx, write_pt2
from .playing.loading import load
from .playing.policies import Complete
from .playing.scripts import Hints, in_one_line

ROWS = 128  # observations on which the file is checked
MOST_TIES = 2  # rows in which rounding may tip a choice between two equally good actions
DRAWN_ROWS, DRAWS = 4, 256  # on which a file that draws is checked, and how often on each
JOINT = "an entry for each combination of the dimensions, with the last changing fastest"
APART = "the dimensions side by side"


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


class Mismatch(UsageError):
    """The file does not act as the policy. The exit status is 1."""


def check(args: Args) -> None:
    out = args.out
    require(out.suffix in (".onnx", ".pt2"), f"--out must end in .onnx or .pt2: {out}")
    require(args.overwrite or not out.exists(), f"{out} exists: name another, or --overwrite")
    require(out.parent.is_dir(), f"the folder {out.parent} does not exist")
    if out.suffix == ".onnx":
        packages = ("onnx", "onnxscript", "onnxruntime")
        found = all(map(importlib.util.find_spec, packages))
        require(found, f"an .onnx file needs packages: pip install {' '.join(packages)}")


def inputs_of(args: Args, player: Complete, outputs: list[str]) -> list[Input]:
    """The parts of the observation, and a mask if the policy needs one or the user asks."""
    policy = player.policy
    spaces, sizes = policy.spaces, policy.spaces.action.sizes
    inputs = observed_inputs(policy, outputs)
    taken = any(part.keyword == "action_mask" for part in inputs)
    if args.joint_mask:
        mend = "needs a policy that was trained with --joint-actions"
        require(len(spaces.outputs) == 1, f"--joint-mask {mend}")
        spaces.record["joint"] = True  # which is how it then reads a mask that fits both forms
    if policy.needs_mask or ((args.action_mask or args.joint_mask) and not taken):
        require(sizes, "Box actions take no mask")
        joint = args.joint_mask or (spaces.record.get("joint", False) and not args.action_mask)
        leaf = player.script.Leaf((), "mask", (math.prod(sizes) if joint else sum(sizes),))
        name = "info_action_mask" if taken else "action_mask"
        inputs.append(Input(name, leaf, torch.bool, joint, observed=False))
    names = [part.keyword for part in inputs]
    require(len(set(names)) == len(names), f"two parts of the observation share a name: {names}")
    return inputs


def agreement(actions: np.ndarray, policy: Any, inputs: list[Input], batch: Batch) -> int:
    """In how many rows these are the policy's most likely actions."""
    wanted = np.array([answer(policy, inputs, batch, row) for row in range(ROWS)], float)
    if actions.shape != wanted.shape:
        return 0
    slack = 0 if policy.spaces.action.sizes else 1e-3 * wanted.std(axis=0) + 1e-5 * abs(wanted)
    return int((abs(actions - wanted) <= slack).reshape(ROWS, -1).all(axis=1).sum())


def draws_alike(run: Run, module: Exported, batch: Batch) -> bool:
    """Whether the file's draws are spread like those of the policy's own network."""
    for row in range(DRAWN_ROWS):
        same = {name: values[[row] * DRAWS] for name, values in batch.items()}
        found, own = run(same)[0], module.outputs(same)[0].numpy()
        both = [actions.reshape(DRAWS, -1).astype(np.float32) for actions in (found, own)]
        if ks_2samp(*both, method="asymp").pvalue.min() < 1e-9:
            return False
    return True


def verdict(run: Run, module: Exported, player: Complete, batch: Batch) -> str:
    """How the file compares with the policy. Raises Mismatch if it acts otherwise."""
    plain = Exported(player.script, player.policy, module.inputs, False, module.with_scores)
    found, own = run(batch), [x.numpy() for x in plain.outputs(batch)]
    # Draws cannot be compared one by one, so then the likeliest actions of its parts are.
    agreed = agreement((own if module.draws else found)[0], player.policy, module.inputs, batch)
    counted = f"acts as load_policy does on {agreed} of {ROWS} random observations"
    if agreed < ROWS - MOST_TIES:
        raise Mismatch(f"only {counted}")
    if module.with_scores:
        slack = 1e-3 * abs(own[1][np.isfinite(own[1])]).max()
        if not np.allclose(found[1], own[1], atol=slack):
            raise Mismatch("gives other scores than the policy's")
    if module.draws and not draws_alike(run, module, batch):
        raise Mismatch("draws otherwise than the policy does")
    return "draws its actions as load_policy does" if module.draws else counted


def described(dtype: torch.dtype, shape: tuple[int, ...]) -> str:
    return f"{str(dtype).removeprefix('torch.')} [{', '.join(map(str, ('batch', *shape)))}]"


def describe(module: Exported, args: Args, policy_draws: bool) -> None:
    spaces, sizes = module.spaces, module.spaces.action.sizes
    for part in module.inputs:
        name = part.name if args.out.suffix == ".onnx" else part.keyword
        line = f"input  {name}: {described(part.dtype, part.leaf.shape)}"
        if part.leaf.kind == "mask" and len(sizes) > 1:
            line += f", {JOINT if part.joint else APART}"
        elif part.dtype == torch.float64:
            line += ", as float32 would round away what the policy reads"
        print(line)
    print(f"output action: {described(module.dtype, spaces.action.shape)}")
    if args.scores:
        line = f"output scores: {described(torch.float32, (sum(spaces.outputs),))}"
        line += ", probabilities" if hasattr(module.agent, "head") else ", Q-values"
        if len(sizes) > 1:
            line += f", {JOINT if len(spaces.outputs) == 1 else APART}"
        print(line)
    if module.draws:
        print("Each call draws anew; with --no-sample the file gives the most likely actions.")
    elif policy_draws:
        print("The policy draws its actions, which scored better, but this file does not.")
    if sizes and all(part.leaf.kind != "mask" for part in module.inputs):
        print("It takes every action for legal; --action-mask adds an input for a mask.")


def export(args: Args) -> int:
    check(args)
    player = load(str(args.policy), {}, Hints([args.script] if args.script else []))
    if not isinstance(player, Complete):
        raise UsageError(f"{args.policy} is not a complete script's policy, which export needs")
    policy = player.policy
    is_dqn = not hasattr(policy.agent, "head")
    require(not (args.sample and is_dqn), "--sample: a DQN draws only to explore; use --scores")
    require(policy.spaces.action.sizes or not args.scores, "--scores needs discrete actions")
    draws = policy.draws if args.sample is None else args.sample
    outputs = ["action", "scores"] if args.scores else ["action"]
    module = Exported(player.script, policy, inputs_of(args, player, outputs), draws, args.scores)
    batch = examples(policy, module.inputs, ROWS)
    write = write_onnx if args.out.suffix == ".onnx" else write_pt2
    try:
        with (
            replacing(args.out) as draft,
            in_one_line("the export failed"),
            warnings.catch_warnings(action="ignore"),
        ):
            outcome = verdict(write(module.eval(), batch, outputs, draft), module, player, batch)
    except Mismatch as error:
        print(f"error: nothing is written, as the file {error}", file=sys.stderr)
        return 1
    print(f"wrote {args.out}, which {outcome}")
    describe(module, args, policy.draws)
    return 0


def main(argv: list[str] | None = None) -> int:
    return run_command(Args, export, argv)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
