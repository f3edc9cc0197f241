"""Makes a call again on the side: for its share of each gradient, for its shadow, and for a replay in float64."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from ..dtypes import UNITS
from ..events import Replayed, Tensor
from .hooks import Function
from .tensors import (
    FLOATS,
    event_of,
    from_array,
    has_values,
    instances,
    is_float,
    mapped,
    plain,
    to_array,
    wide_dtype,
    widened,
)

FAILURES = (RuntimeError, ValueError, TypeError, IndexError, AssertionError, OSError)
"""What Paddle raises for a kernel or a dtype that it lacks."""
_ALIASES = {"input": "x", "other": "y", "dim": "axis", "dims": "axis"}
_WRITING = re.compile(r".*(_C_ops\.|batch_norm|instance_norm)")
_IN_PLACE = re.compile(r".*([^_]_|__setitem__|Tensor\.set_value)$")
_ADDRESS = re.compile(r"0x\w+")
_DRAWS = 2


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor among a call's arguments."""

    position: int


def _generators() -> list[Any]:
    """The states of the host's generator, and of the device's."""
    host = paddle.base.core.default_cpu_generator().get_state()
    return [[host], [] if paddle.get_device() == "cpu" else paddle.get_rng_state()]


class RandomState:
    def __init__(self) -> None:
        self._states = _generators()

    def has_moved(self) -> bool:
        # A state cannot be compared, and its text holds an address.
        before, now = (
            [_ADDRESS.sub("", str(state), 1) for states in each for state in states]
            for each in (self._states, _generators())
        )
        return before != now

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        now = RandomState()
        self._restore()
        try:
            yield
        finally:
            now._restore()

    def _restore(self) -> None:
        paddle.base.core.default_cpu_generator().set_state(*self._states[0])
        if self._states[1]:
            paddle.set_rng_state(self._states[1])


def _in_float64(value: Any) -> Any:
    return widened(value) if isinstance(value, np.ndarray) else wide_dtype(value)


def named(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """Without a signature, arguments go by their positions. None if they do not fit the one that there is."""
    if function.signature is None or any(
        each.kind is each.VAR_POSITIONAL for each in function.signature.parameters.values()
    ):
        return {str(position): value for position, value in enumerate(args)} | kwargs
    known = function.signature.parameters
    try:
        renamed = {name if name in known else _ALIASES.get(name, name): value for name, value in kwargs.items()}
        bound = function.signature.bind(*args, **renamed)
    except TypeError:
        return None
    bound.apply_defaults()
    return {name: value for name, value in bound.arguments.items() if name != "name"}


class Call:
    """It holds no tensor, and so keeps no part of the program's graph alive."""

    def __init__(self, function: Function, args: Any, kwargs: dict[str, Any], tensors: list[Any]) -> None:
        """`tensors` is filled with those of the arguments."""

        def slot(value: Any) -> Any:
            if not has_values(value):
                return value.copy() if isinstance(value, np.ndarray) else value
            tensors.append(value)
            return Slot(len(tensors) - 1)

        self.name, self._run = function.name, function.run
        self._args, self._kwargs = mapped((args, kwargs), slot)
        self.arguments = named(function, self._args, self._kwargs)
        given = self.arguments or {}
        if given and self.name.endswith(("__getitem__", "__setitem__")):
            # As a list, a tuple of indices would read as one index.
            key = list(given)[1]
            given[key] = given[key] if isinstance(given[key], tuple) else (given[key],)
        self.places = [tensor.place for tensor in tensors]
        self.is_in_place = bool(_IN_PLACE.match(self.name) or given.get("inplace"))
        self.may_write = self.is_in_place or bool(_WRITING.match(self.name) or given.get("max_norm"))
        self.random: RandomState | None = None
        """If it draws: the state that it began with."""
        self.in_float64: Callable[..., Any] | None = None
        """What computes it in float64, if the function itself cannot."""
        self.outputs: list[tuple[bool, int]] = []
        """Whether each is an argument, and its place among the arguments' tensors or the result's."""

    def plain(self, inputs: Sequence[Tensor]) -> dict[str, Any]:
        filled = mapped(self.arguments, lambda each: inputs[each.position] if isinstance(each, Slot) else each)
        return {name: plain(value) for name, value in filled.items()}

    def with_rounded_numbers(self) -> Call:
        """A float32 kernel holds its settings in float32, which moves 1 - 0.999 by 200 roundings."""
        twin = copy.copy(self)
        with np.errstate(over="ignore"):
            twin._args, twin._kwargs = mapped(
                (self._args, self._kwargs), lambda each: float(np.float32(each)) if isinstance(each, float) else each
            )
        return twin

    def pick(self, tensors: Sequence[Any], result: Any) -> list[Any]:
        given = instances(paddle.Tensor, result)
        return [(tensors if is_argument else given)[position] for is_argument, position in self.outputs]

    def values(self, arrays: Sequence[Any], is_wide: bool) -> tuple[list[Any], list[Any]]:
        """Its outputs, and its arguments' tensors afterwards."""
        tensors = self.tensors(arrays)
        with paddle.no_grad():
            result = self.again(tensors, is_wide)
        return list(map(to_array, self.pick(tensors, result))), tensors

    def gradients(
        self, arrays: Sequence[Any], needing: Sequence[int], upstream: dict[int, Any], is_wide: bool
    ) -> list[Any]:
        """For each position in `needing` an array, or None. `upstream` is by the output's position."""
        leaves = self.tensors(arrays)
        for position in needing:
            leaves[position].stop_gradient = False
        with paddle.enable_grad():
            tensors = [each.clone() for each in leaves] if self.is_in_place else leaves
            outputs = self.pick(tensors, self.again(tensors, is_wide))
        seeds = [from_array(array, outputs[position].place) for position, array in upstream.items()]
        paddle.autograd.backward([outputs[position] for position in upstream], seeds)
        grads = (leaves[position]._grad_ivar() for position in needing)
        return [None if grad is None else to_array(grad) for grad in grads]

    def tensors(self, arrays: Sequence[Any]) -> list[Any]:
        return [from_array(array, place) for array, place in zip(arrays, self.places, strict=True)]

    def again(self, tensors: Sequence[Any], is_wide: bool) -> Any:
        def filled(value: Any) -> Any:
            if isinstance(value, Slot):
                return tensors[value.position]
            # One without values is there to be written to.
            return paddle.Tensor() if isinstance(value, paddle.Tensor) else _in_float64(value) if is_wide else value

        if is_wide and self.in_float64:
            return self.in_float64(*tensors)
        args, kwargs = mapped((self._args, self._kwargs), filled)
        with self.random.again() if self.random else contextlib.nullcontext():
            return self._run(*args, **kwargs)


def replayed(
    call: Call, compute: Callable[[Call, list[Any]], list[Any]], inputs: Sequence[Tensor]
) -> list[Replayed | None] | None:
    """`compute` takes the call, and the inputs in float64. None if Paddle has no kernel for that."""
    generator, rounded = np.random.default_rng(0), call.with_rounded_numbers()

    def shaken(tensor: Tensor) -> Any:
        if tensor.dtype not in FLOATS:
            return tensor.values
        return widened(tensor.values) * (1 + (generator.random(tensor.values.shape) - 0.5) * 2 * UNITS[tensor.dtype])

    try:
        with np.errstate(all="ignore"):
            exact = compute(call, [widened(each.values) for each in inputs])
            moved = [np.zeros(each.shape) for each in exact]
            for _ in range(_DRAWS):
                others = compute(rounded, list(map(shaken, inputs)))
                for size, first, other in zip(moved, exact, others, strict=True):
                    if is_float(first) and other.shape == first.shape:
                        np.fmax(size, np.abs(widened(other) - widened(first)), out=size)
    except FAILURES:
        return None
    # Some kernels give float32 whatever they are given, and cannot be held to themselves.
    return [
        Replayed(event_of(first), event_of(size)) if first.dtype == np.float64 else None
        for first, size in zip(exact, moved, strict=True)
    ]
