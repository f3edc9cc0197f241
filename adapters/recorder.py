"""Records an eager forward and backward pass through the `see` calls of a generated model."""

from collections.abc import Callable
from typing import Any

from harness.adapter import Job, Trace
from harness.ops.arrays import Array

from .source import Source


class Recorder:
    """`to_numpy` copies a tensor to the host. `needs_gradient` says whether a hook can be put on it."""

    def __init__(
        self,
        job: Job,
        source: Source,
        to_numpy: Callable[[Any], Array],
        needs_gradient: Callable[[Any], bool],
    ) -> None:
        self.trace = Trace()
        self._job, self._taps = job, source.taps
        self._to_numpy, self._needs_gradient = to_numpy, needs_gradient
        self._outputs: dict[int, Any] = {}
        self._announce_from(0)

    def see(self, position: int, tensor: Any) -> Any:
        key = self._taps[position]
        is_node = key in self._job.case.specs
        # A node that returns its input has no backward pass to announce.
        announces = is_node and id(tensor) not in self._outputs
        if is_node:
            self._outputs[id(tensor)] = tensor
            self.trace.values[key] = self._to_numpy(tensor)
            self._announce_from(position + 1)
        # The hook must not hold the recorder: a cycle through a tensor's hooks is never collected.
        job, trace, to_numpy = self._job, self.trace, self._to_numpy

        def keep(grad: Any) -> None:
            if announces:
                job.announce(key, "backward")
            trace.gradients[key] = None if grad is None else to_numpy(grad)

        # A tensor cut off from the graph is left out, so that the node that cut it off gets the finding.
        if self._needs_gradient(tensor):
            self.trace.gradients[key] = None
            tensor.register_hook(keep)
        return tensor

    def _announce_from(self, position: int) -> None:
        later = (self._taps[index] for index in range(position, len(self._taps)))
        self._job.announce(next((key for key in later if key in self._job.case.specs), None), "forward")
