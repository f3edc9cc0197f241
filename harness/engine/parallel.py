"""Data-parallel steps in dygraph mode. The static counterpart is `Executor.run_parallel`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from harness.errors import InputError

from .layer import Layer
from .place import Place
from .tape import add_present
from .update import average

_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")


class DataParallel:
    """Runs a layer on several places, a batch each. The weights live on the first."""

    def __init__(self, layer: Layer, places: Sequence[str | Place]) -> None:
        if not places:
            raise InputError("a data-parallel step needs at least one place")
        self.places = [Place.parse(place) for place in places]
        self.layer = layer.to(self.places[0])

    def run(self, work: Callable[[_Batch], _Result], batches: Sequence[_Batch]) -> list[_Result]:
        """Call `work(batch)`, which runs forward and backward, on each place in turn.

        The places' mean gradient is added to each parameter's `grad`. The first place's buffers are kept.
        """
        if len(batches) != len(self.places):
            raise InputError(f"{len(self.places)} places need a batch each, but there are {len(batches)}")
        weights = list(self.layer.named_weights().values())
        start = kept = [weight.data for weight in weights]
        earlier = [weight.grad for weight in weights]
        results, grads = [], []
        try:
            for place, batch in zip(self.places, batches, strict=True):
                for weight, value in zip(weights, start, strict=True):
                    weight.data, weight.grad = place.put(value), None
                with place.active():
                    results.append(work(batch))
                grads.append([None if weight.grad is None else self.places[0].put(weight.grad) for weight in weights])
                if len(results) == 1:
                    kept = [weight.data for weight in weights]
        finally:
            for weight, value, grad in zip(weights, kept, earlier, strict=True):
                weight.data, weight.grad = value, grad
        with self.places[0].active():
            for weight, shares in zip(weights, zip(*grads, strict=True), strict=True):
                weight.grad = add_present(weight.grad, average(shares))
        return results
