"""Writes an exported policy as a .pt2 or .onnx file, with no path of this machine in it."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .exported import Batch, Exported

Run = Callable[[Batch], list[np.ndarray]]  # gives the outputs of the file that was written


def traced(module: Exported, batch: Batch) -> torch.export.ExportedProgram:
    example = {name: values[:2].clone() for name, values in batch.items()}
    rows = {0: torch.export.Dim("batch")}
    program = torch.export.export(module, (), example, dynamic_shapes=dict.fromkeys(example, rows))
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes if isinstance(graph, torch.fx.GraphModule) else ():
            for key in ("stack_trace", "nn_module_stack"):  # they spell out the scripts' paths
                node.meta.pop(key, None)
    return program


def write_pt2(module: Exported, batch: Batch, outputs: list[str], path: Path) -> Run:
    with path.open("wb") as file:  # given a path, torch would save its name too
        torch.export.save(traced(module, batch), file)
    written = torch.export.load(path).module()

    def run(batch: Batch) -> list[np.ndarray]:
        answers = written(**batch)
        return [x.numpy() for x in (answers if len(outputs) > 1 else [answers])]

    return run


def write_onnx(module: Exported, batch: Batch, outputs: list[str], path: Path) -> Run:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnx
    import onnxruntime

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = {part.keyword: part.name for part in module.inputs}
    labels: Any = {"input_names": list(names.values()), "output_names": outputs}
    program: Any = torch.onnx.export(traced(module, batch), verbose=False, **labels)
    model = program.model_proto
    graph = model.graph
    del graph.value_info[:]  # the shapes inside, which a runtime works out
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda batch: session.run(outputs, {names[k]: x.numpy() for k, x in batch.items()})
