"""Works out from two tensors' numbers what one side computes in place of what the other does."""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from harness.ops.arrays import HostArray
from parity_recorder.tracing import is_masked

from .maths import distance, norm

_SAMPLE = 256
_CLOSE = 1e-6

_FUNCTIONS: dict[str, Callable[[HostArray], HostArray]] = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu's tanh approximation": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "gelu's sigmoid approximation": lambda x: x * special.expit(1.702 * x),
    "silu": lambda x: x * special.expit(x),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "relu6": lambda x: np.clip(x, 0, 6),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "softplus": lambda x: np.logaddexp(x, 0),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


class Cause(NamedTuple):
    key: str
    text: str
    sources: tuple[str | None, str | None] = (None, None)
    """Each side's line, where that is not the first op's."""


class _Formula(NamedTuple):
    function: str
    terms: tuple[str, ...]


def is_close(value: HostArray, expected: HostArray) -> bool:
    return distance(value, expected) <= _CLOSE * norm(expected)


def factor_between(value: HostArray, expected: HostArray) -> float | None:
    """If one is the other times a number, and that is not the rounding of a constant."""
    if value.size != expected.size or not expected.any():
        return None
    value, expected = value.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    factor = float(value @ expected / (expected @ expected))
    fits = distance(value, factor * expected) < max(1e-3 * distance(value, expected), 1e-12 * norm(value))
    return factor if fits and abs(factor - 1) > _CLOSE else None


def simple_cause(value: HostArray | None, expected: HostArray | None, names: tuple[str, str]) -> Cause | None:
    """A relation between the two tensors alone. `expected` is the reference's."""
    if value is None or expected is None or not value.any() or not expected.any() or value.dtype.kind == "c":
        return None
    ours, theirs = names
    if value.size != expected.size:
        text = f"the shape is {list(expected.shape)} in the {ours} and {list(value.shape)} in the {theirs}"
        return Cause("shape", text)
    if np.isfinite(expected).all() and not np.isfinite(value).all():
        return Cause("not_finite", f"the {theirs} gives NaN or infinity")
    is_reshaped, width = value.shape != expected.shape, (value.shape or (1,))[-1]
    value, expected = value.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    if (masks := is_masked(value) & is_masked(expected)).any():
        value, expected = np.where(masks, 0, value), np.where(masks, 0, expected)
    error, offset = distance(value, expected), np.mean(value - expected)
    if error <= _CLOSE * norm(expected):
        return (
            Cause("shape", f"the {theirs} has the same values in another shape") if is_reshaped and not error else None
        )
    if factor := factor_between(value, expected):
        return Cause("factor", f"the {theirs}'s values are {factor:.6g} times the {ours}'s")
    if value.size > 1 and distance(value, expected + offset) < 1e-4 * error:
        return Cause("offset", f"the {theirs}'s values are the {ours}'s plus {offset:.6g}")
    rows = (value - expected).reshape(-1, width)
    if len(rows) > 1 and norm(rows - rows[0]) < 1e-4 * error:
        return Cause("offset", "the two differ by the same term in every row, as where one lacks a bias")
    if distance(np.sort(value), np.sort(expected)) < 1e-4 * error:
        return Cause("order", f"the {theirs} has the same values in another order")
    for side, (clipped, whole) in ((theirs, (value, expected)), (ours, (expected, value))):
        low, high = clipped.min(), clipped.max()
        if low and np.unique(clipped).size > 2 and distance(clipped, whole.clip(low, high)) < 1e-4 * error:
            bounds = [f"{word} {bound:.6g}" for word, bound in (("below", low), ("above", high)) if bound not in whole]
            return Cause("clipping", f"the {side} is clipping these values: none is {' or '.join(bounds)}")
    return None


def formula_cause(
    value: HostArray, expected: HostArray, earlier: Mapping[str, HostArray], names: tuple[str, str]
) -> str | None:
    """Write each side as an activation of one or two `earlier` tensors, and say how the two differ."""
    if value.shape != expected.shape or not value.size:
        return None
    # Half of the sample is where the two differ most, which is all that sets relu6 apart from relu.
    gaps = np.abs(value.astype(np.float64) - expected).ravel()
    count = min(_SAMPLE, value.size)
    positions = np.concatenate(
        [np.argpartition(gaps, -count)[-count:], np.linspace(0, value.size - 1, count, dtype=int)]
    )
    terms = {
        name: term.flat[positions].astype(np.float64) for name, term in earlier.items() if term.shape == value.shape
    }
    ours, theirs = _formula(expected.flat[positions], terms), _formula(value.flat[positions], terms)
    if ours is None or theirs is None or ours == theirs:
        sampled = value.flat[positions], expected.flat[positions]
        return _softmax_cause(value, expected, names) or _addend_cause(*sampled, terms, names)
    if ours.terms == theirs.terms:
        applied = [formula.function or "no activation" for formula in (ours, theirs)]
        return f"the {names[0]} applies {applied[0]} and the {names[1]} {applied[1]}"
    if ours.function == theirs.function and set(theirs.terms) < set(ours.terms):
        return _residual("missing", next(name for name in ours.terms if name not in theirs.terms), names)
    if ours.function == theirs.function and set(ours.terms) < set(theirs.terms):
        return _residual("extra", next(name for name in theirs.terms if name not in ours.terms), names)
    written = [
        f"{formula.function} of {' plus '.join(formula.terms)}".removeprefix(" of ") for formula in (ours, theirs)
    ]
    return f"the {names[0]} has {written[0]} here, and the {names[1]} {written[1]}"


def activation_of(result: HostArray, x: HostArray) -> str | None:
    """The activation that makes this result of `x`, if there is one."""
    positions = np.linspace(0, x.size - 1, min(x.size, 4 * _SAMPLE), dtype=int)
    formula = _formula(result.flat[positions], {"x": x.flat[positions]}) if result.size == x.size else None
    return formula.function if formula and formula.function and not formula.function.endswith((" 1", " nan")) else None


def _residual(fault: str, term: str, names: tuple[str, str]) -> str:
    side = names[fault == "extra"]
    return f"a residual connection is {fault}: only the {side} adds {term}"


def _formula(values: HostArray, terms: Mapping[str, HostArray]) -> _Formula | None:
    best, least = None, _CLOSE * norm(values)
    for names in [*itertools.combinations(terms, 1), *itertools.combinations(terms, 2)]:
        total = np.sum([terms[name] for name in names], axis=0)
        fits = {name: function(total) for name, function in _FUNCTIONS.items()}
        if (negative := total < 0).any():
            slope = float(np.median(values[negative] / total[negative]))
            fits[f"leaky_relu with a slope of {slope:.4g}"] = np.where(negative, slope * total, total)
        for name, fit in fits.items():
            if (error := distance(fit, values)) < least:
                # A later, less plain formula has to be clearly better.
                best, least = _Formula(name, names), (error / 10 if error > 1e-7 * norm(values) else 0.0)
    return best


def _addend_cause(
    value: HostArray, expected: HostArray, terms: Mapping[str, HostArray], names: tuple[str, str]
) -> str | None:
    for name, term in terms.items():
        if is_close(term, value) or is_close(term, expected):
            continue  # Adding a tensor to itself is a factor of 2.
        if term.any() and is_close(expected - value, term):
            return _residual("missing", name, names)
        if term.any() and is_close(value - expected, term):
            return _residual("extra", name, names)
    return None


def _softmax_cause(value: HostArray, expected: HostArray, names: tuple[str, str]) -> str | None:
    for function, axis in itertools.product((special.softmax, special.log_softmax), range(value.ndim)):
        for side, before, after in ((names[1], expected, value), (names[0], value, expected)):
            if before.dtype.kind == "f" and is_close(function(before, axis=axis), after):
                return f"only the {side} applies {function.__name__} here, along axis {axis}"
    return None
