"""`harness.audited`: what an audit finds and remarks on, in this process."""

import copy
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import harness
from harness.audit import AuditError
from harness.errors import InputError
from harness.store import read_run
from support.audits import audit


class Net(nn.Module):
    def __init__(self, middle=functional.silu):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2))
        self.head, self.middle = nn.Linear(16, 4), middle

    def forward(self, x):
        return self.head(self.middle(self.body(x)))


def train(model, steps=2, lr=0.1, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr)
    for _ in range(steps):
        x = torch.randn(6, 8).to(model.head.weight.dtype)
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def line_of(function, offset=0):
    return f"test_block.py:{function.__code__.co_firstlineno + offset}"


def remarks(result, kind):
    return [remark for remark in result.remarks if remark.kind == kind]


def test_a_right_training_passes_with_the_same_bits_and_leaves_nothing_attached():
    patched = torch.autograd._engine_run_backward, threading.Thread.start, torch.optim.Optimizer.__init__
    bare, draw = train(Net()), torch.rand(3)
    with harness.audited() as block:
        watched = train(Net())
    assert all(map(torch.equal, [*bare.parameters(), draw], [*watched.parameters(), torch.rand(3)]))
    assert (block.result.status, len(block.result.losses), set(block.result.counts)) == (
        "pass",
        2,
        {"forward", "backward", "update"},
    )
    assert {"body.0", "head"} <= {module.path for module in block.result.modules}
    assert patched == (torch.autograd._engine_run_backward, threading.Thread.start, torch.optim.Optimizer.__init__)
    assert torch._C._len_torch_dispatch_stack() == 0


def test_a_gradient_whose_formula_a_dispatch_mode_changes_keeps_its_bits():
    def work():
        return train(Net(lambda h: h * (1 + h / 8).prod(-1, keepdim=True))).body[0].weight

    with harness.audited() as block:
        watched = work()
    assert torch.equal(watched, work())
    assert [each.name for each in block.result.unjudged_calls] == ["ProdBackward1"]


def test_a_block_that_computes_nothing_is_not_a_pass():
    with pytest.raises(AuditError, match="Nothing was judged"), harness.audited():
        torch.arange(3).view(1, 3)


def test_the_block_s_own_error_comes_through():
    with pytest.raises(RuntimeError, match="cannot be multiplied"), harness.audited():
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert torch._C._len_torch_dispatch_stack() == 0


def test_after_its_steps_the_block_runs_on():
    with harness.audited(steps=1) as block:
        watched = train(Net(), steps=3)
    assert len(block.result.losses) == 1
    assert torch.equal(watched.head.weight, train(Net(), steps=3).head.weight)


def test_the_op_that_makes_a_nan_is_named():
    def middle(h):
        return h.log()

    (finding,) = audit(lambda: train(Net(middle))).findings
    assert (finding.step, finding.op, finding.phase, finding.variant) == (0, "log", "forward", "nan_made")
    assert finding.source.endswith(line_of(middle, 1))


def test_an_infinite_gradient_names_its_forward_op():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    (finding,) = audit(lambda: layer(torch.tensor([[0.0], [4.0]])).sqrt().mean().backward()).findings
    assert "(aten.div, for the gradient of sqrt)" in finding.message
    assert "an infinity from 0.5 and values between 0 and 4." in finding.message


def test_an_infinite_gradient_is_placed_at_its_forward_line():
    def middle(h):
        return h.relu().sqrt() + h.abs().sqrt()

    (finding,) = audit(lambda: train(Net(middle))).findings
    assert (finding.phase, finding.node) == ("backward", "Net")
    assert finding.source.endswith(line_of(middle, 1))


def test_a_mask_is_no_origin_but_a_row_that_is_all_masked_is():
    def masked(count):
        return lambda h: h.masked_fill(torch.arange(16) < count, -torch.inf).softmax(-1)

    assert audit(lambda: train(Net(masked(15)))).status == "pass"
    assert [finding.op for finding in audit(lambda: train(Net(masked(16)))).findings] == ["_softmax"]


def test_a_nan_that_reaches_nothing_is_no_finding():
    assert audit(lambda: train(Net(lambda h: h + h.detach().log().nan_to_num(0, 0, 0)))).findings == []


@pytest.mark.parametrize("fused", [False, True])
def test_an_overflow_is_no_finding_if_the_loss_scaler_skips_the_step(fused):
    def work(scale, steps):
        model = Net()
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=scale, backoff_factor=2.0**-8)
        for _ in range(steps):
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(6, 8)).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    result = audit(lambda: work(2.0**24, 3))
    assert (result.status, result.scope["Steps"]) == ("pass", "2, and 1 that the loss scaler skipped")
    assert "skipped every step" in audit(lambda: work(2.0**24, 1)).reason


def test_weights_that_do_not_train_are_remarked_on():
    def work():
        model = Net().bfloat16()
        model.spare = nn.Linear(2, 2, bias=False)
        train(model, optimizer=torch.optim.SGD([*model.body.parameters(), model.spare.weight], 1e-5))

    result = audit(work)
    assert result.status == "pass"
    assert remarks(result, "lost_update")[0].size > 0.9
    assert "spare.weight" in remarks(result, "no_gradient")[0].message
    assert "head.weight" in remarks(result, "not_optimized")[0].message


def test_a_moving_average_that_cannot_move_is_remarked_on():
    def work():
        torch.ones(64, dtype=torch.bfloat16).lerp_(torch.full((64,), 2.0).bfloat16(), 0.001)

    (remark,) = remarks(audit(work), "lost_update")
    assert (remark.size, remark.source.endswith(line_of(work, 1))) == (1, True)


def test_the_place_where_precision_is_lost_is_remarked_on():
    def middle(h):
        far = h + 3000
        return far - 3000

    (remark,) = remarks(audit(lambda: train(Net(middle))), "precision_lost")
    assert remark.source.endswith(line_of(middle, 2))
    assert remarks(audit(lambda: train(Net())), "precision_lost") == []


@pytest.mark.parametrize("slip", [False, True])
def test_a_custom_backward_is_held_to_the_derivative_of_its_forward(slip):
    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, factor, h):
            ctx.save_for_backward(h)
            return h.view(-1).sigmoid().view_as(h).mul_(h) * factor

        @staticmethod
        def backward(ctx, grad):
            (h,) = ctx.saved_tensors
            s = h.sigmoid()
            return None, grad * (s if slip else s + h * s * (1 - s))

    result = audit(lambda: train(Net(lambda h: Silu.apply(1.0, h))))
    assert result.status == "pass"
    assert [remark.size > 0.1 for remark in remarks(result, "custom_backward")] == [True] * slip


def test_outside_kernels_are_counted_and_named():
    class ByNumpy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h):
            return torch.from_numpy(np.sin(h.detach().numpy()))

        @staticmethod
        def backward(ctx, grad):
            return grad

    def filled(h):
        shift = torch.empty(16)
        shift.numpy()[:] = 1
        return ByNumpy.apply(h) + shift

    result = audit(lambda: train(Net(filled)))
    assert result.is_partial
    assert {(each.name.rpartition(".")[2], each.calls) for each in result.unjudged_calls} == {
        ("ByNumpy", 2),
        ("outside kernel", 2),
    }


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_and_copies_keep_their_paths(reentrant):
    class Checkpointed(Net):
        def forward(self, x):
            return checkpoint(self.head, self.body(x), use_reentrant=reentrant)

    result = audit(lambda: train(copy.deepcopy(Checkpointed())))
    assert (result.status, {module.path for module in result.modules}) == ("pass", {"", "body.0", "body.1", "head"})


def test_inference_mode_and_other_threads_are_judged():
    def work():
        with torch.inference_mode():
            Net().eval()(torch.ones(6, 8))

    def in_a_thread():
        (thread := threading.Thread(target=work)).start()
        thread.join()

    result = audit(in_a_thread)
    assert (result.status, result.unjudged_calls) == ("pass", [])
    assert "linear" in result.passed_ops


def test_tensors_without_plain_values_pass_through():
    def work():
        torch.func.jvp(lambda x: x.sin() * 2, (torch.ones(3),), (torch.ones(3),))
        torch.fx.experimental.proxy_tensor.make_fx(torch.sin, tracing_mode="fake")(torch.ones(3))
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
        with torch.no_grad():
            encoder(torch.randn(1, 3, 8), src_key_padding_mask=torch.tensor([[False, False, True]]))

    result = audit(work)
    assert (result.status, result.is_partial) == ("pass", True)


def test_the_result_joins_a_report(tmp_path):
    audit(lambda: train(Net()), out=tmp_path, name="right")
    audit(lambda: train(Net(torch.log)), out=tmp_path, name="wrong")
    assert [(each.case, each.status) for each in read_run(tmp_path).results] == [("right", "pass"), ("wrong", "fail")]


def test_an_unknown_difference_cannot_be_allowed():
    with pytest.raises(InputError, match="unknown known difference"):
        audit(lambda: None, allow=["no-such-id"])
