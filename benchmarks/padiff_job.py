"""PaDiff on the model of `cases/small_cnn.yaml`: ten steps of Adam, compared strictly at 1e-4."""

import sys

import numpy as np
import paddle
import torch
from padiff import auto_diff

paddle.seed(0)
torch.manual_seed(0)


class PaddleNet(paddle.nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        nn = paddle.nn
        first, second = nn.Conv2D(1, 20, 5), nn.Conv2D(20, 50, 5)
        self.features = nn.Sequential(first, nn.ReLU(), nn.MaxPool2D(2), second, nn.ReLU(), nn.MaxPool2D(2))
        self.flatten, self.out = nn.Flatten(), nn.Linear(800, 10)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return self.out(self.flatten(self.features(image)))


class TorchNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        nn = torch.nn
        first, second = nn.Conv2d(1, 20, 5), nn.Conv2d(20, 50, 5)
        self.features = nn.Sequential(first, nn.ReLU(), nn.MaxPool2d(2), second, nn.ReLU(), nn.MaxPool2d(2))
        self.flatten, self.out = nn.Flatten(), nn.Linear(800, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.out(self.flatten(self.features(image)))


def main() -> bool:
    rng = np.random.default_rng(0)
    image, label = rng.standard_normal((32, 1, 28, 28), np.float32), rng.integers(10, size=32)
    layer, module = PaddleNet(), TorchNet()
    paddle_label, torch_label = paddle.to_tensor(label), torch.tensor(label)
    agree: bool = auto_diff(
        layer,
        module,
        ({"image": paddle.to_tensor(image)}, {"image": torch.tensor(image)}),
        options={"compare_mode": "strict", "atol": 1e-4, "rtol": 1e-4},
        loss_fn=(
            lambda logits: paddle.nn.functional.cross_entropy(logits, paddle_label),
            lambda logits: torch.nn.functional.cross_entropy(logits, torch_label),
        ),
        optimizer=(
            paddle.optimizer.Adam(0.001, parameters=layer.parameters()),
            torch.optim.Adam(module.parameters(), lr=0.001),
        ),
        steps=10,
    )
    return agree


if __name__ == "__main__":
    # PaDiff stops at its first alarm, and a shorter job would not be the one to time.
    sys.exit(0 if main() else "PaDiff reported a difference")
