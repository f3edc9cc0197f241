"""Write a model as a case, with its weights and example inputs, after proving that the case computes it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from harness import ops
from harness.adapter.models import Draft
from harness.case import Case, load_cases, memory
from harness.case.limits import DEFAULT_MEMORY_GIB, GIB, MAX_MEMORY_GIB
from harness.errors import InputError
from harness.graph.nodes import all_nodes
from harness.ops.arrays import HostArray
from harness.support.staging import staged
from harness.support.yaml_text import case_text

from .arguments import batch_of, training_flag
from .framework import model_class
from .measure import distance, magnitude

_CLOSE = 1e-3
"""A translation that is wrong is wrong by far more than this, and float32 rounding stays far below it."""


def import_model(model: Any, inputs: Any, path: Path, mode: str | None = None, overwrite: bool = False) -> list[Path]:
    """Write the case, its weights and its inputs, and return their paths. Nothing is written on failure."""
    if path.suffix not in (".yaml", ".yml"):
        raise InputError(f"a case file ends in .yaml, but {path} does not")
    files = [path, path.with_suffix(".safetensors"), path.with_suffix(".npz")]
    _refuse_existing([] if overwrite else files)
    batch = batch_of(inputs, None)
    draft = Draft()
    model_class(model)(model, "float32", training_flag(mode)).translate(batch.args, batch.kwargs, draft)
    if len(draft.modes) > 1:
        raise InputError("some layers are in train mode and some in eval mode; a case has one, so give --mode")
    try:
        with staged(path.parent) as stage:
            _refuse_existing([] if overwrite else files)
            drafts = [stage.path(file.name) for file in files]
            text = _write_data(draft, type(model).__name__, *drafts[1:])
            drafts[0].write_text(f"{text}memory_gib: {MAX_MEMORY_GIB}\n", encoding="utf-8")
            _verify(draft, case := load_cases(drafts[0])[0])
            needed = math.floor(memory.estimate(case) / GIB) + 1
            drafts[0].write_text(text + f"memory_gib: {needed}\n" * (needed > DEFAULT_MEMORY_GIB), encoding="utf-8")
            return [file for source, file in zip(drafts, files, strict=True) if source.exists()]
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _refuse_existing(files: list[Path]) -> None:
    for file in files:
        if file.exists():
            raise InputError(f"{file} exists; --force replaces it")


def _write_data(draft: Draft, title: str, weights: Path, data: Path) -> str:
    """Write the two data files, and give the text of the case that names them."""
    document: dict[str, Any] = {"format": 1, "description": f"Imported from {title}."}
    if draft.weights:
        document["weights"] = weights.name
        save_file({path: np.asarray(value, order="C") for path, value in draft.weights.items()}, weights)
    # Inputs are stored by position, since `savez` keeps some keywords for itself.
    np.savez(data, *draft.inputs.values())
    document |= {"inputs": {}, "model": draft.nodes}
    for position, (name, value) in enumerate(draft.inputs.items()):
        keys: dict[str, Any] = {"shape": list(value.shape), "file": data.name, "key": f"arr_{position}"}
        keys = keys if value.ndim else {"values": value.item()}
        keys |= {} if value.dtype.kind == "f" else {"dtype": value.dtype.name}
        if value.dtype.kind == "f" and position == 0 and not draft.weights:
            keys["requires_grad"] = True
        document["inputs"][name] = keys
    if draft.modes == {False}:
        phase = {"name": "eval", "steps": 1, "optimizer": None, "events": [{"step": 0, "layers": "eval"}]}
        document["phases"] = [phase]
    return case_text(document)


def _verify(draft: Draft, case: Case) -> None:
    values: dict[str, HostArray] = {
        name: value.astype(np.float64) if value.dtype.kind == "f" else value
        for name, value in (draft.inputs | draft.weights).items()
    }
    for node in all_nodes(case.model):
        if node.op.name == "dropout":
            values[node.name] = values[node.inputs[0]]
            continue
        weights = {role: values[path] for role, path in node.weights.items()}
        call = ops.Call(training=draft.modes != {False})
        values[node.name] = np.asarray(node.op.forward(call, *(values[name] for name in node.inputs), **weights))
    if not distance(values[draft.nodes[-1]["name"]], draft.expected) <= _CLOSE * magnitude(draft.expected):
        raise InputError("the case would not give the model's output; does the model write into a view of a tensor?")
