"""The graph of a user's module, in the plain form that `importing` translates."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from harness.errors import InputError

HALVES = (torch.bfloat16, torch.float16)
_aten = torch.ops.aten


def own_copy(model: Any, training: bool | None) -> tuple[Any, Any]:
    """A copy on the CPU, and the dtype of its case: half precision if most of its weights are so, else float32."""
    model = getattr(model, "_orig_mod", model)
    # `deepcopy` refuses the computed tensors that modules keep from their last call.
    kept = (value for module in model.modules() for value in vars(module).values() if isinstance(value, torch.Tensor))
    module = copy.deepcopy(model, {id(value): value.detach().clone() for value in kept if not value.is_leaf}).cpu()
    if training is not None:
        with suppress(NotImplementedError):  # An exported program's mode is fixed.
            module.train(training)
    for part in module.modules():
        # The eager experts of `transformers` pick rows by value. Its grouped ones compute the same with fixed shapes.
        config = getattr(part, "config", None)
        if getattr(config, "_experts_implementation", None) == "eager" and hasattr(part, "set_experts_implementation"):
            with suppress(ValueError):
                part.set_experts_implementation("grouped_mm")
    sizes = {dtype: sum(each.numel() for each in module.parameters() if each.dtype == dtype) for dtype in HALVES}
    for dtype, size in sizes.items():
        if 2 * size > sum(each.numel() for each in module.parameters()):
            return module, dtype
    for part in module.modules():
        # `float` leaves out the tensors that are plain attributes.
        plain = {name: value for name, value in vars(part).items() if isinstance(value, torch.Tensor)}
        vars(part).update({name: value.float() for name, value in plain.items() if value.is_floating_point()})
    return module.float(), torch.float32


def _wanted(module: Any, inputs: Any, output: Any) -> dict[str, Any]:
    """The loss, if the output names one. Else its tensors, without what `torch.export` refuses, such as a cache."""
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, torch.Tensor):
        return {"loss": loss}
    return {"outputs": [leaf for leaf in pytree.tree_leaves(output) if isinstance(leaf, torch.Tensor)]}


def captured(module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, bool]:
    """The graph, and whether its one output is the model's loss."""
    try:
        with module.register_forward_hook(_wanted):
            program = torch.export.export(module, args, dict(kwargs))
        graph = program.module(check_guards=False)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot capture the model on these inputs: {type(error).__name__}: {reason}"
        ) from error
    _inline_regions(graph)
    _follow_writes(graph.graph)
    return graph, program.call_spec.out_spec.context == ["loss"]


def _inline_regions(root: Any) -> None:
    """Put the calls under `no_grad`, or under an autocast that is off, among the others."""
    graph = root.graph
    while regions := [node for node in graph.nodes if _body_position(node)]:
        region = regions[0]
        body, *operands = region.args[_body_position(region) :]
        inner = root.get_submodule(body.target)
        copies = dict(zip(inner.graph.find_nodes(op="placeholder"), operands, strict=True))
        with graph.inserting_before(region):
            results = graph.graph_copy(inner.graph, copies)
            for node in inner.graph.find_nodes(op="get_attr"):
                copies[node].target = f"{body.target}.{node.target}"
            for user in list(region.users):
                result = results[user.args[1]]
                if region.args[0] is False:
                    result = _call(graph, user, _aten.detach.default, result)
                user.replace_all_uses_with(result)
                graph.erase_node(user)
        graph.erase_node(region)


def _body_position(node: Any) -> int | None:
    if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
        return 1
    return 4 if node.target is torch.ops.higher_order.wrap_with_autocast and not node.args[2] else None


def _call(graph: Any, like: Any, target: Any, *arguments: Any) -> Any:
    node = graph.call_function(target, arguments)
    node.meta = dict(like.meta)
    return node


def _geometry(node: Any) -> tuple[list[int], list[int], int]:
    value = node.meta["val"]
    return list(value.shape), list(value.stride()), value.storage_offset()


def _follow_writes(graph: Any) -> None:
    """After a write into a view, let the tensors that share its memory read what was written."""
    sharing: dict[int, list[fx.Node]] = {}
    """For each storage, the tensor that owns it, then its views."""
    later = set(graph.nodes)
    for node in list(graph.nodes):
        later.remove(node)
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor) or not all(isinstance(size, int) for size in value.shape):
            continue
        aliases = sharing.setdefault(value.untyped_storage()._cdata, [])
        if not (aliases and hasattr(node.target, "_schema") and torch.Tag.inplace in node.target.tags):
            aliases.append(node)
            continue
        read_later = [each for each in aliases if later.intersection(each.users)]
        if read_later and any(each.target is _aten.detach.default for each in aliases):
            raise InputError("a case cannot express a write into memory that a tensor shares with its detached self")
        with graph.inserting_before(node.next):
            whole = node
            if _geometry(node) != _geometry(aliases[0]):
                whole = _call(graph, aliases[0], _aten.as_strided_scatter.default, aliases[0], node, *_geometry(node))
            current = [whole] if whole is node else [whole, node]
            for stale in read_later:
                fresh = next((each for each in current if _geometry(each) == _geometry(stale)), None)
                if fresh is None:
                    current.append(fresh := _call(graph, stale, _aten.as_strided.default, whole, *_geometry(stale)))
                stale.replace_all_uses_with(fresh, later.__contains__)
        aliases[:] = current
