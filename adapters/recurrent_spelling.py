"""How both frameworks call a recurrent layer."""

from harness.ops.recurrent import Recurrent


def recurrent_call(op: Recurrent, initial_states: int) -> str:
    """The layer gives `(sequence, hidden)`, or for an LSTM, `(sequence, (hidden, cell))`."""
    call = ["{layer}({0})", "{layer}({0}, {1})", "{layer}({0}, ({1}, {2}))"][initial_states]
    picks = {"sequence": "[0]", "hidden": "[1][0]" if op.name == "lstm" else "[1]", "cell": "[1][1]"}
    return call + picks[op.output]
