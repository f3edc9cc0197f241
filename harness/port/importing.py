"""Write a model as a case, with its weights and example inputs, after proving that the case computes it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from harness import ops
from harness.adapter import Adapter
from harness.adapter.draft import Draft
from harness.adapter.registry import adapter_names, load_adapter, require_supported
from harness.case import Case, load_cases, memory
from harness.case.limits import DEFAULT_MEMORY_GIB, GIB, MAX_MEMORY_GIB
from harness.case.load import SUFFIXES
from harness.errors import InputError
from harness.graph.nodes import all_nodes
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS
from harness.support.staging import staged
from harness.support.yaml_text import case_text

from .arguments import arguments_of, training_flag

_CLOSE = 1e-3
"""A translation that is wrong is wrong by far more than this, and float32 rounding stays far below it."""
_ROUNDINGS = 8
"""In half precision, it may be off by this many roundings instead."""
_MASK = 1e4
"""Numbers from this size on may be masks, and say nothing of the size of the others."""


def import_model(model: Any, inputs: Any, path: Path, mode: str | None = None, overwrite: bool = False) -> list[Path]:
    """Write the case, its weights and its inputs, and return their paths. Nothing is written on failure."""
    if path.suffix not in SUFFIXES:
        raise InputError(f"a case file ends in .yaml, but {path} does not")
    files = [path, path.with_suffix(".safetensors"), path.with_suffix(".npz")]
    _refuse_existing([] if overwrite else files)
    training, (args, kwargs) = training_flag(mode), arguments_of(inputs)
    draft = _adapter_of(model).translate(model, args, kwargs, training)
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


def _adapter_of(model: object) -> Adapter:
    """That of the framework whose class the model derives from."""
    for base in type(model).__mro__:
        if (package := base.__module__.partition(".")[0]) in adapter_names():
            adapter = load_adapter(package)
            require_supported(adapter, adapter.version())
            return adapter
    raise InputError(f"expected a PyTorch module, but got {type(model).__name__}")


def _refuse_existing(files: list[Path]) -> None:
    for file in files:
        if file.exists():
            raise InputError(f"{file} exists; --force replaces it")


def _write_data(draft: Draft, title: str, weights: Path, data: Path) -> str:
    """Write the two data files, and give the text of the case that names them."""
    document: dict[str, Any] = {"format": 1, "description": f"Imported from {title}."}
    if draft.dtype != "float32":
        document["dtype"] = draft.dtype
    if draft.weights:
        document["weights"] = weights.name
        save_file({path: np.asarray(value, order="C") for path, value in draft.weights.items()}, weights)
    # Inputs are stored by position, since `savez` keeps some keywords for itself.
    np.savez(data, *draft.inputs.values())
    document |= {"inputs": {}, "model": draft.model()}
    for position, (name, value) in enumerate(draft.inputs.items()):
        keys: dict[str, Any] = {"shape": list(value.shape), "file": data.name, "key": f"arr_{position}"}
        keys = keys if value.ndim else {"values": value.item()}
        keys |= {} if (dtype := draft.specs[name].dtype) == draft.dtype else {"dtype": dtype}
        if value.dtype.kind == "f" and position == 0 and not draft.weights:
            keys["requires_grad"] = True
        document["inputs"][name] = keys
    if draft.modes == {False}:
        phase = {"name": "eval", "steps": 1, "optimizer": None, "events": [{"step": 0, "layers": "eval"}]}
        document["phases"] = [phase]
    return case_text(document)


def _verify(draft: Draft, case: Case) -> None:
    """Compute each node from the model's own tensors, so that no error hides in a loss, and no rounding piles up."""
    values = {name: _wide(value) for name, value in (draft.inputs | draft.weights).items()}
    for node in all_nodes(case.model):
        inputs = [values[name] for name in node.inputs[: 1 if node.op.name == "dropout" else None]]
        weights = {role: values[path] for role, path in node.weights.items()}
        call = ops.Call(training=draft.modes != {False})
        with np.errstate(all="ignore"):
            got = _wide(inputs[0] if node.op.name == "dropout" else node.op.forward(call, *inputs, **weights))
        values[node.name] = expected = _wide(draft.expected.get(node.name, got))
        if got.shape == expected.shape and (tied := node.op.nearest_output(expected, *inputs)) is not None:
            got = tied
        stored = FLOATS.get(draft.specs[node.name].dtype, FLOATS[draft.dtype])
        if not _is_close(got, expected, inputs, max(_CLOSE, _ROUNDINGS * stored.unit)):
            raise InputError(f"the case would not give the model's output: its node {node.name!r} differs")


def _wide(value: HostArray) -> HostArray:
    return np.asarray(value, np.float64 if value.dtype.name in FLOATS else None)


def _size(values: HostArray) -> float:
    ordinary = values[np.abs(values) < _MASK]
    return math.sqrt(np.mean(np.square(ordinary))) if ordinary.size else 0.0


def _is_close(got: HostArray, expected: HostArray, inputs: list[HostArray], share: float) -> bool:
    if got.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(got, expected)
    # A result that cancels keeps the rounding of its operands.
    size = _size(expected) + max((_size(each) for each in inputs if each.dtype.kind == "f"), default=0) / 16
    are_masks = (got < -_MASK) & (expected < -_MASK)
    return bool(np.all(np.isclose(got, expected, share, share * size, equal_nan=True) | are_masks))
