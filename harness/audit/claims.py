"""Puts a claim to the referee, as a recorded step of a node or a few."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from harness.adapter.calls import Claim, Expression, UpdateClaim, expressions
from harness.errors import UnsupportedError
from harness.graph import (
    CallSite,
    Feed,
    Group,
    Node,
    Optimizer,
    Precision,
    Record,
    RecordedStep,
    Tensors,
    Trace,
    Update,
)
from harness.ops import ShapeError, Spec
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOAT32, FLOATS, Dtype, float_dtype, widened
from harness.ops.precision import promoted
from harness.referee.checks import Check
from harness.referee.hypotheses import Cause, Distortion, Hypothesis, Maths
from harness.referee.pass_checks import PassChecks
from harness.referee.update_checks import OptimizerHistory, UpdateChecks
from parity_recorder.events import Replayed, Tensor

from .factors import with_factor
from .reading import array_of

RESULT = "result"
MathsOf: TypeAlias = Callable[[Hypothesis], Maths]
Judged: TypeAlias = tuple[RecordedStep, list[Check]]
PARAMETER = "parameter"
_UNCHANGED = Cause("unchanged", "the result is its first operand, unchanged")
_MEASURED = 4
"""A replayed op's bound, over what one rounding of its inputs does to it. Its own roundings are not seen."""


def _spec(array: HostArray) -> Spec:
    dtype = float_dtype(array)
    return Spec(array.shape, dtype.name if dtype else array.dtype.name)


def _usual(array: HostArray) -> HostArray:
    """The catalogue has one integer dtype."""
    if array.dtype.kind == "c":
        raise UnsupportedError("complex numbers")
    return array.astype(np.int64, copy=False) if array.dtype.kind in "iu" else array


def storage_of(claim: Claim) -> Dtype:
    """The dtype that the kernel stores its result in, or that it compares in."""
    if claim.stored_as:
        return FLOATS[claim.stored_as]
    got = [claim.result, *(gradient for _, gradient in claim.gradients), claim.upstream]
    if dtype := next((dtype for each in got if each is not None and (dtype := float_dtype(each))), None):
        return dtype
    inputs = (each for node in expressions(claim.expression) for each in node.inputs if isinstance(each, np.ndarray))
    return FLOATS[promoted(list(map(_spec, inputs))) or FLOAT32.name]


def recorded_step(claim: Claim, index: int, site: CallSite) -> RecordedStep:
    """Raises `UnsupportedError` if the operands do not fit the catalogue's ops."""
    storage, paths = storage_of(claim), dict[int, str]()
    inputs: dict[str, HostArray] = {}
    weights: dict[str, HostArray] = {}

    def path_of(operand: HostArray | Expression, name: str, held: dict[str, HostArray]) -> str:
        if id(operand) not in paths:
            assert isinstance(operand, np.ndarray)
            paths[id(operand)] = path = name + "_" * sum(each.rstrip("_") == name for each in paths.values())
            held[path] = _usual(operand)
        return paths[id(operand)]

    nodes: list[Node] = []
    for expression in expressions(claim.expression):
        op, is_last = expression.op, expression is claim.expression
        names = op.input_names(len(expression.inputs))
        read = tuple(path_of(each, name, inputs) for name, each in zip(names, expression.inputs, strict=True))
        slots = {name: path_of(each, name, weights) for name, each in expression.weights.items()}
        paths[id(expression)] = name = RESULT if is_last else f"{op.name}{len(nodes)}"
        precision = Precision(storage if is_last or claim.rounds_inside else storage.compute, storage.compute)
        nodes.append(Node(name, op, read, site.kernel, slots, precision=precision))
    gradients: dict[str, Any] = {paths[id(operand)]: each for operand, each in claim.gradients if each is not None}
    gradients |= {paths[id(operand)]: None for operand in claim.missing}
    trace = Trace(gradients={path: each for path, each in gradients.items() if path in inputs})
    trace.values = {} if claim.result is None else {RESULT: _usual(claim.result)}
    trace.saved = {} if claim.saved is None else {RESULT: claim.saved}
    try:
        tensors = Tensors.of(tuple(nodes), inputs | weights)
    except (ShapeError, KeyError) as error:
        raise UnsupportedError(str(error).partition("): ")[2] or "these operands") from None
    return RecordedStep(
        index=index,
        graph=tuple(nodes),
        tensors=tensors,
        loss=RESULT,
        needs_gradient=frozenset(gradients),
        feeds=[Feed(inputs, None if claim.upstream is None else widened(claim.upstream))],
        record=Record([trace], {path: each for path, each in gradients.items() if path in weights}),
        before=weights,
        after={nodes[-1].weights[name]: each for name, each in claim.buffers.items()},
        training=claim.training,
        call=site,
    )


def checks_of(claim: Claim | UpdateClaim, index: int, site: CallSite, maths: MathsOf) -> Judged:
    if isinstance(claim, UpdateClaim):
        return _of_update(claim, index, site, maths)
    step = recorded_step(claim, index, site)
    passes = PassChecks(step, maths, {}, accumulating=False)
    checks = [*passes.forward(), *passes.state(), *(passes.backward() if step.needs_gradient else ())]
    if claim.stored_as:
        checks = [dataclasses.replace(check, storage=storage_of(claim), problem=None) for check in checks]
    if len(step.graph) > 1:
        checks = [_or_unchanged(check, claim) if check.tensor == RESULT else check for check in checks]
    if claim.unbiased:
        (trace,) = step.record.places
        results = trace.values | {
            f"{path}.grad": got for path, got in (trace.gradients | step.record.gradients).items()
        }
        unbiased = {name for name, got in results.items() if any(got is each for each in claim.unbiased)}
        checks = [with_factor(check) if check.tensor in unbiased else check for check in checks]
    subjects = {RESULT: claim.subject} | {f"{path}.grad": f"the gradient of its {path}" for path in step.needs_gradient}
    return step, [_named(check, site, subjects.get(check.tensor, check.tensor)) for check in checks]


def _or_unchanged(check: Check, claim: Claim) -> Check:
    """A kernel that is spelt as several ops and does nothing would else be named by an argument that it lacks."""
    first = claim.expression.inputs[0]
    if not isinstance(first, np.ndarray) or not np.array_equal(first, check.got):
        return check
    unchanged = Distortion(_UNCHANGED, check.op, lambda due: due.xp.make(first.astype(np.float64)))
    return dataclasses.replace(check, slips=lambda: [Hypothesis(distortion=unchanged), *check.slips()])


def _named(check: Check, site: CallSite, subject: str) -> Check:
    """Checks of one kernel count as those of one node, so that its fault is searched for once and is one finding."""
    return dataclasses.replace(check, node=site.kernel, site=site.kernel, subject=subject)


def _bare_step(index: int, site: CallSite, **fields: Any) -> RecordedStep:
    usual: dict[str, Any] = {
        "graph": (),
        "loss": RESULT,
        "needs_gradient": frozenset(),
        "feeds": (),
        "before": {},
        "after": {},
    }
    usual |= {"tensors": Tensors({}, (), ()), "record": Record([], {})}
    return RecordedStep(index=index, call=site, **usual | fields)


def _of_update(claim: UpdateClaim, index: int, site: CallSite, maths: MathsOf) -> Judged:
    before, after = ({name: each[name] for name in each if name != PARAMETER} for each in (claim.before, claim.after))
    step = _bare_step(
        index,
        site,
        tensors=Tensors({PARAMETER: _spec(claim.gradient)}, (), (PARAMETER,)),
        record=Record([], {PARAMETER: claim.gradient}, optimizer_state={PARAMETER: after}),
        before={PARAMETER: claim.before[PARAMETER]},
        after={PARAMETER: claim.after[PARAMETER]},
        update=Update(Optimizer(claim.rule, (Group(claim.rule, (PARAMETER,)),))),
    )
    history = OptimizerHistory(counts={PARAMETER: claim.count - 1}, states={PARAMETER: before})
    checks = UpdateChecks(step, maths, history).checks()
    return step, [_named(check, site, check.subject or f"its {check.tensor.partition('.')[2]}") for check in checks]


def _typical(bounds: HostArray) -> float:
    """Two draws may leave an element all but still. The few that jump, or are huge, must not widen the others."""
    moving = bounds[bounds > 0]
    return float(np.sqrt(np.mean(np.square(np.minimum(moving, np.quantile(moving, 0.9)))))) if moving.size else 0.0


def replay_checks(
    outputs: list[Tensor], replays: list[Replayed | None], index: int, site: CallSite, maths: MathsOf
) -> Judged:
    """An op without a definition is held to its own float64 kernel, with an allowance that is measured."""
    checks = []
    for position, (output, replay) in enumerate(zip(outputs, replays, strict=True)):
        if replay is None or output.dtype not in FLOATS or replay.exact.values.shape != output.values.shape:
            continue
        dtype, exact, moved = FLOATS[output.dtype], replay.exact.values, np.nan_to_num(replay.moved.values, posinf=0)
        size = np.nan_to_num(np.abs(exact), posinf=0)
        own = moved + dtype.unit * size
        bound = (own + _typical(own)) * (1 if dtype.is_half else _MEASURED)

        def expect(
            hypothesis: Hypothesis, dtype: Dtype = dtype, exact: HostArray = exact, bound: HostArray = bound
        ) -> object:
            return maths(hypothesis).computing_in(dtype.compute).xp.make(exact, bound)

        subject = f"its result {position}" if len(outputs) > 1 else "its result"
        got = widened(array_of(output))
        checks.append(Check("forward", subject, site.kernel, site.op, site.kernel, got, expect, storage=dtype))
    return _bare_step(index, site), [check for check in checks if check.got.size]
