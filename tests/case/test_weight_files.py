"""Weights files as the frameworks themselves write them."""

import json
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from harness.adapter.registry import load_adapter
from harness.case import load_cases
from harness.errors import InputError
from harness.verdict import judge

CASE = """weights: w
inputs: {x: {shape: [4, 3]}}
model: [{op: linear, name: fc, out_features: 3}, {op: batch_norm, name: bn}]
"""
WEIGHT = np.arange(9, dtype=np.float32).reshape(3, 3)


def loaded(folder, text=CASE):
    (folder / "case.yaml").write_text(text)
    return load_cases(folder / "case.yaml")[0]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def net(torch):
    net = torch.nn.ModuleDict({"fc": torch.nn.Linear(3, 3), "bn": torch.nn.BatchNorm1d(3)})
    net["bn"](torch.randn(8, 3))
    return net


def assert_starts_from(case, net):
    state = {name: value.double().numpy() for name, value in net.state_dict().items() if value.is_floating_point()}
    weights = case.initial_weights()
    assert weights.keys() == state.keys()
    for name, value in state.items():
        np.testing.assert_array_equal(weights[name], value)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("writer", ["safetensors", "torch.save"])
def test_a_pytorch_state_dict_is_read_in_every_float_type(tmp_path, torch, net, dtype, writer):
    state = net.to(getattr(torch, dtype)).state_dict()
    assert "bn.num_batches_tracked" in state
    save = torch.save if writer == "torch.save" else pytest.importorskip("safetensors.torch").save_file
    save(state, tmp_path / "w")
    case = loaded(tmp_path)
    assert_starts_from(case, net)
    assert (judge(case, load_adapter("dygraph")).status, case.notes) == ("pass", ())


def test_a_checkpoint_of_a_wrapped_model_with_strided_weights_is_read(tmp_path, torch, net):
    net["fc"].weight = torch.nn.Parameter(torch.randn(5, 4)[2:, 1:].T)
    state = net.state_dict(prefix="module._orig_mod.", keep_vars=True)
    optimizer = torch.optim.Adam(net.parameters()).state_dict()
    torch.save({"epoch": 3, "model_state_dict": state, "optimizer": optimizer}, tmp_path / "w")
    assert_starts_from(loaded(tmp_path), net)


def test_shards_are_read_by_their_index(tmp_path, net):
    index = {}
    for layer, module in net.items():
        shard = {name: value.numpy() for name, value in module.state_dict(prefix=f"{layer}.").items()}
        safetensors.numpy.save_file(shard, tmp_path / layer)
        index |= dict.fromkeys(shard, layer)
    (tmp_path / "w.index.json").write_text(json.dumps({"weight_map": index}))
    text = CASE.replace("weights: w", "weights: w.index.json")
    assert_starts_from(loaded(tmp_path, text), net)
    (tmp_path / "bn").unlink()
    with pytest.raises(InputError, match="bn cannot be read: No such file"):
        loaded(tmp_path, text)


@pytest.mark.parametrize(("dtype", "protocol"), [("float32", 4), ("float32", 2), ("bfloat16", 4)])
def test_a_paddle_state_dict_is_read_in_its_own_layout(tmp_path, dtype, protocol):
    paddle = pytest.importorskip("paddle")
    layers = {"fc": paddle.nn.Linear(3, 3), "bn": paddle.nn.BatchNorm1D(3), "rnn": paddle.nn.GRU(3, 2)}
    layers["fc"].weight.set_value(WEIGHT)
    layers["bn"]._variance.set_value(WEIGHT[1])
    state = {name: value.astype(dtype) for name, value in paddle.nn.LayerDict(layers).state_dict().items()}
    paddle.save(state, str(tmp_path / "w"), protocol=protocol)
    case = loaded(
        tmp_path, CASE.replace("[4, 3]", "[4, 3, 3]").replace("}]", "}, {op: gru, name: rnn, hidden_size: 2}]")
    )
    np.testing.assert_array_equal(case.initial_weights()["fc.weight"], WEIGHT.T)
    np.testing.assert_array_equal(case.initial_weights()["bn.running_var"], WEIGHT[1])
    assert case.notes == ()


def test_a_tied_weight_may_be_there_under_either_name_or_both(tmp_path):
    text = CASE.replace(
        "{op: batch_norm, name: bn}", "{op: linear, name: out, out_features: 3, tie: {weight: fc.weight}}"
    )
    for names in (["out.weight"], ["fc.weight", "out.weight"]):
        safetensors.numpy.save_file(dict.fromkeys(names, WEIGHT), tmp_path / "w")
        case = loaded(tmp_path, text)
        np.testing.assert_array_equal(case.initial_weights()["fc.weight"], WEIGHT)
        assert case.notes == ("w lacks 2 of 3 weights, such as fc.bias",)
    safetensors.numpy.save_file({"fc.weight": WEIGHT, "out.weight": -WEIGHT}, tmp_path / "w")
    with pytest.raises(InputError, match="twice, with different values"):
        loaded(tmp_path, text)


@pytest.mark.parametrize("in_archive", [False, True])
def test_a_pickle_runs_no_code(tmp_path, in_archive):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    content = pickle.dumps({"fc.weight": Touching()})
    (tmp_path / "w").write_bytes(content)
    if in_archive:
        with zipfile.ZipFile(tmp_path / "w", "w") as archive:
            archive.writestr("w/data.pkl", content)
    with pytest.raises(InputError, match=r"io\.open, and no code is run"):
        loaded(tmp_path)
    assert not (tmp_path / "touched").exists()


def test_a_tensor_cannot_reach_past_its_storage(tmp_path, torch):
    torch.save({"fc.weight": torch.ones(3, 3)}, tmp_path / "whole")
    with zipfile.ZipFile(tmp_path / "whole") as whole, zipfile.ZipFile(tmp_path / "w", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: 20 if "/data/" in name else None])
    with pytest.raises(InputError, match="cut off or damaged"):
        loaded(tmp_path)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (safetensors.numpy.save({}), "w holds no tensors"),
        (safetensors.numpy.save({"bn.num_batches_tracked": np.array(3)}), "w holds no weight of the model"),
        (safetensors.numpy.save({"head.weight": WEIGHT}), "unknown weight 'head.weight'"),
        (safetensors.numpy.save({"fc.weight": WEIGHT[:2]}), r"holds the shape \[2, 3\]"),
        (safetensors.numpy.save({"fc.weight": np.full((3, 3), 1e300)}), "too large"),
        (safetensors.numpy.save({"fc.weight": WEIGHT})[:-1], "cut off or damaged"),
        (pickle.dumps({"fc.weight": WEIGHT}, 4), "not a state dict from paddle.save"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "is not a safetensors file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_start_the_model_is_refused(tmp_path, content, said):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(InputError, match=f"case.yaml:1: .*{said}"):
        loaded(tmp_path)
