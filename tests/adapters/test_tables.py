"""An op that its row spells is recognised as the same op with the same arguments."""

import dataclasses
import importlib
import inspect
import pkgutil
import subprocess
import sys

import numpy as np
import pytest

from harness.errors import UnsupportedError
from harness.ops import OPS
from parity_adapters.paddle.rows import ROWS as PADDLE
from parity_adapters.torch.rows import ROWS as TORCH
from support import operands

TABLES = {"torch": TORCH, "paddle": PADDLE}


def spelled(rows, name, count=8):
    """Examples of an op that the framework can express, each with its spelling."""
    found = []
    for example in (wide.astype("float32") for wide in operands.examples(name, 24)):
        try:
            found.append((example, rows[name].spell(example.op, *example.specs)))
        except UnsupportedError:
            continue
    assert found
    return found[:count]


def built(module, example, spelling):
    """The layer, if there is one, and a function of it and the inputs."""
    names = {module.__name__: module}
    call = spelling.call.format(*example.inputs, layer="layer", training=example.training)
    return spelling.make and eval(spelling.make, names), eval(
        f"lambda layer, {', '.join(example.inputs)}: {call}", names
    )


def assert_same_op(example, arguments, inputs=None):
    """Arguments may be written otherwise, as 3 for (3, 3), so the op that they make is held to the same result."""
    kind = type(example.op)
    op = kind(**{name: value for name, value in arguments.items() if name in kind.model_fields})
    read = dataclasses.replace(example, op=op, inputs=inputs or example.inputs)
    got, expected = operands.forward(read), operands.forward(example)
    np.testing.assert_allclose(np.ravel(got.output), np.ravel(expected.output), 1e-5, 1e-6, err_msg=str(example))
    assert not operands.differing(got.buffers or {}, expected.buffers or {}, 1e-5)


@pytest.mark.parametrize("framework", TABLES)
def test_every_op_has_a_row_and_no_name_stands_in_two(framework):
    rows = TABLES[framework]
    assert set(rows) == set(OPS)
    names = [name for row in rows.values() for name in " ".join([row.layers, *row.calls]).split()]
    assert len(names) == len(set(names))


def test_tables_are_read_without_their_frameworks():
    code = "import sys, parity_adapters.torch, parity_adapters.paddle; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "paddle", "harness.port"} & set(loaded)


@pytest.mark.parametrize("framework", TABLES)
def test_every_name_is_one_of_the_framework(framework):
    module = pytest.importorskip(framework)
    for row in TABLES[framework].values():
        for name in row.layers.split():
            assert getattr(module.nn, name).__name__ == name
        for name in " ".join(row.calls).split():
            assert getattr(module.ops.aten, name) if framework == "torch" else pkgutil.resolve_name(name)


# A layer's attributes do not tell these: they follow from its weights, or from how it is called.
FROM_WEIGHTS_OR_CALL = (
    "affine bias elementwise_affine is_causal mask_type out_features output pos_weight weight".split()
)
# Paddle's batch norm always has running statistics.
UNTOLD = {"paddle": ["track_running_stats"], "torch": []}
LAYERS = [(framework, name) for framework, rows in TABLES.items() for name in sorted(rows) if rows[name].layers]


@pytest.mark.parametrize(("framework", "name"), LAYERS)
def test_layer_is_described_as_its_op(framework, name):
    module = pytest.importorskip(framework)
    describe = importlib.import_module(f"parity_adapters.{framework}.user_layers").describe
    for example, spelling in spelled(TABLES[framework], name):
        if "bias_ih_attr=False" in (spelling.make or ""):
            continue  # Paddle cannot build these, which is on record.
        if spelling.make:
            layer = describe("", built(module, example, spelling)[0], {})
            assert layer.op == name
            untold = [*FROM_WEIGHTS_OR_CALL, *UNTOLD[framework]]
            assert_same_op(
                example, {key: value for key, value in example.op.arguments.items() if key in untold} | layer.settings
            )
        else:
            for title in TABLES[framework][name].layers.split():
                assert describe("", getattr(module.nn, title)(*[1] * title.startswith("Pad")), {}).op == name


@pytest.mark.parametrize("name", sorted(name for name, row in PADDLE.items() if row.calls))
def test_paddle_call_is_read_as_its_op(name, monkeypatch):
    paddle = pytest.importorskip("paddle")
    from parity_adapters.paddle.user_functions import CALLS, read

    (call,) = PADDLE[name].calls
    original, readings = pkgutil.resolve_name(call), []

    class CalledError(Exception):
        """The kernel is not run, since some valid calls crash Paddle."""

    def watched(*args, **kwargs):
        readings.append(read(call, inspect.signature(original).bind(*args, **kwargs)))
        raise CalledError

    def convolve(layer, x):
        """These layers do not go through their function."""
        padding = layer._padding if layer._padding_mode == "zeros" else 0
        return watched(x, layer.weight, layer.bias, layer._stride, padding, layer._dilation, layer._groups)

    compared = 0
    for example, spelling in spelled(PADDLE, name, 24):
        layer, function = built(paddle, example, spelling)
        if name in ("conv2d", "conv3d"):
            function = convolve
        with monkeypatch.context() as patch, pytest.raises(CalledError):
            patch.setattr(call, watched)
            function(layer, *map(paddle.to_tensor, example.inputs.values()))
        if reading := readings.pop():
            names = example.op.inputs + example.op.optional_inputs
            inputs = {key: x.numpy() for key, x in reading.operands.items() if key in names and x is not None}
            assert_same_op(example, reading.settings, inputs)
            compared += 1
    assert (CALLS[call][0], compared > 0) == (name, True)


def test_paddle_call_with_an_argument_that_the_op_lacks_is_not_read():
    paddle = pytest.importorskip("paddle")
    from parity_adapters.paddle.user_functions import read

    x = paddle.ones([2, 2])
    assert read("paddle.matmul", inspect.signature(paddle.matmul).bind(x, x))
    assert not read("paddle.matmul", inspect.signature(paddle.matmul).bind(x, x, transpose_y=True))
    assert not read("paddle.clip", inspect.signature(paddle.clip).bind(x, min=x.min()))


# The aten calls that these make are read as other ops, with the same result.
READ_AS_OTHERS = (
    "multi_head_attention normalize relu6 rotary_embedding softmin softsign squeeze tanhshrink unflatten".split()
)


@pytest.mark.parametrize("name", sorted(set(OPS) - {"dropout"}))
def test_torch_call_is_imported_as_its_op(name):
    torch = pytest.importorskip("torch")
    from parity_adapters.torch.importing import translate

    class Model(torch.nn.Module):
        def __init__(self, layer, function):
            super().__init__()
            self.layer, self.function = layer, function

        def forward(self, *inputs):
            return self.function(self.layer, *inputs).float()

    read_as = set()
    for example, spelling in spelled(TORCH, name, 2 if OPS[name].model_fields else 1):
        model = Model(*built(torch, example, spelling))
        draft = translate(model, list(example.inputs.values()), {}, example.training)
        values, last = dict(draft.inputs), None
        for node in draft.nodes:
            arguments = {key: value for key, value in node.items() if key not in ("op", "name", "inputs")}
            prefix = f"{node['name']}."
            weights = {key.removeprefix(prefix): x for key, x in draft.weights.items() if key.startswith(prefix)}
            inputs = [values[each] for each in node.get("inputs", [last])]
            call = operands.Call(example.training)
            values[last := node["name"]] = OPS[node["op"]](**arguments).forward(call, *inputs, **weights)
        np.testing.assert_allclose(values[last], draft.expected[last], rtol=1e-3, atol=1e-4, err_msg=str(example))
        read_as |= {node["op"] for node in draft.nodes}
    assert (name in read_as) != (name in READ_AS_OTHERS)
