"""Tensors, and `apply`, through which every operation of either mode passes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.ops import Call, Op, ShapeError, Spec
from harness.ops.arrays import Array, HostArray, namespace
from harness.ops.dtypes import FLOATS, float_dtype

from . import tape
from .checks import admit, as_array, spec_of
from .mode import AUTOCAST, BUILDER, GRAD_ENABLED, refusal, switched
from .operators import Operators, named_op
from .place import Place, to_host
from .precision import autocast_dtypes

_NO_WEIGHTS: Mapping[str, Any] = {}
_blank = object.__new__


def apply(op: Op, inputs: Sequence[Any], weights: Mapping[str, Any] = _NO_WEIGHTS, training: bool = True) -> Any:
    """Run an op and tape it, giving a `Tensor`; or, in static mode, record it, giving a `Variable`."""
    if AUTOCAST.get() is not None:
        return _apply_with_casts(op, inputs, weights, training)
    builder = BUILDER.get()
    if builder is not None:
        return builder.record(op, inputs, weights, training)
    # Plain loops, since a comprehension is a call, and this function is most of the cost of a small op.
    arrays, stored = [], {}
    try:
        for tensor in inputs:
            # Not `.data`, which a NumPy array has too.
            arrays.append(tensor._data)
        for name in weights:
            stored[name] = weights[name]._data
    except AttributeError:
        return _apply_to_arrays(op, inputs, weights, training)
    forward, backward, differentiable, _ = admit(op, training, arrays, stored)
    sources: dict[str, Tensor] = {}
    if differentiable and GRAD_ENABLED.get():
        for name, position in differentiable:
            tensor = weights[name] if position is None else inputs[position]
            if tensor.requires_grad:
                sources[name] = tensor
    call = Call(training, sources)
    output = call.output = forward(call, *arrays, **stored)
    if call.buffers:
        for name, value in call.buffers.items():
            weights[name]._data = value
    return computed(output, (next(tape.clock), sources, backward, call, arrays, stored) if sources else None)


def _apply_with_casts(op: Op, inputs: Sequence[Any], weights: Mapping[str, Any], training: bool) -> Any:
    """Autocast is ordinary `cast` ops, so a program or a saved model holds all of it."""
    autocast = AUTOCAST.get()
    assert autocast
    inputs = [given if isinstance(given, Operand) else as_array(given) for given in inputs]
    specs = [Spec((1,) * len(given.shape), str(given.dtype)) for given in inputs]
    of_inputs, of_weights = autocast_dtypes(op, specs, autocast)
    with switched(AUTOCAST, None):
        inputs = [_cast(given, of_inputs) for given in inputs]
        return apply(op, inputs, {name: _cast(weight, of_weights) for name, weight in weights.items()}, training)


def _cast(operand: Any, dtype: str | None) -> Any:
    if dtype is None or operand.dtype == dtype or str(operand.dtype) not in FLOATS:
        return operand
    return apply(named_op("cast", dtype=dtype), [operand]) if isinstance(operand, Operand) else operand.astype(dtype)


def _apply_to_arrays(op: Op, inputs: Sequence[Any], weights: Mapping[str, Any], training: bool) -> Any:
    """Plain arrays among the operands become constants on the device of the tensors."""
    xp = namespace(*(each.data for each in (*inputs, *weights.values()) if isinstance(each, Tensor)))
    lifted = {name: _as_tensor(weight, xp) for name, weight in weights.items()}
    return apply(op, [_as_tensor(given, xp) for given in inputs], lifted, training)


def _as_tensor(value: Any, xp: Any) -> "Tensor":
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Operand):
        raise InputError(f"{value!r} belongs to a program; use it inside `building(...)`, or fetch its value")
    array = as_array(value)
    return Tensor(array if xp is np else xp.asarray(array))


def computed(data: Array, origin: tape.TapedOp | None) -> "Tensor":
    """The result of an op. It skips the constructor's checks, which would double the cost of a small op."""
    tensor = _blank(Tensor)
    tensor._data = data
    tensor.origin = origin
    tensor.requires_grad = origin is not None
    tensor.retains_grad = False
    tensor.grad = None
    return tensor


class Operand(Operators):
    """A `Tensor` or a static `Variable`."""

    __slots__ = ()
    _apply = staticmethod(apply)


class Tensor(Operand):
    """An array, and the op that made it if a gradient can flow back through that."""

    __slots__ = ("_data", "grad", "origin", "requires_grad", "retains_grad")

    def __init__(
        self,
        data: Any,
        requires_grad: bool = False,
        *,
        dtype: str | None = None,
        place: str | Place | None = None,
    ) -> None:
        array = as_array(data.data if isinstance(data, Tensor) else data, dtype)
        if requires_grad and float_dtype(array) is None:
            raise InputError(f"only a float tensor can need a gradient, not one of {array.dtype}")
        self._data: Array = array if place is None else Place.parse(place).put(array)
        self.requires_grad = requires_grad
        self.retains_grad = False
        self.origin: tape.TapedOp | None = None
        self.grad: Array = None
        """An array or `SparseRows` on the tensor's place. None says that no gradient has arrived."""

    @property
    def data(self) -> Array:
        """The array itself, on its place."""
        return self._data

    @data.setter
    def data(self, array: Array) -> None:
        self._data = array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._data.shape)

    @property
    def dtype(self) -> str:
        return spec_of(self._data).dtype

    def _size(self, dim: int) -> int:
        shape = self._data.shape
        if dim >= len(shape):
            raise ShapeError(f"{spec_of(self._data)} has no axis {dim}")
        return int(shape[dim])

    def numpy(self) -> HostArray:
        """A copy on the host."""
        return np.array(to_host(self._data))

    def item(self) -> Any:
        if self._data.size != 1:
            raise ShapeError(f"needs a tensor of one element, but was given {spec_of(self._data)}")
        return self.numpy().item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def retain_grad(self) -> "Tensor":
        """Keep the gradient of this computed tensor too, as that of a leaf is kept."""
        self.retains_grad = True
        return self

    def backward(self, grad: Any = None, *, keep_graph: bool = False) -> None:
        """Add to `grad` of every leaf that this tensor was computed from. `grad` is 1 for a single value."""
        data, xp = self._data, namespace(self._data)
        if grad is None and data.size != 1:
            raise ShapeError(f"a backward pass from {spec_of(data)} needs a gradient to start from")
        first = xp.ones(data.shape, dtype=data.dtype) if grad is None else _as_tensor(grad, xp).data
        if first.shape != data.shape or first.dtype != data.dtype:
            raise ShapeError(f"the gradient of {spec_of(data)} cannot be {spec_of(first)}")
        if self.requires_grad:
            tape.run_backward(self, first, keep_graph)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({spec_of(self._data)}, {self._data})"


class Weight(Tensor):
    """A tensor that lasts from step to step. In static mode it stands for a variable of the scope."""

    __slots__ = ("name",)

    def __init__(self, data: Any, requires_grad: bool, name: str | None) -> None:
        super().__init__(data, requires_grad)
        self._data = self._data.copy(order="C")
        self.name = name
        """Its name in programs and saved models. The default is its path in the outermost layer."""

    def assign(self, value: Any) -> None:
        """Copy new values in, of the same shape and dtype."""
        array = as_array(value, None if hasattr(value, "dtype") else self.dtype)
        if spec_of(array) != spec_of(self._data):
            raise InputError(f"cannot assign {spec_of(array)} to a weight of {spec_of(self._data)}")
        self._data = namespace(self._data).asarray(np.array(to_host(array), order="C"))

    def numpy(self) -> HostArray:
        builder = BUILDER.get()
        if builder and builder.converts:
            raise refusal("a weight's present value would be frozen into the program")
        return super().numpy()

    def __bool__(self) -> bool:
        if BUILDER.get():
            raise refusal("a weight's present value would be frozen into the program; use `cond`")
        return super().__bool__()


class Parameter(Weight):
    """A weight that optimizers train. Setting `requires_grad` to false freezes it."""

    __slots__ = ()

    def __init__(self, data: Any, requires_grad: bool = True, *, name: str | None = None) -> None:
        super().__init__(data, requires_grad, name)


class Buffer(Weight):
    """A weight that forward passes change, such as a running mean."""

    __slots__ = ()

    def __init__(self, data: Any, *, name: str | None = None) -> None:
        super().__init__(data, False, name)
