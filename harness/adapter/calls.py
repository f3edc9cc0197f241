"""How a framework's kernels are read as the catalogue's ops, so that `parity audit` can judge a recorded call.

A kernel's reader takes a `KernelCall` and gives `Claim`s: "this result is that expression of these operands".
"""

import importlib
import math
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import ValidationError

from harness.errors import UnsupportedError
from harness.ops import OPS, RULES, Op, Rule
from harness.ops.arrays import HostArray
from harness.ops.dtypes import float_dtype

__all__ = [
    "Claim",
    "Expression",
    "Kernel",
    "KernelCall",
    "Operand",
    "UpdateClaim",
    "apply",
    "binary",
    "collect_kernels",
    "is_float",
    "kernels",
    "rule",
]


@dataclass(frozen=True)
class KernelCall:
    """Tensors are NumPy arrays, and dtypes their names."""

    name: str
    """Without its namespace, and without the underscore of an in-place form."""
    arguments: Mapping[str, Any]
    """By name, as they were before the call. `call["dim"]` reads one."""
    results: Sequence[Any]
    written: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that it wrote to and did not return, as they are afterwards."""

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        """For an argument that only some overloads have, or that may be None."""
        value = self.arguments.get(name)
        return default if value is None else value

    @property
    def result(self) -> Any:
        return self.results[0]


@dataclass(frozen=True, eq=False)
class Expression:
    op: Op
    inputs: tuple["Operand", ...]
    weights: Mapping[str, HostArray]


Operand: TypeAlias = Expression | HostArray


@dataclass(frozen=True, eq=False)
class Claim:
    """One kernel computes the whole expression: what is inside it stays in float32, or float64."""

    expression: Expression
    result: HostArray | None = None
    subject: str = "its result"
    """What a sentence calls `result`."""
    buffers: Mapping[str, HostArray] = field(default_factory=dict)
    """The outermost op's, after the call."""
    upstream: HostArray | None = None
    """For a backward kernel: the gradient of the expression."""
    gradients: Sequence[tuple[HostArray, HostArray | None]] = ()
    """For a backward kernel: an operand of the expression, and its gradient. None says that it was not asked for."""
    saved: Mapping[str, HostArray] | None = None
    """What a backward kernel is given of the forward pass, such as `output`. The op then makes no forward pass."""
    training: bool = True
    cut: Sequence[tuple[HostArray, int]] = ()
    """Arrays, results among them, each with an axis along which all can be cut into parts that are judged apart.
    A large call is then judged in little memory. An expression of elementwise ops needs none."""
    missing: Sequence[HostArray] = ()
    """For a backward kernel: the operands whose gradient was asked for, and not given."""
    rounds_inside: bool = False
    """The kernel is itself made of several, so each op of the expression stores its result."""
    unbiased: Sequence[HostArray] = ()
    """Results whose roundings inside the kernel fall at random. They are also searched for a slight common factor."""
    stored_as: str | None = None
    """A narrower dtype that its results may have passed through, though they are given in a wider one."""


@dataclass(frozen=True, eq=False)
class UpdateClaim:
    """A fused optimizer's step for one parameter."""

    rule: Rule
    count: int
    """This parameter's updates, counted from 1."""
    gradient: HostArray
    before: Mapping[str, HostArray]
    """`parameter`, and the rule's state."""
    after: Mapping[str, HostArray]


Reader: TypeAlias = Callable[[KernelCall], Iterable[Claim | UpdateClaim]]


class Kernel(NamedTuple):
    read: Reader
    """It raises `UnsupportedError` for arguments that the catalogue lacks."""
    is_partial: bool = False
    """That happens for ordinary arguments, so each call is also replayed in float64, to be judged by if need be."""


def kernels(names: str, read: Reader, is_partial: bool = False) -> dict[str, Kernel]:
    """One reader for several kernels, with spaces between their names."""
    return dict.fromkeys(names.split(), Kernel(read, is_partial))


def collect_kernels(package: str, folders: Iterable[str]) -> dict[str, Kernel]:
    """The `KERNELS` of every module of a package."""
    modules = (importlib.import_module(f"{package}.{module.name}") for module in pkgutil.iter_modules(folders))
    return {name: kernel for module in modules for name, kernel in getattr(module, "KERNELS", {}).items()}


def _defined(definition: Any, arguments: Mapping[str, Any]) -> Any:
    try:
        return definition(**arguments)
    except ValidationError as error:
        name = next(iter(error.errors()[0]["loc"]), "")
        raise UnsupportedError(f"{name}={arguments.get(str(name))}" if name else "these arguments") from None


def apply(op: str, /, *inputs: Operand, weights: Mapping[str, Any] | None = None, **arguments: Any) -> Expression:
    """A weight that is None is left out."""
    given = {name: weight for name, weight in (weights or {}).items() if weight is not None}
    operands = tuple(np.asarray(each) if isinstance(each, np.generic) else each for each in inputs)
    return Expression(_defined(OPS[op], arguments), operands, given)


def rule(name: str, /, **arguments: Any) -> Rule:
    defined: Rule = _defined(RULES[name], arguments)
    return defined


def binary(op: str, x: Operand, other: Operand | float, **arguments: Any) -> Expression:
    """A number, or a tensor without axes beside one that has some, becomes the op's scalar argument."""
    if isinstance(other, np.ndarray) and not other.ndim and (isinstance(x, Expression) or x.ndim):
        other = float(other) if is_float(other) else int(other)
    if isinstance(other, Expression | np.ndarray):
        return apply(op, x, other, **arguments)
    if not math.isfinite(other):
        return apply(op, x, np.array(other, np.float32), **arguments)
    arguments[OPS[op].optional_inputs[0]] = other + 0
    return apply(op, x, **arguments)


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and float_dtype(value) is not None


def expressions(root: Expression) -> Iterator[Expression]:
    """Each one once, after those that it reads."""
    done: set[Expression] = set()
    waiting = [root]
    while waiting:
        unmet = [each for each in waiting[-1].inputs if isinstance(each, Expression) and each not in done]
        if unmet:
            waiting += unmet
        elif (expression := waiting.pop()) not in done:
            done.add(expression)
            yield expression
