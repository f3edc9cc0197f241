"""Writes a claim as the document of a case."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from harness.adapter.calls import Claim, Expression, UpdateClaim, apply, expressions, is_float
from harness.case.flat import IN_EVAL_MODE, Plain, arguments_of, choice_of, literal, plain
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, FLOATS, widened

from .claims import PARAMETER
from .pieces import arrays_of

_SPELT_OUT = 256
"""Elements. More go into a data file."""
_KEPT = 1 << 14
"""Where the values do not matter, more than these are drawn from their range."""
_MASK = 1e9
_MOST_STEPS = 3


@dataclass
class CaseDraft:
    """The names of its data files are yet to be filled in."""

    document: Plain
    inputs: dict[str, HostArray] = field(default_factory=dict)
    weights: dict[str, HostArray] = field(default_factory=dict)


def signature(claim: Claim | UpdateClaim) -> Hashable:
    """Calls that differ only in their values have the same."""
    if isinstance(claim, UpdateClaim):
        return repr(claim.rule), claim.gradient.shape, claim.gradient.dtype.name
    operands = tuple((each.shape, each.dtype.name, _order(each)) for each in arrays_of(claim))
    return tuple(repr(node.op) for node in expressions(claim.expression)), operands, claim.training


def draft_of(claim: Claim | UpdateClaim, is_exact: bool) -> CaseDraft:
    """With `is_exact` it holds every value of the call."""
    if isinstance(claim, Claim):
        return _Writer(claim, is_exact).draft
    # The gradient of a linear layer's weight is its input.
    row, gradient = claim.before[PARAMETER].reshape(1, -1), claim.gradient.reshape(1, -1)
    loss = apply("sum", apply("linear", gradient, weights={"weight": row}, out_features=1, bias=False))
    draft = _Writer(Claim(loss, gradients=[(row, row)]), is_exact).draft
    draft.document["train"] = plain({"steps": min(claim.count, _MOST_STEPS), "optimizer": choice_of(claim.rule)})
    return draft


def _order(array: HostArray) -> tuple[int, ...]:
    """Its axes as they lie in memory, the outermost first. Those of one element, or broadcast, stay in place."""
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    places = dict(zip(moving, sorted(moving, key=lambda axis: -abs(array.strides[axis])), strict=True))
    return tuple(places.get(axis, axis) for axis in range(array.ndim))


def _is_channels_last(array: HostArray) -> bool:
    return array.ndim in (4, 5) and _order(array) == (0, *range(2, array.ndim), 1)


class _Writer:
    def __init__(self, claim: Claim, is_exact: bool) -> None:
        self._is_exact, self._names = is_exact, dict[int, str]()
        self._needing = {id(each) for each in (*(operand for operand, _ in claim.gradients), *claim.missing)}
        nodes = list(expressions(claim.expression))
        inputs = [each for node in nodes for each in node.inputs if isinstance(each, np.ndarray)]
        weights = [each for node in nodes for each in node.weights.values()]
        floats = sorted(filter(is_float, (*weights, *inputs)), key=lambda each: not each.ndim)
        self._dtype = floats[0].dtype.name if floats else FLOAT32.name
        self._is_channels_last = _is_channels_last(inputs[0])
        heading: Plain = {"dtype": self._dtype} if self._dtype != FLOAT32.name else {}
        if weights and not heading and is_float(inputs[0]) and FLOATS[inputs[0].dtype.name].is_half:
            heading["autocast"] = inputs[0].dtype.name
        heading |= {"layout": "channels_last"} if self._is_channels_last else {}
        self.draft = CaseDraft(heading | {"inputs": {}, "model": []})
        for node in nodes:
            self._node(node)
        if claim.upstream is not None:
            # The loss is chosen so that the op is given this gradient.
            upstream = self._input(claim.upstream.view(), "upstream")
            self._add("mul", [self._names[id(claim.expression)], upstream])
            self._add("sum", [self.draft.document["model"][-1]["name"]])
        if not claim.training:
            self.draft.document["phases"] = [IN_EVAL_MODE]
        self.draft.document = plain(self.draft.document)

    def _free(self, name: str) -> str:
        taken = {*self.draft.document["inputs"], *(entry["name"] for entry in self.draft.document["model"])}
        return next(each for count in range(len(taken) + 1) if (each := f"{name}{count or ''}") not in taken)

    def _add(self, op: str, inputs: list[str], **keys: object) -> Plain:
        entry = {"op": op, "name": self._free(op), "inputs": inputs, **keys}
        self.draft.document["model"].append(entry)
        return entry

    def _node(self, node: Expression) -> None:
        # A case draws its own dropout mask.
        operands = zip(
            node.op.input_names(len(node.inputs)), node.inputs[: 1 if node.op.name == "dropout" else None], strict=False
        )
        inputs = [self._names.get(id(each)) or self._input(np.asarray(each), name) for name, each in operands]
        entry = self._add(node.op.name, inputs, **arguments_of(node.op))
        self._names[id(node)] = entry["name"]
        for slot, weight in node.weights.items():
            if id(weight) in self._names:
                entry.setdefault("tie", {})[slot] = self._names[id(weight)]
                continue
            self._names[id(weight)] = path = f"{entry['name']}.{slot}"
            if id(weight) not in self._needing and not slot.startswith("running_"):
                entry.setdefault("frozen", []).append(slot)
            if span := self._range(weight):
                entry.setdefault("init", {})[slot] = {"uniform": span} if span[0] < span[1] else span[0]
            elif weight.size <= _SPELT_OUT and np.isfinite(weight).all():
                entry.setdefault("init", {})[slot] = literal(weight)
            else:
                self.draft.weights[path] = np.array(widened(weight), order="C")

    def _input(self, array: HostArray, name: str) -> str:
        """A transposed operand selects other kernels, so it is given as it lies, and then transposed."""
        name, order = self._free(name), _order(array)
        is_permuted = order != tuple(range(array.ndim)) and not self._is_channels_last
        values = array.transpose(order) if is_permuted else array
        values = values.astype(np.int64) if values.dtype.kind in "iu" else values
        keys: Plain
        if span := self._range(values):
            keys = {"shape": values.shape} | (
                {"uniform": span} if span[0] < span[1] else {"scale": 0, "offset": span[0]}
            )
        elif not values.ndim or (values.size <= _SPELT_OUT and np.isfinite(values).all()):
            keys = {"values": literal(values)}
        else:
            keys, self.draft.inputs[name] = {"shape": values.shape, "key": name}, np.array(widened(values), order="C")
        keys |= {"dtype": values.dtype.name} if values.dtype.name != self._dtype else {}
        self.draft.document["inputs"][name] = keys | ({"requires_grad": True} if id(array) in self._needing else {})
        if is_permuted:
            name = self._add("permute", [name], dims=np.argsort(order).tolist())["name"]
        self._names[id(array)] = name
        return name

    def _range(self, array: HostArray) -> list[float] | None:
        """If it may be drawn from that. A mask may not."""
        if self._is_exact or array.size <= _KEPT or not is_float(array):
            return None
        span = [float(array.min()), float(array.max())]
        return span if -_MASK < span[0] <= span[1] < _MASK else None
