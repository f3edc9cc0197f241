"""The audit of Paddle programs."""

import dataclasses
import gc
import inspect
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from harness.audit.block import DirectSink
from harness.audit.program import ProgramAudit, orders_for
from harness.cli import main
from harness.known.record import KnownDifferences
from parity_recorder.events import Hello
from support.audits import audit

paddle = pytest.importorskip("paddle")
nn, functional, optimizers, kernels = paddle.nn, paddle.nn.functional, paddle.optimizer, paddle._C_ops
gelu = functional.gelu
"""Bound before any recorder is attached."""


class Net(nn.Layer):
    def __init__(self, middle=None):
        super().__init__()
        paddle.seed(0)
        self.first, self.head, self.middle = nn.Linear(8, 8), nn.Linear(8, 4), middle or (lambda x: x)

    def forward(self, x):
        x = self.first(x)
        return self.head(x + gelu(self.middle(x)))


class Decoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.block = nn.Embedding(4, 8), nn.TransformerEncoderLayer(8, 2, 16)

    def forward(self, ids):
        mask = paddle.full([3, 3], float("-inf")).triu(1)
        return paddle.matmul(self.block(self.words(ids), mask), self.words.weight, transpose_y=True)[:, -1]


def sgd(parameters):
    return optimizers.SGD(0.1, parameters)


def train(model, optimizer=sgd, steps=2, batch=lambda: paddle.randn([6, 8]), labels=(0, 1, 2, 3, 0, 1)):
    optimizer = optimizer(model.parameters())
    for _ in range(steps):
        functional.cross_entropy(model(batch()), paddle.to_tensor(labels)).backward()
        optimizer.step()
        optimizer.clear_grad()
    return [each.numpy().tobytes() for each in (*model.state_dict().values(), paddle.rand([2]))]


def audit_with_the_same_bits(work):
    paddle.seed(0)
    plain, audited = work(), []
    paddle.seed(0)
    result = audit(lambda: audited.extend(work()))
    assert audited == plain
    return result


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_paddle.py:{first + next(at for at, line in enumerate(lines) if text in line)}"


def is_all_defined(result):
    return result.scope["Arithmetic calls"].endswith(" 0 by a replay in float64, 0 not judged")


class Steeper(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, grad):
        return grad * 1.00002


def test_convolutions_and_batch_norm_are_judged_with_the_same_bits():
    def work():
        layers = nn.Conv2D(3, 4, 3, 2, "SAME"), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2), nn.Dropout(0.2)
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 4))
        momentum = lambda each: optimizers.Momentum(0.1, parameters=each, weight_decay=0.01)  # noqa: E731
        return train(model, momentum, batch=lambda: paddle.randn([6, 3, 8, 8]))

    result = audit_with_the_same_bits(work)
    assert (result.status, [each.known.id for each in result.findings]) == ("known", ["paddle-biased-running-variance"])
    assert is_all_defined(result)
    assert all(result.counts[phase].judged for phase in ("forward", "backward", "update"))


def test_transformer_with_tied_weights_and_clipping_is_judged_with_the_same_bits():
    def adamw(parameters):
        return optimizers.AdamW(0.01, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(0.5))

    result = audit_with_the_same_bits(lambda: train(Decoder(), adamw, batch=lambda: paddle.randint(0, 4, [6, 3])))
    assert result.status == "known"
    assert is_all_defined(result)
    assert "block.self_attn.q_proj" in [module.path for module in result.modules]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"weight_decay": paddle.regularizer.L1Decay(0.1), "grad_clip": nn.ClipGradByValue(0.01)}),
        ("Momentum", {"use_nesterov": True, "grad_clip": nn.ClipGradByNorm(0.01)}),
        ("Momentum", {"use_multi_tensor": True, "weight_decay": 0.1}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("Adam", {"use_multi_tensor": True}),
        ("AdamW", {"apply_decay_param_fun": lambda name: ".w_" in name}),
        *((name, {}) for name in ("Adadelta", "Adagrad", "NAdam", "RAdam")),
    ],
)
def test_optimizer_is_judged_by_its_rule(name, options):
    result = audit(lambda: train(Net(), lambda each: getattr(optimizers, name)(0.01, parameters=each, **options)))
    assert result.status == "pass"
    assert is_all_defined(result)


def test_optimizer_without_a_rule_is_replayed_with_its_rounded_settings():
    result = audit(lambda: train(Net(), lambda each: optimizers.Lamb(0.01, parameters=each)))
    assert (result.status, result.scope["Replayed"]) == ("pass", "paddle._C_ops.lamb_ (8)")


def written(x):
    y = x * 2
    y[:, 1] = x[:, 0]
    return y.scale_(0.5).add_(x)


def hooked(x):
    x.register_hook(lambda grad: grad * 2)
    return x * x


def attended(x):
    heads = x.reshape([2, 3, 2, 4])
    return functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.2).reshape(x.shape)


CALLS = {
    "in place": written,
    "hook": hooked,
    "parts": lambda x: paddle.concat(x.split([3, -1], 1)[::-1], 1),
    "named tuple": lambda x: x * x.topk(2)[0].sum(1, keepdim=True),
    "reflected": lambda x: 2 / (3 - x.tanh()),
    "ties": lambda x: x + (x * 0).max(1, keepdim=True),
    "recurrent": lambda x: nn.LSTM(8, 8)(x.reshape([2, 3, 8]))[0].flatten(0, 1),
    "float64": lambda x: functional.dropout(functional.layer_norm(x.astype("float64"), 8), 0.1).astype("float32"),
    "attention": attended,
}


@pytest.mark.parametrize("name", CALLS)
def test_call_is_judged_forward_and_backward(name):
    result = audit_with_the_same_bits(lambda: train(Net(CALLS[name]), steps=1))
    assert (result.status, result.unjudged_calls) == ("pass", [])


@pytest.mark.parametrize(
    ("phase", "fault"),
    [("forward", lambda result: result.detach() * 2e-5 + result), ("backward", Steeper.apply)],
)
def test_fault_in_a_kernel_is_placed_at_its_line(monkeypatch, phase, fault):
    kernel = kernels.gelu
    monkeypatch.setattr(kernels, "gelu", lambda *args: fault(kernel(*args)))
    (finding,) = audit(lambda: train(Net())).findings
    assert (finding.phase, finding.op, finding.node) == (phase, "gelu", "Net")
    assert finding.source.endswith(line_of(Net.forward, "gelu"))
    assert "scaled by 1.00002" in finding.cause


def test_fault_in_a_kernel_that_the_script_swaps_in_is_found(monkeypatch):
    def work():
        kernel = kernels.sgd_
        monkeypatch.setattr(kernels, "sgd_", lambda weight, rate, *rest: kernel(weight, rate * 1.001, *rest))
        train(Net())

    kernel = kernels.sgd_
    (finding,) = audit(work).findings
    monkeypatch.undo()
    kernels.sgd_ = kernel
    assert (finding.phase, finding.op) == ("update", "sgd")
    assert finding.source.endswith(line_of(train, "optimizer.step"))


def test_real_gradient_is_held_to_the_sum_of_its_shares(monkeypatch):
    """The fault shows in the real run only, and in a tensor that has two readers."""
    kernel, calls = kernels.gelu, []

    def faulty_at_first(x, *rest):
        calls.append(x.stop_gradient)
        return kernel(Steeper.apply(x) if len(calls) == 1 else x, *rest)

    monkeypatch.setattr(kernels, "gelu", faulty_at_first)
    (finding,) = audit(lambda: train(Net(), steps=1)).findings
    assert (finding.phase, finding.node) == ("backward", "first")
    assert "the sum of a gradient's shares" in finding.message


def test_counting_ignored_labels_fails_until_it_is_allowed():
    name = "paddle-cross-entropy-mean-counts-ignored"
    work = lambda: train(Net(), labels=(0, 1, 2, 3, -100, -100))  # noqa: E731
    result = audit(work)
    assert result.status == "fail"
    assert f"--allow {name}" in result.reason
    assert audit(work, allow=[name]).status == "known"


def test_gradient_that_paddle_leaves_out_is_named():
    result = audit(lambda: train(Net(nn.BatchNorm1D(8, bias_attr=False)), steps=1))
    assert "--allow paddle-norm-weight-gradient-needs-bias" in result.reason


@pytest.mark.parametrize(
    ("middle", "name"),
    [
        (lambda: Steeper.apply, "Steeper"),
        (lambda: functional.rrelu, "rrelu"),
        (lambda: paddle.jit.to_static(nn.Linear(8, 8), full_graph=True), "to_static region"),
    ],
)
def test_what_is_not_seen_is_named_and_raises_no_alarm(middle, name):
    result = audit_with_the_same_bits(lambda: train(Net(middle())))
    assert result.status == "pass"
    assert any(name in each.name for each in result.unjudged_calls)


@pytest.mark.parametrize(("factor", "size"), [(3, None), (2, 1 / 3)])
def test_custom_backward_is_held_to_the_derivative_of_its_forward(factor, size):
    class Cube(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return (x.detach() * x).multiply_(x)

        @staticmethod
        def backward(context, grad):
            return factor * grad * context.saved_tensor()[0] ** 2

    result = audit_with_the_same_bits(lambda: train(Net(Cube.apply)))
    assert result.status == "pass"
    remarks = [each.size for each in result.remarks if each.kind == "custom_backward"]
    assert remarks == ([pytest.approx(size)] if size else [])


def test_nan_of_a_backward_pass_has_the_line_of_its_forward_call():
    def root(x):
        return (x * 0).sqrt()

    (finding,) = audit(lambda: train(Net(root), steps=1)).findings
    assert (finding.phase, finding.op) == ("backward", "sqrt")
    assert finding.source.endswith(line_of(root, "sqrt"))


def test_nan_that_a_script_only_reads_is_found():
    (finding,) = audit(lambda: float((paddle.ones([2]) - 2).log().mean())).findings
    assert (finding.op, finding.tensor) == ("log", "a number that the script reads")


def test_step_that_a_loss_scaler_skips_is_no_step():
    def work():
        model = Net()
        optimizer = sgd(model.parameters())
        for scale in (1e38, 1.0):
            (model(paddle.randn([6, 8])).sum() * scale).backward()
            # As `GradScaler` does, which switches itself off on a CPU.
            optimizer._set_auxiliary_var("found_inf", paddle.to_tensor([scale > 1]))
            optimizer.step()
            optimizer.clear_grad()

    result = audit(work)
    assert result.scope["Steps"] == "1, and 1 that the loss scaler skipped"
    assert not [each for each in result.findings if "_made" in each.variant]


def test_replicas_that_drift_apart_are_found(monkeypatch):
    """The ranks take turns in this process, since Paddle's own store would listen on every interface."""
    from parity_recorder.paddle import Recorder

    program = ProgramAudit(KnownDifferences.load([]))
    monkeypatch.setattr(paddle.distributed, "get_world_size", lambda: 2)
    for rank in range(2):
        monkeypatch.setattr(paddle.distributed, "get_rank", lambda rank=rank: rank)
        with Recorder(DirectSink(program.take, Hello("paddle", paddle.__version__)), orders_for(None)):
            train(Net(), steps=1, labels=[rank] * 6)
    (finding,) = program.result("ranks").findings
    assert "rank" in finding.message


def test_static_program_is_not_a_pass():
    def work():
        with (
            paddle.base.dygraph.guard(),
            paddle.pir_utils.IrGuard(),
            paddle.static.program_guard(paddle.static.Program()),
        ):
            total = paddle.static.data("x", [2]).sum()
            paddle.static.Executor().run(feed={"x": np.ones(2, "float32")}, fetch_list=[total])

    result = audit(work)
    assert (result.status, result.unjudged_calls[0].name) == ("unjudged", "static program")


def test_nothing_is_left_behind():
    from parity_recorder.paddle.gradients import Forward

    def found():
        return (
            gelu.__code__,
            kernels.relu,
            vars(paddle.Tensor)["__add__"],
            optimizers.Adam.step,
            inspect.signature(gelu),
        )

    def kept():
        gc.collect()
        return sum(type(each) is Forward for each in gc.get_objects())

    def work():
        earlier = kept()
        train(model)
        model(paddle.randn([6, 8]))
        assert kept() <= earlier

    before, model = found(), Net()
    assert [audit(work).unjudged_calls for _ in range(2)] == [[], []]
    assert found() == before


def test_shadow_is_the_float64_training():
    from parity_recorder.paddle import Recorder

    class Nowhere:
        def send(self, event):
            pass

    def weights(dtype):
        model, x = Net(written), paddle.randn([6, 8])
        model.to(dtype=dtype)
        with Recorder(Nowhere(), dataclasses.replace(orders_for(None), shadow="all")) as recorder:
            train(model, lambda each: optimizers.Adam(0.01, parameters=each), batch=lambda: x.astype(dtype))
            return model.first.weight.numpy(), recorder.calls.shadows.array(model.first.weight)

    (real, shadow), (exact, _) = weights("float32"), weights("float64")
    assert np.abs(shadow - exact).max() < 1e-13 < 1e-9 < np.abs(real - exact).max()


SCRIPT = """
import paddle
from paddle.nn.functional import cross_entropy

paddle.seed(0)
model = paddle.nn.Sequential(paddle.nn.Linear(8, 8), paddle.nn.BatchNorm1D(8), paddle.nn.Linear(8, 4))
schedule = paddle.optimizer.lr.StepDecay(0.01, 1)
optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
rows = paddle.io.TensorDataset([paddle.randn([600, 8]), paddle.randint(0, 4, [600])])
for x, labels in paddle.io.DataLoader(rows, batch_size=6):
    cross_entropy(model(x), labels).backward()
    optimizer.step()
    optimizer.clear_grad()
    schedule.step()
"""


def test_command_audits_an_unedited_script(project):
    (project.root / "train.py").write_text(SCRIPT)
    ran = CliRunner().invoke(main, ["audit", "--", sys.executable, "train.py"], catch_exceptions=False)
    (result,) = project.report().results
    assert (ran.exit_code, result.adapter, result.status, len(result.losses)) == (0, "paddle", "known", 3)
    assert [(each.node, each.source) for each in result.findings] == [("1", "train.py:11")]
