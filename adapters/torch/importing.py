"""Translate a PyTorch module into a case, by way of the graph that `torch.export` captures."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from harness.adapter import UnsupportedError
from harness.adapter.models import Draft, WeightValue
from harness.adapter.table import ops_by_call
from harness.errors import InputError

from .aten import Use
from .rows import ROWS

# The catalogue names its ops and their arguments as PyTorch does, so an aten op of the same name needs no entry.
CALLS = {op: (op, None) for op in ROWS} | ops_by_call(ROWS)
_DROPOUT_ARGUMENTS = {"dropout": "p", "dropout_": "p", "scaled_dot_product_attention": "dropout_p"}
_SHAPED_LIKE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")


def _op_name(node: Any) -> str:
    return str(getattr(node.target, "_opname", None) or getattr(node.target, "__name__", node.target))


def _named_arguments(node: Any) -> dict[str, Any]:
    schema = node.target._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


class _WithoutDropout(fx.Interpreter):  # type: ignore[misc]
    """Keeps each node's value as it was made, whatever later works on it in place."""

    def __init__(self, graph: Any) -> None:
        super().__init__(graph, garbage_collect_values=False)
        self.values: dict[Any, Any] = {}

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        self.values[node] = value if node.op == "get_attr" else _copied(value)
        return value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(target, "_schema"):
            return target(*args, **kwargs)
        rate = _DROPOUT_ARGUMENTS.get(target._opname, "dropout")
        names = [argument.name for argument in target._schema.arguments]
        args = [0.0 if name == rate else value for name, value in zip(names, args, strict=False)]
        return target(*args, **{name: 0.0 if name == rate else value for name, value in kwargs.items()})


class Translation:
    """The state of one translation, and what the rows' readers ask of it."""

    def __init__(self, graph: Any, arguments: list[Any], draft: Draft) -> None:
        self.draft = draft
        self._graph = graph
        self._stored: dict[Any, WeightValue] = {}
        names: dict[int, str] = {}
        for node in graph.graph.find_nodes(op="get_attr"):
            tensor = operator.attrgetter(node.target)(graph)
            if isinstance(tensor, torch.Tensor):
                is_frozen = isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad
                name = names.setdefault(id(tensor), node.target)
                self._stored[node] = WeightValue(name, tensor.numpy(force=True).copy(), is_frozen)
        interpreter = _WithoutDropout(graph)
        with torch.no_grad():
            interpreter.run(*(_copied(argument) for argument in arguments), enable_io_processing=False)
        self._values, self._final_values = interpreter.values, interpreter.env
        self._names: dict[Any, str] = {}
        self._variable: set[Any] = set()
        """The nodes that depend on an input or a parameter. The rest are constants."""
        for node, argument in zip(graph.graph.find_nodes(op="placeholder"), arguments, strict=True):
            if isinstance(argument, torch.Tensor):
                self._names[node] = draft.add_input(node.name, argument.numpy(force=True))
        for node in graph.graph.nodes:
            is_source = node in self._names or isinstance(self._values.get(node), torch.nn.Parameter)
            if is_source or (self._variable.intersection(node.all_input_nodes) and _op_name(node) not in _SHAPED_LIKE):
                self._variable.add(node)

    def is_node(self, argument: object) -> bool:
        return isinstance(argument, fx.Node)

    def value(self, node: Any) -> Any:
        return self._values[node]

    def stored(self, node: Any) -> WeightValue | None:
        return self._stored.get(node)

    def is_variable(self, node: Any) -> bool:
        return node in self._variable

    def is_zeros(self, node: Any) -> bool:
        return node.target is torch.ops.aten.zeros.default

    def name(self, node: Any) -> str:
        """The case's tensor for a node of the graph."""
        if node not in self._names:
            if node in self._variable and node in self._stored:
                self._names[node] = self.draft.add_bare(self._stored[node])
            elif node in self._variable:
                raise UnsupportedError("")
            else:
                self._names[node] = self.draft.add_input(node.name, self._values[node].numpy(force=True))
        return self._names[node]

    def run(self) -> None:
        (end,) = self._graph.graph.find_nodes(op="output")
        outputs = [
            node for node in end.all_input_nodes if node in self._variable and self._values[node].is_floating_point()
        ]
        if not outputs:
            raise InputError("the model returns no float tensor that depends on its inputs or parameters")
        refused: dict[str, str] = {}
        for node in self._needed(outputs):
            stack = node.meta.get("nn_module_stack") or {"": ("", "")}
            path = list(stack.values())[-1][0]
            try:
                self._translate(node, path)
            except UnsupportedError as error:
                self._names[node] = node.name
                op = _op_name(self._source(node))
                refused.setdefault(f"{op} with {error}" if str(error) else op, path or "the model's own code")
        if refused:
            raise InputError("a case cannot express " + "; ".join(f"{op} (in {path})" for op, path in refused.items()))
        self._finish(outputs)

    def _source(self, node: Any) -> Any:
        return node.args[0] if node.target is operator.getitem else node

    def _needed(self, outputs: list[Any]) -> list[Any]:
        """The calls that the outputs depend on, and those that write into one of their tensors."""
        needed = set(outputs)
        for node in reversed(self._graph.graph.nodes):
            is_write = node in self._variable and _op_name(node) in ("copy_", "index_put_", "fill_")
            if node in self._variable and (node in needed or is_write):
                needed.update([node, *node.all_input_nodes])
        calls = [
            node
            for node in self._graph.graph.nodes
            if node in needed and node in self._variable and node.op == "call_function"
        ]
        # An op with several results is translated where each is picked out.
        return [node for node in calls if not isinstance(self._values[node], tuple | list)]

    def _translate(self, node: Any, path: str) -> None:
        source = self._source(node)
        call = _op_name(source).removesuffix("_") if not _op_name(source).startswith("_") else _op_name(source)
        if not hasattr(source.target, "_schema") or call not in CALLS:
            raise UnsupportedError("")
        op, reader = CALLS[call]
        defaults = {argument.name: argument.default_value for argument in source.target._schema.arguments}
        name = path if path and self._is_whole_layer(source) else f"{path}.{call}".lstrip(".")
        result = None if source is node else node.args[1]
        arguments = ROWS[op].named_back(_named_arguments(source))
        use = Use(self, call, op, name, arguments, defaults, self._values[node], result)
        self._names[node] = reader(use) if reader else use.as_op()

    def _is_whole_layer(self, node: Any) -> bool:
        """Whether its module makes no call just before or after it, so that it can take the module's name."""
        neighbours = [other for other in (node.prev, node.next) if other in self._variable]
        calls = [other for other in neighbours if other.op == "call_function" and other.target is not operator.getitem]
        return all(other.meta.get("nn_module_stack") != node.meta.get("nn_module_stack") for other in calls)

    def _finish(self, outputs: list[Any]) -> None:
        """Make the last node hold every output, so that the backward pass starts from all of them."""
        names, tensors = [self.name(node) for node in outputs], [self._final_values[node] for node in outputs]
        if len(outputs) > 1:
            flat = [self.draft.add("reshape", f"{name}_flat", [name], shape=[-1]) for name in names]
            self.draft.add("cat", "outputs", flat, dim=0)
            tensors = [torch.cat([tensor.flatten() for tensor in tensors])]
        elif not self.draft.nodes or self.draft.nodes[-1]["name"] != names[0]:
            self.draft.add("identity", "output", names)
        self.draft.expected = tensors[0].numpy(force=True)


def _copied(argument: Any) -> Any:
    return argument.clone() if isinstance(argument, torch.Tensor) else argument


def translate(module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], draft: Draft) -> None:
    try:
        graph = torch.export.export(module, args, dict(kwargs)).module(check_guards=False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot capture the model on these inputs: {type(error).__name__}: {reason}"
        ) from error
    Translation(graph, torch.utils._pytree.tree_leaves((args, dict(kwargs))), draft).run()
