"""
report: https://github.com/pytorch/pytorch/issues/188344
kind: kernel
what: The gradient of `avg_pool2d` forgets the padding's offset on channels-last inputs
changed: The kernel was CUDA's. A CPU kernel stands in.
way: audit
place: avg_pool2d
words: ["padding|shift|offset"]
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches


def train(form: str) -> Weights:
    def backward(
        upstream: Tensor, x: Tensor, kernel: list[int], stride: list[int], pad: list[int], *_: object
    ) -> Tensor:
        channels, (height, width) = x.shape[1], x.shape[2:]
        window = upstream.new_full((channels, 1, *kernel), 1 / (kernel[0] * kernel[1]))
        padded = functional.conv_transpose2d(upstream, window, stride=stride, groups=channels)
        top, left = (0, 0) if form == "wrong" and not x.is_contiguous() else pad
        return padded[..., top : top + height, left : left + width].clone()

    library = torch.library.Library("aten", "IMPL")
    if form != "reference":
        library.impl("avg_pool2d_backward", backward, "CPU")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AvgPool2d(2, 1, padding=1), nn.Flatten(), nn.Linear(100, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in batches(shape=(4, 3, 6, 6)):
        optimizer.zero_grad()
        functional.cross_entropy(model(x.contiguous(memory_format=torch.channels_last)), y).backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])
