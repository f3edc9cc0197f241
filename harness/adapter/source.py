"""Writes a graph as the source of a layer class with an ordinary `forward`."""

import hashlib
import linecache
import sys
import types
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.case.model import Case
from harness.graph.nodes import (
    SAVED_LAYER,
    Block,
    Branch,
    Graph,
    Node,
    all_nodes,
    differentiable_inputs,
    edge,
    free_inputs,
    read_more_than_once,
)
from harness.graph.shapes import input_specs
from harness.ops import OPS, Spec

from .spelling import Spelling, invocation, placeholders
from .table import Row

__all__ = ["Dialect", "Source", "Taps", "write_model"]

Taps = Literal["none", "calls", "probes"]
"""How inner tensors are shown.

- `calls`: `forward(see, *inputs)` passes each one through `see(position in Source.taps, tensor)`.
- `probes`: `forward(*inputs, *probes)` adds a zero probe to each of `Source.probes`, whose gradient is then
  the tensor's, and returns every tensor outside the branches. It is for compiled modes.
"""


@dataclass(frozen=True)
class Dialect:
    base: str
    """The class that a model derives from."""
    rows: Mapping[str, Row]
    cond: str | None = None
    """A call with `{condition}`, `{then}` and `{otherwise}`, the last two functions without arguments.
    None writes a plain `if`."""


@dataclass
class Source:
    text: str = ""
    layers: list[str] = field(default_factory=list)
    """The class takes a list of these layers, built."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """`forward` returns a tuple of these."""
    taps: list[str] = field(default_factory=list)
    """Paths and edges."""
    probes: dict[str, str] = field(default_factory=dict)
    """For each path or edge with a probe, the tensor that it has the shape of."""

    def load(self, **names: Any) -> Any:
        """The class. `names` are the modules that the source uses."""
        name = f"parity_model_{hashlib.sha256(self.text.encode()).hexdigest()[:16]}"
        # Equal code shares one module, since Paddle's SOT takes it for one function with one set of globals.
        module = sys.modules.setdefault(name, types.ModuleType(name))
        module.__file__ = filename = f"{name}.py"
        # Converters read a function's source through linecache.
        linecache.cache[filename] = (len(self.text), None, self.text.splitlines(keepends=True), filename)
        vars(module).update(names)
        exec(compile(self.text, filename, "exec"), vars(module))
        return module.Model


def spell_layers(case: Case, graph: Graph, rows: Mapping[str, Row]) -> dict[str, Spelling]:
    """The spelling of each layer of a graph."""
    spellings: dict[str, Spelling] = {}
    for node in all_nodes(graph):
        if node.layer == SAVED_LAYER:
            spellings[node.layer] = Spelling(invocation("{layer}", *placeholders(len(node.inputs))))
        elif node.layer not in spellings:
            # Where autocast widens the inputs, constants such as a loss's weights must not be narrowed to them.
            is_widened = node.precision and node.precision.casts and not node.precision.storage.is_half
            inputs = input_specs(node, case.specs) if is_widened else [case.specs[path] for path in node.inputs]
            spellings[node.layer] = rows[node.op.name].spell(node.op, *inputs)
    return spellings


def write_model(
    case: Case,
    graph: Graph,
    outputs: Sequence[str],
    dialect: Dialect,
    taps: Taps = "none",
    needing_gradient: Collection[str] = (),
) -> Source:
    """A class `Model`. Gradients are tapped only for the tensors in `needing_gradient`."""
    return _Writer(case, graph, dialect, taps, needing_gradient).write(outputs)


def _leading_to(graph: Graph, loss: str, specs: Mapping[str, Spec]) -> set[str]:
    """The tensors and edges that the loss can send a gradient to, whichever branches are taken."""
    reached = {loss}
    for item in reversed(graph):
        if item.name not in reached or not specs[item.name].is_float:
            continue
        if isinstance(item, Node):
            for position, _, path in differentiable_inputs(item):
                reached |= {path, edge(item.name, position)}
        else:
            for block in (item.then, item.otherwise):
                reached |= _leading_to(block.nodes, block.result, specs)
    return reached


class _Writer:
    def __init__(self, case: Case, graph: Graph, dialect: Dialect, taps: Taps, needing: Collection[str]) -> None:
        self.graph, self.dialect, self.taps, self.needing = graph, dialect, taps, needing
        self.specs: Mapping[str, Spec] = case.specs
        self.spellings = spell_layers(case, graph, dialect.rows)
        self.on_the_way: set[str] = set()
        self.shared = read_more_than_once(graph)
        self.source = Source(inputs=free_inputs(graph))
        self.variables = {path: f"t{position}" for position, path in enumerate(self.source.inputs)}
        self.attributes: dict[str, str] = {}
        self.lines: list[str] = []

    def write(self, outputs: Sequence[str]) -> Source:
        source = self.source
        self.on_the_way = _leading_to(self.graph, outputs[0], self.specs) if outputs else set()
        arguments = ["self", *(["see"] if self.taps == "calls" else []), *self.variables.values()]
        self._block(self.graph, depth=2)
        results = {path: self.variables[path] for path in outputs}
        if self.taps == "probes":
            # A graph feeds zeros to an unused output, which would give a gradient to what has none.
            for path in (item.name for item in self.graph):
                results.setdefault(path, self.variables[path] + (".detach()" if path in self.needing else ""))
        source.outputs = tuple(results)
        source.layers = list(self.attributes)
        arguments += [f"probe{position}" for position in range(len(source.probes))]
        lines = [
            f"class Model({self.dialect.base}):",
            "    def __init__(self, layers):",
            "        super().__init__()",
            *(f"        {name} = layers[{position}]" for position, name in enumerate(self.attributes.values())),
            "",
            f"    def forward({', '.join(arguments)}):",
            *self.lines,
            f"        return ({''.join(f'{result}, ' for result in results.values()).rstrip()})",
        ]
        source.text = "\n".join(lines) + "\n"
        return source

    def _emit(self, depth: int, line: str) -> None:
        self.lines.append("    " * depth + line)

    def _block(self, graph: Graph, depth: int) -> None:
        for item in graph:
            variable = self.variables[item.name] = f"t{len(self.variables)}"
            if isinstance(item, Branch):
                self._branch(item, variable, depth)
                expression = variable
            else:
                expression = self._call(item, depth)
            tapped = self._tapped(expression, item.name, item.name, depth)
            if tapped != variable:
                self._emit(depth, f"{variable} = {tapped}")

    def _call(self, node: Node, depth: int) -> str:
        spelling = self.spellings[node.layer]
        if spelling.make or node.layer == SAVED_LAYER:
            self.attributes.setdefault(node.layer, f"self.layer{len(self.attributes)}")
        inputs = [self.variables[path] for path in node.inputs]
        # Each reader of a shared tensor gets its own copy, so that a wrong share of a gradient has an owner.
        for position, path in enumerate(node.inputs):
            if self.taps != "none" and path in self.shared and path in self.needing:
                copy = self._copy(path) if self.taps == "calls" else inputs[position]
                tapped = self._tapped(copy, edge(node.name, position), path, depth)
                if tapped != inputs[position]:
                    inputs[position] = f"{self.variables[node.name]}_in{position}"
                    self._emit(depth, f"{inputs[position]} = {tapped}")
        return spelling.call.format(*inputs, layer=self.attributes.get(node.layer), training="self.training")

    def _copy(self, path: str) -> str:
        spelling = self.dialect.rows["identity"].spell(OPS["identity"](), self.specs[path])
        return spelling.call.format(self.variables[path])

    def _tapped(self, expression: str, key: str, like: str, depth: int) -> str:
        if self.taps == "calls":
            self.source.taps.append(key)
            return f"see({len(self.source.taps) - 1}, {expression})"
        # A graph gives zeros to a probe that no gradient arrives at.
        if self.taps == "probes" and depth == 2 and like in self.needing and key in self.on_the_way:
            self.source.probes[key] = like
            return f"({expression}) + probe{len(self.source.probes) - 1}"
        return expression

    def _branch(self, branch: Branch, variable: str, depth: int) -> None:
        condition = self.variables[branch.condition]
        if self.dialect.cond is None:
            self._side(f"if {condition}:", branch.then, f"{variable} = ", depth)
            self._side("else:", branch.otherwise, f"{variable} = ", depth)
            return
        then, otherwise = f"{variable}_then", f"{variable}_otherwise"
        self._side(f"def {then}():", branch.then, "return ", depth)
        self._side(f"def {otherwise}():", branch.otherwise, "return ", depth)
        call = self.dialect.cond.format(condition=condition, then=then, otherwise=otherwise)
        self._emit(depth, f"{variable} = {call}")

    def _side(self, header: str, block: Block, handing: str, depth: int) -> None:
        self._emit(depth, header)
        self._block(block.nodes, depth + 1)
        self._emit(depth + 1, handing + self._copy(block.result))
