"""Finds the recorded calls in Paddle's autograd graph, and hooks the tensors between them."""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import paddle

from ..events import Site
from .tensors import ByIdentity

if TYPE_CHECKING:
    from .gradients import Forward

_HOOK_COUNTS = ByIdentity[int]()
"""For a leaf: how many hooks it has ever had, if all of them were a recorder's. It outlives a recording."""


@dataclass(eq=False)
class Node:
    """One of Paddle's. Holding that itself would keep the graph alive for ever, through our own hooks."""

    name: str
    is_recorded: bool = False
    edges: weakref.WeakSet[Edge] = field(default_factory=weakref.WeakSet)
    has_aliases: bool = False
    """Two of its edges may be one, so that neither knows all of its readers."""


@dataclass(eq=False)
class Edge:
    """A tensor that needs a gradient. A call that writes to the tensor gives it a new one."""

    node: Node
    device: str
    leaf: weakref.ref[Any] | None = None
    forward: Forward | None = None
    """The call that made it."""
    position: int = 0
    """Among that call's outputs."""
    has_earlier_hooks: bool = False
    first_hook: int = 0
    last_hook: int | None = None
    arrivals: int = 0
    site: Site | None = None
    """Of its first reader."""
    kept: Any = None

    @property
    def tensor(self) -> Any:
        """If it is a leaf, and still alive."""
        return self.leaf() if self.leaf else None


Hook = Callable[[Edge, Any], None]


def _grad_fn(tensor: Any) -> Any:
    """Each reading of `grad_fn` leaks a reference in some releases, which would keep the graph's tensors for ever."""
    grad_fn = tensor.grad_fn
    if grad_fn is not None:
        count = sys.getrefcount(grad_fn)
        if tensor.grad_fn is grad_fn and sys.getrefcount(grad_fn) == count + 1:
            for _ in range(2):
                ctypes.pythonapi.Py_DecRef(ctypes.py_object(grad_fn))
    return grad_fn


class Edges:
    def __init__(self, first: Hook, last: Hook) -> None:
        """`first` sees a gradient as it arrives, and `last` after any hooks of the program's."""
        self._first, self._last = first, last
        self._edges = ByIdentity[Edge]()
        self._nodes: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()
        self._leaves: weakref.WeakSet[Edge] = weakref.WeakSet()

    def release(self) -> None:
        for edge in list(self._leaves):
            if (leaf := edge.tensor) is not None:
                for hook in {edge.first_hook, edge.last_hook} - {None}:
                    leaf._remove_grad_hook(hook)
        self._edges.clear()

    def of(self, tensor: Any) -> Edge:
        edge, grad_fn = self._edges.get(tensor), _grad_fn(tensor)
        if edge and (grad_fn is None or edge.node is self._nodes.get(grad_fn.node_ptr())):
            return edge
        # Two Python objects may be one tensor.
        node = grad_fn and self._nodes.get(grad_fn.node_ptr())
        known: list[Edge] = list(node.edges) if node and (tensor.is_leaf or node.is_recorded) else []
        if len(known) == 1:
            self._edges[tensor] = known[0]
            return known[0]
        edge = self._hooked(tensor)
        edge.node.has_aliases |= bool(known)
        return edge

    def made(self, tensor: Any, forward: Forward, position: int, inputs: list[Edge]) -> None:
        """Unless the call gave back what it was given."""
        if tensor.stop_gradient or tensor.is_leaf:
            return
        node = self._nodes.get(_grad_fn(tensor).node_ptr())
        if same := next((edge for edge in inputs if edge.node is node), None):
            self._edges[tensor] = self._edges.get(tensor) or same
            return
        edge = self._hooked(tensor)
        edge.forward, edge.position, edge.node.is_recorded = forward, position, True

    def between_ours(self, tensor: Any, register: Callable[[], Any]) -> Any:
        edge = self.of(tensor)
        handle = register()
        if edge.last_hook is not None:
            tensor._remove_grad_hook(edge.last_hook)
        edge.last_hook = tensor._register_grad_hook(lambda grad: self._last(edge, grad))
        return handle

    def with_unseen_readers(self, roots: list[Any]) -> set[Node]:
        """The nodes that get a gradient from one which is no part of a recorded call."""
        found: set[Node] = set()
        waiting = [(_grad_fn(root), True) for root in roots]
        visited: set[tuple[int, bool]] = set()
        while waiting:
            grad_fn, is_seen = waiting.pop()
            if grad_fn is None:
                continue
            if node := self._nodes.get(grad_fn.node_ptr()):
                found.update([node] * (not is_seen))
                is_seen = node.is_recorded
            if (grad_fn.node_ptr(), is_seen) not in visited:
                visited.add((grad_fn.node_ptr(), is_seen))
                waiting += [(each, is_seen) for each in grad_fn.next_functions]
        return found

    def _hooked(self, tensor: Any) -> Edge:
        def hook(grad: Any) -> None:
            self._first(edge, grad)

        # This also gives a new leaf its node.
        number, grad_fn = tensor._register_grad_hook(hook), _grad_fn(tensor)
        node = self._nodes.get(grad_fn.node_ptr())
        if node is None:
            node = self._nodes[grad_fn.node_ptr()] = Node(grad_fn.name())
        device = "cpu" if tensor.place.is_cpu_place() else paddle.get_device()
        self._edges[tensor] = edge = Edge(node, device, first_hook=number)
        node.edges.add(edge)
        if tensor.is_leaf:
            edge.leaf, edge.has_earlier_hooks = weakref.ref(tensor), number != (_HOOK_COUNTS.get(tensor) or 0)
            self._leaves.add(edge)
            if not edge.has_earlier_hooks:
                _HOOK_COUNTS[tensor] = number + 1
        return edge
