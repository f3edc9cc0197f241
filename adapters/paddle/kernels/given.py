"""What the readers are written with. A reader says what a call computes, and the claims follow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from harness.adapter import HostArray, UnsupportedError
from harness.adapter.calls import Claim, Expression, Kernel, KernelCall, apply, is_float
from harness.adapter.ops import OPS

from ..rows import ROWS

Layout = Callable[[HostArray], HostArray]
"""Puts an array's elements into the catalogue's order."""


def unchanged(array: HostArray) -> HostArray:
    return array


class Output(NamedTuple):
    expression: Expression
    layout: Layout = unchanged
    buffers: Mapping[str, HostArray] = {}
    training: bool = True
    cut: Sequence[HostArray] = ()
    """Operands whose first axis is the output's, and whose rows are computed apart."""


class Given:
    """A recorded call, forward or backward. `names` are for its first arguments, whatever Paddle calls them."""

    def __init__(self, call: KernelCall, names: Sequence[str] = ()) -> None:
        given = [name for name in call.arguments if name not in ("upstream", "left_without_grad")]
        if "_C_ops." in call.name or "0" in given:
            # It has no signature, so an argument that was given by name may be any of them.
            by_name = [name for name in given if not name.isdigit() and call[name] is not None]
            if unknown := [name for name in by_name if name not in names]:
                raise UnsupportedError(f"an argument {unknown[0]}")
            given = [name for name in given if name.isdigit()]
        renamed = dict(zip(given, names, strict=False))
        self.arguments = {renamed.get(name, name): value for name, value in call.arguments.items()}
        self.upstream: list[Any] | None = self.arguments.pop("upstream", None)
        self._missing = [renamed.get(name, name) for name in self.arguments.pop("left_without_grad", ())]
        plain = {name.removesuffix(".grad"): value for name, value in call.written.items()}
        self._written = {renamed.get(name, name): value for name, value in plain.items()}
        self.name, self.results = call.name.rpartition(".")[2], call.results
        self.gradients: list[tuple[HostArray, HostArray]] = []
        self.missing: list[HostArray] = []
        self._taken: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        """A setting. Paddle takes a tensor for most."""
        if name not in self.arguments:
            raise UnsupportedError(f"a call without {name}")
        return _listed(self.arguments[name])

    def get(self, name: str, default: Any = None) -> Any:
        return default if self.arguments.get(name) is None else self[name]

    def require(self, **usual: Any) -> None:
        for name, value in usual.items():
            if self.get(name, value) != value:
                raise UnsupportedError(f"{name}={self[name]}")

    @property
    def dtype(self) -> Any:
        """The result's."""
        return next(each for each in self.upstream or self.results if each is not None).dtype

    def after(self, name: str) -> Any:
        return self._written.get(name, self.arguments[name])

    def take(self, name: str, layout: Layout = unchanged, at: int | None = None) -> Any:
        """An operand, or the one at a place in a list. Its gradient is then judged too."""
        value = self.arguments[name] if at is None else self.arguments[name][at]
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind == "c":
            raise UnsupportedError("complex numbers")
        self._taken.add(name)
        operand = layout(value).view()
        if self.upstream and (gradient := self._written.get(name)) is not None:
            if name in self._missing and at is None:
                self.missing.append(operand)
            elif (gradient := gradient if at is None else gradient[at]) is not None:
                self.gradients.append((operand, layout(gradient) if gradient.shape == value.shape else gradient))
        return operand

    def check_all_taken(self) -> None:
        if left := sorted(self._written.keys() - self._taken):
            raise UnsupportedError(f"a gradient for {left[0]}")


def _listed(value: Any) -> Any:
    if isinstance(value, list):
        return [_listed(part) for part in value]
    return (value.item() if value.size == 1 else value.tolist()) if isinstance(value, np.ndarray) else value


Reader = Callable[[Given], Expression | Output | Sequence[Output | None]]
"""None stands for a result that is no number of the maths."""


def reads(functions: str, read: Reader, names: str = "", is_partial: bool = False) -> dict[str, Kernel]:
    """`functions` go without `paddle.`, and `F.` is `nn.functional.`."""
    kernel = Kernel(partial(_claims, read, names.split()), is_partial)
    return dict.fromkeys(functions.replace("F.", "nn.functional.").split(), kernel)


def _claims(read: Reader, names: Sequence[str], call: KernelCall) -> Iterator[Claim]:
    given = Given(call, names)
    try:
        found = read(given)
    except KeyError as error:
        raise UnsupportedError(f"a call without {error}") from None
    found = Output(found) if isinstance(found, Expression) else found
    outputs = [found] if isinstance(found, Output) else found
    if given.upstream is None:
        for position, (output, result) in enumerate(zip(outputs, call.results, strict=False)):
            if output is None:
                continue
            got, subject = output.layout(result), "its result" + f" {position}" * (len(outputs) > 1)
            cut = [(each, 0) for each in (got, *output.cut)] if output.cut else []
            yield Claim(output.expression, got, subject, output.buffers, training=output.training, cut=cut)
        return
    given.check_all_taken()
    # Paddle fills in zeros for the results that were not used.
    arrived = [at for at, each in enumerate(given.upstream) if each is not None]
    position, *others = [at for at in arrived if given.upstream[at].any()] or arrived[:1]
    if others or position >= len(outputs) or (output := outputs[position]) is None:
        raise UnsupportedError("a gradient through several results")
    upstream = output.layout(given.upstream[position])
    is_cut = output.cut and all(any(operand is each for each in output.cut) for operand, _ in given.gradients)
    cut = [(each, 0) for each in (upstream, *output.cut, *(grad for _, grad in given.gradients))] if is_cut else []
    yield Claim(
        output.expression,
        upstream=upstream,
        gradients=given.gradients,
        missing=given.missing,
        training=output.training,
        cut=cut,
    )


def promoted(given: Given, name: str) -> Any:
    """An integer or bool operand in the result's dtype, which is how Paddle takes it."""
    value = given.take(name)
    is_cast = isinstance(value, np.ndarray) and not is_float(value) and is_float(np.empty(0, given.dtype))
    return value.astype(given.dtype) if is_cast else value


def settings(given: Given, op: str, *handled: str) -> dict[str, Any]:
    """The op's arguments, under the names that its row gives them. Any other must be left out, or be `handled`."""
    renamed, fields = ROWS[op].renamed, OPS[op].model_fields
    theirs = {renamed.get(name, name): name for name in fields}
    operands = list(given.arguments)[: len(OPS[op].inputs)]
    for name in given.arguments.keys() - {*theirs, *operands, *handled, "inplace"}:
        if given.get(name) is not None:
            raise UnsupportedError(f"{name}={given[name]}")
    return {ours: given[name] for name, ours in theirs.items() if name not in handled and given.get(name) is not None}


def by_row(op: str, **usual: Any) -> Reader:
    """For a function that is its op with other names for the arguments. The op lacks those in `usual`."""

    def read(given: Given) -> Expression:
        given.require(**usual)
        operands = [promoted(given, name) for name in list(given.arguments)[: len(OPS[op].inputs)]]
        if not all(isinstance(each, np.ndarray) for each in operands):
            raise UnsupportedError("a number for a tensor")
        return apply(op, *operands, **settings(given, op, *usual))

    return read


def channels_first(data_format: str | None) -> Layout:
    is_last = data_format is not None and data_format.endswith("C") and len(data_format) > 2
    return partial(np.moveaxis, source=-1, destination=1) if is_last else unchanged


def flat(array: HostArray) -> HostArray:
    return array.reshape(-1)
