"""Shows Paddle's calls to a `Tracer`. A gradient is seen by a hook, and counts as made by the tensor's readers."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import paddle

from harness.adapter.models import Tensor, Tracing
from parity_recorder.events import Site
from parity_recorder.paddle.hooks import Function
from parity_recorder.paddle.reruns import named
from parity_recorder.paddle.sites import Sites
from parity_recorder.paddle.tensors import (
    FLOATS,
    ByIdentity,
    dtype_of,
    from_array,
    has_values,
    instances,
    mapped,
    plain,
    to_array,
    unreadable,
    widened,
)
from parity_recorder.tracing import Seen, Tracer


def floats_in(value: Any) -> list[Tensor]:
    tensors = instances(paddle.Tensor, value)
    return [each for each in tensors if has_values(each) and not unreadable(each) and dtype_of(each) in FLOATS]


@dataclass
class BegunCall:
    """A call that has begun."""

    op: str
    site: Site
    inputs: list[int]
    arguments: dict[str, Any]
    operands: dict[str, Any]
    results: list[int] = field(default_factory=list)


class PaddleTracer:
    def __init__(self, tracing: Tracing, weights: Mapping[str, Tensor], sites: Sites) -> None:
        self._tracer, self._corrections = (
            Tracer(tracing.take, tracing.keep, tracing.room, only_kept=tracing.only_kept),
            tracing.corrections,
        )
        self._sites, self._keys, self._numbers = sites, ByIdentity[tuple[int, str]](), itertools.count()
        self._readers: dict[int, list[BegunCall]] = {}
        self._hooked: set[int] = set()
        self._gradients: dict[int, int] = {}
        self._is_backward = False
        self._target: Tensor = None
        """What the latest call writes to, if it returns nothing."""
        for name, tensor in weights.items():
            self.name(tensor, name)

    def name(self, tensor: Tensor, name: str) -> None:
        self._keys[tensor] = next(self._numbers), name

    def _seen(self, tensor: Tensor) -> Seen:
        if self._keys.get(tensor) is None:
            self.name(tensor, "")
        key, name = self._keys.get(tensor) or (0, "")
        return Seen(key, None, tuple(tensor.shape), dtype_of(tensor), lambda: widened(to_array(tensor)), name)

    def _site(self) -> Site:
        return self._sites.here(0, is_backward=self._is_backward)

    def id_of(self, tensor: Tensor, site: Site | None = None) -> int:
        number = self._tracer.read(self._seen(tensor), site or self._site())
        if number not in self._hooked and not tensor.stop_gradient and not tensor.is_leaf:
            self._hooked.add(number)
            tensor._register_grad_hook(functools.partial(self._arrives, number))
        return number

    def begin(self, function: Function, args: Any, kwargs: dict[str, Any]) -> BegunCall:
        given, site = named(function, args, kwargs) or {}, self._site()
        tensors = floats_in((args, kwargs))
        operands = {}
        if self._tracer.wants(sum(int(each._numel()) for each in tensors)):
            whole = {name: each for name, each in given.items() if has_values(each) and not unreadable(each)}
            operands = {name: widened(to_array(each)) for name, each in whole.items()}
        scalars = {name: plain(each) for name, each in given.items() if not instances(paddle.Tensor, each)}
        inputs = [self.id_of(each, site) for each in tensors if each._numel()]
        reading = BegunCall(function.name, site, inputs, scalars, operands)
        for number in inputs:
            self._readers.setdefault(number, []).append(reading)
        self._target = args[0] if function.name.endswith(("__setitem__", "set_value")) else None
        return reading

    def computed(self, reading: BegunCall, result: Any) -> Any:
        """Gives the result to go on with."""
        corrected = {}
        for tensor in floats_in(self._target if result is None else result):
            if tensor._numel():
                where = reading.op, reading.site, reading.inputs, 0.0, reading.arguments, reading.operands
                number = self._tracer.wrote(self._seen(tensor), *where)
                reading.results.append(number)
                if number in self._corrections:
                    corrected[id(tensor)] = other = from_array(self._corrections[number], tensor.place)
                    self._keys[other] = self._keys.get(tensor) or (0, "")
        return mapped(result, lambda each: corrected.get(id(each), each)) if corrected else result

    def replaced(self, result: Tensor, other: Tensor) -> Tensor:
        """The catalogue's maths takes the place of a function's result."""
        number = self.id_of(result)
        reading = BegunCall("stand_in", self._site(), [number], {}, {})
        self._readers.setdefault(number, []).append(reading)
        return self.computed(reading, other)

    def begin_backward(self, roots: list[Tensor]) -> None:
        for root in roots:
            self.id_of(root)
        self._is_backward = True

    def id_of_gradient(self, leaf: Tensor) -> int:
        return self._gradient(self.id_of(leaf), leaf.grad)

    def _arrives(self, number: int, gradient: Tensor) -> None:
        if has_values(gradient):
            self._gradients[number] = self._gradient(number, gradient)

    def _gradient(self, number: int, gradient: Tensor) -> int:
        readers = self._readers.get(number, [])
        known = [each for each in readers if any(result in self._gradients for result in each.results)]
        inputs = [self._gradients[result] for each in known for result in each.results if result in self._gradients]
        # A custom backward's results have no recorded reader.
        inputs = inputs or (list(self._gradients.values())[-1:] if readers else [])
        reader = next(iter(known or readers), None)
        site = dataclasses.replace(reader.site if reader else self._site(), phase="backward")
        values = widened(to_array(gradient))
        seen = Seen(next(self._numbers), None, values.shape, dtype_of(gradient), lambda: values)
        return self._tracer.wrote(seen, reader.op if reader else "", site, inputs + (reader.inputs if reader else []))
