"""Scripts, and shrunken cases, in half precision and the other ways of running."""

import pytest

from harness.adapter.registry import load_adapter
from harness.repro.script import scripts
from harness.results import Finding, Result
from harness.runner.pool import Pool, Settings
from harness.shrink.drafts import mended
from harness.shrink.isolation import isolated, own_step
from harness.shrink.moves import Witness
from harness.shrink.search import shrink
from harness.verdict import judge
from support.scripts import NO_DEADLINE, case_from, status_in_torch, witness_on

pytest.importorskip("torch")

MODEL = """
inputs: {x: {shape: [2, 2, 3, 3]}}
model: [{op: conv2d, name: conv, out_channels: 2, kernel_size: 2}, {op: tanh, name: act}, {op: sum, name: loss}]
"""
SCALED = """
autocast: float16
train:
  optimizer: {type: sgd, lr: 0.1, clip: {type: norm, max_norm: 9}, loss_scale: {init_scale: 1e6, backoff_factor: 1e-4}}
phases: [{name: first, steps: 1, save: {as: checkpoint}}, {name: second, steps: 1, load: {from: first}}]
"""


def claimed(case, adapter, phase, tensor, step=0, **more):
    finding = Finding(step=step, node="act", op="tanh", phase=phase, tensor=tensor, **more)
    return Witness(case, Result(case=case.name, adapter=adapter, device="cpu", status="fail"), finding)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("keys", "adapter", "phase", "tensor", "step", "needed"),
    [
        ("dtype: bfloat16\nlayout: channels_last", "torch", "backward", "conv.weight.grad", 0, "torch.channels_last"),
        ("dtype: float16\nlayout: strided", "torch", "backward", "conv.grad", 0, "[..., 0]"),
        ("autocast: bfloat16\ninference: true", "torch-export", "forward", "act", 0, "no_grad(), torch.autocast("),
        (SCALED, "torch", "update", "conv.weight", 1, "scaler.load_state_dict"),
    ],
)
def test_a_script_passes_where_pytorch_is_right_and_fails_where_not(
    tmp_path, keys, adapter, phase, tensor, step, needed
):
    script = next(scripts(claimed(case_from(tmp_path, MODEL + keys), adapter, phase, tensor, step)))
    assert needed in script
    assert '"bfloat16"' not in script, "NumPy alone does not know it"
    assert status_in_torch(script, tmp_path) == 0
    assert status_in_torch(script.replace("torch.nn.Tanh", "torch.nn.Softsign"), tmp_path) == 1


def test_a_script_shows_a_wrong_dtype(tmp_path):
    case = case_from(tmp_path, MODEL + "autocast: bfloat16")
    script = next(scripts(claimed(case, "torch", "forward", "act", variant="dtype")))
    assert status_in_torch(script, tmp_path) == 0
    assert status_in_torch(script.replace('"cpu", torch.bfloat16)', '"cpu", enabled=False)'), tmp_path) == 1


def test_a_script_shows_a_sum_that_is_kept_in_bfloat16(tmp_path):
    text = """
    dtype: bfloat16
    inputs: {ids: {shape: [600], dtype: int64, high: 1}}
    model: [{op: embedding, name: table, num_embeddings: 1, embedding_dim: 1}, sum]
    """
    case = case_from(tmp_path, text)
    result = judge(case, load_adapter("torch"))
    assert status_in_torch(next(scripts(Witness(case, result, result.findings[0]))), tmp_path) == 1


@pytest.mark.nightly
def test_a_shrunken_half_precision_finding_is_still_clear_enough_for_a_script(tmp_path):
    text = """
    dtype: bfloat16
    inputs: {ids: {shape: [1500], dtype: int64, high: 1}}
    model: [{op: embedding, name: table, num_embeddings: 1, embedding_dim: 1}, sum]
    """
    with Pool(Settings()) as pool:
        witness = shrink(pool, witness_on(pool, case_from(tmp_path, text), "torch"), NO_DEADLINE).witness
    assert witness.finding.ratio >= 3
    assert status_in_torch(next(scripts(witness)), tmp_path) == 1


def test_a_node_that_is_cut_out_of_an_autocast_case_keeps_its_dtype(tmp_path):
    case = case_from(tmp_path, MODEL + "autocast: bfloat16")
    documents = isolated(case, claimed(case, "torch", "forward", "act").finding, own_step(case, 0))
    assert {mended(document, case.origin).specs["tanh"].dtype for document in documents} == {"bfloat16"}
