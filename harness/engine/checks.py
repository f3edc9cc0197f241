"""Checks of an op's arguments and operands, shared by both executors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import ValidationError

from harness.errors import InputError, unknown_name
from harness.ops import Op, ShapeError, Spec
from harness.ops.arrays import Array
from harness.ops.definition import Definition
from harness.ops.dtypes import FLOATS
from harness.ops.op import Gradients
from harness.ops.precision import Autocast, common_dtype, taken_as
from harness.ops.specs import IndexRange, require

from .precision import kernels_of

DTYPES = (*FLOATS, "int64", "bool")
_MOST_REMEMBERED = 20_000
_Defined = TypeVar("_Defined", bound=Definition)


class Admitted(NamedTuple):
    """What is known of an op on operands of certain shapes."""

    forward: Callable[..., Array]
    """It holds the op, so that the op's id, which keys the cache, is not reused."""
    backward: Callable[..., Gradients]
    differentiable: tuple[tuple[str, int | None], ...]
    """The operands that can take a gradient: inputs with their positions, then weights."""
    indices: tuple[tuple[int, IndexRange], ...]


_admitted: dict[tuple[Any, ...], Admitted] = {}


def define(kind: str, table: Mapping[str, type[_Defined]], name: str, arguments: Mapping[str, Any]) -> _Defined:
    """The op or rule of this name, with these arguments."""
    if name not in table:
        raise InputError(unknown_name(kind, name, table))
    try:
        return table[name](**arguments)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            raise InputError(f"{name}: {unknown_name('argument', first['loc'][0], table[name].model_fields)}") from None
        raise InputError(": ".join([name, *map(str, first["loc"][:1]), first["msg"]])) from None


def as_array(value: Any, dtype: str | None = None) -> Array:
    """An array of one of the engine's dtypes. Python floats become float32, and an array is not copied."""
    if not hasattr(value, "dtype"):
        value = np.asarray(value, dtype)
        dtype = dtype or ("float32" if value.dtype.kind == "f" else None)
    if dtype:
        value = value.astype(dtype, copy=False)
    if value.dtype not in _NUMPY_DTYPES:
        raise InputError(f"the engine has no {value.dtype} tensors; convert to one of {', '.join(DTYPES)}")
    return value


_NUMPY_DTYPES = {np.dtype(name): name for name in DTYPES}


def spec_of(array: Array) -> Spec:
    return Spec(tuple(array.shape), _NUMPY_DTYPES[array.dtype])


def infer(op: Op, inputs: Sequence[Spec], weights: Mapping[str, Spec], training: bool = False) -> Spec:
    """The op's output, once its inputs and weights are known to fit it."""
    try:
        op.input_names(len(inputs))
        precision = next((spec.dtype for spec in weights.values() if spec.is_float), "float32")
        taken = taken_as(inputs, common_dtype(op, inputs))
        output = op.infer(*taken).with_floats(precision)
        slots = op.slots(*taken)
        require(slots.keys() == weights.keys(), f"takes the weights {list(slots)}, but was given {list(weights)}")
        for name, slot in slots.items():
            needed = Spec(slot.shape, output.dtype if output.is_float else weights[name].dtype)
            fits = weights[name] == needed or weights[name] == _kept_wide(op, needed)
            require(fits, f"needs a {name} of {needed}, but was given {weights[name]}")
        if training:
            op.check_training(*taken)
    except ShapeError as error:
        raise ShapeError(f"{op.name} on {', '.join(map(str, inputs))}: {error}") from None
    return output


def _kept_wide(op: Op, weight: Spec) -> Spec:
    """A norm of a half-precision input may have float32 weights, which autocast leaves as they are."""
    if not weight.is_float or Autocast(weight.dtype).target(op):
        return weight
    return Spec(weight.shape, FLOATS[weight.dtype].compute.name)


def admit(op: Op, training: bool, inputs: Sequence[Array], weights: Mapping[str, Array]) -> Admitted:
    """Refuse arrays that the op's kernels cannot take. Shapes are checked once for each op."""
    parts: list[Any] = [id(op), training]
    for array in inputs:
        parts += (array.shape, array.dtype)
    for name in weights:
        parts += (name, weights[name].shape, weights[name].dtype)
    key = tuple(parts)
    admitted = _admitted.get(key)
    if admitted is None:
        if len(_admitted) >= _MOST_REMEMBERED:
            _admitted.clear()
        admitted = _admitted[key] = _examine(op, training, inputs, weights)
    for position, valid in admitted.indices:
        check_indices(op, inputs[position], valid)
    return admitted


def reads_indices(op: Op) -> bool:
    """Whether `admit` looks at the values of this op's inputs, and not only at their shapes."""
    return type(op).index_ranges is not Op.index_ranges


def _examine(op: Op, training: bool, inputs: Sequence[Array], weights: Mapping[str, Array]) -> Admitted:
    specs = [spec_of(array) for array in inputs]
    stored = {name: spec_of(array) for name, array in weights.items()}
    output = infer(op, specs, stored, training)
    names = op.input_names(len(inputs))
    indices = tuple((names.index(name), valid) for name, valid in op.index_ranges(*specs).items())
    passing = [(name, position) for position, name in enumerate(names) if name not in op.constant_inputs]
    differentiable = (*passing, *((name, None) for name in weights)) if output.is_float else ()
    return Admitted(*kernels_of(op, specs, stored, output), differentiable, indices)


def check_indices(op: Op, indices: Array, valid: IndexRange) -> None:
    # Reading a device's values would stall the step, so only host arrays are checked.
    if not isinstance(indices, np.ndarray | np.generic) or not indices.size:
        return
    # Seen as unsigned, a negative index is a huge one, and one pass finds both kinds.
    unsigned = np.asarray(indices).view(np.uint64)
    if np.maximum.reduce(unsigned, None) < valid.high:
        return
    given = np.asarray(indices, np.int64)
    wrong = given[((given < valid.low) | (given >= valid.high)) & (given != valid.ignored)]
    if wrong.size:
        raise InputError(f"{op.name}: the index {wrong[0]} is outside [{valid.low}, {valid.high})")
