"""Between Paddle's tensors and NumPy's arrays."""

from typing import Any

import numpy as np
import paddle

from harness.adapter import HostArray, SparseRows
from harness.adapter.stepping import Framework


def place_of(device: str) -> Any:
    return paddle.CPUPlace() if device == "cpu" else paddle.CUDAPlace(0)


def as_paddle_holds(value: Any) -> Any:
    """Paddle takes and gives a NumPy array of bfloat16 as its bits."""
    return np.asarray(value).view(np.uint16) if str(getattr(value, "dtype", "")) == "bfloat16" else value


def from_paddle(array: HostArray) -> HostArray:
    return array.view("bfloat16") if array.dtype == np.uint16 else array


def to_numpy(tensor: Any) -> Any:
    if tensor is None:
        return None
    if tensor.is_selected_rows():
        table = tensor.value().get_selected_rows()
        return SparseRows(np.array(table.rows(), "int64"), from_paddle(np.array(table.get_tensor())), table.height())
    return from_paddle(np.array(tensor.numpy()))


def to_tensor(value: Any, device: str) -> Any:
    return paddle.to_tensor(as_paddle_holds(value), place=place_of(device))


def _needs_gradient(tensor: Any) -> bool:
    # The indices of a top-k claim to need one, and a backward pass from them crashes.
    return tensor.is_floating_point() and not tensor.stop_gradient


def _set_needs_gradient(tensor: Any, needed: bool) -> None:
    tensor.stop_gradient = not needed


def _clear_gradient(tensor: Any) -> None:
    # A gradient of zeros, which is Paddle's default, would keep an unused parameter moving.
    tensor.clear_gradient(False)


PADDLE = Framework({"paddle": paddle}, to_numpy, to_tensor, _needs_gradient, _set_needs_gradient, _clear_gradient)
