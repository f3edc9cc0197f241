"""Keeps a Paddle model in float64 whatever it asks for, sees its random draws, and traces its values."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar
from unittest.mock import patch

import numpy as np
import paddle

from harness.adapter.models import Observer, Tensor, Watch, describe_dropout
from parity_recorder.paddle.hooks import Function, Hooks
from parity_recorder.paddle.reruns import FAILURES, named
from parity_recorder.paddle.sites import Sites
from parity_recorder.paddle.tensors import (
    dtype_like,
    dtype_named,
    dtype_of,
    from_array,
    instances,
    mapped,
    to_array,
    wide_dtype,
)
from parity_recorder.products import is_product

from .user_functions import replacements
from .user_layers import dropout_kind
from .user_tracing import PaddleTracer, floats_in

_DRAWS = {"paddle._C_ops.gaussian": "normal", "paddle._C_ops.uniform": "uniform"}
_OTHER_DRAWS = re.compile(r"_C_ops\.(exponential|gumbel|poisson|dirichlet|standard_gamma|rrelu|truncated|.*_inplace)")
_CHOICES = re.compile(r"_C_ops\.(bernoulli|randint|randperm|multinomial)")
_IN_PLACE = re.compile(r".*([^_]_|__setitem__|set_value)$")


@functools.cache
def _hooks(functions: tuple[str, ...]) -> Hooks:
    """Finding what to hook takes a while."""
    return Hooks(
        [*functions, "paddle.Tensor.detach"],
        lambda function, args, kwargs: Watching.active[-1].run(function, args, kwargs),
    )


class Watching:
    active: ClassVar[list["Watching"]] = []

    def __init__(
        self,
        watch: Watch,
        in_float64: bool,
        observer: Observer | None,
        weights: Mapping[str, Tensor],
        sites: Sites,
        leaves: MutableMapping[int, Tensor],
    ) -> None:
        """`leaves` is given each tensor that is read, and that a backward pass would leave a gradient on."""
        self._watch, self._in_float64, self._leaves = watch, in_float64, leaves
        self._observer = observer if observer and observer.takes_dropout else None
        self._tracer = PaddleTracer(watch.tracing, weights, sites) if watch.tracing else None
        self._is_aside = self._is_inside = self._is_backward = False
        self.product_dtypes: set[str] = set()

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        hooks = _hooks(tuple(name for name in self._watch.orders.functions if "dropout" not in name))
        with contextlib.ExitStack() as stack:
            self.active.append(self)
            stack.callback(self.active.pop)
            stack.callback(hooks.remove)
            hooks.install()
            if self._in_float64:
                stack.enter_context(patch.object(paddle, "to_tensor", self._widening(paddle.to_tensor)))
            if stand_in := self._watch.stand_in:
                for owner, name, watched in replacements(stand_in, self._replacing):
                    stack.enter_context(patch.object(owner, name, watched))
            yield

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        was_aside, self._is_aside = self._is_aside, True
        try:
            yield
        finally:
            self._is_aside = was_aside

    def name(self, tensor: Tensor, name: str) -> None:
        if self._tracer:
            self._tracer.name(tensor, name)

    def id_of(self, tensor: Tensor) -> int | None:
        with self.aside():
            return self._tracer.id_of(tensor) if self._tracer and floats_in(tensor) else None

    def id_of_gradient(self, tensor: Tensor) -> int | None:
        with self.aside():
            return self._tracer.id_of_gradient(tensor) if self._tracer else None

    def begin_backward(self, roots: list[Tensor]) -> None:
        self._is_backward = True
        if self._tracer:
            self._tracer.begin_backward(roots)

    def _widening(self, make: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: make(*mapped(args, wide_dtype), **mapped(kwargs, wide_dtype))

    def _replacing(self, result: Any, replace: Callable[[], Any]) -> Any:
        with self.aside():
            other = replace()
            if self._tracer and other is not result:
                other = self._tracer.replaced(result, other)
        return other

    def run(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._is_aside or not paddle.in_dynamic_mode():
            return function.run(*args, **kwargs)
        read = instances(paddle.Tensor, (args, kwargs))
        self._leaves.update({id(each): each for each in read if each.is_leaf and not each.stop_gradient})
        if self._is_inside:
            return self._computed(function, args, kwargs)
        if function.signature and "ignore_index" in function.signature.parameters:
            self._watch.ignored_labels.add((named(function, args, kwargs) or {}).get("ignore_index", -100))
        self._is_inside = True
        try:
            with self.aside():
                reading = self._tracer.begin(function, args, kwargs) if self._tracer else None
            result = self._computed(function, args, kwargs)
        finally:
            self._is_inside = False
        if is_product(function.name):
            self.product_dtypes.update(map(dtype_of, floats_in(result)))
        with self.aside():
            return self._tracer.computed(reading, result) if self._tracer and reading else result

    def _computed(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        if function.name.rstrip("_") == "paddle._C_ops.dropout":
            with self.aside():
                return self._dropout(function, *args)
        if function.name in _DRAWS:
            with self.aside():
                return self._drawn(function, args)
        if found := _OTHER_DRAWS.search(function.name) or _CHOICES.search(function.name):
            self._watch.share(f"{'choice' if found.re is _CHOICES else 'other'} {found[1]}", np.zeros(0), False)
        if not self._in_float64:
            return function.run(*args, **kwargs)
        with self.aside():
            kept = int(bool(_IN_PLACE.match(function.name)))
            wide = (*args[:kept], *mapped(args[kept:], _wide)), mapped(kwargs, _wide)
        try:
            return function.run(*wide[0], **wide[1])
        except FAILURES as error:
            if "kernel" not in str(error).lower() or "registered" not in str(error).lower():
                raise
        with self.aside():
            self._watch.on_gap(function.name, "float32")
            return mapped(function.run(*mapped(args, _narrow), **mapped(kwargs, _narrow)), _wide_tensor)

    def _dropout(self, function: Function, x: Tensor, seed: Any, p: Any, is_test: bool, mode: str, *rest: Any) -> Any:
        """The kernel keeps its rate in float32, so the maths is written out with its mask."""
        rate, is_upscaled = float(p), "upscale" in mode
        if self._observer:
            for description in describe_dropout(rate, not is_test, dropout_kind(mode)):
                x = self._observer.dropout(description, x)
        if is_test or self._observer or not rate:
            return x * (1 - rate if is_test and not is_upscaled else 1)
        ones = from_array(np.ones(x.shape, np.float32), x.place)
        mask = to_array(instances(paddle.Tensor, function.run(ones, seed, p, is_test, mode, *rest))[0]) != 0
        self._watch.share(f"mask {1 - rate:.6g}", mask, self._is_backward)
        scale = 1 / (1 - rate) if is_upscaled and rate < 1 else 1.0
        result = x * from_array(mask * scale, x.place).astype(x.dtype)
        return paddle.assign(result, x) if function.name.endswith("_") else result

    def _drawn(self, function: Function, args: Any) -> Any:
        """In float32, as the real run draws it."""
        result = function.run(*(_narrow_dtype(each) for each in args) if self._in_float64 else args)
        kind = _DRAWS[function.name]
        shift, scale = (args[1], args[2]) if kind == "normal" else (args[2], float(args[3]) - float(args[2]))
        own = (to_array(result.astype("float64")) - float(shift)) / (float(scale) or 1.0)
        self._watch.share(kind, own, self._is_backward)
        return result.astype("float64") if self._in_float64 else result


def _narrow_dtype(value: Any) -> Any:
    return dtype_like(value, "float32") if dtype_named(value) == "float64" else value


def _wide_tensor(value: Any) -> Any:
    return value.astype("float64") if floats_in(value) and dtype_of(value) != "float64" else value


def _wide(value: Any) -> Any:
    return _wide_tensor(value) if isinstance(value, paddle.Tensor) else wide_dtype(value)


def _narrow(value: Any) -> Any:
    return value.astype("float32") if floats_in(value) else _narrow_dtype(value)
