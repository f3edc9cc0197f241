"""A stand-in for a GPU, to test the device path without one. It computes with NumPy and is not CUDA.

It offers only the functions, methods and arguments that CuPy documents, and refuses what CuPy refuses or
leaves undefined: host arrays among the operands, arrays of another device, and writes to one element twice.
Like CuPy, it adds repeated rows in no fixed order, and takes a remainder from the rounded quotient.
"""

import contextlib
import dataclasses
import operator
import types
from contextvars import ContextVar

import numpy as np
import scipy.special

from harness.engine import Place, SparseRows

UNARY = """abs arctan ceil cos exp expm1 floor isfinite isinf isnan log log1p log2 logical_not rint
    sign sin sqrt tan tanh""".split()
BINARY = "add floor_divide fmod logical_and logical_or matmul maximum minimum power remainder".split()
FUNCTIONS = {
    "arange": "start stop step dtype",
    "argsort": "a axis kind",
    "ascontiguousarray": "a dtype",
    "broadcast_to": "array shape",
    "clip": "a a_min a_max",
    "concatenate": "tup axis",
    "cumprod": "a axis dtype",
    "cumsum": "a axis dtype",
    "empty": "shape dtype",
    "flip": "a axis",
    "full": "shape fill_value dtype",
    "moveaxis": "a source destination",
    "nonzero": "a",
    "ones": "shape dtype",
    "ones_like": "a dtype",
    "pad": "array pad_width mode constant_values",
    "repeat": "a repeats axis",
    "result_type": "arrays_and_dtypes",
    "roll": "a shift axis",
    "stack": "tup axis",
    "take": "a indices axis",
    "tile": "A reps",
    "tril": "m k",
    "triu": "m k",
    "unique": "ar return_index return_inverse return_counts",
    "where": "condition x y",
    "zeros": "shape dtype",
    "zeros_like": "a dtype",
}
"""CuPy's names for the leading arguments of each."""
METHODS = {
    **dict.fromkeys(["sum", "mean", "prod"], "axis dtype out keepdims"),
    **dict.fromkeys(["max", "min", "any", "all"], "axis out keepdims"),
    **dict.fromkeys(["argmax", "argmin"], "axis out dtype keepdims"),
    **dict.fromkeys(["cumsum", "cumprod"], "axis dtype"),
    **dict.fromkeys(["copy", "ravel", "flatten"], "order"),
    "astype": "dtype order casting subok copy",
    "clip": "min max",
    "squeeze": "axis",
    "swapaxes": "axis1 axis2",
    "take": "indices axis",
}
_FROM_SHAPES = {"arange", "empty", "full", "ones", "zeros"}
_ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "rshift",
]
_CURRENT = ContextVar("stand-in device", default=0)
_ATOMICS = np.random.default_rng(0)

reads = []
"""Each time that values went to the host, how."""


@dataclasses.dataclass(frozen=True)
class StandIn(Place):
    kind: str = "stand-in"

    def put(self, array):
        if isinstance(array, SparseRows):
            return SparseRows(self.put(array.rows), self.put(array.values), array.height)
        with self.active():
            return _asarray(array)

    @contextlib.contextmanager
    def active(self):
        token = _CURRENT.set(self.index)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def _unwrapped(value):
    if isinstance(value, StrictArray):
        if value.device != _CURRENT.get():
            raise TypeError(f"an array of device {value.device} is used on device {_CURRENT.get()}")
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("a host array is mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value


def _wrapped(result):
    """As in CuPy, a result is an array even when it has no axes."""
    if isinstance(result, np.ndarray | np.generic):
        return StrictArray(np.asarray(result))
    return tuple(map(_wrapped, result)) if isinstance(result, tuple) else result


def _offered(function, names, needs_array=True):
    def call(*arguments, **keywords):
        if names is not None and (len(arguments) > len(names) or not set(keywords) <= set(names)):
            raise TypeError(f"CuPy's {function.__name__} takes only {names}")
        first = arguments[0][0] if function in (np.concatenate, np.stack) else arguments[0]
        if needs_array and not isinstance(first, StrictArray):
            raise TypeError(f"CuPy's {function.__name__} needs a device array, not a {type(first).__name__}")
        return _wrapped(function(*_unwrapped(arguments), **{key: _unwrapped(keywords[key]) for key in keywords}))

    return call


def _operator(function):
    def call(*operands):
        if any(isinstance(operand, list | tuple) for operand in operands):
            raise TypeError("CuPy takes arrays and scalars as operands, and no sequences")
        return _wrapped(function(*_unwrapped(operands)))

    return call


def _asarray(values, dtype=None):
    if not isinstance(values, StrictArray):
        return StrictArray(np.array(values, dtype))
    if values.device == _CURRENT.get() and dtype in (None, values.dtype):
        return values
    return StrictArray(np.array(values._values, dtype))


def _index(key):
    key = _unwrapped(key if isinstance(key, tuple) else (key,))
    if sum(isinstance(part, np.ndarray) and part.dtype == bool for part in key) > 1:
        raise IndexError("CuPy takes at most one boolean array in an index")
    return key


def _read(convert):
    def read(self):
        reads.append(convert.__name__)
        return convert(self._values)

    return read


def _add_atomically(a, indices, b):
    positions = np.arange(a.size).reshape(a.shape)[indices]
    order, flat = _ATOMICS.permutation(positions.size), a.flatten()
    np.add.at(flat, positions.ravel()[order], np.broadcast_to(b, positions.shape).ravel()[order])
    a[...] = flat.reshape(a.shape)


def _floor_divide(x, y):
    return np.floor(x / y) if np.result_type(x, y).kind == "f" else x // y


def _remainder(x, y):
    """The product is not rounded, as in a fused multiply-add."""
    dtype = np.result_type(x, y)
    if dtype.kind != "f":
        return x % y
    return (x - np.longdouble(_floor_divide(x, y)) * np.asarray(y, dtype)).astype(dtype)


class StrictArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values):
        self._values, self.device = values, _CURRENT.get()
        self.shape, self.dtype, self.ndim, self.size = values.shape, values.dtype, values.ndim, values.size

    def __array_namespace__(self):
        return NAMESPACE

    def __array__(self, *arguments, **keywords):
        raise TypeError("a device array is converted to a host array without get()")

    get, item = _read(np.array), _read(np.ndarray.item)
    __bool__, __float__, __int__ = _read(bool), _read(float), _read(int)
    reshape, transpose = _offered(np.ndarray.reshape, None), _offered(np.ndarray.transpose, None)
    T = property(transpose)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key):
        return _wrapped(_unwrapped(self)[_index(key)])

    def __setitem__(self, key, value):
        key = _index(key)
        if any(isinstance(part, np.ndarray | list) for part in key):
            written = np.arange(self.size).reshape(self.shape)[key]
            if np.unique(written).size < written.size:
                raise IndexError("in CuPy, the value stored by two writes to one element is undefined")
        _unwrapped(self)[key] = _unwrapped(value)


for _name, _arguments in METHODS.items():
    setattr(StrictArray, _name, _offered(getattr(np.ndarray, _name), ["self", *_arguments.split()]))
for _name in ["neg", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne", *_ARITHMETIC]:
    setattr(StrictArray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in _ARITHMETIC:
    setattr(StrictArray, f"__r{_name}__", _operator(getattr(np.ndarray, f"__r{_name}__")))
    if _name != "matmul":
        setattr(StrictArray, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))

NAMESPACE = types.ModuleType("strict_array")
vars(NAMESPACE).update(
    asarray=_asarray,
    erf=_operator(scipy.special.erf),
    bool_=np.bool_,
    inf=np.inf,
    nan=np.nan,
    **{name: _operator(getattr(np, name)) for name in UNARY + BINARY},
    **{
        name: _offered(getattr(np, name), arguments.split(), name not in _FROM_SHAPES)
        for name, arguments in FUNCTIONS.items()
    },
)
NAMESPACE.add.at = _offered(_add_atomically, ["a", "indices", "b"])
NAMESPACE.floor_divide = StrictArray.__floordiv__ = _operator(_floor_divide)
NAMESPACE.remainder = StrictArray.__mod__ = _operator(_remainder)
