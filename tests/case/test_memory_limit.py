"""A case that is accepted runs within its limit, and one that would not is refused from its shapes."""

import tracemalloc

import pytest

from harness.adapter.registry import load_adapter
from harness.case import memory
from harness.case.flat import heading
from harness.support.documents import DocumentError
from harness.verdict import judge
from support.cases import case_from

SELF = "inputs: [x, x, x]"
LINEAR = "{op: linear, name: fc, out_features: 1000}, mean"


def text(shapes, model, rest=""):
    shapes = shapes if isinstance(shapes, tuple) else (shapes,)
    inputs = ", ".join(
        f"{name}: {{shape: {shape}, requires_grad: true}}" for name, shape in zip("xy", shapes, strict=False)
    )
    return f"inputs: {{{inputs}}}\nmodel: [{model}]\n{rest}"


# Small operands and a large working space: the shapes and the node for a size, one size that runs and one that cannot.
HUNGRY = {
    "conv": (lambda n: ([1, 1, 4 * n, 4 * n], f"conv2d, out_channels: 1, kernel_size: {n}"), 12, 255),
    "padded conv": (
        lambda n: ([1, 1, 2, 2], f"conv2d, out_channels: 1, kernel_size: 1, padding: {n}, stride: {n}"),
        99,
        10**5,
    ),
    "conv_transpose": (lambda n: ([1, 1, n, n], f"conv_transpose2d, out_channels: 1, kernel_size: {n}"), 20, 300),
    "avg_pool": (lambda n: ([1, 1, 2 * n, 2 * n], f"avg_pool2d, kernel_size: {n}, stride: 1"), 16, 300),
    "max_pool": (lambda n: ([1, 1, 2 * n, 2 * n], f"max_pool2d, kernel_size: {n}, stride: 1"), 12, 300),
    "wide window": (lambda n: ([1, 1, 2], f"max_pool1d, kernel_size: {2 * n}, padding: {n}"), 2000, 10**10),
    "adaptive": (lambda n: ([1, 1, n, 1], f"adaptive_avg_pool2d, output_size: [1, {n}]"), 300, 10**5),
    "attention": (lambda n: ([n, 2], f"scaled_dot_product_attention, {SELF}"), 300, 10**5),
    "heads": (lambda n: ([1, n, 4], "multi_head_attention, num_heads: 4"), 150, 10**5),
    "gates": (lambda n: ([n, n, 1], "lstm, hidden_size: 16, output: hidden"), 30, 3000),
    "layers": (lambda n: ([1, 1, 1], f"rnn, hidden_size: 1, num_layers: {n}"), 20, 10**9),
    "cosine": (lambda n: (([n, 1, n], [1, n, n]), "cosine_similarity, dim: 2, inputs: [x, y]"), 40, 1500),
    "distance": (lambda n: (([n, 1, n], [1, n, n]), "pairwise_distance, inputs: [x, y]"), 40, 1500),
    "matmul": (lambda n: (([n, 1, n], [1, n, n]), "matmul, inputs: [x, y]"), 50, 1500),
    "resize": (lambda n: ([1, 1, 1, n], f"interpolate, mode: bilinear, size: [{n}, 1]"), 200, 10**5),
    "replicate": (lambda n: ([1, n], f"pad, mode: replicate, pad: [{n}, 0]"), 400, 10**5),
}


@pytest.mark.parametrize("name", HUNGRY)
def test_working_space_is_counted(name):
    make, small, large = HUNGRY[name]
    shapes, node = make(large)
    with pytest.raises(DocumentError, match=r"GiB of memory, and the limit is 8 GiB.* node '\w+_0'"):
        case_from(text(shapes, f"{{op: {node}}}"))
    shapes, node = make(small)
    case, adapter = case_from(text(shapes, f"{{op: {node}}}")), load_adapter("dygraph")
    judge(case_from(text([2], "relu")), adapter)
    tracemalloc.start()
    try:
        assert judge(case, adapter).status == "pass"
        assert tracemalloc.get_traced_memory()[1] <= memory.estimate(case)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "model", "rest", "said"),
    [
        ([3000, 3000], "tanh, " * 20, "", "node"),
        ([2, 100_000], LINEAR, "", "node 'fc'"),
        ([2, 10], LINEAR, "train: {optimizer: sgd, steps: 2, events: [{step: 1, batch: 100000}]}", "node 'fc'"),
        ([5000, 10], LINEAR, "train: {optimizer: sgd, steps: 1, places: 16}", "node 'fc'"),
        ([2, 10], LINEAR, "train: {optimizer: sgd, steps: 1, loader: {samples: 100000000}}", "the loader"),
        (
            [500, 999],
            LINEAR,
            "train: {optimizer: sgd, steps: 1, loader: {samples: 999999, kind: generator, capacity: 999}}",
            "loader",
        ),
        (
            [2, 1000],
            LINEAR,
            "train: {optimizer: sgd, steps: 9999}\n"
            "compare: [{tensors: [parameters], at: all, against: {adapter: static}}]",
            "`compare` keeps",
        ),
    ],
)
def test_what_piles_up_is_counted(shape, model, rest, said):
    with pytest.raises(DocumentError, match=f"the limit is 8 GiB.*{said}"):
        case_from(text(shape, model, rest))


def test_a_case_sets_its_own_limit_and_keeps_it_when_shrunk():
    assert heading(case_from(text([2, 100_000], LINEAR, "memory_gib: 64"))) == {"memory_gib": 64}
    with pytest.raises(DocumentError, match=r"the limit is 0\.1 GiB"):
        case_from(text([2, 1000], LINEAR, "memory_gib: 0.1"))
