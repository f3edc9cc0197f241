"""`check_parity` and `assert_parity`."""

import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from harness.errors import InputError, UnsupportedError
from harness.results import CaseInfo, Finding, Reference, Result, Status
from harness.store import check_writable
from harness.store.joining import add_to_report

from .arguments import batches_of, for_both, training_flag
from .comparison import Comparison, Request
from .description import calling_command, inputs_of, weight_pairs
from .origin import origin_of_call
from .saving import write_weights
from .wording import merged, summary

_TRAINING_STEPS = 3


class ParityResult(Result):
    """A result that is true only where `assert_parity` would let it through, so that `assert result` is a check."""

    _strict: bool = False

    def __bool__(self) -> bool:
        return self.status == "pass" or (self.status == "known" and not self._strict)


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
    strict: bool = False,
) -> ParityResult:
    """Compare a model with its port, layer by layer, and return what differs. Neither model is changed.

    The result is true if the two agree, and false otherwise.

    Args:
        reference, port: PyTorch or Paddle models, in any combination, compiled or not.
        inputs: A NumPy array, a tuple of arguments or a dict of keyword arguments.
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
    request = Request(
        (reference, port), data, steps, losses, optimizers, training_flag(mode), pairs or {}, copy_weights
    )
    if out is not None:
        check_writable(Path(out))
    # Every pass would repeat the frameworks' warnings, and a slip may well give NaN.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        comparison = Comparison(request)
        result = _result(comparison, name)
        if comparison.could_excuse and _unexpected(result.findings):
            excused = Comparison(replace(request, excuses=True))
            if len(_unexpected((second := _result(excused, name)).findings)) < len(_unexpected(result.findings)):
                comparison, result = excused, second
    result.seconds, result._strict = time.perf_counter() - started, strict
    result.command = command or calling_command()
    if save_weights is not None and comparison.converted:
        keys = comparison.port.side.model.checkpoint
        write_weights(Path(save_weights), {key: comparison.converted[weight] for key, weight in keys.items()})
    if out is not None:
        info = _case_info(comparison, origin or origin_of_call(Path(out)))
        add_to_report(Path(out), result, info, strict=strict, named=name is not None and origin is None)
    return result


def assert_parity(reference: Any, port: Any, inputs: Any = None, *, strict: bool = False, **options: Any) -> Result:
    """Like `check_parity`, but raise `ParityError`, an `AssertionError`, unless the two agree.

    Known differences between the frameworks raise only with `strict`.
    """
    __tracebackhide__ = True
    result = check_parity(reference, port, inputs, strict=strict, **options)
    if not result:
        raise ParityError(result)
    return result


def _unexpected(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.known is None]


def _verdict(findings: list[Finding]) -> tuple[Status, str | None]:
    if unexpected := _unexpected(findings):
        return "error" if unexpected[0].check == "fault" else "fail", unexpected[0].message
    return ("known", findings[0].message) if findings else ("pass", None)


def _result(comparison: Comparison, name: str | None) -> ParityResult:
    findings: list[Finding] = []
    try:
        findings = merged(comparison.findings())
        status, reason = _verdict(findings)
    except UnsupportedError as error:
        status, reason = "unsupported", str(error)
    ours, theirs = comparison.reference.side.model, comparison.port.side.model
    return ParityResult(
        case=name or f"{ours.layers[0].title} against {theirs.layers[0].title}",
        adapter=theirs.framework,
        device="cpu",
        status=status,
        reason=reason,
        losses=comparison.losses,
        findings=findings,
        notes=comparison.notes,
        worst_ratio=comparison.worst_ratio,
        framework_version=theirs.version,
        inputs=list(inputs_of(comparison.request.batches[0][1])),
        reference=Reference(
            name=f"{ours.layers[0].title} ({ours.framework} {ours.version})",
            pairing=list(weight_pairs(comparison.pairing)),
        ),
    )


def _case_info(comparison: Comparison, origin: str) -> CaseInfo:
    ours, theirs = (
        f"{model.layers[0].title} ({model.framework} {model.version})"
        for model in (comparison.reference.side.model, comparison.port.side.model)
    )
    return CaseInfo(
        description=f"The port {theirs} against the reference {ours}.",
        tags=["port"],
        path=origin,
        dtype=comparison.dtype,
    )
