from typing import Any

from harness.errors import UnsupportedError
from harness.ops import Op, Spec
from harness.ops.class_losses import CrossEntropy, NllLoss

from ...spelling import Row, Spelling, invocation


def _make(target: str, op: Op, x: Spec, **extra: Any) -> str:
    """A loss layer with the op's own arguments. Weights become tensors."""
    arguments = {name: value for name, value in op.arguments.items() if value is not None}
    tensors = [
        f"{name}=paddle.to_tensor({list(arguments.pop(name))}, dtype={x.dtype!r})"
        for name in ("weight", "pos_weight")
        if name in arguments
    ]
    return invocation(f"paddle.nn.{target}", *tensors, **arguments, **extra)


def _cross_entropy(op: CrossEntropy, x: Spec, target: Spec) -> Spelling:
    rank = len(x.shape)
    if rank > 2 and (op.label_smoothing or (target.is_float and op.weight)):
        # Smoothing and the weights of soft labels are defined for classes on the last axis only.
        classes_last = f".transpose({[0, *range(2, rank), 1]})"
        call = f"{{layer}}({{0}}{classes_last}, {{1}}{classes_last if target.is_float else ''})"
        axis = -1
    else:
        call, axis = "{layer}({0}, {1})", 1 if rank > 2 else -1
    if op.reduction == "none" and (target.is_float or op.label_smoothing):
        # With soft labels, the axis of classes stays, with size 1.
        call += f".squeeze({axis})"
    return Spelling(call, _make("CrossEntropyLoss", op, x, soft_label=target.is_float, axis=axis))


def _nll_loss(op: NllLoss, x: Spec, target: Spec) -> Spelling:
    if len(x.shape) < 2:
        raise UnsupportedError("Paddle's NLLLoss needs a batch axis")
    return Spelling("{layer}({0}, {1})", _make("NLLLoss", op, x))


ROWS: dict[str, Row] = {"cross_entropy": _cross_entropy, "nll_loss": _nll_loss}
