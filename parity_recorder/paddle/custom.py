"""Holds the backward of a `PyLayer` against the derivative of the calls that its forward made.

The user's code is not run again: the first call of each class is taped, and the tape is replayed in float64.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import paddle
from paddle.autograd.py_layer import PyLayerBackward

from ..events import Site
from .calls import Calls, Taped
from .reruns import FAILURES
from .shadows import distance
from .tensors import from_array, has_values, instances, is_float, mapped, to_array, widened

_FURTHEST = {2: 16 * 2.0**-8, 4: 1024 * 2.0**-24, 8: 2.0**-24}
"""By the bytes of a dtype: a tensor that is further off than this, in the norm, is another tensor."""
_CHECK = "_parity_check"


class CustomLayers:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._taped: set[type] = set()

    def attach(self) -> None:
        layer = paddle.autograd.PyLayer
        layer.apply = classmethod(self._taping(vars(paddle.base.core.eager.PyLayer)["apply"]))
        self._calls.session.undo.callback(delattr, layer, "apply")
        self._calls.session.patch(PyLayerBackward, "backward", self._comparing)

    def _taping(self, original: Any) -> Any:
        def apply(layer: Any, *args: Any, **kwargs: Any) -> Any:
            calls, inputs = self._calls, instances(paddle.Tensor, (args, kwargs))
            is_due = calls.is_watching and layer not in self._taped and not layer.__module__.startswith("paddle.")
            if not is_due or calls.tape is not None or not paddle.is_grad_enabled() or "forward" not in vars(layer):
                return original(layer, *args, **kwargs)
            forward, contexts = vars(layer)["forward"], []

            def noting_context(context: Any, *args: Any, **kwargs: Any) -> Any:
                contexts.append(context)
                return forward(context, *args, **kwargs)

            starts = [(calls.storages.place(each), to_array(each), each.place) for each in inputs]
            wanted = [not each.stop_gradient for each in inputs]
            tape: list[Taped] = []
            calls.tape, layer.forward = tape, staticmethod(noting_context)
            try:
                result = original(layer, *args, **kwargs)
            finally:
                calls.tape, layer.forward = None, forward
            if any(wanted):
                self._taped.add(layer)
                with calls.aside():
                    graph = self._replayed(tape, starts, wanted, instances(paddle.Tensor, result))
                check = graph and functools.partial(self._compare, layer.__qualname__, calls.site(), *graph)
                setattr(contexts[0], _CHECK, check)
            return result

        return apply

    def _replayed(
        self, tape: list[Taped], starts: list[Any], wanted: list[bool], outputs: list[Any]
    ) -> tuple[list[Any], list[Any]] | None:
        """The leaves that stand for its inputs, and its outputs. None unless the tape gives what the forward gave."""
        leaves = [from_array(widened(values), place) for _, values, place in starts]
        for leaf, is_wanted in zip(leaves, wanted, strict=True):
            leaf.stop_gradient = not is_wanted
        twins = {where: leaf.clone() for (where, _, _), leaf in zip(starts, leaves, strict=True)}
        if len(twins) < len(leaves):
            return None
        try:
            for call, inputs, read, written in tape:
                constants = call.tensors([widened(each.values) for each in inputs])
                tensors = [twins.get(where, constant) for where, constant in zip(read, constants, strict=True)]
                twins.update(zip(written, call.pick(tensors, call.again(tensors, is_wide=True)), strict=True))
            ends = [twins[self._calls.storages.place(each)] for each in outputs]
        except (*FAILURES, KeyError):
            return None
        floats = [pair for pair in zip(map(to_array, outputs), map(to_array, ends), strict=True) if is_float(pair[0])]
        is_faithful = all(distance(widened(real), wide) <= _FURTHEST[real.itemsize] for real, wide in floats)
        return (leaves, ends) if is_faithful else None

    def _comparing(self, original: Any) -> Any:
        @functools.wraps(original)
        def backward(context: Any, *upstream: Any) -> Any:
            if not (check := vars(context).pop(_CHECK, None)) or not self._calls.is_watching:
                return original(context, *upstream)
            seeds = _arrays(upstream)
            result = original(context, *upstream)
            with self._calls.aside():
                check(seeds, _arrays(result))
            return result

        return backward

    def _compare(self, name: str, site: Site, leaves: list[Any], ends: list[Any], seeds: Any, given: Any) -> None:
        if len(seeds) != len(ends) or len(given) != len(leaves):
            return
        used = [
            (end, seed) for end, seed in zip(ends, seeds, strict=True) if seed is not None and not end.stop_gradient
        ]
        try:
            paddle.autograd.backward(
                [end for end, _ in used], [from_array(widened(seed), end.place) for end, seed in used]
            )
        except FAILURES:
            return
        furthest, sizes = max((_FURTHEST[seed.itemsize] for _, seed in used), default=0.0), [0.0]
        for leaf, got in zip(leaves, given, strict=True):
            if not leaf.stop_gradient and got is not None:
                right = np.zeros(got.shape) if leaf._grad_ivar() is None else to_array(leaf._grad_ivar())
                scale = max(float(np.linalg.norm(each)) for each in (right, widened(got)))
                size = float(np.linalg.norm(widened(got) - right)) / scale if scale and got.shape == right.shape else 0
                sizes += [size] * (size > max(furthest, _FURTHEST[got.itemsize]))
        if size := max(sizes):
            self._calls.session.wrong_custom_backward(name, size, site)


def _arrays(gradients: Any) -> list[Any]:
    found: list[Any] = []
    mapped(gradients, lambda each: found.append(to_array(each) if has_values(each) else None))
    return found
