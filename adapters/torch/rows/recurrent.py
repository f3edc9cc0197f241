from harness.adapter import UnsupportedError
from harness.adapter.ops import Recurrent, Spec
from harness.adapter.table import Arguments, Row, Spelling, invocation, recurrent_call

from ..aten import Use


def _recurrent(op: Recurrent, x: Spec, *initial: Spec) -> Spelling:
    arguments = op.arguments
    del arguments["output"]
    make = invocation(f"torch.nn.{op.name.upper()}", input_size=x.shape[-1], **arguments)
    return Spelling(recurrent_call(op, len(initial)), make)


def _states(use: Use) -> list[object]:
    states = use.arguments["hx"]
    return list(states) if isinstance(states, list | tuple) else [states]


def _nonlinearity(use: Use) -> Arguments:
    return {"nonlinearity": use.call.split("_")[1]} if use.op == "rnn" else {}


def _read(use: Use) -> str:
    given = use.arguments
    if "batch_sizes" in given or (given["train"] and given["dropout"]):
        raise UnsupportedError("a packed sequence" if "batch_sizes" in given else f"dropout={given['dropout']}")
    kinds = ["weight_ih", "weight_hh", *(["bias_ih", "bias_hh"] * given["has_biases"])]
    directions = ["", "_reverse"][: 1 + given["bidirectional"]]
    roles = [f"{kind}_l{layer}{way}" for layer in range(given["num_layers"]) for way in directions for kind in kinds]
    stored = list(filter(None, map(use.context.stored, given["params"])))
    if len(stored) != len(roles):
        raise UnsupportedError("a projection or computed weights")
    states = _states(use)
    x = use.first if given["batch_first"] else use.add("transpose", use.first, dim0=0, dim1=1)
    name = use.add(
        use.op,
        x,
        *([] if all(map(use.context.is_zeros, states)) else states),
        weights=dict(zip(roles, stored, strict=True)),
        hidden_size=use.shape(states[0])[-1],
        num_layers=given["num_layers"],
        bias=given["has_biases"],
        bidirectional=given["bidirectional"],
        output=("sequence", "hidden", "cell")[use.result or 0],
        **_nonlinearity(use),
    )
    return name if given["batch_first"] or use.result else use.add("transpose", name, dim0=0, dim1=1)


def _read_cell(use: Use) -> str:
    """A recurrent layer over a sequence of one step."""
    given = use.arguments
    nodes = {"weight_ih": given["w_ih"], "weight_hh": given["w_hh"], "bias_ih": given["b_ih"], "bias_hh": given["b_hh"]}
    weights = {f"{role}_l0": use.context.stored(node) for role, node in nodes.items() if node is not None}
    stored = {role: weight for role, weight in weights.items() if weight}
    if len(stored) != len(weights):
        raise UnsupportedError("computed weights")
    name = use.add(
        use.op,
        use.add("unsqueeze", use.first, dim=1),
        *(use.add("unsqueeze", state, dim=0) for state in _states(use)),
        weights=stored,
        hidden_size=use.output.shape[-1],
        bias=given["b_ih"] is not None,
        output="cell" if use.result else "hidden",
        **_nonlinearity(use),
    )
    return use.add("select", name, dim=0, index=0)


ROWS = {
    "gru": Row(_recurrent, "GRU", {"gru": _read, "gru_cell": _read_cell}),
    "lstm": Row(_recurrent, "LSTM", {"lstm": _read, "lstm_cell": _read_cell}),
    "rnn": Row(_recurrent, "RNN", {"rnn_tanh rnn_relu": _read, "rnn_tanh_cell rnn_relu_cell": _read_cell}),
}
