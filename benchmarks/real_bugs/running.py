"""Runs one form of a bug with no tool attached."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch._dynamo  # Each optimizer imports it, which takes seconds. Forks inherit it.

from .listing import Bug

T = TypeVar("T")


def forked(work: Callable[..., T], *arguments: Any) -> T:
    """A form may replace a kernel, and a tool may patch PyTorch. Neither must outlast its run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _into_log) as pool:
        return pool.submit(work, *arguments).result()


def _into_log() -> None:
    with Path("log.txt").open("a") as log:
        for stream in (sys.__stdout__, sys.__stderr__):
            os.dup2(log.fileno(), stream.fileno())


def model_of(bug: Bug, form: str) -> Any:
    """Each form starts from the same weights."""
    torch.manual_seed(0)
    model = bug.load().build(form)
    if not isinstance(model, torch.nn.Module):
        for name, weight in model_of(bug, "reference").named_parameters():
            model.state_dict()[name].set_value(_transposed(weight.detach()).contiguous().numpy())
    return model


def _transposed(weight: torch.Tensor) -> torch.Tensor:
    """Paddle stores a linear layer's weight so, and the Paddle ports have no other matrix."""
    return weight.T if weight.ndim == 2 else weight


def final_results(bug: Bug, form: str) -> dict[str, torch.Tensor]:
    """A script's last weights; or a model's output, gradients and running means after one pass."""
    if bug.is_script:
        return bug.load().train(form)
    model = model_of(bug, form)
    if isinstance(model, torch.nn.Module):
        output = model(**{name: torch.tensor(each) for name, each in bug.load().INPUTS.items()})
        output.backward(_upstream(output.shape).to(output.dtype))
        gradients = {name: weight.grad for name, weight in model.named_parameters()}
    else:
        output, gradients = _pass_in_paddle(bug, model)
    # The running variance is left out, since Paddle's really is another.
    means = [torch.tensor(each.numpy()) for name, each in model.state_dict().items() if name.endswith("_mean")]
    return {"output": output.detach(), **gradients, **{f"mean {index}": each for index, each in enumerate(means)}}


def _pass_in_paddle(bug: Bug, model: Any) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    import paddle

    output = model(**{name: paddle.to_tensor(each) for name, each in bug.load().INPUTS.items()})
    output.backward(paddle.to_tensor(_upstream(output.shape).numpy()))
    trained = {name: weight for name, weight in model.named_parameters() if not weight.stop_gradient}
    gradients = {name: _transposed(torch.tensor(weight.grad.numpy())) for name, weight in trained.items()}
    return torch.tensor(output.numpy()), gradients


def _upstream(shape: Any) -> torch.Tensor:
    if not shape:
        return torch.tensor(1.0)
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(0))
