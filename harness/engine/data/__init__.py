"""Datasets, samplers and loaders."""

from harness.engine.data.batches import Batch
from harness.engine.data.datasets import ArrayDataset, Dataset
from harness.engine.data.generator_loader import GeneratorLoader
from harness.engine.data.loader import DataLoader
from harness.engine.data.sampling import BatchSampler, buffered_shuffle
from harness.engine.data.worker import WorkerError

__all__ = [
    "ArrayDataset",
    "Batch",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "GeneratorLoader",
    "WorkerError",
    "buffered_shuffle",
]
