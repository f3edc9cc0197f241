"""An adapter with faults that need certain values, sizes or steps. `support.projects` can install a copy."""

import ctypes

import numpy as np

from harness.graph.nodes import all_nodes
from parity_adapters.own import Dygraph

ADAPTERS = {"faulty": "faulty:Faulty"}


def spoil(node, trace):
    x, path = trace.values[node.inputs[0]], node.name
    if node.op.name == "softsign" and np.any(x > 3):
        trace.values[path] = trace.values[path] * np.float32(2)
    elif node.op.name == "sin" and x.ndim and x.shape[-1] >= 3:
        trace.values[path] = -trace.values[path]
    elif node.op.name == "mish":
        ctypes.string_at(0)
    elif node.op.name == "selu":
        raise RuntimeError(f"no kernel for the shape {list(x.shape)}")


class Faulty(Dygraph):
    default = False

    def start(self, job):
        trainer = super().start(job)
        honest_step = trainer.step

        def step(step, feeds):
            record = honest_step(step, feeds)
            for node in all_nodes(job.case.model):
                if job.recorded and node.name in record.places[0].values:
                    job.announce(node.name, "forward")
                    spoil(node, record.places[0])
            for state in record.optimizer_state.values():
                if "sum" in state and step.position >= 2:
                    state["sum"] = state["sum"] * np.float32(3)
            return record

        trainer.step = step
        return trainer
