"""The project's own framework: a dygraph and a static executor over one set of kernels.

Datasets and loaders are in `harness.engine.data`.
"""

from harness.ops import ShapeError, SparseRows, Spec

from . import functional
from .control import case, cond
from .jit.static_layer import StaticLayer, to_static
from .jit.tracing import InputSpec
from .layer import Layer, OpLayer, Sequential
from .layers import (
    AvgPool2d,
    BatchNorm,
    Conv2d,
    Dropout,
    Embedding,
    Flatten,
    LayerNorm,
    Linear,
    MaxPool2d,
    ReLU,
    Sigmoid,
    Softmax,
    Tanh,
)
from .mode import ConversionError, autocast, no_grad, seed
from .optimizers import SGD, Adam, Optimizer, clip, loss_scaling, schedule
from .parallel import DataParallel
from .place import Place, gpu_count, to_host
from .static.backward import append_backward
from .static.builder import building, placeholder
from .static.executor import Executor, Scope
from .static.program import Program
from .static.variable import Variable
from .storage.checkpoints import load_checkpoint, load_parameters, save_checkpoint, save_parameters
from .storage.models import load_inference_model, load_layer, save_inference_model, save_layer
from .tensor import Buffer, Parameter, Tensor, apply

__all__ = [
    "SGD",
    "Adam",
    "AvgPool2d",
    "BatchNorm",
    "Buffer",
    "Conv2d",
    "ConversionError",
    "DataParallel",
    "Dropout",
    "Embedding",
    "Executor",
    "Flatten",
    "InputSpec",
    "Layer",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "OpLayer",
    "Optimizer",
    "Parameter",
    "Place",
    "Program",
    "ReLU",
    "Scope",
    "Sequential",
    "ShapeError",
    "Sigmoid",
    "Softmax",
    "SparseRows",
    "Spec",
    "StaticLayer",
    "Tanh",
    "Tensor",
    "Variable",
    "append_backward",
    "apply",
    "autocast",
    "building",
    "case",
    "clip",
    "cond",
    "functional",
    "gpu_count",
    "load_checkpoint",
    "load_inference_model",
    "load_layer",
    "load_parameters",
    "loss_scaling",
    "no_grad",
    "placeholder",
    "save_checkpoint",
    "save_inference_model",
    "save_layer",
    "save_parameters",
    "schedule",
    "seed",
    "to_host",
    "to_static",
]
