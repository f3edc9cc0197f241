from typing import Any

from harness.adapter.ops import Recurrent, Rnn, Spec
from harness.adapter.table import Arguments, Row, Spelling, invocation, recurrent_call

_CLASSES = {"gru": "GRU", "lstm": "LSTM", "rnn": "SimpleRNN"}


def _recurrent(op: Recurrent, x: Spec, *initial: Spec) -> Spelling:
    arguments: dict[str, object] = {"direction": "bidirect" if op.bidirectional else "forward"}
    if isinstance(op, Rnn):
        arguments["activation"] = op.nonlinearity
    if not op.bias:
        arguments |= {"bias_ih_attr": False, "bias_hh_attr": False}
    sizes = {"input_size": x.shape[-1], "hidden_size": op.hidden_size, "num_layers": op.num_layers}
    make = invocation(f"paddle.nn.{_CLASSES[op.name]}", **sizes, **arguments)
    return Spelling(recurrent_call(op, len(initial)), make, takes_tied_weights=False)


def _settings(layer: Any, found: Arguments) -> None:
    found |= {"batch_first": not layer.time_major, "bidirectional": layer.num_directions == 2}


ROWS = {
    op: Row(_recurrent, name, renamed={"nonlinearity": "activation"}, settings=_settings)
    for op, name in _CLASSES.items()
}
