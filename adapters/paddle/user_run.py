"""One pass of a user's Paddle model: as it is, or in float64, which stands in for its shadow."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import paddle

from harness.adapter import HostArray
from harness.adapter.models import Given, Observed, Run, Tensor
from parity_recorder.paddle.tensors import FLOATS, to_array, widened

from .user_watching import Watching


def array_of(tensor: Tensor) -> HostArray:
    """A copy. Half precision is widened to float32."""
    array: HostArray = to_array(tensor.to_dense() if tensor.is_sparse() else tensor)
    return widened(array).astype(np.float32) if array.dtype in (np.uint16, np.float16) else array


def tensor_of(values: HostArray, dtype: Any, place: Any = None) -> Tensor:
    name = str(dtype).removeprefix("paddle.")
    if name == "bfloat16":
        return paddle.Tensor(value=np.array(values, np.float32, order="C"), place=place or _place()).astype(name)
    return paddle.Tensor(value=np.array(values, name, order="C"), place=place or _place())


def saved_gradient(tensor: Tensor) -> Tensor:
    return None if tensor.grad is None else tensor.grad.detach().clone()


def set_gradient(tensor: Tensor, gradient: Tensor) -> None:
    if tensor.grad is not None:
        tensor.clear_gradient(False)
    if gradient is not None:
        tensor.grad = gradient


def _place() -> Any:
    return paddle.base.framework._current_expected_place()


class PaddleRun(Run):
    def __init__(
        self,
        call: Any,
        held: Callable[[str], Tensor],
        weights: Mapping[str, Tensor],
        leaves: Mapping[int, Tensor],
        in_float64: bool,
        watching: Watching | None,
    ) -> None:
        self.call, self._held, self._in_float64, self._watching = call, held, in_float64, watching
        self._leaves, self._own = leaves, {id(each): each for each in weights.values()}

    @property
    def product_dtypes(self) -> set[str]:  # type: ignore[override]
        return self._watching.product_dtypes if self._watching else set()

    def _aside(self) -> AbstractContextManager[None]:
        return self._watching.aside() if self._watching else nullcontext()

    def tensor(self, given: Given, name: str) -> Tensor:
        dtype = "float64" if self._in_float64 and given.dtype in FLOATS else given.dtype
        with self._aside():
            tensor = tensor_of(given.values, dtype, getattr(given.original, "place", None))
        tensor.stop_gradient = not given.needs_gradient
        self._own[id(tensor)] = tensor
        if self._watching:
            self._watching.name(tensor, name)
        return tensor

    def observe(self, tensor: Tensor) -> Observed:
        return self._observed(tensor, self._watching.id_of(tensor) if self._watching else None)

    def _observed(self, tensor: Tensor, value: int | None) -> Observed:
        with self._aside():
            array = array_of(tensor)
        return Observed(None, widened(array), value) if self._in_float64 else Observed(array, None, value)

    def weight(self, name: str) -> Tensor:
        return self._held(name)

    def gradient(self, tensor: Tensor) -> Observed | None:
        if not tensor.is_leaf or (gradient := tensor.grad) is None:
            return None
        return self._observed(gradient, self._watching.id_of_gradient(tensor) if self._watching else None)

    def backward(self, tensors: list[Tensor], seeds: list[Tensor]) -> None:
        if self._watching:
            self._watching.begin_backward(tensors)
        # A function or a loss may use tensors of the user's that no model holds.
        with self._aside():
            others = [(leaf, saved_gradient(leaf)) for key, leaf in self._leaves.items() if key not in self._own]
            for leaf, _ in others:
                set_gradient(leaf, None)
        try:
            paddle.autograd.backward(tensors, seeds)
        finally:
            with self._aside():
                self.other_leaves = sum(leaf.grad is not None for leaf, _ in others)
                for leaf, gradient in others:
                    set_gradient(leaf, gradient)

    def needs_gradient(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient
