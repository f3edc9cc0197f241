"""`check_parity` and `assert_parity`."""

import time
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from harness.errors import InputError, UnsupportedError
from harness.results import CaseInfo, Finding, Reference, Result, Status
from harness.store import check_writable
from harness.store.joining import add_to_report

from .arguments import batches_of, for_both, training_flag
from .comparison import ModelComparison, Request
from .description import calling_command, inputs_of, modules_of, weight_pairs
from .origin import origin_of_call
from .recorded import RecordedDifferences
from .saving import write_weights
from .scope import scope_of
from .weights import usual_dtype
from .wording import merged, summary

_TRAINING_STEPS = 3


class ParityResult(Result):
    """A result that is true only where `assert_parity` would let it through, so that `assert result` is a check."""

    _strict: bool = False

    def __bool__(self) -> bool:
        return self.status == "pass" or (self.status == "known" and not self._strict)


class KnownDifferenceWarning(UserWarning):
    """A recorded difference between the frameworks changes a buffer, such as a running variance."""


class ParityError(AssertionError):
    """Two models differ. The message holds the findings, and `result` all that was found."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return summary(self.result)


def check_parity(
    reference: Any,
    port: Any,
    inputs: Any = None,
    *,
    targets: Any = None,
    batches: Iterable[Any] | None = None,
    port_inputs: Any = None,
    loss: Any = None,
    optimizer: Any = None,
    steps: int | None = None,
    mode: Literal["train", "eval"] | None = None,
    pairs: Mapping[str, str | None] | None = None,
    copy_weights: bool = True,
    save_weights: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    name: str | None = None,
    origin: str | None = None,
    command: str | None = None,
    allow: Collection[str] = (),
    known: Iterable[str | PathLike[str]] | str | PathLike[str] = (),
    strict: bool = False,
) -> ParityResult:
    """Compare a model with its port, each as it really runs, and return what differs. Neither model is changed.

    The result is true if the two agree, and false otherwise.

    Args:
        reference, port: PyTorch or Paddle models or functions, in any combination, compiled or not.
        inputs: A tensor or a NumPy array, a tuple of arguments or a dict of keyword arguments.
        targets: What the loss takes after the model's output.
        batches: `(inputs, targets)` for each step, in place of `inputs` and `targets`.
        port_inputs: The port's inputs if they differ, or a function from the reference's to them.
        loss: A function `loss(output, *targets)` for both sides, or a pair of them.
        optimizer: A function from a model to its optimizer, or to `(optimizer, scheduler)`, for both
            sides; or a pair of such functions or of optimizers.
        steps: By default one for each batch, or 3 if there is an optimizer and a single batch.
        mode: Puts both in this mode. By default each stays in its own.
        pairs: From a path of the reference to one of the port, or from a path of either to None.
        copy_weights: If false, the port must already hold the reference's weights.
        save_weights: A safetensors file for the reference's weights as the port's state dict.
        out: A report folder that the result is added to.
        name: The result's name in the report, where it replaces an earlier one of that name.
        origin: What tells this comparison from others of the same name. By default the calling test or function.
        command: What the report says repeats it. By default the calling test or script.
        allow: The ids of recorded differences that may change the loss, a gradient or an update.
        known: Files or folders with more recorded differences.
        strict: Known differences count as unexpected, in the report too.

    Raises:
        InputError: An argument is wrong, or the reference cannot run.
    """
    started = time.perf_counter()
    data = batches_of(inputs, targets, batches, port_inputs, steps)
    losses = for_both("loss", loss)
    if loss is None and data[0][0].targets:
        raise InputError("targets were given, but no loss to take them")
    if loss is not None and not all(map(callable, losses)):
        raise InputError("loss must be a function of the output and the targets, or a pair of them")
    steps = steps or (_TRAINING_STEPS if optimizer is not None and batches is None else len(data))
    optimizers = None if optimizer is None else for_both("optimizer", optimizer)
    files = [Path(known)] if isinstance(known, str | PathLike) else list(map(Path, known))
    record = RecordedDifferences(files, [allow] if isinstance(allow, str) else list(allow))
    training = training_flag(mode)
    request = Request((reference, port), data, steps, record, losses, optimizers, training, pairs or {}, copy_weights)
    if out is not None:
        check_writable(Path(out))
    # Every pass would repeat the frameworks' warnings, and a slip may well give NaN.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        comparison = ModelComparison(request)
        result = _result(comparison, name)
        if _differs_at_padding_alone(comparison, result):
            comparison = ModelComparison(replace(request, losses=(itemgetter("loss"),) * 2))
            comparison.note("the output's own loss was taken as the loss")
            result = _result(comparison, name)
    for finding in result.findings if not strict else ():
        if finding.known and finding.known.id not in allow:
            warnings.warn(f"{finding.known.id}: {finding.message}", KnownDifferenceWarning, stacklevel=2)
    result.seconds, result._strict = time.perf_counter() - started, strict
    result.command = command or calling_command()
    if save_weights is not None and comparison.converted:
        keys = comparison.models[1].checkpoint
        write_weights(Path(save_weights), {key: comparison.converted[weight] for key, weight in keys.items()})
    if out is not None:
        info = _case_info(comparison, origin or origin_of_call(Path(out)))
        add_to_report(Path(out), result, info, strict=strict, named=name is not None and origin is None)
    return result


def assert_parity(reference: Any, port: Any, inputs: Any = None, *, strict: bool = False, **options: Any) -> Result:
    """Like `check_parity`, but raise `ParityError`, an `AssertionError`, unless the two agree.

    A recorded difference that is allowed, or that changes only a buffer, raises only with `strict`.
    """
    __tracebackhide__ = True
    result = check_parity(reference, port, inputs, strict=strict, **options)
    if not result:
        raise ParityError(result)
    return result


def _differs_at_padding_alone(comparison: ModelComparison, result: Result) -> bool:
    """And the models return a loss, which may not read those positions."""
    first = comparison.first
    has_own_loss = first is not None and all("['loss']" in each.outputs and not each.loss for each in first.outcomes)
    return has_own_loss and [finding.variant for finding in result.findings] == ["blind_queries"]


def _unexpected(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.known is None]


def _verdict(findings: list[Finding]) -> tuple[Status, str | None]:
    if unexpected := _unexpected(findings):
        return "error" if unexpected[0].check == "fault" else "fail", unexpected[0].message
    return ("known", findings[0].message) if findings else ("pass", None)


def _result(comparison: ModelComparison, name: str | None) -> ParityResult:
    findings: list[Finding] = []
    try:
        findings = merged(comparison.findings())
        status, reason = _verdict(findings)
    except UnsupportedError as error:
        status, reason = "unsupported", str(error)
    ours, theirs = comparison.models
    return ParityResult(
        case=name or f"{ours.layers[0].title} against {theirs.layers[0].title}",
        adapter=theirs.framework,
        device=theirs.device,
        status=status,
        reason=reason,
        losses=comparison.losses[1],
        findings=findings,
        notes=comparison.notes,
        remarks=comparison.remarks,
        scope=scope_of(comparison, is_green=status in ("pass", "known")),
        modules=modules_of(comparison.sides, comparison.pairing),
        framework_version=theirs.version,
        inputs=inputs_of(comparison.request.batches[0][1]),
        reference=Reference(
            name=f"{ours.layers[0].title} ({ours.framework} {ours.version})",
            losses=comparison.losses[0],
            parts_at=min((finding.step for finding in findings if finding.phase != "state"), default=None),
            pairing=list(weight_pairs(comparison.pairing)),
        ),
    )


def _case_info(comparison: ModelComparison, origin: str) -> CaseInfo:
    ours, theirs = (f"{model.layers[0].title} ({model.framework} {model.version})" for model in comparison.models)
    return CaseInfo(
        description=f"The port {theirs} against the reference {ours}.",
        tags=["port"],
        path=origin,
        dtype=usual_dtype(comparison.models[1]) or "float32",
    )
