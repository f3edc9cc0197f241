"""Which inputs' gradients are compared. The user's marks decide, and else the inputs' names and values."""

import inspect
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from harness.adapter.models import Given
from harness.compare import Trace
from harness.compare.layouts import Layout, nearest_layout
from harness.ops.arrays import HostArray
from harness.ops.dtypes import FLOATS
from parity_recorder.tracing import is_masked

from .arguments import Batch

Asking = Literal["all", "first", "marked"]
"""For the gradients of all inputs that may be activations, of the first of them, or of none that needs none."""
_CONSTANT = re.compile(r"mask|label|target", re.IGNORECASE)


def parameters_of(model: Any) -> list[str]:
    """The names of its positional arguments, as far as they are known."""
    try:
        found = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in found if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def is_named_constant(label: str, parameters: Collection[str]) -> bool:
    """Whether its argument is called a mask, a label or a target."""
    names = [name for at, name in enumerate(parameters) if label.startswith(f"inputs[{at}]")]
    return any(map(_CONSTANT.search, [label, *names]))


def asked_for(batch: Batch, parameters: Collection[str], is_trained: bool, asking: Asking) -> list[str]:
    """The inputs that are given a gradient though they need none by themselves."""
    if asking == "marked" or any(given.needs_gradient for given in batch.inputs.values()):
        return []
    floats = {label: given.values for label, given in batch.inputs.items() if given.dtype in FLOATS}
    first = next(iter(batch.inputs))

    def is_activation(label: str) -> bool:
        if asking == "first":
            return False
        # Where there is no weight to train, the inputs' gradients are all that there is to compare.
        if not is_trained:
            return not _is_mask(floats[label])
        return not (_is_whole(floats[label]) or is_named_constant(label, parameters))

    return [label for label in floats if label == first or is_activation(label)]


def _is_whole(values: HostArray) -> bool:
    """As masks, positions and time steps are."""
    return bool(np.all((values == np.round(values)) | is_masked(values)))


def _is_mask(values: HostArray) -> bool:
    zeros = values == 0
    return bool(
        zeros.any() and not zeros.all() and (np.all(zeros | (values == 1)) or np.all(zeros | is_masked(values)))
    )


def linked(ours: Mapping[str, Given], theirs: Mapping[str, Given]) -> Iterator[tuple[str, str, Layout]]:
    """Where the port has inputs of its own: those that hold the reference's values, in whatever layout."""
    left = dict(theirs)
    for source, given in ours.items():
        for label in () if _is_symmetric(given.values) else sorted(left, key=lambda label: label != source):
            layout = nearest_layout(given.values, left[label].values)
            if layout and np.array_equal(layout.apply(given.values), left[label].values):
                yield source, label, layout
                del left[label]
                break


def _is_symmetric(values: HostArray) -> bool:
    """Then its elements do not show how they were moved."""
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    swapped = (values.swapaxes(*pair) for pair in itertools.combinations(axes, 2))
    return bool(axes) and (
        bool((values == values.flat[0]).all()) or any(np.array_equal(values, each) for each in swapped)
    )


def is_target(trace: Trace, label: str) -> bool:
    """Whether that input meets no weight, and goes only into outputs that are single numbers, as losses are."""
    start = next((value.id for value in trace.values.values() if value.name == label), None)
    if start is None:
        return False
    reached = {value.id: value for value in trace.descendants(start) if value.site.phase == "forward"}
    trained = {each.name for layer in trace.layers.values() for each in layer.weights.values() if each.trainable}
    weights = {value.id for value in trace.values.values() if value.name in trained}
    weights |= {value.id for value in trace.values.values() if value.inputs and weights.issuperset(value.inputs)}
    outputs = [each for each in trace.quantities.values() if each.kind == "output" and each.value in reached]
    is_reduced = all(each.shadow is not None and each.shadow.size == 1 for each in outputs)
    return is_reduced and all(weights.isdisjoint(value.inputs) for value in reached.values())
