"""Records an eager forward and backward pass through the `see` calls of a generated model."""

from collections.abc import Callable
from typing import Any

from harness.graph import Trace
from harness.graph.nodes import all_nodes

from .job import Job
from .source import Source


class Recorder:
    """`to_numpy` copies a tensor to the host. `needs_gradient` says whether a hook can be put on it."""

    def __init__(
        self,
        job: Job,
        source: Source,
        to_numpy: Callable[[Any], Any],
        needs_gradient: Callable[[Any], bool],
    ) -> None:
        self.trace = Trace()
        self._job, self._taps = job, source.taps
        self._to_numpy, self._needs_gradient = to_numpy, needs_gradient
        self._reached: set[str] = set()
        self._inputs = {node.name: node.inputs for node in all_nodes(job.case.model)}
        self._announce_from(0)

    def see(self, position: int, tensor: Any) -> Any:
        key = self._taps[position]
        is_node = key in self._job.case.specs
        if is_node:
            self.trace.values[key] = self._to_numpy(tensor)
            self._announce_from(position + 1)

        def keep(grad: Any) -> None:
            if is_node:
                self._announce_backward(key)
            self.trace.gradients[key] = None if grad is None else self._to_numpy(grad)

        # A tensor cut off from the graph is left out, so that the node that cut it off gets the finding.
        if self._needs_gradient(tensor):
            self.trace.gradients[key] = None
            tensor.register_hook(keep)
        return tensor

    def _announce_backward(self, node: str) -> None:
        # A node that is reached after its input shares that input's hooks: it has no backward pass of its own.
        if self._reached.isdisjoint(self._inputs.get(node, ())):
            self._job.announce(node, "backward")
        self._reached.add(node)

    def _announce_from(self, position: int) -> None:
        later = (self._taps[index] for index in range(position, len(self._taps)))
        self._job.announce(next((key for key in later if key in self._job.case.specs), None), "forward")
