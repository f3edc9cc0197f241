"""What the training scripts share. Each has `train(form)`, which returns its final weights."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]
Batch = tuple[Tensor, Tensor]
VOCABULARY = 20
CHECKPOINT = Path("checkpoint.pt")
"""The reference writes it, and the forms that resume read it."""


def classifier() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 4))


def language_model() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(VOCABULARY, 16), nn.Tanh(), nn.Linear(16, VOCABULARY))


def batches(count: int = 3, shape: tuple[int, ...] = (8, 8)) -> list[Batch]:
    generator = torch.Generator().manual_seed(1)
    return [
        (torch.randn(shape, generator=generator), torch.randint(4, shape[:1], generator=generator))
        for _ in range(count)
    ]


def token_batches() -> list[Batch]:
    tokens = torch.randint(VOCABULARY, (3, 4, 13), generator=torch.Generator().manual_seed(1))
    return [(each[:, :-1].clone(), each[:, 1:].clone()) for each in tokens]


def on_two_ranks(work: Callable[[int, str], Weights], form: str) -> Weights:
    """The weights of rank 0, as a checkpoint would hold them."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (work, form, Path(folder)), nprocs=2)
        result = Path(folder, "weights.pt")
        # A tool may stop the ranks before their last step.
        return torch.load(result) if result.exists() else {}


def _rank(rank: int, work: Callable[[int, str], Weights], form: str, folder: Path) -> None:
    torch.distributed.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)
    try:
        weights = work(rank, form)
        if rank == 0:
            torch.save(weights, folder / "weights.pt")
    finally:
        torch.distributed.destroy_process_group()
