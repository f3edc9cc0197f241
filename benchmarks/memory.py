"""Peak memory of one cell against the estimate that `parity check` holds a case to.

python benchmarks/memory.py ADAPTER[,ADAPTER...] [NAME-OR-FILE...]

The adapters `wrong` and `wrong-plain` show what the search for a cause takes. They are slow on large cases.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness.adapter.registry import load_adapter
from harness.case import load_cases, memory
from harness.fuzz.models import case_of
from harness.verdict import judge

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cases import adapter_running

MIB = 1 << 20
TRAIN = "train: {steps: 3, optimizer: {type: adam, amsgrad: true}}"


def one(shape, *nodes, more="", rest=""):
    shapes = {"x": shape, "y": more}
    inputs = ", ".join(f"{name}: {{shape: {size}, requires_grad: true}}" for name, size in shapes.items() if size)
    return f"inputs: {{{inputs}}}\nmodel: [{', '.join(nodes)}]\n{rest}"


CASES = {
    "gelu": one([1000, 1000], "{op: gelu, approximate: tanh}"),
    "chain": one([500, 500], *["tanh", "gelu", "{op: layer_norm, normalized_shape: 500}"] * 5, "mean", rest=TRAIN),
    "batch_norm": one([16, 16, 64, 64], "batch_norm"),
    "weights": one([2, 1000], "{op: linear, out_features: 1000}", "mean", rest=TRAIN),
    "layers": one([2, 400], *["{op: linear, out_features: 400}"] * 12, "mean", rest=TRAIN),
    "conv": one([1, 1, 160, 160], "tanh", "{op: conv2d, out_channels: 1, kernel_size: 17}"),
    "conv_transpose": one([1, 1, 144, 144], "{op: conv_transpose2d, out_channels: 1, kernel_size: 17}"),
    "avg_pool": one([1, 4, 80, 80], "{op: avg_pool2d, kernel_size: 15, stride: 1}"),
    "max_pool_ties": one([1, 4, 128, 128], "sign", "{op: max_pool2d, kernel_size: 9, stride: 1}"),
    "long_pool": one([1, 1, 200000], "{op: avg_pool1d, kernel_size: 3, stride: 1}"),
    "attention": one([1, 1400, 4], "{op: scaled_dot_product_attention, inputs: [x, x, x], is_causal: true}"),
    "lstm": one([16, 100, 4], "{op: lstm, hidden_size: 128, num_layers: 2, output: hidden}"),
    "long_lstm": one([1, 3000, 1], "{op: lstm, hidden_size: 1}"),
    "cosine": one([200, 1, 50], "{op: cosine_similarity, inputs: [x, y], dim: 2}", more=[1, 200, 50]),
    "matmul": one([500, 1, 100], "{op: matmul, inputs: [x, y]}", more=[1, 100, 100]),
    "interpolate": one([1, 1, 2, 700], "{op: interpolate, mode: bicubic, size: [700, 2]}"),
    "pad": one([1, 100, 100], "{op: pad, mode: replicate, pad: [200, 200]}"),
    "unroll": one([1, 500, 2], "{op: unroll, layers: [{op: linear, out_features: 2}, tanh]}", "mean", rest=TRAIN),
}


def spoil(step, record):
    """Errors with no cause, so that the search for one tries everything."""
    for tensors in (record.gradients, *(each for trace in record.places for each in (trace.values, trace.gradients))):
        for path, value in tensors.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                tensors[path] = value * np.linspace(1.01, 1.02, value.size, dtype=value.dtype).reshape(value.shape)


def adapter_named(name):
    """`wrong` spoils every tensor of `dygraph`, and `wrong-plain` does so only in the run without recording."""
    if name.startswith("wrong"):
        return adapter_running(spoil=spoil, when=lambda job: name == "wrong" or not job.recorded)
    return load_adapter(name)


def measure(path, adapter):
    """In a process of its own. The first, tiny case pays for the framework's start."""
    tiny = {"inputs": {"x": {"shape": [2, 2]}}, "model": [{"op": "linear", "out_features": 2}, "mean"]}
    judge(case_of("tiny", tiny | {"train": {"steps": 1, "optimizer": "adam"}}), adapter_named(adapter))
    start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    case = load_cases(Path(path))[0]
    status = judge(case, adapter_named(adapter), nudge=True).status
    grown, estimate = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - start, memory.estimate(case)
    sizes = " ".join(f"{size / MIB:8.0f}" for size in (start, grown, estimate))
    print(f"{case.name:24} {adapter:14} {status:8} {sizes} {grown / estimate:6.2f}", flush=True)


def main(adapters, *names):
    print(f"{'case':24} {'adapter':14} {'status':8} {'start':>8} {'grown':>8} {'estimate':>8} (MiB)", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in names or CASES:
            path = Path(folder, f"{name}.yaml") if name in CASES else Path(name)
            if name in CASES:
                path.write_text(CASES[name])
            for adapter in adapters.split(","):
                subprocess.run([sys.executable, __file__, "--one", path, adapter], check=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1] == "--one" else main(*sys.argv[1:])
