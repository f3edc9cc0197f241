"""The maths, in float64, of the ops that PyTorch cannot simply run again in it. Each takes the arguments by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_LSTM = 2


def _grouped_product(given: dict[str, Any]) -> list[Any]:
    """Each matrix is cut at the offsets, unless it has an axis of groups."""
    left, right = given["self"], given["mat2"]
    if given["offs"] is None:
        return [left @ right]
    ends = given["offs"].tolist()
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if left.ndim == right.ndim:
        return [torch.stack([left[:, span] @ right[span] for span in spans])]
    product = left.new_zeros(left.shape[-2], right.shape[-1])
    for group, span in enumerate(spans):
        if left.ndim == 2:
            product[span] = left[span] @ right[group]
        else:
            product[:, span] = left[group] @ right[:, span]
    return [product]


def _lstm_steps(given: dict[str, Any], first: int, cell: Any) -> list[tuple[Any, ...]]:
    """For each time, in the order of the recurrence: it, the state before, the four gates and the state after."""
    if given["mode"] != _LSTM or given["batch_sizes"]:
        raise ValueError("only a plain LSTM is written out")
    of_input, of_state, *biases = (given[f"weight{first + offset}"] for offset in range(4))
    driven = given["input"] @ of_input.T + (sum(biases) if given["has_biases"] else 0)
    hidden, cell, steps = given["hx_"].reshape(driven.shape[1], -1), cell.reshape(driven.shape[1], -1), []
    for time in range(len(driven))[:: -1 if given["reverse"] else 1]:
        entry, forget, new, out = (driven[time] + hidden @ of_state.T).chunk(4, -1)
        gates = entry.sigmoid(), forget.sigmoid(), new.tanh(), out.sigmoid()
        before, cell = (hidden, cell), gates[1] * cell + gates[0] * gates[2]
        hidden = gates[3] * cell.tanh()
        steps.append((time, before, gates, (hidden, cell)))
    return steps


def _lstm(given: dict[str, Any]) -> list[Any]:
    steps = _lstm_steps(given, 0, given["cx_"])
    outputs = torch.stack([after[0] for *_, after in sorted(steps, key=lambda step: step[0])])
    return [outputs, *(state.reshape(given["hx_"].shape) for state in steps[-1][3]), None]


def _lstm_backward(given: dict[str, Any]) -> list[Any]:
    x, of_input, of_state, start = given["input"], given["weight1"], given["weight2"], given["hx_"]
    steps = _lstm_steps(given, 1, given["cx_tmp"])
    zeros = torch.zeros_like(steps[0][1][0])
    hidden, cell = (zeros if given[name] is None else given[name].view_as(zeros) for name in ("grad_hy", "grad_cy"))
    driven, by_state = x.new_zeros(*x.shape[:2], len(of_input)), torch.zeros_like(of_state)
    for time, before, (entry, forget, new, out), after in reversed(steps):
        hidden = hidden if given["grad_output"] is None else hidden + given["grad_output"][time]
        squashed = after[1].tanh()
        cell = cell + hidden * out * (1 - squashed**2)
        parts = [
            cell * new * entry * (1 - entry),
            cell * before[1] * forget * (1 - forget),
            cell * entry * (1 - new**2),
            hidden * squashed * out * (1 - out),
        ]
        driven[time] = torch.cat(parts, -1)
        by_state += driven[time].T @ before[0]
        hidden, cell = driven[time] @ of_state, cell * forget
    biases = [driven.sum((0, 1)) if given["has_biases"] else None for _ in range(2)]
    by_input = driven.flatten(0, 1).T @ x.flatten(0, 1)
    return [driven @ of_input, by_input, by_state, *biases, hidden.view_as(start), cell.view_as(start)]


def _dropout(given: dict[str, Any], results: list[Any]) -> list[Any]:
    """With the real call's mask."""
    scale = 1.0 if given["train"] is False else 0.0 if given["p"] == 1 else 1 / (1 - given["p"])
    return [given["input"] * results[1] * scale, None]


IN_PLACE_OF: dict[str, Callable[[dict[str, Any]], list[Any]]] = {
    "aten._grouped_mm": _grouped_product,
    "aten.mkldnn_rnn_layer": _lstm,
    "aten.mkldnn_rnn_layer_backward": _lstm_backward,
}
FROM_RESULTS: dict[str, Callable[[dict[str, Any], list[Any]], list[Any]]] = {"aten.native_dropout": _dropout}
"""These also take what the real call gave."""
