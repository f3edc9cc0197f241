"""Half precision and mixed operands: an op computes in float32, and each result is rounded once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harness.ops import Call, Op, SparseRows, Spec
from harness.ops.arrays import Array
from harness.ops.casting import Cast
from harness.ops.dtypes import FLOATS, float_dtype
from harness.ops.op import Gradients
from harness.ops.precision import Autocast, common_dtype

_COMPUTED_IN = {np.dtype(name): np.dtype(dtype.compute.name) for name, dtype in FLOATS.items()}


class Kernels(NamedTuple):
    forward: Callable[..., Array]
    backward: Callable[..., Gradients]


def kernels_of(op: Op, inputs: Sequence[Spec], weights: Mapping[str, Spec], output: Spec) -> Kernels:
    """The op's own kernels where they can take the operands as they are."""
    dtypes = [spec.dtype for spec in (output, *inputs, *weights.values()) if spec.is_float]
    if isinstance(op, Cast) or not dtypes or set(dtypes) == {FLOATS[dtypes[0]].compute.name}:
        return Kernels(op.forward, op.backward)
    compute = FLOATS[common_dtype(op, inputs) or dtypes[0]].compute
    rounding = _RoundingOnce(op, op.input_names(len(inputs)), compute.name, output.dtype)
    return Kernels(rounding.forward, rounding.backward)


def autocast_dtypes(op: Op, inputs: Sequence[Spec], autocast: Autocast) -> tuple[str | None, str | None]:
    """What autocast casts the op's float inputs to, and its float weights. None leaves them."""
    if target := autocast.target(op):
        return target, target
    return (None if common_dtype(op, inputs) else common_dtype(op, inputs, autocast)), None


def as_dtype(array: Array, dtype: Any) -> Array:
    """Floats, dense or sparse, in another dtype. Integers, bools and None stay."""
    if isinstance(array, SparseRows):
        return SparseRows(array.rows, as_dtype(array.values, dtype), array.height)
    if array is None or array.dtype == dtype or float_dtype(array) is None:
        return array
    # Under loss scaling, float16 is meant to overflow now and then.
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def dtype_of(grad: Array) -> Any:
    return (grad.values if isinstance(grad, SparseRows) else grad).dtype


def for_computing(grad: Array) -> Array:
    """A dense or sparse gradient, in float32 if it is in half precision."""
    return None if grad is None else as_dtype(grad, _COMPUTED_IN[dtype_of(grad)])


@dataclass(frozen=True)
class _RoundingOnce:
    op: Op
    input_names: tuple[str, ...]
    compute: str
    storage: str

    def forward(self, call: Call, *inputs: Array, **weights: Array) -> Array:
        # The backward kernel gets a call of its own, whose output has not been rounded.
        inner = call.saved = Call(call.training, call.needs)
        inner.output = self._run(self.op.forward, inner, inputs, weights)
        if inner.buffers:
            call.buffers = {name: as_dtype(value, weights[name].dtype) for name, value in inner.buffers.items()}
        return as_dtype(inner.output, self.storage)

    def backward(self, call: Call, grad: Array, *inputs: Array, **weights: Array) -> Gradients:
        shares = self._run(self.op.backward, call.saved, (grad, *inputs), weights)
        operands = dict(zip(self.input_names, inputs, strict=True)) | weights
        return {name: as_dtype(share, operands[name].dtype) for name, share in shares.items() if name in call.needs}

    def _run(
        self, kernel: Callable[..., Any], call: Call, arrays: Sequence[Array], weights: Mapping[str, Array]
    ) -> Any:
        wide = {name: as_dtype(weight, self.compute) for name, weight in weights.items()}
        return kernel(call, *(as_dtype(array, self.compute) for array in arrays), **wide)
