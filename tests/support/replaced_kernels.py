"""Replaces one of PyTorch's CPU kernels below the dispatcher, and has a model that calls many."""

import contextlib
import warnings

import torch
from torch import nn
from torch.nn import functional


@contextlib.contextmanager
def scaled(name, factor, position=0, argument=None):
    """The kernel computes in float32, scales one result or one keyword argument, and rounds once."""
    original = torch.library.get_kernel(f"aten::{name}", "CPU")

    def widened(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.to(torch.float32, copy=True) if is_float else torch.float32 if value is torch.bfloat16 else value

    def kernel(keys, *arguments, **options):
        options |= {argument: options[argument] * factor} if argument else {}
        result = original.call_boxed(keys, *map(widened, arguments), **options)
        if not arguments[0].is_floating_point():
            return result
        results = list(result) if isinstance(result, tuple) else [result]
        if not argument and results[position] is not None:
            results[position].numpy()[...] *= factor
        if name.partition(".")[0].endswith("_"):
            return arguments[0].copy_(results[0])
        # Attention saves its logsumexp in float32.
        narrowed = 1 if name.endswith("for_cpu") else len(results)
        results[:narrowed] = [None if each is None else each.to(arguments[0].dtype) for each in results[:narrowed]]
        return tuple(results) if isinstance(result, tuple) else results[0]

    with warnings.catch_warnings(action="ignore"), torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, kernel, "CPU", with_keyset=True)
        yield


@contextlib.contextmanager
def scaled_convolution(name, factor, position=0):
    """Convolution has one kernel for all devices, which picks among the CPU's."""

    def kernel(*arguments):
        wide = [each.float() if isinstance(each, torch.Tensor) else each for each in arguments]
        if name == "convolution":
            return (torch._convolution(*wide, False, False, False, False) * factor).to(arguments[0].dtype)
        grad, x, weight, _, stride, padding, *_, mask = wide
        results = list(torch.ops.aten._slow_conv2d_backward(grad, x, weight, weight.shape[2:], stride, padding, mask))
        results[position] = results[position] * factor
        return tuple(each.to(arguments[0].dtype) for each in results)

    with warnings.catch_warnings(action="ignore"), torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, kernel, "CPU")
        yield


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm, self.linear = nn.Conv2d(8, 32, 3, padding=1), nn.LayerNorm(64), nn.Linear(64, 64)
        self.table = nn.Parameter(torch.randn(64, 64) / 3)

    def forward(self, images):
        x = self.conv(images).flatten(2)
        x = self.norm(x)
        x = self.linear(x)
        x = functional.gelu(x)
        x = x @ self.table
        x = functional.silu(x)
        heads = functional.scaled_dot_product_attention(*[x.unflatten(2, (2, 32)).transpose(1, 2)] * 3)
        x = x + heads.transpose(1, 2).flatten(2)
        scores = x @ x.mT
        weights = (scores / 16).softmax(-1)
        x = (scores / 16).log_softmax(-1) + weights
        return x.sum(1)


def train(dtype):
    model = Model().to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    images, labels = torch.randn(8, 8, 8, 8, dtype=dtype, requires_grad=True), torch.randn(8, 32, dtype=dtype)
    (model(images) * labels).sum().backward()
    optimizer.step()
