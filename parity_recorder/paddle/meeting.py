"""Records a Paddle training for `Orders.meet`."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.jit.dy2static.program_translator import StaticFunction

from ..events import Site
from ..meeting.access import Access
from ..meeting.events import Draw, Module
from ..meeting.meetings import ROOM, Meetings, Optimized
from ..tracing import Seen, Tracer
from .calls import Calls
from .hooks import Function
from .layers import STATISTICS, own_class
from .optimizers import clip_of, held, settings_of, state_of
from .sites import unwrapped
from .tensors import FLOATS, dtype_of, from_array, has_values, instances, plain, to_array

_DRAWING = re.compile(r"dropout|rand|uniform|gaussian|bernoulli")


class PaddleAccess(Access):
    module_call, positional = nn.Layer.__call__.__code__, "inputs"

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.tracer = Tracer(calls.session.sink.send, room=ROOM, has_rows=True)
        self._names: dict[int, str] = {}

    def site(self) -> Site:
        return self._calls.site()

    def is_tensor(self, value: Any) -> bool:
        return has_values(value) and not (value.is_dist() or value.is_sparse()) and "complex" not in dtype_of(value)

    def dtype(self, tensor: Any) -> str:
        return dtype_of(tensor)

    def storage(self, tensor: Any) -> Any:
        return self._calls.storages.of(tensor)

    def real(self, tensor: Any) -> Any:
        return to_array(tensor)

    def shadow(self, tensor: Any) -> Any:
        return to_array(tensor) if tensor.is_selected_rows() else self._calls.shadows.array(tensor)

    def start_shadow(self, tensor: Any, values: Any) -> None:
        self._calls.shadows.assign(tensor, values)

    def overwrite(self, tensor: Any, values: Any) -> None:
        given = from_array(values, tensor.place).astype(tensor.dtype)
        tensor.detach()[...] = given

    def seen(self, tensor: Any) -> Seen:
        number, shape = self._calls.storages.number(tensor), tuple(tensor.shape)
        part, shadow = (tensor._offset(), shape, tuple(tensor.strides)), functools.partial(self.shadow, tensor)
        return Seen(number, part, shape, dtype_of(tensor), shadow, self._names.get(number, ""))

    def value_id(self, tensor: Any) -> int | None:
        return self.tracer.read(self.seen(tensor), self.site()) if _is_traced(tensor) else None

    def name_value(self, tensor: Any, name: str) -> None:
        self._names[number := self._calls.storages.number(tensor)] = name
        self.tracer.forget(number)

    def restart_trace(self) -> None:
        self.tracer.restart()

    def roots(self) -> list[Any]:
        return list(dict.fromkeys(map(unwrapped, self._calls.sites.roots)))

    def modules(self, root: Any) -> list[tuple[Module, dict[str, tuple[Any, bool]]]]:
        return [(_module(path, layer), self._weights(layer)) for path, layer in root.named_sublayers(include_self=True)]

    def _weights(self, layer: Any) -> dict[str, tuple[Any, bool]]:
        # A recurrent layer's own parameters are second names for those of its cells.
        own = {} if isinstance(layer, nn.layer.rnn.RNNBase) else layer._parameters
        roles = {STATISTICS.get(role, role): (each, role in STATISTICS) for role, each in own.items()}
        saved = (role for role in layer._buffers if role not in layer._non_persistable_buffer_names_set)
        roles |= {role: (layer._buffers[role], True) for role in saved}
        return {role: each for role, each in roles.items() if self.is_tensor(each[0]) and dtype_of(each[0]) in FLOATS}

    def optimized(self) -> list[Any]:
        return [each for optimizer in self._calls.session.optimizers for each in held(optimizer)]

    def is_trained(self, tensor: Any) -> bool:
        return isinstance(tensor, paddle.base.framework.EagerParamBase) and not tensor.stop_gradient

    def gradient(self, parameter: Any) -> Any:
        return parameter._grad_ivar()

    def has_gradients(self) -> bool:
        return bool(paddle.is_grad_enabled())

    def ranks(self) -> tuple[int, int]:
        return paddle.distributed.get_rank(), paddle.distributed.get_world_size()


def _is_traced(tensor: Any) -> bool:
    return dtype_of(tensor) in FLOATS and not tensor.is_selected_rows() and 0 not in tensor.shape


def _module(path: str, layer: Any) -> Module:
    module = Module(path, type(layer).__name__, own_class(layer))
    module.is_transposed = isinstance(layer, nn.Linear)
    module.note_settings(vars(layer))
    if isinstance(momentum := vars(layer).get("_momentum"), float):
        module.settings["momentum"] = 1 - momentum
    return module


class Loop:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._session = calls, calls.session
        self._access = PaddleAccess(calls)
        self._meetings = Meetings(calls.session, self._access)
        self._arguments: dict[str, Any] = {}
        """Of the latest call, by name."""

    def attach(self) -> None:
        session = self._session
        self._calls.on_arguments = functools.partial(setattr, self, "_arguments")
        session.patch(paddle.base.core.eager, "run_backward", self._noting_backward)
        session.patch_method(paddle.optimizer.Optimizer, "append_regularization_ops", before=self._take_gradients)
        session.patch_method(paddle.optimizer.lr.LRScheduler, "step", after=self._note_schedule)
        session.patch_method(paddle.amp.AmpScaler, "scale", after=self._note_scale)
        session.patch_method(StaticFunction, "__call__", before=self._give_up_shadows)

    def _note_schedule(self, schedule: Any, *rest: Any) -> None:
        self._meetings.schedule_stepped(is_start=schedule.last_epoch <= 0)

    def _note_scale(self, scaler: Any, *rest: Any) -> None:
        with self._calls.aside():
            self._meetings.scale = float(scaler._scale) if scaler.is_enable() else 1.0

    def _give_up_shadows(self, *arguments: Any) -> None:
        """The kernels of a converted region are not called from Python."""
        self._access.has_shadow = False

    def around(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        calls, access, inputs = self._calls, self._access, self._meetings.inputs
        if not calls.is_watching or calls.is_stepping or calls.gradients.is_running:
            return calls.run(function, args, kwargs)
        with calls.aside():
            operands = list(filter(access.is_tensor, instances(paddle.Tensor, (args, kwargs))))
            is_traced = inputs.before_op(operands)
            read = [number for each in operands if is_traced and (number := access.value_id(each)) is not None]
        self._arguments = {}
        result = calls.run(function, args, kwargs)
        with calls.aside():
            made, site = list(filter(access.is_tensor, instances(paddle.Tensor, result))), calls.site()
            scalars = {
                name: plain(each) for name, each in self._arguments.items() if isinstance(each, (int, float, str))
            }
            inputs.after_op(operands, made, _draw(function.name, scalars, made, site) if is_traced else None)
            for tensor in filter(_is_traced, made if is_traced else ()):
                access.tracer.wrote(access.seen(tensor), function.name, site, read, arguments=scalars)
                self._meetings.computed_in(dtype_of(tensor), function.name)
                if not tensor.place.is_cpu_place():
                    self._meetings.device = "cuda"
        return result

    def _noting_backward(self, original: Any) -> Any:
        def run(roots: Any, *args: Any) -> Any:
            if not self._calls.is_watching or self._calls.gradients.is_running:
                return original(roots, *args)
            with self._calls.aside():
                self._meetings.pass_begins(list(roots))
                self._note_gradients(-1)
            result = original(roots, *args)
            with self._calls.aside():
                self._note_gradients(1)
                self._meetings.pass_ends()
            return result

        return run

    def _note_gradients(self, sign: int) -> None:
        """What a pass adds is what there is after it, less what there was before."""
        for parameter in self._meetings.trained():
            self._meetings.gradient_arrives(parameter, parameter._grad_ivar(), sign, is_traced=False)

    def optimizer_made(self, optimizer: Any) -> None:
        with self._calls.aside():
            self._meetings.optimizer_made(optimizer)

    def step_begins(self, optimizer: Any) -> None:
        with self._calls.aside():
            optimized = _optimized(optimizer)
            self._meetings.step_begins(optimizer, optimized)
            if clip := clip_of(optimizer):
                self._meetings.clipping(*clip, [(each.parameter, each.parameter._grad_ivar()) for each in optimized])

    def _take_gradients(self, optimizer: Any, gradients: Any, *rest: Any) -> None:
        """They have been clipped, and no decay has been added yet."""
        with self._calls.aside():
            for parameter, gradient in gradients:
                self._meetings.gradient_taken(parameter, gradient)

    def step_ends(self, optimizer: Any, is_skipped: bool) -> None:
        with self._calls.aside():
            if is_skipped:
                self._meetings.step_skipped()
            else:
                self._meetings.step_ends(optimizer, _optimized(optimizer))


def _optimized(optimizer: Any) -> list[Optimized]:
    trained = (each for each in held(optimizer) if not each.stop_gradient)
    return [Optimized(each, settings_of(optimizer, each), state_of(optimizer, each)) for each in trained]


def _draw(name: str, scalars: dict[str, Any], made: list[Any], site: Site) -> Draw | None:
    """Paddle does not show a dropout's mask, so only the trace tells two of them apart."""
    if not made or not _DRAWING.search(name) or not scalars.get("training", True) or scalars.get("p") == 0:
        return None
    return Draw(0, int(np.prod(made[0].shape)), {"p": scalars["p"]} if "p" in scalars else {}, site)
