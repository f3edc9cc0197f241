"""
report: https://github.com/pytorch/pytorch/issues/5059
kind: data
what: Each loader worker inherits one NumPy generator, so all draw the same augmentations
changed: PyTorch now seeds NumPy's global generator in workers. The dataset here owns its generator.
way: audit
place: data
words: ["worker|seed|same (noise|draws|random)"]
"""

import sys

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.real_bugs.training import Weights, batches, classifier


class Noisy(torch.utils.data.Dataset):
    def __init__(self, form: str) -> None:
        self.form, self.generator = form, np.random.default_rng(0)
        self.x, self.y = batches(1, (24, 8))[0]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        generator = self.generator if self.form == "wrong" else np.random.default_rng(index)  # here
        return self.x[index] + 0.1 * torch.from_numpy(generator.standard_normal(8, np.float32)), self.y[index]


def train(form: str) -> Weights:
    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in torch.utils.data.DataLoader(Noisy(form), 8, num_workers=0 if form == "reference" else 2):
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model.state_dict()


if __name__ == "__main__":
    train(sys.argv[1])
