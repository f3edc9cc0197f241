"""What the frameworks' adapters do off the CPU. The GPU is emulated; nothing here runs on one."""

import os

import numpy as np
import pytest

from harness.adapter import Job, Scene
from harness.adapter.registry import load_adapter
from harness.case.feeds import Feeds
from harness.errors import SkippedError
from harness.known.record import KnownDifferences
from harness.verdict import judge
from support.cases import case_from

NOT_THE_CPU = "cpu:0"
"""The adapters take it for a GPU, and PyTorch computes on the CPU."""
OVERRIDE = "NVIDIA_TF32_OVERRIDE"
LINEAR = "inputs: {x: {shape: [4, 3]}}\nmodel: [{op: linear, out_features: 2}]\n"
RECURRENT = """
inputs: {x: {shape: [2, 3, 2]}}
model: [{op: OP, hidden_size: 2}, mean]
train: {steps: 2, optimizer: sgd, events: [{step: 1, layers: eval}]}
"""


@pytest.fixture(autouse=True)
def no_override(monkeypatch):
    # Set first, so that what an adapter sets is undone too.
    monkeypatch.setenv(OVERRIDE, "0")
    monkeypatch.delenv(OVERRIDE)


@pytest.fixture
def torch(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "emulated")
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark
    yield torch
    matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark = before


@pytest.fixture
def paddle(monkeypatch):
    paddle = pytest.importorskip("paddle")
    monkeypatch.setattr(paddle.device, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(paddle.device.cuda, "get_device_name", lambda: "emulated")
    return paddle


def job_of(case, device):
    return Job(case, case.stages[0], device, case.initial_weights(), recorded=False)


def script_of(case, adapter, device):
    feeds = Feeds(case, case.stages[0])
    steps = [(step, feeds.at(step, 0)) for step in case.stages[0].steps()]
    return load_adapter(adapter).script(Scene(job_of(case, device), steps, None, False))


@pytest.mark.parametrize("allowed", ["false", "true"])
def test_paddle_has_tf32_switched_off_in_the_libraries_themselves(paddle, monkeypatch, allowed):
    monkeypatch.setattr(paddle, "set_flags", lambda flags: None)
    case = case_from(f"{LINEAR}tf32: {allowed}")
    load_adapter("paddle").prepare(case, "cpu")
    assert OVERRIDE not in os.environ
    assert load_adapter("paddle").prepare(case, "cuda")["tf32"] is False
    assert os.environ.pop(OVERRIDE) == "0"
    before_the_gpu = script_of(case, "paddle", "cuda").partition("paddle.")[0]
    exec(before_the_gpu, {})
    assert os.environ[OVERRIDE] == "0"


@pytest.mark.parametrize("adapter", ["paddle", "torch"])
def test_tf32_that_is_forced_on_runs_only_the_cases_that_allow_it(request, monkeypatch, adapter):
    monkeypatch.setattr(request.getfixturevalue(adapter), "set_flags", lambda flags: None, raising=False)
    monkeypatch.setenv(OVERRIDE, "1")
    assert load_adapter(adapter).prepare(case_from(f"{LINEAR}tf32: true"), "cuda")["tf32"] is True
    with pytest.raises(SkippedError, match=OVERRIDE):
        load_adapter(adapter).prepare(case_from(LINEAR), "cuda")


@pytest.mark.parametrize("tf32", [False, True])
def test_a_rank_sets_the_flags_that_it_does_not_inherit(torch, monkeypatch, tf32):
    from parity_adapters.torch.parallel import Gloo

    def flags(job, wrap):
        cudnn = torch.backends.cudnn
        return torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark

    monkeypatch.setattr(torch.distributed, "init_process_group", lambda *arguments, **options: None)
    torch.backends.cuda.matmul.allow_tf32 = not tf32
    cudnn, group = torch.backends.cudnn, Gloo(flags)
    cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark = not tf32, False, True
    in_rank = group.join(job_of(case_from(f"{LINEAR}tf32: {tf32}"), "cuda"), 0)
    group.close()
    assert in_rank == (tf32, tf32, True, False)


@pytest.fixture
def cudnn_recurrence(torch, monkeypatch):
    def refuse(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    def like_cudnn(forward):
        def run(layer, *inputs):
            sequence, state = forward(layer, *inputs)
            if not layer.training:
                sequence.register_hook(refuse)
            return sequence, state

        return run

    for layer in (torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM):
        monkeypatch.setattr(layer, "forward", like_cudnn(layer.forward))
    # A script replaces it.
    monkeypatch.setattr(torch.nn.RNNBase, "train", torch.nn.RNNBase.train)


@pytest.mark.parametrize("op", ["rnn", "gru", "lstm"])
def test_a_recurrent_layer_has_its_gradient_judged_in_eval_mode(torch, cudnn_recurrence, monkeypatch, op):
    case = case_from(RECURRENT.replace("OP", op))
    assert "only be called in training mode" in judge(case, load_adapter("torch"), "cpu").reason
    result = judge(case, load_adapter("torch"), NOT_THE_CPU)
    assert (result.status, result.reason) == ("pass", None)
    monkeypatch.setattr(torch, "set_default_device", lambda device: None)
    exec(script_of(case, "torch", NOT_THE_CPU), {"torch": torch, "np": np})


@pytest.mark.parametrize("op", ["hardsigmoid", "hardswish"])
def test_a_sixth_in_float32_is_named_and_known_on_cuda_only(torch, monkeypatch, op):
    real = getattr(torch.nn.functional, op)

    def like_cuda(x, inplace=False):
        ramp = (x + 3).clamp(0, 6) * float(np.float32(1 / 6))
        return (ramp * x if op == "hardswish" else ramp).detach() + (real(x) - real(x).detach())

    monkeypatch.setattr(torch.nn.functional, op, like_cuda)
    case = case_from(f"dtype: float64\ninputs: {{x: {{values: [-4, -2, 1, 5], requires_grad: true}}}}\nmodel: [{op}]")
    adapter = load_adapter("torch")
    result = judge(case, adapter, NOT_THE_CPU)
    assert result.findings[0].variant == "float32_sixth_in_output"
    for device, status in [("cuda", "known"), ("cpu", "fail")]:
        moved = result.model_copy(update={"device": device})
        assert KnownDifferences.load().classify(moved, case, adapter).status == status
