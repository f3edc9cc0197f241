"""One forward and backward pass of one side."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from harness.adapter.models import Given, Layer, Model, Observed, Run, Tracing, Watch
from harness.compare.maths import distance
from harness.compare.trace import LOSS
from harness.errors import UnsupportedError
from harness.ops.arrays import HostArray

from .arguments import Batch
from .attributes import Attributes, Change
from .draws import Draws, SharedDraws
from .inputs import Asking, asked_for
from .kernels import KernelAudit, recording_orders
from .layers import LayerObserver
from .outcomes import Measured, Outcome
from .outputs import returned
from .recorded import Excuses, RecordedDifferences
from .sites import Sites

Seeds: TypeAlias = Callable[[Mapping[str, HostArray], list[str]], Mapping[str, HostArray]]
"""From the outputs, and the labels of those that need a gradient, to the gradients that are fed to them."""

_LARGE = 1 << 20


@dataclass
class Side:
    name: str
    model: Model
    loss: Callable[..., Any] | None
    kernels: KernelAudit
    record: RecordedDifferences
    parameters: list[str]
    """The names of the model's positional arguments."""

    @property
    def is_trained(self) -> bool:
        return any(weight.trainable for weight in self.model.weights.values())

    @property
    def layers(self) -> dict[str, Layer]:
        layers = {layer.path: layer for layer in self.model.layers}
        return layers if self.loss is None else layers | {LOSS: self.model.describe_loss(self.loss)}


@dataclass(frozen=True)
class How:
    """How a pass is run."""

    with_gradients: bool = True
    backward: bool = True
    input_gradients: Asking = "all"
    is_plain: bool = False
    """Nothing is attached, and there is no shadow."""
    follows: bool = True
    """Near ties follow the shadow, and draws are shared."""
    without_dropout: bool = False
    excuses: bool = False
    """Where a function shows a recorded difference, the model goes on with the catalogue's maths."""
    judges: bool = False
    observes: bool = False
    keeps_real: bool = False
    upstream: float = 1.0
    """The gradient that is fed to the loss."""


@dataclass(frozen=True)
class Keeping:
    """Asks for a trace. See `Tracing`."""

    keep: frozenset[int] = frozenset()
    room: int = 0
    corrections: Mapping[int, HostArray] = field(default_factory=dict)
    with_drift: bool = False
    only_kept: bool = False


@dataclass
class Pass:
    side: Side
    weights: Mapping[str, HostArray]
    batch: Batch
    step: int
    how: How
    seeds: Seeds
    pool: SharedDraws | None = None
    keeping: Keeping | None = None
    common_dtype: str | None = None
    attributes: Mapping[bool, list[Change]] = field(default_factory=dict)
    """As the step before left them."""

    def run(self) -> Outcome:
        """An exception of the user's code ends the pass, and is kept in the outcome."""
        how, keeping = self.how, self.keeping
        # Looking at every weight takes time, and what a pass does to them is not traced.
        watched = () if how.is_plain or keeping else self.side.model.weights
        if how.is_plain or self.side.model.has_shadow:
            return self._once(in_float64=False, judges=how.judges, may_move=watched)
        wide = self._once(in_float64=True, may_move=watched)
        if how.judges:
            self._once(in_float64=False, judges=True)
        # A trace needs only the shadows, and the real run has no stand-ins.
        if (keeping and not keeping.with_drift) or how.excuses or how.observes or how.without_dropout:
            return wide
        real = self._once(in_float64=False, may_move=wide.buffers)
        return real if real.error else _joined(wide, real, how.keeps_real)

    def _once(self, in_float64: bool, judges: bool = False, may_move: Collection[str] = ()) -> Outcome:
        how, side = self.how, self.side
        outcome, sites = Outcome(Draws(self.pool if how.follows else None)), Sites()
        if how.observes or how.without_dropout or how.excuses:
            outcome.layers = LayerObserver(how.without_dropout, sites.line)
        watch = None if how.is_plain else Watch(recording_orders(), outcome.draws.share, outcome.gaps.__setitem__)
        if watch:
            watch.follows_shadow, watch.common_dtype = how.follows, self.common_dtype
            watch.ignored_labels = outcome.ignored_labels
            if judges:
                watch.judge, watch.judged = side.kernels.sink(self.step, sites.renamed), side.kernels.kinds
            if keeping := self.keeping:
                watch.tracing = Tracing(
                    functools.partial(sites.add, outcome.values),
                    keeping.keep,
                    keeping.room,
                    keeping.corrections,
                    keeping.only_kept,
                )
            if how.excuses and outcome.layers:
                outcome.excuses = Excuses(side.record, side.model, outcome.layers)
                watch.stand_in = outcome.excuses.stand_in
        options = {"with_gradients": how.with_gradients, "in_float64": in_float64}
        with (
            _seeded(self.step),
            side.model.running(self.weights, self.step, watch=watch, observer=outcome.layers, **options) as run,
        ):
            if outcome.layers:
                outcome.layers.run = run
            attributes = Attributes(side.model, run, self.attributes.get(in_float64, []))
            try:
                self._compute(run, outcome, sites)
            except Exception as error:
                outcome.error = error
            # After the backward pass, in which a checkpoint runs a batch norm again.
            if outcome.finished_forward:
                outcome.buffers = dict(self._buffers(run, may_move))
                if not how.is_plain and not self.keeping:
                    outcome.state, outcome.attributes[in_float64] = dict(self._state(run)), attributes.changes()
            outcome.changed_choices = run.changed_choices
            outcome.dtypes, outcome.other_leaves = outcome.dtypes | set(run.product_dtypes), run.other_leaves
        return outcome

    def _compute(self, run: Run, outcome: Outcome, sites: Sites) -> None:
        model, how, inputs = self.side.model, self.how, dict[str, Any]()

        def made(label: str, given: Given) -> Any:
            is_asked = label in asked and not given.needs_gradient
            tensor = run.tensor(dataclasses.replace(given, needs_gradient=True) if is_asked else given, label)
            if run.needs_gradient(tensor):
                inputs[label] = tensor
            # A model may change its input in place, which a leaf forbids.
            return tensor.clone() if is_asked or not getattr(given.original, "is_leaf", True) else tensor

        asking = how.input_gradients if how.with_gradients else "marked"
        asked = asked_for(self.batch, self.side.parameters, self.side.is_trained, asking)
        batch = self.batch.mapped(made)
        outcome.inputs = list(inputs)
        trained = {name: run.weight(name) for name, weight in model.weights.items() if not weight.is_buffer}
        output = run.call(*batch.args, **batch.kwargs)
        tensors, outcome.opaque = returned(output, model.is_tensor)
        outcome.outputs = {label: self._seen(run, each) for label, each in tensors.items()}
        if not model.weights:
            outcome.dtypes = {_dtype_of(each) for each in tensors.values() if model.is_tensor(each)}
        if self.side.loss is None:
            live = [label for label, each in tensors.items() if model.is_tensor(each) and run.needs_gradient(each)]
            seeds = self.seeds({label: each.array for label, each in outcome.outputs.items()}, live)
            outcome.seeded, roots = list(seeds), [(tensors[label], seed) for label, seed in seeds.items()]
        else:
            loss = self._loss(output, batch, outcome, sites)
            outcome.loss = self._seen(run, loss)
            roots = [(loss, np.full(tuple(loss.shape), how.upstream))] * run.needs_gradient(loss)
        del output, tensors
        outcome.finished_forward = True
        if outcome.layers:
            outcome.layers.is_over = True
        if roots and how.backward and how.with_gradients:
            fed = [run.tensor(Given(seed, _dtype_of(root)), "") for root, seed in roots]
            run.backward([root for root, _ in roots], fed)
            del roots, fed
            for name, tensor in (trained | inputs).items():
                if (gradient := run.gradient(tensor)) is not None:
                    outcome.gradients[name] = self._measured(gradient)

    def _buffers(self, run: Run, may_move: Collection[str]) -> Iterator[tuple[str, Measured]]:
        model = self.side.model
        for name, weight in model.weights.items():
            if not model.is_tensor(tensor := run.weight(name)):
                continue
            if not weight.trainable and weight.persistent:
                yield name, self._seen(run, tensor)
            elif weight.trainable and name in may_move:
                real, shadow, _ = run.observe(tensor)
                if not np.array_equal(shadow if real is None else real, self.weights[name]):  # type: ignore[arg-type]
                    yield name, self._seen(run, tensor)

    def _state(self, run: Run) -> Iterator[tuple[str, HostArray]]:
        """A cache that has grown or gone is among the attributes."""
        model = self.side.model
        own = [name for name, weight in model.weights.items() if weight.is_buffer and not weight.persistent]
        for name in (*own, *model.other_buffers):
            if model.is_tensor(tensor := run.weight(name)):
                new, old = self._seen(run, tensor).array, self.weights[name]
                if new.shape == old.shape and not np.array_equal(new, old, equal_nan=True):
                    yield name, new.astype(old.dtype)

    def _loss(self, output: Any, batch: Batch, outcome: Outcome, sites: Sites) -> Any:
        assert self.side.loss
        sites.is_in_loss = True
        if outcome.layers:
            outcome.layers.enter(Layer(LOSS, "", ""))
        loss = self.side.loss(output, *batch.targets)
        sites.is_in_loss = False
        if not self.side.model.is_tensor(loss):
            raise TypeError(f"the loss must return a tensor, but returned {type(loss).__name__}")
        return loss

    def _seen(self, run: Run, tensor: Any) -> Measured:
        if isinstance(tensor, np.ndarray):
            return Measured(None if self.how.is_plain else tensor.copy(), real=tensor.copy())
        real, shadow, value = run.observe(tensor)
        # The loss may change an output in place. A large one is left to that, which is alike on both sides.
        real, shadow = (each.copy() if each is not None and each.size < _LARGE else each for each in (real, shadow))
        return self._measured(Observed(real, shadow, value))

    def _measured(self, observed: Observed) -> Measured:
        real, shadow, value = observed
        if real is None or shadow is None:
            return Measured(shadow, 0.0, value, real)
        return Measured(shadow, distance(real, shadow), value, real if self.how.keeps_real or real.size == 1 else None)


def still_random(side: Side) -> UnsupportedError:
    problem = f"the {side.name} gives another output each time it runs, even from the same seed"
    return UnsupportedError(f"{problem}; pass its noise as an input")


def _dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def _joined(wide: Outcome, real: Outcome, keeps_real: bool) -> Outcome:
    """A run in float64 as the shadow of the real one."""
    reals = real.everything
    for key, seen in wide.everything.items():
        array = reals[key].real if key in reals else None
        # A weight may move by less than its dtype can hold.
        array = seen.shadow if array is None and key[0] == "buffer" else array
        seen.error = distance(array, seen.shadow)
        seen.real = array if keeps_real or seen.array.size == 1 else None
    for (kind, name), seen in reals.items():
        if kind == "gradient" and name not in wide.gradients and wide.error is None:
            wide.gradients[name] = Measured(np.zeros(seen.array.shape), distance(seen.real, None), None, seen.real)
    wide.dtypes, wide.attributes = real.dtypes, wide.attributes | real.attributes
    for value, other in zip(wide.values.values(), real.values.values(), strict=False):
        if (value.op, value.shape) != (other.op, other.shape):
            break
        value.dtype = other.dtype
        if value.shadow is not None and other.shadow is not None and value.sums[4]:
            value.drift = distance(other.shadow, value.shadow) / value.sums[4] ** 0.5
    return wide


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """A model may draw from Python's generator or NumPy's."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
