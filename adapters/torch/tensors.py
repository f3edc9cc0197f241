"""Between PyTorch's tensors and NumPy's arrays."""

from typing import Any

import numpy as np
import torch

from harness.adapter import SparseRows
from harness.adapter.stepping import Framework

_LARGE = 1 << 16


def to_numpy(tensor: Any) -> Any:
    """A copy on the host: a NumPy array, or `SparseRows` for a sparse tensor. None stays None."""
    if tensor is None:
        return None
    if tensor.is_sparse:
        return SparseRows(to_numpy(tensor._indices()[0]), to_numpy(tensor._values()), tensor.shape[0])
    if tensor.dtype == torch.bfloat16:
        return to_numpy(tensor.detach().view(torch.int16)).view("bfloat16")
    if tensor.numel() < _LARGE or not tensor.is_contiguous():
        return tensor.detach().to("cpu", copy=True).numpy()
    # In NumPy's memory. PyTorch's aligned blocks leave gaps in the heap that the referee's arrays do not fit.
    copy = np.empty(tensor.shape, to_numpy(tensor.new_empty(0)).dtype)
    torch.from_numpy(copy).copy_(tensor.detach())
    return copy


def to_tensor(value: Any, device: str) -> Any:
    """A copy of an array or tensor on the device."""
    if str(getattr(value, "dtype", "")) == "bfloat16":
        return to_tensor(np.asarray(value).view(np.int16), device).view(torch.bfloat16)
    return torch.as_tensor(value).to(device, copy=True)


def _needs_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad)


def _clear_gradient(tensor: Any) -> None:
    tensor.grad = None


TORCH = Framework({"torch": torch}, to_numpy, to_tensor, _needs_gradient, torch.Tensor.requires_grad_, _clear_gradient)
