"""A hypothesis is an account of what an adapter computed. The empty one is the case's own maths."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from harness.graph import Conditions, Node, Precision
from harness.ops import Spec
from harness.ops.arrays import Array
from harness.ops.broadcasting import Binary
from harness.ops.definition import Definition, Variant
from harness.ops.dtypes import FLOAT32, FLOATS, Dtype, widened
from harness.ops.rounding import PassName, Roundings, roundings
from harness.ops.sparse import SparseRows

from .bounded import Arithmetic, Bounded
from .bounded.halves import SHORT_SUM, Half, in_half
from .bounded.strains import AddedInOrder, Cubing, SecondOrder

_Definition = TypeVar("_Definition", bound=Definition)


@dataclass(frozen=True)
class Cause:
    key: str
    """Stable, for known-difference files."""
    text: str
    fitted: bool = False
    """Whether it has a free number, which could fit a single value by chance."""


@dataclass(frozen=True)
class MathsChange:
    """Other maths for an op, an optimizer, a schedule or a clip."""

    cause: Cause
    target: str
    """The definition's name."""
    layer: str | None = None
    """None changes every use of it."""
    variant: Variant | None = None
    argument: tuple[str, Any] | None = None
    instead: type[Definition] | None = None

    def applied(self, definition: Any) -> Any:
        if self.variant:
            return definition.varied(self.variant)
        if self.argument:
            return definition.model_copy(update=dict([self.argument]))
        assert self.instead
        shared = {name: value for name, value in definition.arguments.items() if name in self.instead.model_fields}
        return self.instead(**shared)


@dataclass(frozen=True)
class Distortion:
    """Something done to a result that was right until then."""

    cause: Cause
    target: str
    apply: Callable[[Array], Array] = dataclasses.field(compare=False)


@dataclass(frozen=True)
class Probe:
    """Other operands, to see what a NaN or an infinity among them reaches."""

    draw: int
    """With 0 the finite operands stay as they are. Otherwise they are random, and masks hide all or nothing."""
    stand_in: float
    masks_too: bool
    """Whether minus infinity counts."""

    def filled(self, array: Array) -> Array:
        special = ~np.isfinite(array) if self.masks_too else ~(array < np.inf)
        # Unequal, so that any one of them can win a maximum. The last does in the first draw.
        sizes = np.random.default_rng(self.draw).random(array.size) if self.draw else np.linspace(0, 1, array.size)
        return np.where(special, self.stand_in * (1 + sizes.reshape(array.shape)), array)

    def operand(self, array: Array) -> Array:
        if array.dtype == bool:
            return np.full_like(array, self.draw % 2) if self.draw and array.size > 1 else array
        if self.draw:
            drawn = np.random.default_rng([self.draw, array.size]).uniform(0.1, 0.9, array.shape)
            # All alike makes ties. Positive numbers are in every op's domain, and open a rectifier.
            drawn = np.full_like(drawn, 0.5) if self.draw == 1 else drawn if self.draw != 2 else drawn - 1
            array = np.where(self.filled(array) == array, drawn, array)
        return self.filled(array)


@dataclass(frozen=True)
class Coarser:
    """An op's half-precision kernels round more than it declares."""

    target: str
    intermediates: bool = False
    long_sums: bool = False
    """A long sum is kept in half precision, so that its roundings scatter the result."""
    term_by_term: bool = False
    """Such a sum may also stall, or overshoot, as far as adding its terms one by one does."""
    underflows: bool = False
    """In another order of its formula, a small float16 intermediate keeps only a few bits."""


@dataclass(frozen=True)
class Hypothesis:
    changes: tuple[MathsChange, ...] = ()
    distortion: Distortion | None = None
    narrowed: int | None = None
    """Operands are first rounded to this many significant bits."""
    flipped: str | None = None
    """The condition of a branch that went the other way."""
    afresh: bool = False
    """The optimizer has lost its state."""
    idle: bool = False
    """The optimizer has left out this update."""
    own_cause: Cause | None = None
    """What any of the other fields is called, where it is a cause."""
    coarser: Coarser | None = None
    nudge: int = 0
    """The side from which kinks are approached."""
    shaken: int = 0
    """With 1, each operand is off by a random part of `SHAKE`, relative to itself. With -1, by the opposite."""
    jitter: int = 0
    """Results of nodes and time steps are off by about their bounds, by this draw. Its negative is the opposite."""
    rounded_arguments: bool = False
    half_arguments: bool = False
    """A half-precision kernel keeps its float arguments, and its tables of constants, in that precision."""
    worst_case: bool = False
    in_order: bool = False
    """Bounds take in the error of adding each sum term by term."""
    undecided: bool = False
    """Bounds take in the jumps of kinks and ties that rounding leaves open."""
    rerouted: int = 0
    """Choices of positions that rounding or the op leaves open, and that are out of sight, go by this draw."""
    overflows: bool = False
    """Nothing bounds a result once a value on the way to it has overflowed."""
    underflows: bool = False
    """Nothing bounds a half-precision quotient whose divisor may have become zero."""
    cubes: bool = False
    """Nothing bounds a result once the cube of a divisor has left the range."""
    probe: Probe | None = None

    @property
    def causes(self) -> list[Cause]:
        causes = [change.cause for change in self.changes]
        causes += [self.own_cause] if self.own_cause else []
        return causes + ([self.distortion.cause] if self.distortion else [])

    @property
    def targets(self) -> set[str]:
        """The definitions that it is about."""
        return {each.target for each in (*self.changes, self.coarser) if each}

    def but(self, **fields: Any) -> "Hypothesis":
        return dataclasses.replace(self, **fields)

    def adding(self, change: MathsChange) -> "Hypothesis":
        return self.but(changes=(*self.changes, change))


TRUTH = Hypothesis()
SHAKE = 2.0**-26
_JITTER = 2
_JITTER_OF_HALF_KERNELS = 0.5
"""Their bounds take every intermediate as rounded by the most it can be, which is several times what happens."""
_ONE_MORE_ROUNDING = 0.5
"""A declared op has room for other formulas. To be a cause, the roundings must fit without that."""
_MOST_SCATTER = 1 / 8
"""Relative to its terms. A sum whose roundings could move it further would fit a gross fault too."""


def narrowed(values: Array, bits: int) -> Array:
    """Rounded to this many significant bits."""
    mantissa, exponent = np.frexp(np.asarray(values, dtype=np.float64))
    return np.ldexp(np.round(mantissa * 2.0**bits), exponent - bits)


class HalfKernel(NamedTuple):
    """What one pass of a half-precision node may do."""

    storage: Dtype
    rounds: Roundings
    coarser: Coarser | None = None

    def set_up(self, xp: Half, half_sums: bool) -> None:
        """With `half_sums`, the run's flags let any kernel keep short sums."""
        xp.storage, xp.rounds_inside = self.storage, float(self.rounds.intermediates)
        xp.longest_sum = SHORT_SUM if self.rounds.short_sums or half_sums else 0
        if self.coarser and self.coarser.intermediates:
            xp.rounds_inside = xp.rounds_inside or _ONE_MORE_ROUNDING
        xp.loses_small_values = bool(self.coarser and self.coarser.underflows)
        if self.coarser and self.coarser.long_sums:
            xp.longest_sum = round((_MOST_SCATTER / self.storage.unit) ** 2)


class Maths:
    """The arithmetic and the definitions that a hypothesis stands for."""

    def __init__(self, hypothesis: Hypothesis, conditions: Conditions, half: HalfKernel | None = None) -> None:
        self.hypothesis, self.conditions, self._half = hypothesis, conditions, half
        self._others: dict[tuple[Dtype, HalfKernel | None], Maths] = {}
        on_device = conditions.device != "cpu"
        strains = (hypothesis.cubes, Cubing), (hypothesis.in_order, AddedInOrder), (hypothesis.undecided, SecondOrder)
        arithmetic = next((strained for applies, strained in strains if applies), Arithmetic)
        self.xp = (in_half(arithmetic, bool(half.coarser and half.coarser.term_by_term)) if half else arithmetic)(
            conditions.dtype, conditions.constants, hypothesis.worst_case, conditions.tf32 and on_device, on_device
        )
        self.xp.leaning = hypothesis.nudge
        if hypothesis.jitter:
            self.xp.handed_on = self.jittered
        if half and isinstance(self.xp, Half):
            half.set_up(self.xp, conditions.half_sums)
            self.xp.divisors_vanish, self.xp.rounds_tables = hypothesis.underflows, hypothesis.half_arguments
        if hypothesis.overflows:
            self.xp.limit = (half.storage if half else conditions.dtype).largest

    def computing_in(self, compute: Dtype, half: HalfKernel | None = None) -> "Maths":
        if compute == self.conditions.dtype and half == self._half:
            return self
        if (compute, half) not in self._others:
            conditions = dataclasses.replace(self.conditions, dtype=compute)
            self._others[compute, half] = Maths(self.hypothesis, conditions, half)
        return self._others[compute, half]

    def of(self, node: Node, specs: Mapping[str, Spec], during: PassName, is_one_kernel: bool = False) -> "Maths":
        """For one pass of a node."""
        if (precision := node.precision) is None:
            return self
        inputs, storage = [specs[path] for path in node.inputs], precision.storage
        rounds = roundings(node.op, inputs, during)
        rounds = rounds._replace(intermediates=False) if is_one_kernel else rounds
        if rounds.intermediates and not precision.casts and not isinstance(node.op, Binary):
            # The kernels that read only one operand run in its dtype.
            dtypes = [storage, *(FLOATS[spec.dtype] for spec in inputs if spec.is_float)]
            storage = min(dtypes, key=lambda dtype: dtype.bits) if precision.compute == FLOAT32 else storage
        if not storage.is_half:
            return self.computing_in(precision.compute)
        coarser = self.hypothesis.coarser
        coarser = coarser if coarser and coarser.target == node.op.name else None
        return self.computing_in(precision.compute, HalfKernel(storage, rounds, coarser))

    def taken(self, array: Array, precision: Precision | None = None) -> Array:
        """A tensor from elsewhere, as an operand of a node of this precision."""
        if not isinstance(array, Bounded):
            return array
        if precision and precision.casts and precision.storage.is_half:
            if array.error is None and not self.hypothesis.shaken:
                return self.xp.exact(precision.storage.rounded(array.value))
            return self.xp.stored(self.xp.make(array.value, array.error))
        return array if array.xp is self.xp else self.xp.make(array.value, array.error)

    def operand(self, array: Array) -> Array:
        """A recorded array as the kernels take it."""
        if isinstance(array, SparseRows):
            # A repeated row is a sum that the framework has yet to make, and rounds in its own way.
            return SparseRows(array.rows, self.operand(array.values), array.height).dense()
        array = widened(array)
        if self.hypothesis.probe and array is not None and array.dtype.kind in "bf":
            array = self.hypothesis.probe.operand(array)
        if array is None or array.dtype.kind != "f":
            return array
        if bits := self.hypothesis.narrowed:
            array = narrowed(array, bits)
        if self.hypothesis.shaken:
            array = array * (1 + self.hypothesis.shaken * np.random.default_rng(0).uniform(-SHAKE, SHAKE, array.shape))
        return self.xp.exact(array)

    def result(self, array: Array) -> Array:
        """A node's float output. A NaN may also arise inside a stretch, where a probe must find it."""
        result = self.xp.operand(array)
        return (
            self.xp.exact(self.hypothesis.probe.filled(result.value))
            if self.hypothesis.probe
            else self.jittered(result)
        )

    def jittered(self, result: Array) -> Array:
        if not (draw := self.hypothesis.jitter) or not isinstance(result, Bounded):
            return result
        lots = np.random.default_rng(abs(draw)).uniform(-1, 1, result.shape)
        size = _JITTER_OF_HALF_KERNELS if self._half and self._half.rounds.intermediates else _JITTER
        return self.xp.exact(result.value + np.sign(draw) * (lots + np.sign(lots)) * size * result.bound())

    def changed(self, definition: _Definition, layer: str) -> _Definition:
        name = definition.name
        for change in self.hypothesis.changes:
            if change.target == name and change.layer in (None, layer):
                definition = change.applied(definition)
        if self.hypothesis.probe and definition.arguments.get("is_causal"):
            return definition.model_copy(update={"is_causal": False})
        return definition

    def definition(self, definition: _Definition, layer: str) -> _Definition:
        """With float arguments that carry the error of storing them."""
        changed = self.changed(definition, layer)
        floats = {name: self._constant(value) for name, value in changed.arguments.items() if has_floats(value)}
        return changed.model_copy(update=floats) if floats else changed

    def _constant(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._constant, value))
        if not isinstance(value, float):
            return value
        if self.hypothesis.half_arguments and self._half:
            return self.xp.constant(float(self._half.storage.rounded(value)))
        return self.xp.constant(float(self.xp.constants(value)) if self.hypothesis.rounded_arguments else value)


def has_floats(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, tuple) and any(isinstance(part, float) for part in value))
