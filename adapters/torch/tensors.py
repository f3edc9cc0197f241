"""Between PyTorch's tensors and NumPy's arrays."""

from typing import Any

import torch

from harness.adapter import SparseRows
from harness.ops.arrays import Array


def to_numpy(tensor: Any) -> Array:
    """A copy on the host. None stays None."""
    if tensor is None:
        return None
    if tensor.is_sparse:
        return SparseRows(to_numpy(tensor._indices()[0]), to_numpy(tensor._values()), tensor.shape[0])
    if tensor.dtype == torch.bfloat16:
        raise TypeError("the framework gave a bfloat16 tensor")
    return tensor.detach().to("cpu", copy=True).numpy()


def to_tensor(value: Any, device: str) -> Any:
    """A copy of an array or tensor on the device."""
    return torch.as_tensor(value).to(device, copy=True)
