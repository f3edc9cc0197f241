"""Recurrent layers that are one kernel: oneDNN's LSTM on the CPU, and cuDNN's."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.adapter import UnsupportedError
from harness.adapter.calls import Claim, Expression, KernelCall, apply, kernels

from .operands import asked, leading

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_OUTPUTS = {"sequence": "its result", "hidden": "its last hidden state", "cell": "its last cell state"}
_CUDNN_MODES: list[tuple[str, dict[str, Any]]] = [
    ("rnn", {"nonlinearity": "relu"}),
    ("rnn", {}),
    ("lstm", {}),
    ("gru", {}),
]


class _Layers(NamedTuple):
    op: str
    arguments: dict[str, Any]
    x: Any
    states: list[Any]
    weights: dict[str, Any]
    is_batch_first: bool = False
    is_reversed: bool = False

    def sequence(self, array: Any) -> Any:
        """As the catalogue has it: [batch, time, features], in the order in which it is read."""
        if array is None:
            return None
        array = array if self.is_batch_first else array.swapaxes(0, 1)
        return array[:, ::-1] if self.is_reversed else array

    def state(self, array: Any) -> Any:
        return None if array is None else array.reshape(self.states[0].shape)

    def outputs(self, x: Any, given: Sequence[Any]) -> Iterator[tuple[str, Expression, Any]]:
        """For each of the kernel's outputs, or of their gradients, that is there."""
        arrays = [self.sequence(given[0]), *map(self.state, given[1 : 1 + len(self.states)])]
        for output, array in zip(_OUTPUTS, arrays, strict=False):
            if array is not None:
                expression = apply(self.op, x, *self.states, weights=self.weights, output=output, **self.arguments)
                yield output, expression, array


def _onednn(call: KernelCall) -> _Layers:
    x, *weights, hidden, cell = leading(call, 7)
    named = {f"{name}_l0": each for name, each in zip(_WEIGHTS[: 2 + 2 * call["has_biases"]], weights, strict=False)}
    arguments = {"hidden_size": call["hidden_size"], "bias": call["has_biases"]}
    states = [each.reshape(1, *each.shape[-2:]) for each in (hidden, cell)]
    return _Layers("lstm", arguments, x, states, named, is_reversed=call["reverse"])


def _cudnn(call: KernelCall) -> _Layers:
    if call["batch_sizes"] or call["proj_size"] or (call["dropout"] and call["train"]):
        raise UnsupportedError("packed sequences, projections and dropout between layers")
    (op, arguments), count = _CUDNN_MODES[call["mode"]], call["weight_stride0"]
    directions = ("", "_reverse")[: 1 + call["bidirectional"]]
    sweeps = [f"_l{layer}{direction}" for layer in range(call["num_layers"]) for direction in directions]
    named = dict(zip((name + sweep for sweep in sweeps for name in _WEIGHTS[:count]), call["weight"], strict=True))
    arguments = arguments | {name: call[name] for name in ("hidden_size", "num_layers", "bidirectional")}
    states = [call[name].view() for name in ("hx", "cx")[: 1 + (op == "lstm")]]
    return _Layers(op, arguments | {"bias": count == 4}, call["input"], states, named, call["batch_first"])


def _forward(call: KernelCall) -> Iterator[Claim]:
    layers = _cudnn(call) if "cudnn" in call.name else _onednn(call)
    for output, expression, got in layers.outputs(layers.sequence(layers.x), call.results):
        yield Claim(expression, got, _OUTPUTS[output])


def _backward(call: KernelCall) -> Iterator[Claim]:
    if "cudnn" in call.name:
        layers, (of_x, *of_states, of_weights), mask = _cudnn(call), call.results, call["output_mask"]
    else:
        layers, (of_x, *of_weights), mask = _onednn(call), call.results[:5], [True] * 4
        of_states = list(call.results[5:])
    x = layers.sequence(layers.x)
    gradients = asked([x], [layers.sequence(of_x)], mask[:1])
    gradients += asked(layers.states, map(layers.state, of_states[: len(layers.states)]), mask[1:])
    gradients += asked(layers.weights.values(), of_weights if mask[3] else ())
    given = list(layers.outputs(x, [call[name] for name in ("grad_output", "grad_hy", "grad_cy")]))
    # oneDNN gives float32 gradients, whatever it computed in.
    gradients = [(operand, got.astype(x.dtype, copy=False)) for operand, got in gradients]
    used = [(expression, grad) for _, expression, grad in given if grad.any()] or [given[0][1:]]
    if len(used) == 1:
        yield Claim(used[0][0], upstream=used[0][1], gradients=gradients)
        return
    joined = apply("cat", *(apply("flatten", expression, start_dim=0) for expression, _ in used))
    upstream = np.concatenate([grad.reshape(-1) for _, grad in used])
    yield Claim(joined, upstream=upstream, gradients=gradients, rounds_inside=True)


KERNELS = {
    **kernels("_cudnn_rnn mkldnn_rnn_layer", _forward),
    **kernels("_cudnn_rnn_backward mkldnn_rnn_layer_backward", _backward),
}
