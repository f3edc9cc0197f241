"""Inference runtimes: no backward pass, and batch norm in eval mode only."""

import numpy as np

from harness.adapter import Adapter, Record, Trace, Trainer, UnsupportedError


def linear(x, weight, bias=0):
    return x @ weight.T + bias


def batch_norm(x, running_mean=None, running_var=None, weight=None, bias=None, *, eps):
    if running_mean is None:
        raise UnsupportedError("batch norm needs running statistics")
    y = (np.moveaxis(x, 1, -1) - running_mean) / np.sqrt(running_var + eps)
    return np.moveaxis(y * (1 if weight is None else weight) + (0 if bias is None else bias), -1, 1)


class Session(Trainer):
    def __init__(self, job, kernels):
        self.job, self.kernels = job, kernels

    def weights(self):
        return dict(self.job.weights)

    def step(self, step, feeds):
        values = dict(feeds[0].inputs)
        for node in self.job.graph(step.objective):
            operands = {role: self.job.weights[path] for role, path in node.weights.items()}
            if node.op.name == "batch_norm":
                if step.training:
                    raise UnsupportedError("batch norm runs in eval mode only")
                operands["eps"] = node.op.eps
            values[node.name] = self.kernels[node.op.name](values[node.inputs[0]], **operands)
        return Record([Trace(values)], gradients={})


class Runtime(Adapter):
    name = "runtime"
    framework = "numpy"
    forward_only = True
    features = ("events",)
    ops = {"tanh": np.tanh, "linear": linear, "batch_norm": batch_norm}
    optimizers = ()

    def version(self):
        return np.__version__

    def start(self, job):
        return Session(job, self.ops)


class WrongLinear(Runtime):
    ops = Runtime.ops | {"linear": lambda x, **weights: linear(x, **weights) * 1.001}


class Undeclared(Runtime):
    forward_only = False


class WithOptimizer(Runtime):
    optimizers = ("sgd",)
