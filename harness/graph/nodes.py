"""A model as a list of nodes and branches in the order they run, and the walks over it."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from harness.ops import OPS, Op

from .precision import Precision


@dataclass(frozen=True)
class Node:
    name: str
    """The path of its first output."""
    op: Op
    inputs: tuple[str, ...]
    layer: str
    """The layer that it applies. The copies of an unrolled node share one."""
    weights: Mapping[str, str] = field(default_factory=dict)
    """The path of each parameter and buffer, by the op's name for it. Tied layers give the same path."""
    further_outputs: tuple[str, ...] = ()
    precision: Precision | None = None
    """None is the run's dtype, for storage and arithmetic alike."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.name, *self.further_outputs


@dataclass(frozen=True)
class Block:
    nodes: "Graph"
    result: str


@dataclass(frozen=True)
class Branch:
    """Runs `then` if the one-element bool tensor `condition` is true, else `otherwise`."""

    name: str
    condition: str
    then: Block
    otherwise: Block

    @property
    def inputs(self) -> tuple[str, ...]:
        """The condition, then each tensor from outside that either block reads."""
        read = [self.condition]
        for block in (self.then, self.otherwise):
            inside = {path for item in block.nodes for path in item.outputs}
            wanted = [path for item in block.nodes for path in item.inputs] + [block.result]
            read += [path for path in wanted if path not in inside]
        return tuple(dict.fromkeys(read))

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.name,)

    def outcome(self, block: Block) -> Node:
        """The node that hands a block's result on."""
        return Node(self.name, OPS["identity"](), (block.result,), self.name)


Graph: TypeAlias = tuple[Node | Branch, ...]


class Opaque(Op):
    """Code that no definition describes, such as an outside kernel. Its results are taken as given, and counted."""

    name = "opaque"
    variadic = True


class SavedModel(Op):
    """Stands for the part of a model that a phase loads without its source."""

    name = "saved_model"
    variadic = True


SAVED_LAYER = "..saved"


def edge(node: str, position: int) -> str:
    """The key of the gradient that one node sends to one of its inputs. No path can equal it."""
    return f"{node}..{position}"


def all_items(graph: Graph) -> Iterator[Node | Branch]:
    """Every node and branch. A branch comes after the nodes of both of its sides."""
    for item in graph:
        if isinstance(item, Branch):
            yield from all_items(item.then.nodes)
            yield from all_items(item.otherwise.nodes)
        yield item


def all_nodes(graph: Graph) -> Iterator[Node]:
    return (item for item in all_items(graph) if isinstance(item, Node))


def taken_nodes(graph: Graph, is_true: Callable[[str], bool]) -> Iterator[Node]:
    """The nodes that run. A condition is asked for only once the nodes before it have been given."""
    for item in graph:
        if isinstance(item, Node):
            yield item
        else:
            block = item.then if is_true(item.condition) else item.otherwise
            yield from taken_nodes(block.nodes, is_true)
            yield item.outcome(block)


def needed_for(graph: Graph, outputs: Iterable[str], given: Collection[str] = ()) -> Graph:
    """The part of a graph that computes `outputs` from its inputs and the tensors in `given`."""
    wanted, kept = set(outputs), []
    for item in reversed(graph):
        if any(path in wanted and path not in given for path in item.outputs):
            kept.append(item)
            wanted.update(item.inputs)
    return tuple(reversed(kept))


def free_inputs(graph: Graph) -> tuple[str, ...]:
    """The tensors that a graph reads and does not compute, in the order of their first use."""
    computed = {path for item in graph for path in item.outputs}
    return tuple(dict.fromkeys(path for item in graph for path in item.inputs if path not in computed))


def weights_of(graph: Graph) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path for node in all_nodes(graph) for path in node.weights.values()))


def read_more_than_once(graph: Graph) -> set[str]:
    """The tensors whose gradient is a sum of several nodes' shares."""
    reads = Counter(path for node in all_nodes(graph) for path in node.inputs)
    return {path for path, count in reads.items() if count > 1}


def differentiable_inputs(node: Node) -> Iterator[tuple[int, str, str]]:
    """The position, operand name and path of each input that the node can pass a gradient to."""
    names = node.op.input_names(len(node.inputs))
    for position, (name, path) in enumerate(zip(names, node.inputs, strict=True)):
        if name not in node.op.constant_inputs:
            yield position, name, path


def needing_gradient(
    graph: Graph, sources: Iterable[str], is_float: Callable[[str], bool], cut: Container[tuple[str, str]] = ()
) -> set[str]:
    """`sources`, which need a gradient, and every tensor that therefore does. `cut` holds ops' inputs that get none."""
    needing = set(sources)
    for item in graph:
        if isinstance(item, Node):
            operands = [path for _, name, path in differentiable_inputs(item) if (item.op.name, name) not in cut]
            operands += item.weights.values()
        else:
            for block in (item.then, item.otherwise):
                needing = needing_gradient(block.nodes, needing, is_float, cut)
            operands = [item.then.result, item.otherwise.result]
        if not needing.isdisjoint(operands):
            needing.update(filter(is_float, item.outputs))
    return needing
