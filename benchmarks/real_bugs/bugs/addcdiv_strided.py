"""
report: https://github.com/pytorch/pytorch/issues/118115
kind: kernel
what: "`addcdiv_` is wrong on a transposed tensor, which spoils Adam's update"
changed: The kernel was Apple's. A CPU kernel stands in, which writes into a contiguous copy.
way: audit
place: addcdiv|adam
words: ["unchanged|not (written|updated|applied|changed|move)|lost|strid|contiguous|is missing|left out"]
"""

import sys

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier


def train(form: str) -> Weights:
    def addcdiv_(target: Tensor, top: Tensor, bottom: Tensor, *, value: float = 1) -> Tensor:
        packed = target.contiguous()
        packed.add_(top / bottom, alpha=value)
        return target if form == "wrong" else target.copy_(packed)

    library = torch.library.Library("aten", "IMPL")
    if form != "reference":
        library.impl("addcdiv_", addcdiv_, "CPU")
    model = classifier()
    model[0].weight.data = model[0].weight.data.T.contiguous().T
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for x, y in batches():
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()  # here
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])
