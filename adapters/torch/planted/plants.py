"""Ways to spoil a PyTorch training. None of them uses the referee's own variants."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from harness.adapter import Feed

from .bench import Bench, Edit, Plant

Spoil: TypeAlias = Callable[[Any, float], Any]
"""From a tensor and the fault's size to what stands in its place."""


def scaled(tensor: Any, size: float) -> Any:
    return tensor * (1 + size)


def one_element(tensor: Any, size: float) -> Any:
    """Scales the element of median size among those that are not zero."""
    sizes = tensor.detach().abs().flatten()
    factors = torch.ones_like(sizes)
    factors[(sizes == sizes[sizes > 0].median()).nonzero()[0]] += size
    return tensor * factors.reshape(tensor.shape)


def shifted(tensor: Any, size: float) -> Any:
    return tensor + size


def through(dtype: Any) -> Spoil:
    return lambda tensor, _: tensor.to(dtype).to(tensor.dtype)


def output(layer: str, spoil: Spoil) -> Plant:
    def plant(bench: Bench) -> None:
        def hook(module: Any, inputs: Any, result: Any) -> Any:
            if not bench.active:
                return result
            if isinstance(result, tuple):
                return (spoil(result[0], bench.size), *result[1:])
            return spoil(result, bench.size)

        bench.layers[layer].register_forward_hook(hook)

    return plant


def forward(layer: str, compute: Callable[..., Any]) -> Plant:
    """`compute(module, *inputs)` stands in for a layer."""

    def plant(bench: Bench) -> None:
        bench.layers[layer].register_forward_hook(
            lambda module, inputs, result: compute(module, *inputs) if bench.active else result
        )

    return plant


def input_gradient(layer: str, spoil: Spoil) -> Plant:
    def plant(bench: Bench) -> None:
        def hook(module: Any, inputs: Any) -> Any:
            first = inputs[0].clone()
            first.register_hook(lambda grad: spoil(grad, bench.size) if bench.active else grad)
            return tuple(first if each is inputs[0] else each for each in inputs)

        bench.layers[layer].register_forward_pre_hook(hook)

    return plant


def detached_input(layer: str) -> Plant:
    def plant(bench: Bench) -> None:
        if layer in bench.layers:
            bench.layers[layer].register_forward_pre_hook(lambda module, inputs: (inputs[0].detach(),))

    return plant


def weight_gradient(path: str, spoil: Spoil) -> Plant:
    def plant(bench: Bench) -> None:
        bench.tensor(path).register_hook(lambda grad: spoil(grad, bench.size) if bench.active else grad)

    return plant


def lost_gradient(path: str) -> Plant:
    def plant(bench: Bench) -> None:
        bench.tensor(path).register_post_accumulate_grad_hook(lambda tensor: setattr(tensor, "grad", None))

    return plant


def kept_gradient(path: str) -> Plant:
    """The gradient is not cleared after an update."""

    def plant(bench: Bench) -> None:
        tensor, kept = bench.tensor(path), []
        tensor.register_post_accumulate_grad_hook(lambda _: kept.append(tensor.grad.clone()))
        bench.after_step.append(lambda: setattr(tensor, "grad", kept.pop()))

    return plant


def cleared_every_step(bench: Bench) -> None:
    bench.after_step.append(bench.optimizer().zero_grad)


def change(path: str, spoil: Spoil) -> Plant:
    """Spoils what a step adds to a parameter or buffer."""

    def plant(bench: Bench) -> None:
        tensor = bench.tensor(path)
        before: list[Any] = []

        def redo() -> None:
            start = before.pop()
            if bench.active:
                tensor.data.copy_(start + spoil(tensor.detach().double() - start, bench.size))

        bench.before_step.append(lambda _: before.append(tensor.detach().to(torch.float64, copy=True)))
        bench.after_step.append(redo)

    return plant


def stored(path: str, spoil: Spoil) -> Plant:
    """Spoils a buffer after each step."""

    def plant(bench: Bench) -> None:
        tensor = bench.tensor(path)
        bench.after_step.append(lambda: tensor.data.copy_(spoil(tensor, bench.size)) if bench.active else None)

    return plant


def optimizer_state(name: str, spoil: Spoil) -> Plant:
    def plant(bench: Bench) -> None:
        def hook(optimizer: Any, *unused: Any) -> None:
            for state in optimizer.state.values() if bench.active else ():
                state[name] = spoil(state[name], bench.size)

        bench.optimizer().register_step_post_hook(hook)

    return plant


def in_eval_mode(layer: str) -> Plant:
    def plant(bench: Bench) -> None:
        bench.layers[layer].register_forward_pre_hook(lambda module, _: module.train(not bench.active) and None)

    return plant


def fed(name: str, spoil: Spoil) -> Plant:
    def plant(bench: Bench) -> None:
        def spoil_feed(feed: Feed) -> None:
            if bench.active:
                feed.inputs[name] = spoil(torch.as_tensor(feed.inputs[name]), bench.size)

        bench.before_step.append(spoil_feed)

    return plant


def stale_batch(bench: Bench) -> None:
    """Once active, a step gets the batch of the step before."""
    earlier: list[dict[str, Any]] = []

    def swap(feed: Feed) -> None:
        earlier.append(dict(feed.inputs))
        feed.inputs.update(earlier[-2] if bench.active and len(earlier) > 1 else {})

    bench.before_step.append(swap)


def reordered(reorder: Callable[[list[int]], list[int]]) -> Plant:
    def plant(bench: Bench) -> None:
        bench.reorder = lambda order: reorder(list(order))

    return plant


def first_order_again(bench: Bench) -> None:
    orders: list[Any] = []

    def reorder(order: Any) -> Any:
        orders.append(order)
        return orders[0]

    bench.reorder = reorder


def on_load(act: Plant) -> Plant:
    return lambda bench: act(bench) if bench.job.stage.load else None


def loaded(path: str, spoil: Spoil) -> Plant:
    return on_load(lambda bench: bench.tensor(path).data.copy_(spoil(bench.tensor(path).detach(), bench.size)))


def not_loaded(path: str) -> Plant:
    return on_load(lambda bench: bench.tensor(path).data.copy_(torch.as_tensor(bench.job.weights[path])))


def restarted_count(bench: Bench) -> None:
    for state in bench.optimizer().state.values():
        state["step"].zero_()


def repeats_overwritten(layer: str) -> Plant:
    """Of the gradients of a repeated id, only the last reaches the table."""

    def compute(module: Any, ids: Any) -> Any:
        flat = ids.flatten()
        is_last = ~torch.triu(flat[:, None] == flat, diagonal=1).any(dim=1).reshape(*ids.shape, 1)
        return torch.where(is_last, module.weight[ids], module.weight[ids].detach())

    return forward(layer, compute)


def _entry(document: dict[str, Any], name: str) -> dict[str, Any]:
    pending = [document]
    while pending:
        value: Any = pending.pop()
        if isinstance(value, dict) and value.get("name") == name:
            return value
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    raise LookupError(name)


def node(name: str, **arguments: Any) -> Edit:
    """A callable argument is a function of the fault's size."""
    return lambda document, size: _entry(document, name).update(_sized(arguments, size))


def optimizer(objective: int | None = None, **arguments: Any) -> Edit:
    def edit(document: dict[str, Any], size: float) -> None:
        train = document["train"] if objective is None else document["train"]["alternate"][objective]
        train["optimizer"].update(_sized(arguments, size))

    return edit


def loader(**settings: Any) -> Edit:
    return lambda document, _: document["train"]["loader"].update(settings)


def other_branch(name: str, condition: str) -> Edit:
    """The branch follows the opposite of a `gt` node, which itself stays right."""

    def edit(document: dict[str, Any], size: float) -> None:
        document["model"].insert(0, _entry(document, condition) | {"op": "le", "name": "opposite"})
        document["model"][1]["inputs"] = [next(iter(document["inputs"]))]
        _entry(document, name)["if"] = "opposite"

    return edit


def _sized(arguments: dict[str, Any], size: float) -> dict[str, Any]:
    return {name: value(size) if callable(value) else value for name, value in arguments.items()}
