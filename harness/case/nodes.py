"""Turns the `model` of a case file into a shape-checked graph, with sequentials flattened and loops unrolled."""

import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness.errors import unknown_name
from harness.graph.nodes import Block, Branch, Node
from harness.graph.shapes import mask_of
from harness.ops import OPS, Op, ShapeError, Spec
from harness.ops.precision import Autocast, common_dtype, taken_as
from harness.ops.specs import normal_axis
from harness.support.documents import DocumentError, Location, validate

from .limits import MAX_NODES
from .literals import check_name, check_size
from .memory import check_working_space
from .model import Input, Weight
from .schema import COMPOUNDS, CondKeys, LayerKeys, SequentialKeys, UnrollKeys
from .sources import Random
from .weights import weight_of

_INFERRED = frozenset({"embed_dim", "in_channels", "in_features", "input_size", "num_channels", "num_features"})
_INNER_LISTS = ("layers", "then", "else")


class UnknownOpError(DocumentError):
    @classmethod
    def at(cls, node: Location, name: str) -> "UnknownOpError":
        return cls((*node, "op"), _unknown_op(name))


@functools.lru_cache(256)
def _unknown_op(name: str) -> str:
    """The search for the nearest name is slow, and a matrix repeats it for each variant."""
    return unknown_name("op", name, [*OPS, *COMPOUNDS])


def unknown_ops(layers: Any, location: Location) -> Iterator[UnknownOpError]:
    """All of them in a list of nodes, at any depth, whatever else is wrong with it."""
    for position, entry in enumerate(layers) if isinstance(layers, list) else ():
        keys = entry if isinstance(entry, dict) else {"op": entry}
        if isinstance(kind := keys.get("op"), str) and kind not in OPS:
            if kind not in COMPOUNDS:
                yield UnknownOpError.at((*location, position), kind)
            for key in filter(_INNER_LISTS.__contains__, keys):
                yield from unknown_ops(keys[key], (*location, position, key))


@dataclass(frozen=True)
class _Scope:
    names: ChainMap[str, str]
    """The path of each tensor that can be read here, by what the case may call it."""
    nodes: list[Node | Branch]
    path: str = ""
    layer: str = ""
    """`path` without time steps."""


def is_same(first: Spec, second: Spec, autocast: str | None) -> bool:
    """Under autocast, a state that starts in float32 may go on in half precision."""
    return first == second or bool(autocast and first.is_float and second.is_float and first.shape == second.shape)


class GraphBuilder:
    """Nodes get their precision afterwards, since autocast depends on the device."""

    def __init__(
        self,
        inputs: Mapping[str, Input],
        specs: Mapping[str, Spec],
        dtype: str,
        autocast: str | None,
        memory_limit: int,
    ) -> None:
        self.inputs = dict(inputs)
        self.specs = dict(specs)
        self.weights: dict[str, Weight] = {}
        self.locations: dict[str, Location] = {}
        self.aliases: dict[str, str] = {}
        """Other paths for a tensor: a sequential's for its last node, a tied parameter's for the shared one."""
        self._dtype, self._autocast, self._memory_limit = dtype, autocast, memory_limit
        self.top = _Scope(ChainMap({name: name for name in inputs}), [])

    def add_layers(self, layers: list[Any], location: Location, scope: _Scope, incoming: list[str]) -> str:
        """Add a list of nodes, and give the path of its result. The first node reads `incoming` by default."""
        for position, entry in enumerate(layers):
            incoming = [self._add(entry, (*location, position), scope, incoming, position)]
        return incoming[0]

    def _add(self, entry: Any, location: Location, scope: _Scope, incoming: list[str], position: int) -> str:
        entry = {"op": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or not isinstance(kind := entry.get("op"), str):
            raise DocumentError(location, "a node is an op's name, or a mapping with `op`, as in {op: dropout, p: 0.5}")
        if kind not in OPS and kind not in COMPOUNDS:
            raise UnknownOpError.at(location, kind)
        model = COMPOUNDS.get(kind, LayerKeys)
        own = {key: value for key, value in entry.items() if kind in COMPOUNDS or key in model.model_fields}
        keys: Any = validate(model, own, location, kind)
        name = f"{kind}_{position}" if keys.name is None else keys.name
        self._claim(name, scope, (*location, "name"))
        if keys.inputs is not None:
            incoming = [self._find(given, scope, (*location, "inputs")) for given in keys.inputs]
        if kind in COMPOUNDS and not incoming:
            raise DocumentError((*location, "inputs"), f"{kind} needs an input")
        if kind in COMPOUNDS:
            result: str = getattr(self, f"_{kind}")(name, keys, location, scope, incoming)
        else:
            arguments = {key: value for key, value in entry.items() if key not in own}
            if sizes := sorted(_INFERRED.intersection(arguments).difference(OPS[kind].model_fields)):
                raise DocumentError((*location, sizes[0]), f"input sizes are inferred, so leave out {sizes[0]!r}")
            op = validate(OPS[kind], arguments, location, kind, list(LayerKeys.model_fields))
            result = self._node(name, op, incoming, location, scope, keys)
        scope.names[name] = result
        return result

    def _claim(self, name: str, scope: _Scope, location: Location) -> None:
        check_name(name, location)
        if name in scope.names.maps[0]:
            raise DocumentError(location, f"the name {name!r} is used twice")

    def _find(self, name: str, scope: _Scope, location: Location) -> str:
        if name not in scope.names:
            raise DocumentError(location, unknown_name("node or input", name, scope.names))
        return scope.names[name]

    def _node(
        self,
        name: str,
        op: Op,
        inputs: list[str],
        location: Location,
        scope: _Scope,
        keys: LayerKeys | None = None,
    ) -> str:
        path, layer = scope.path + name, scope.layer + name
        if len(self.locations) >= MAX_NODES:
            raise DocumentError(location, f"the model has more than the limit of {MAX_NODES:,} nodes")
        if op.inputs[1:] == ("mask",) and "p" in op.arguments and len(inputs) == 1:
            inputs = [*inputs, self._mask(path, inputs[0], op.arguments["p"])]
        specs = [self.specs[given] for given in inputs]
        common = common_dtype(op, specs, Autocast(self._autocast) if self._autocast else None)
        specs, dtype = taken_as(specs, common), self._dtype if self._autocast else common or self._dtype
        try:
            op.input_names(len(inputs))
            self.specs[path] = op.infer(*specs).with_floats(self._dtype)
            check_size(self.specs[path], location, f"node {path!r}")
            check_working_space(op.working_elements(*specs), self._memory_limit, f"node {path!r} ({op.name})", location)
            slots = op.slots(*specs)
        except ShapeError as error:
            given = ", ".join(f"{given} {self.specs[given]}" for given in inputs)
            raise DocumentError(location, f"node {path!r} ({op.name}) {error} (it reads {given})") from None
        keys = keys or LayerKeys(op=op.name)
        parameters = [slot for slot in slots if not slots[slot].is_buffer]
        for key, valid in (("init", list(slots)), ("frozen", parameters), ("tie", parameters)):
            for slot in getattr(keys, key):
                if slot not in valid:
                    raise DocumentError((*location, key, slot), unknown_name(f"parameter of {op.name}", slot, valid))
        weights = {}
        for slot, details in slots.items():
            weight, spec = f"{layer}.{slot}", Spec(details.shape, dtype)
            if slot in keys.tie:
                self.aliases[weight] = self._tied(keys, slot, spec, location)
            elif weight not in self.weights:
                check_size(spec, location, weight)
                self.specs[weight] = spec
                self.weights[weight] = weight_of(weight, slot, details, keys, dtype, location)
            weights[slot] = self.aliases.get(weight, weight)
        self.locations[path] = location
        scope.nodes.append(Node(path, op, tuple(inputs), layer, weights))
        return path

    def _mask(self, node: str, like: str, dropped: float) -> str:
        mask = mask_of(node)
        self.inputs[mask] = Input(Random("true", 1 - dropped, dtype="bool"), batched=False)
        self.specs[mask] = Spec(self.specs[like].shape, "bool")
        return mask

    def _tied(self, keys: LayerKeys, slot: str, spec: Spec, location: Location) -> str:
        shared, location = self.aliases.get(keys.tie[slot], keys.tie[slot]), (*location, "tie", slot)
        parameters = [path for path, weight in self.weights.items() if not weight.is_buffer]
        if shared not in parameters:
            raise DocumentError(location, unknown_name("earlier parameter", shared, parameters))
        if self.specs[shared] != spec:
            raise DocumentError(location, f"{slot} is {spec}, but {shared} is {self.specs[shared]}")
        if slot in keys.init or slot in keys.frozen:
            raise DocumentError(location, f"{slot} is {shared}; give its `init` and `frozen` there")
        return shared

    def _sequential(
        self, name: str, keys: SequentialKeys, location: Location, scope: _Scope, incoming: list[str]
    ) -> str:
        inner = _Scope(scope.names.new_child(), scope.nodes, f"{scope.path}{name}.", f"{scope.layer}{name}.")
        result = self.add_layers(keys.layers, (*location, "layers"), inner, incoming)
        scope.names.update({f"{name}.{child}": path for child, path in inner.names.maps[0].items()})
        self.aliases[scope.path + name] = result
        return result

    def _cond(self, name: str, keys: CondKeys, location: Location, scope: _Scope, incoming: list[str]) -> str:
        condition = self._find(keys.condition, scope, (*location, "if"))
        if (spec := self.specs[condition]).dtype != "bool" or spec.size != 1:
            raise DocumentError((*location, "if"), f"`if` needs one bool element, but {condition} is {spec}")
        blocks = []
        for side, layers in (("then", keys.then), ("else", keys.otherwise)):
            inner = _Scope(scope.names.new_child(), [], f"{scope.path}{name}.{side}.", f"{scope.layer}{name}.{side}.")
            result = self.add_layers(layers, (*location, side), inner, incoming)
            blocks.append(Block(tuple(inner.nodes), result))
        first, second = (self.specs[block.result] for block in blocks)
        if first != second:
            raise DocumentError(location, f"the branches of {name!r} give {first} and {second}; they must agree")
        path = scope.path + name
        self.specs[path], self.locations[path] = first, location
        scope.nodes.append(Branch(path, condition, *blocks))
        return path

    def _unroll(self, name: str, keys: UnrollKeys, location: Location, scope: _Scope, incoming: list[str]) -> str:
        shape = self.specs[incoming[0]].shape
        if len(incoming) != 1 or not -len(shape) <= keys.dim < len(shape):
            raise DocumentError(location, f"unroll takes one input that has an axis {keys.dim} to step along")
        axis = normal_axis(keys.dim, len(shape))
        if shape[axis] * (len(keys.layers) + 1) > MAX_NODES:
            raise DocumentError(location, f"unrolled, the model has more than the limit of {MAX_NODES:,} nodes")
        places = {state: (*location, "state", state) for state in keys.state}
        states = {state: self._find(keys.state[state].start, scope, places[state]) for state in places}
        outputs = []
        for time in range(shape[axis]):
            inner = _Scope(scope.names.new_child(), scope.nodes, f"{scope.path}{name}.{time}.", f"{scope.layer}{name}.")
            inner.names["item"] = self._node(
                "item", OPS["select"].model_validate({"dim": axis, "index": time}), incoming, location, inner
            )
            # Each time step's `select` has its own index, so it cannot share a layer with the others.
            item = scope.nodes.pop()
            assert isinstance(item, Node)
            scope.nodes.append(Node(item.name, item.op, item.inputs, item.name))
            for state, path in states.items():
                self._claim(state, inner, places[state])
                inner.names[state] = path
            last = self.add_layers(keys.layers, (*location, "layers"), inner, [inner.names["item"]])
            outputs.append(self._find(keys.output, inner, (*location, "output")) if keys.output else last)
            for state, before in states.items():
                states[state] = self._find(keys.state[state].next, inner, (*places[state], "next"))
                if not is_same(now := self.specs[states[state]], self.specs[before], self._autocast):
                    raise DocumentError(places[state], f"{state} starts as {self.specs[before]} and becomes {now}")
        for state, path in states.items():
            scope.names[f"{name}.{state}"] = self.aliases[f"{scope.path}{name}.{state}"] = path
        return self._node(name, OPS["stack"].model_validate({"dim": axis}), outputs, location, scope)
