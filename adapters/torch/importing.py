"""Translate a PyTorch module into a case, by way of the graph that `torch.export` captures."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from harness.adapter import UnsupportedError
from harness.adapter.draft import Draft, WeightValue
from harness.adapter.table import ops_by_call
from harness.errors import InputError

from .aten import Use, case_dtype
from .capturing import HALVES, captured, own_copy
from .rows import ROWS

# The catalogue names its ops and their arguments as PyTorch does, so an aten op of the same name needs no entry.
CALLS = {op: (op, None) for op in ROWS} | ops_by_call(ROWS)
# `transformers` registers its own op, for dtypes that PyTorch's lacks.
CALLS["grouped_mm_fallback"] = CALLS["_grouped_mm"]
_DROPOUT_ARGUMENTS = {"dropout": "p", "dropout_": "p", "scaled_dot_product_attention": "dropout_p"}
_UNWRITTEN = ("empty", "empty_like", "new_empty")
_SHAPED_LIKE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", *_UNWRITTEN)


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
        if _op_name(node) in _UNWRITTEN:
            value.zero_()
        self.values[node] = value if node.op == "get_attr" else pytree.tree_map(_copied, value)
        return value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not hasattr(target, "_schema"):
            return target(*args, **kwargs)
        if target._opname == "as_strided_scatter":
            # The write that it stands for has been made in place.
            return args[0]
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
                self._stored[node] = WeightValue(name, _array(tensor).copy(), is_frozen)
        interpreter = _WithoutDropout(graph)
        try:
            with torch.no_grad():
                interpreter.run(*(_copied(argument) for argument in arguments), enable_io_processing=False)
        except (IndexError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"the model fails on these inputs: {type(error).__name__}: {reason}") from error
        self._values, self._final_values = interpreter.values, interpreter.env
        self._names: dict[Any, str] = {}
        self._variable: set[Any] = set()
        """The nodes that depend on an input or a parameter. The rest are constants."""
        for node, argument in zip(graph.graph.find_nodes(op="placeholder"), arguments, strict=True):
            if isinstance(argument, torch.Tensor):
                self._names[node] = self._as_input(node.name, argument)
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

    def is_shared_with_a_table(self, node: Any) -> bool:
        holders = (other for other, stored in self._stored.items() if stored.name == self._stored[node].name)
        return any(_op_name(user) != "linear" for holder in holders for user in holder.users)

    def name(self, node: Any) -> str:
        """The case's tensor for a node of the graph."""
        if node not in self._names:
            if node in self._variable and node in self._stored:
                name, dtype = self.draft.add_bare(self._stored[node]), case_dtype(self._values[node])
                is_other = dtype != self.draft.dtype
                self._names[node] = self.draft.add("cast", f"{name}_cast", [name], dtype=dtype) if is_other else name
            elif node in self._variable:
                raise UnsupportedError("")
            else:
                self._names[node] = self._as_input(node.name, self._values[node])
        return self._names[node]

    def _as_input(self, name: str, tensor: Any) -> str:
        return self.draft.add_input(name, _array(tensor), case_dtype(tensor))

    def renumbered(self, call: Any, sources: Sequence[Any]) -> Any:
        numbers, start = {}, 0
        for node in sources:
            like = self._values[node]
            numbered = torch.arange(start, start := start + like.numel()).reshape(like.shape)
            numbers[node] = torch.empty_like(like, dtype=torch.int64).copy_(numbered)
        args, kwargs = fx.map_arg((call.args, call.kwargs), numbers.__getitem__)
        return call.target(*args, **kwargs)

    def run(self, has_loss: bool) -> None:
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
                op = _op_name(self._source(node))
                refused.setdefault(f"{op} with {error}" if str(error) else op, path or "the model's own code")
                if isinstance(self._values[node], torch.Tensor):
                    # Its value stands in for it, so that the calls after it can be tried too.
                    self._names[node] = self._as_input(node.name, self._values[node])
        if refused:
            raise InputError("a case cannot express " + "; ".join(f"{op} (in {path})" for op, path in refused.items()))
        self._finish(outputs, "loss" if has_loss else "output")

    def _source(self, node: Any) -> Any:
        return node.args[0] if node.target is operator.getitem else node

    def _needed(self, outputs: list[Any]) -> list[Any]:
        """The calls that the outputs depend on."""
        needed = set(outputs)
        for node in reversed(self._graph.graph.nodes):
            if node in self._variable and node in needed:
                needed.update(node.all_input_nodes)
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
        if any(isinstance(self._values[each], int | float) for each in source.all_input_nodes):
            raise UnsupportedError("a number that is read from a tensor")
        op, reader = CALLS[call]
        defaults = {argument.name: argument.default_value for argument in source.target._schema.arguments}
        name = path if path and self._is_whole_layer(source) else f"{path}.{call}".lstrip(".")
        result = None if source is node else node.args[1]
        arguments = ROWS[op].named_back(_named_arguments(source))
        use = Use(self, source, call, op, name, arguments, defaults, self._values[node], result)
        if not isinstance(use.output, torch.Tensor) or use.output.is_complex():
            raise UnsupportedError("a result that is no tensor of real numbers")
        if not use.output.numel():
            # A case has no empty tensors. The readers that can take one leave it out.
            self._variable.remove(node)
            return
        self._names[node] = use.cast(reader(use) if reader else use.as_op(), use.output_dtype)
        self.draft.expected.setdefault(self._names[node], _array(use.output))

    def _is_whole_layer(self, node: Any) -> bool:
        """Whether its module makes no call just before or after it, so that it can take the module's name."""
        neighbours = [other for other in (node.prev, node.next) if other in self._variable]
        calls = [other for other in neighbours if other.op == "call_function" and other.target is not operator.getitem]
        return all(other.meta.get("nn_module_stack") != node.meta.get("nn_module_stack") for other in calls)

    def _finish(self, outputs: list[Any], name: str) -> None:
        """Make the last node hold every output, so that the backward pass starts from all of them."""
        draft, names = self.draft, [self.name(node) for node in outputs]
        arrays = [_array(self._final_values[node]) for node in outputs]
        if len(outputs) > 1:
            dtype = draft.dtype if all(draft.specs[each].dtype == draft.dtype for each in names) else "float32"
            flat = [draft.add("reshape", f"{each}_flat", [each], shape=[-1]) for each in names]
            alike = [e if draft.specs[e].dtype == dtype else draft.add("cast", e, [e], dtype=dtype) for e in flat]
            last = draft.add("cat", "outputs", alike, dim=0)
            arrays = [np.concatenate(arrays, axis=None)]
        elif name == "loss" or not draft.nodes or draft.nodes[-1]["name"] != names[0]:
            last = draft.add("identity", name, names)
        else:
            (last,) = names
        draft.expected[last] = arrays[0]


def _copied(argument: Any) -> Any:
    return argument.clone() if isinstance(argument, torch.Tensor) else argument


def _array(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype in HALVES else tensor).numpy(force=True)


def translate(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool | None) -> Draft:
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, but got {type(model).__name__}")
    module, dtype = own_copy(model, training)

    def as_tensor(given: Any) -> Any:
        tensor = given.detach().cpu().clone() if isinstance(given, torch.Tensor) else torch.tensor(given.copy())
        if tensor.is_complex() or not tensor.numel():
            raise InputError(f"inputs must hold real numbers, but one is {case_dtype(tensor)}{list(tensor.shape)}")
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    try:
        inputs = pytree.tree_map_only((np.ndarray, torch.Tensor), as_tensor, (tuple(args), dict(kwargs)))
    except TypeError as error:
        raise InputError(f"inputs must hold real numbers: {error}") from None
    if not pytree.tree_any(torch.is_tensor, inputs):
        raise InputError("inputs must hold a tensor or an array: give one, a tuple of arguments or a dict of keywords")
    graph, has_loss = captured(module, *inputs)
    draft = Draft(str(dtype).removeprefix("torch."))
    Translation(graph, pytree.tree_leaves(inputs), draft).run(has_loss)
    return draft
