from functools import partial

from harness.ops import Op, Spec

from ...spelling import Row, Spelling, invocation, placeholders

_CLASSES = {
    "cross_entropy": "CrossEntropyLoss",
    "nll_loss": "NLLLoss",
}


def _loss(target: str, op: Op, *inputs: Spec) -> Spelling:
    arguments = {name: value for name, value in op.arguments.items() if value is not None}
    tensors = [
        f"{name}=torch.tensor({list(arguments.pop(name))}, dtype=torch.{inputs[0].dtype})"
        for name in ("weight", "pos_weight")
        if name in arguments
    ]
    make = invocation(f"torch.nn.{target}", *tensors, **arguments)
    return Spelling(invocation("{layer}", *placeholders(len(inputs))), make)


ROWS: dict[str, Row] = {name: partial(_loss, target) for name, target in _CLASSES.items()}
