"""The usual layers by name. Keywords are the arguments of their ops; `OpLayer` makes a layer of any other."""

from typing import Any

import numpy as np

from harness.ops import Spec

from .layer import Layer, OpLayer
from .masks import DropoutMask
from .mode import next_seed
from .operators import named_op
from .tensor import Buffer, Parameter, apply

_ANY_SIZE = 1 << 16
"""Stands for an axis that no weight depends on."""


class Linear(OpLayer):
    weight: Parameter
    bias: Parameter

    def __init__(self, in_features: int, out_features: int, *, dtype: str = "float32", **arguments: Any) -> None:
        super().__init__("linear", Spec((1, in_features), dtype), out_features=out_features, **arguments)


class Conv2d(OpLayer):
    weight: Parameter
    bias: Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        *,
        dtype: str = "float32",
        **arguments: Any,
    ) -> None:
        image = Spec((1, in_channels, _ANY_SIZE, _ANY_SIZE), dtype)
        super().__init__("conv2d", image, out_channels=out_channels, kernel_size=kernel_size, **arguments)


class BatchNorm(OpLayer):
    """Over axis 1 of an input of any rank."""

    weight: Parameter
    bias: Parameter
    running_mean: Buffer
    running_var: Buffer

    def __init__(self, num_features: int, *, dtype: str = "float32", **arguments: Any) -> None:
        super().__init__("batch_norm", Spec((_ANY_SIZE, num_features), dtype), **arguments)


class LayerNorm(OpLayer):
    """Over the last axis."""

    weight: Parameter
    bias: Parameter

    def __init__(self, features: int, *, dtype: str = "float32", **arguments: Any) -> None:
        super().__init__("layer_norm", Spec((1, features), dtype), **arguments)


class Embedding(OpLayer):
    weight: Parameter

    def __init__(self, num_embeddings: int, embedding_dim: int, *, dtype: str = "float32", **arguments: Any) -> None:
        sizes = {"num_embeddings": num_embeddings, "embedding_dim": embedding_dim}
        super().__init__("embedding", Spec((1,), "int64"), precision=dtype, **sizes, **arguments)


class MaxPool2d(OpLayer):
    def __init__(self, kernel_size: Any, **arguments: Any) -> None:
        super().__init__("max_pool2d", kernel_size=kernel_size, **arguments)


class AvgPool2d(OpLayer):
    def __init__(self, kernel_size: Any, **arguments: Any) -> None:
        super().__init__("avg_pool2d", kernel_size=kernel_size, **arguments)


class Flatten(OpLayer):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__("flatten", start_dim=start_dim, end_dim=end_dim)


class ReLU(OpLayer):
    def __init__(self) -> None:
        super().__init__("relu")


class Tanh(OpLayer):
    def __init__(self) -> None:
        super().__init__("tanh")


class Sigmoid(OpLayer):
    def __init__(self) -> None:
        super().__init__("sigmoid")


class Softmax(OpLayer):
    def __init__(self, dim: int = -1) -> None:
        super().__init__("softmax", dim=dim)


class Dropout(Layer):
    """Draws its own masks, which follow from `seed` and are the same in both modes."""

    def __init__(self, p: float = 0.5) -> None:
        self._drop = named_op("dropout", p=p)
        self._draw = DropoutMask(p=p)
        self.position = Buffer(np.array([next_seed() // 2], np.int64))

    def forward(self, x: Any) -> Any:
        mask = apply(self._draw, (x,), {"position": self.position}, self.training)
        return apply(self._drop, (x, mask), training=self.training)
