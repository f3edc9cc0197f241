"""This process's place among those of a distributed run."""

import torch


def ranks() -> tuple[int, int]:
    """This rank, and how many there are."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
