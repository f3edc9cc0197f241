"""Steps two copies of a user's Paddle optimizer: one as it is, and one in float64."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import paddle
from paddle.nn import functional

from harness.adapter import HostArray
from harness.adapter.models import Observed, Optimizer, Settings, Stepped, Tensor, Watch, plain_settings
from harness.errors import InputError
from parity_recorder.paddle.optimizers import settings_of

from .user_run import array_of, tensor_of

_PADDLES_OWN = ("lazy_mode", "rescale_grad", "lamb_weight_decay")
"""Settings that PyTorch has no name for. They explain a difference between two Paddle optimizers."""


class PaddleOptimizer(Optimizer):
    def __init__(
        self,
        given: Any,
        root: Any,
        tensors: Mapping[str, Tensor],
        data: dict[bool, dict[str, Tensor]],
        holding: Callable[[Mapping[str, Tensor], bool], AbstractContextManager[None]],
    ) -> None:
        """`data` has the real weights under False, and those in float64 under True."""
        self._tensors, self._data, self._holding = tensors, data, holding
        self._marks = {name: _marks_of(each) for name, each in tensors.items()}
        with holding(data[False], False), self._marked():
            made = given(root) if callable(given) else given
            self._marks = {name: _marks_of(each) for name, each in tensors.items()}
        made = list(made) if isinstance(made, tuple | list) else [made]
        if not isinstance(made[0], paddle.optimizer.Optimizer):
            raise InputError(f"expected a Paddle optimizer, but got {type(made[0]).__name__}")
        if made[0]._accumulators:
            raise InputError("the Paddle optimizer has already stepped; give a function that makes a new one")
        self._copies = {wide: copy.deepcopy(made, {id(each): each for each in tensors.values()}) for wide in data}
        self._copies[True][0]._dtype = paddle.float64
        self.title, groups = type(made[0]).__name__, self._copies[True][0]._param_groups
        groups = groups if isinstance(groups[0], dict) else [{"params": groups}]
        self._groups = {id(tensor): group for group in groups for tensor in group["params"]}
        self._sparse = {id(each.weight) for each in root.sublayers(True) if getattr(each, "_sparse", False)}

    @contextmanager
    def _marked(self) -> Iterator[None]:
        """Paddle writes a group's rate and decay on the parameters, which are the user's. They stay only this long."""
        found = {name: _marks_of(each) for name, each in self._tensors.items()}
        try:
            for name, tensor in self._tensors.items():
                tensor.__dict__.update({key: copy.copy(mark) for key, mark in self._marks[name].items()})
            yield
        finally:
            for name, tensor in self._tensors.items():
                tensor.__dict__.update(found[name])

    def settings(self, name: str) -> Settings | None:
        optimizer, tensor = self._copies[True][0], self._tensors[name]
        if (group := self._groups.get(id(tensor))) is None:
            return None
        given = plain_settings(vars(optimizer) | group)
        own = {key: given[key] for key in _PADDLES_OWN if key in given}
        clip = {} if optimizer._grad_clip is None else {"clip": type(optimizer._grad_clip).__name__}
        with self._marked():
            return plain_settings(settings_of(optimizer, tensor)) | own | clip

    def read(self, name: str) -> HostArray:
        return array_of(self._data[False][name])

    def step(self, gradients: Mapping[str, HostArray], watch: Watch) -> dict[str, Stepped]:
        real, wide = self._changes(gradients, False), self._changes(gradients, True)
        has_master = bool(getattr(self._copies[False][0], "_master_weights", None))
        return {name: Stepped(Observed(real[name], wide[name]), None, has_master) for name in gradients}

    def _changes(self, gradients: Mapping[str, HostArray], in_float64: bool) -> dict[str, HostArray]:
        data = self._data[in_float64]
        with self._holding(data, in_float64), self._marked():
            before = {name: array_of(self._tensors[name]) for name in gradients}
            for name, gradient in gradients.items():
                self._give(self._tensors[name], gradient)
            for stepped in self._copies[in_float64]:
                stepped.step()
            after = {name: array_of(self._tensors[name]) for name in gradients}
        data |= {name: tensor_of(values, data[name].dtype, data[name].place) for name, values in after.items()}
        return {name: after[name] - before[name] for name in gradients}

    def _give(self, tensor: Tensor, gradient: HostArray) -> None:
        if id(tensor) not in self._sparse:
            tensor.grad = tensor_of(gradient, tensor.dtype, tensor.place)
            return
        # Only a lookup can make a sparse gradient, and optimizers treat those otherwise.
        rows = np.flatnonzero(gradient.any(axis=1)) if gradient.any() else np.zeros(1, int)
        with paddle.enable_grad():
            looked_up = functional.embedding(tensor_of(rows, "int64", tensor.place), tensor, sparse=True)
            (looked_up * tensor_of(gradient[rows], tensor.dtype, tensor.place)).sum().backward()


def _marks_of(tensor: Tensor) -> dict[str, Any]:
    return {name: mark for name, mark in vars(tensor).items() if name in ("optimize_attr", "regularizer")}
