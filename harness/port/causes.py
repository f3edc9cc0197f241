"""Work out from the numbers what the port computes in place of what the reference does."""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from harness.ops.arrays import HostArray

from .measure import distance, magnitude

_SAMPLE = 256
_CLOSE = 1e-5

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


class _Formula(NamedTuple):
    function: str
    terms: tuple[str, ...]


def _is_close(value: HostArray, expected: HostArray) -> bool:
    return distance(value, expected) <= _CLOSE * magnitude(expected)


def simple_cause(value: HostArray | None, expected: HostArray | None) -> str | None:
    """A relation between the two tensors alone."""
    if value is None or expected is None or not value.any() or not expected.any():
        return None
    if value.shape != expected.shape:
        return f"the shape is {list(expected.shape)} in the reference and {list(value.shape)} in the port"
    if np.isfinite(expected).all() and not np.isfinite(value).all():
        return "the port gives NaN or infinity"
    value, expected = value.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    error = distance(value, expected)
    factor, offset = value @ expected / (expected @ expected), np.mean(value - expected)
    if distance(value, factor * expected) < 1e-4 * error:
        return f"the port's values are {factor:.6g} times the reference's"
    if value.size > 1 and distance(value, expected + offset) < 1e-4 * error:
        return f"the port's values are the reference's plus {offset:.6g}"
    if distance(np.sort(value), np.sort(expected)) < 1e-4 * error:
        return "the port has the same values in another order"
    return None


def formula_cause(value: HostArray, expected: HostArray, earlier: Mapping[str, HostArray]) -> str | None:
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
        return _softmax_cause(value, expected) or _addend_cause(value.flat[positions], expected.flat[positions], terms)
    if ours.terms == theirs.terms:
        applied = [formula.function or "no activation" for formula in (ours, theirs)]
        return f"the reference applies {applied[0]} and the port {applied[1]}"
    if ours.function == theirs.function and set(theirs.terms) < set(ours.terms):
        return _residual("missing", next(name for name in ours.terms if name not in theirs.terms))
    if ours.function == theirs.function and set(ours.terms) < set(theirs.terms):
        return _residual("extra", next(name for name in theirs.terms if name not in ours.terms))
    written = [
        f"{formula.function} of {' plus '.join(formula.terms)}".removeprefix(" of ") for formula in (ours, theirs)
    ]
    return f"the reference has {written[0]} here, and the port {written[1]}"


def _residual(fault: str, term: str) -> str:
    side = "reference" if fault == "missing" else "port"
    return f"a residual connection is {fault}: only the {side} adds {term}"


def _formula(values: HostArray, terms: Mapping[str, HostArray]) -> _Formula | None:
    best, least = None, _CLOSE * magnitude(values)
    for names in [*itertools.combinations(terms, 1), *itertools.combinations(terms, 2)]:
        total = np.sum([terms[name] for name in names], axis=0)
        fits = {name: function(total) for name, function in _FUNCTIONS.items()}
        if (negative := total < 0).any():
            slope = float(np.median(values[negative] / total[negative]))
            fits[f"leaky_relu with a slope of {slope:.4g}"] = np.where(negative, slope * total, total)
        for name, fit in fits.items():
            if (error := distance(fit, values)) < least:
                # A later, less plain formula has to be clearly better.
                best, least = _Formula(name, names), (error / 10 if error > 1e-7 * magnitude(values) else 0.0)
    return best


def _addend_cause(value: HostArray, expected: HostArray, terms: Mapping[str, HostArray]) -> str | None:
    for name, term in terms.items():
        if _is_close(term, value) or _is_close(term, expected):
            continue  # Adding a tensor to itself is a factor of 2.
        if term.any() and _is_close(expected - value, term):
            return _residual("missing", name)
        if term.any() and _is_close(value - expected, term):
            return _residual("extra", name)
    return None


def _softmax_cause(value: HostArray, expected: HostArray) -> str | None:
    for function, axis in itertools.product((special.softmax, special.log_softmax), range(value.ndim)):
        for side, before, after in (("port", expected, value), ("reference", value, expected)):
            if before.dtype.kind == "f" and _is_close(function(before, axis=axis), after):
                return f"only the {side} applies {function.__name__} here, along axis {axis}"
    return None
