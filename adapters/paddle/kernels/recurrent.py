"""The fused kernel that `LSTM`, `GRU` and `SimpleRNN` call."""

import itertools
from typing import Any

from harness.adapter import HostArray, UnsupportedError
from harness.adapter.calls import apply

from .given import Given, Output, reads

_ARGUMENTS = "x states weights lengths dropout_state dropout bidirectional input_size hidden_size num_layers mode"


def _batch_first(array: HostArray) -> HostArray:
    return array.swapaxes(0, 1)


def _recurrent(given: Given) -> list[Output | None]:
    """Its list has all of the weights first, and then the biases."""
    given.require(lengths=None)
    op, _, activation = given["mode"].lower().partition("_")
    directions = ["", "_reverse"] if given["bidirectional"] else [""]
    parts = itertools.product(("weight", "bias"), range(given["num_layers"]), directions, ("ih", "hh"))
    names = [f"{kind}_{side}_l{layer}{direction}" for kind, layer, direction, side in parts]
    weights = {name: given.take("weights", at=at) for at, name in enumerate(names[: len(given.arguments["weights"])])}
    states = [given.take("states", at=at) for at in range(len(given.arguments["states"]))]
    settings: dict[str, Any] = {name: given[name] for name in ("hidden_size", "num_layers", "bidirectional")}
    settings |= {"bias": len(weights) == len(names), "weights": weights}
    settings |= {"nonlinearity": activation} if activation else {}
    x, kinds = given.take("x", _batch_first), ("sequence", "hidden", "cell")[: 1 + len(states)]
    sequence, *last = (apply(op, x, *states, output=kind, **settings) for kind in kinds)
    # The state of its dropout comes between them.
    if given.upstream is None and len(given.results) != 2 + len(last):
        raise UnsupportedError("these results")
    return [Output(sequence, _batch_first), None, *map(Output, last)]


KERNELS = reads("_C_ops.rnn", _recurrent, _ARGUMENTS, is_partial=True)
