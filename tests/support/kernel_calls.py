"""Real calls of every kernel that has a reader. Each is a function of `t`, which draws a tensor of a shape."""

import math

import torch
import torch.nn.functional as F  # noqa: N812

aten = torch.ops.aten
IDS, MASK = torch.tensor([2, 0, 2, 1]), torch.arange(20).reshape(4, 5) % 3 == 0
PLACES = torch.tensor([[0, 3, 3], [1, 2, 4], [4, 0, 1]])
NOTHING = torch.zeros(0, dtype=torch.int64)


def each(functions, *shapes):
    return lambda t: [function(*(t(*shape) for shape in shapes)) for function in functions]


def named(home, names):
    return [getattr(home, name) for name in names.split()]


def plain(t, *shape):
    return t(*shape).detach()


def in_place(t):
    x, y = plain(t, 4, 5), plain(t, 4, 5)
    x.add_(x), x.mul_(y[0]), x.t().sub_(y.t(), alpha=0.3), x[:, ::2].div_(3), x.addcmul_(y, y, value=0.1)
    x.addcdiv_(y, y.abs() + 1, value=-0.1), x.lerp_(y, 0.1), x.lerp_(y, 0.9), x.clamp_(-1, 1), x.add_(y.float())
    x.copy_(y[0]), x.copy_(y.double()), x.fill_(0.1), x.fill_(y[0, 0]), x.zero_(), y.masked_fill_(MASK, -1e4)
    torch.add(y, y, out=x), torch.mm(y, y.t(), out=x.new_empty(0)), torch.sum(y, 0, out=x[0]), torch.cos(x, out=x)


def on_lists(t):
    xs, ys = [plain(t, 3, 4), plain(t), plain(t, 0)], [plain(t, 3, 4), plain(t), plain(t, 0)]
    torch._foreach_add_(xs, ys, alpha=0.5), torch._foreach_mul_(xs, [0.5, 2.0, 3.0]), torch._foreach_lerp_(xs, ys, 0.1)
    torch._foreach_mul_(xs, plain(t)), torch._foreach_addcmul_(xs, ys, ys, [0.1, 0.2, 0.3]), torch._foreach_neg(xs)
    torch._foreach_addcdiv_(xs, ys, ys, torch.tensor([0.1, 0.2, 0.3])), torch._foreach_maximum_(xs, ys)
    torch._foreach_norm(xs), torch._foreach_norm(xs[:2], math.inf), torch._foreach_max(xs[:2])
    torch._foreach_pow(0.5, ys), torch._foreach_clamp_min_(xs, 0.25), torch._foreach_sqrt_(xs)
    torch._foreach_add_(xs, plain(t), alpha=0.5), torch._foreach_copy_(xs, ys), torch._foreach_zero_(xs)


def fused(optimizer, scale=None, found=0.0, **options):
    def call(t):
        weights = [t(5, 7), t()]
        made = optimizer(weights, lr=0.25, fused=True, **options)
        if scale:
            made.grad_scale, made.found_inf = torch.tensor(scale), torch.tensor(found)
        for _ in range(2):
            for weight in weights:
                weight.grad = plain(t, *weight.shape)
            made.step()

    return call


def scaling(t):
    for last, streak in ((1.0, 0), (1.0, 1), (math.inf, 1)):
        found, grads = torch.zeros(1), [plain(t, 9).float(), torch.tensor([2.0, last])]
        torch._amp_foreach_non_finite_check_and_unscale_(grads, found, torch.tensor(0.25))
        torch._amp_update_scale_(torch.tensor(8.0), torch.tensor(streak, dtype=torch.int32), found, 2.0, 0.5, 2)


def lstm(**options):
    def call(t):
        layer = torch.nn.LSTM(3, 4, **options).to(t.dtype)
        sequence, (hidden, cell) = layer(t(5, 2, 3))
        return [sequence, hidden, cell, layer(t(3, 2, 3), (hidden.detach().requires_grad_(), cell.detach()))[0]]

    return call


def batch_norm(t, training=True, affine=True, tracks=True, wide=False):
    def like(x):
        return x.float() if wide else x

    running = [like(plain(t, 3)), like(plain(t, 3).abs() + 0.5)] if tracks else [None, None]
    return F.batch_norm(t(4, 3, 5) + 1, *running, *([like(t(3)), like(t(3))] if affine else [None] * 2), training)


def other_batch_norms(t):
    x, weight, bias, running = t(4, 3, 5), t(3), t(3), (plain(t, 3), plain(t, 3).abs())
    return [
        aten._native_batch_norm_legit(x, weight, bias, *running, True, 0.1, 1e-5)[0].detach(),
        aten._native_batch_norm_legit_no_training(x, weight, bias, *running, 0.1, 1e-5)[0],
        aten._batch_norm_no_update(x, weight, bias, *running, 0.1, 1e-5)[0].detach(),
        aten._batch_norm_with_update(x, weight, bias, *(each.clone() for each in running), 0.1, 1e-5)[0],
    ]


def attention(t):
    attend, x = F.scaled_dot_product_attention, t(2, 2, 6, 8)
    blind = torch.ones(6, 6, dtype=torch.bool).tril(-1)
    return [
        attend(x, x, x),
        # Its backward pass adds up blocks of queries in half precision.
        attend(t(1, 1, 100, 8), t(1, 1, 100, 8), t(1, 1, 100, 8).abs()).sum(),
        attend(t(2, 4, 5, 8), t(2, 2, 7, 8), t(2, 2, 7, 8), is_causal=True, enable_gqa=True),
        attend(t(2, 6, 2, 8).transpose(1, 2), t(2, 2, 6, 8), x, is_causal=True, scale=0.3),
        attend(t(2, 2, 6, 8), t(2, 2, 6, 8), x, plain(t, 2, 1, 1, 6)),
        attend(t(2, 2, 6, 8), t(2, 2, 6, 8), x, blind),
        attend(t(2, 6, 8), t(2, 6, 8), t(2, 6, 4), blind),
    ]


def grouped(t):
    ends = torch.tensor([8, 8, 24], dtype=torch.int32)
    (
        torch._grouped_mm(plain(t, 3, 8, 16), plain(t, 16, 24), ends),
        torch._grouped_mm(plain(t, 2, 8, 8), plain(t, 2, 8, 8)),
    )
    return torch._grouped_mm(t(24, 16), t(3, 8, 16).transpose(1, 2), ends)


def resize(shape, **options):
    return lambda t: F.interpolate(t(*shape), **options)


CALLS = {
    "functions": each(
        named(torch, "abs atan ceil cos erf exp exp2 expm1 floor neg sgn sigmoid sign sin tan tanh"), (4, 5)
    ),
    "functions_of_positives": lambda t: [
        f(t(4, 5).abs() + 0.1) for f in named(torch, "log log2 log10 log1p reciprocal rsqrt sqrt")
    ],
    "activations": each(
        named(
            F,
            "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu "
            "silu softplus softshrink",
        ),
        (5, 4),
    ),
    "activations_with_arguments": lambda t: [
        F.gelu(t(20), approximate="tanh"),
        F.threshold(t(20), 0.25, 2.0),
        F.elu(t(20) * 1, 0.5, True),
        F.celu(t(20), 0.5),
        F.leaky_relu(t(20) * 1, 0.2, True),
        F.softplus(t(20), 2, 1),
        torch.logit(t(20).sigmoid(), 0.125),
    ],
    "prelu": lambda t: [F.prelu(t(2, 3, 4), t(3)), F.prelu(t(9), t(1))],
    "without_axes": lambda t: [
        t().exp(),
        t() * t(),
        t().sum(0),
        t().softmax(0),
        t().cumsum(0),
        t().max(0)[0],
        t().sort()[0],
        t().flip(0),
        t().gather(0, IDS[1]),
        F.gelu(t()),
        t().norm(),
    ],
    "binary": each(named(torch, "add sub mul div maximum minimum max min remainder rsub"), (4, 1, 5), (3, 5)),
    "with_numbers": lambda t: [
        t(20) + 0.1,
        1 - t(20),
        t(20) * 0.3,
        t(20) / 7,
        2 / t(20),
        t(20) ** 2,
        t(20) ** 3,
        2 ** t(20),
        t(20).abs() ** -0.5,
        t(20) * t(),
        t() - t(20),
        t(20) * torch.tensor(0.3),
        t(20).abs() ** t(20),
        torch.add(t(20), t(20), alpha=0.3),
    ],
    "with_integers": lambda t: [
        t(4) * IDS,
        IDS / 3,
        IDS * 0.5,
        t(4, 5) * MASK,
        IDS + 1,
        IDS // 2,
        IDS % 2,
        IDS.exp(),
        IDS.sum(),
        MASK.sum(0),
        IDS.cumsum(0),
        IDS.clamp(max=1),
        (IDS * 3).to(t.dtype),
        (plain(t, 9) * 9).long(),
        plain(t, 9).int(),
        plain(t, 9).bool(),
        IDS > 0.5,
    ],
    "floor_division": lambda t: [plain(t, 20) * 8 // 2, torch.div(plain(t, 20), 0.25, rounding_mode="floor")],
    "three_operands": each(named(torch, "addcmul addcdiv lerp"), (4, 5), (5,), (4, 1)),
    "in_place": in_place,
    "on_lists": on_lists,
    "limits": lambda t: [
        t(20).clamp(-0.3, 0.3),
        t(20).clamp(min=0.1),
        t(20).clamp(t(20), t(1)),
        t(20).clamp_min(0.1),
        t(20).clamp_max(t(20)),
        t(20).clamp(-math.inf, 0),
    ],
    "comparisons": lambda t: [
        f(*pair)
        for f in named(torch, "eq ge gt le lt ne")
        for pair in ((t(4, 5), t(5)), (t(4).new_full([4], 0.1), 0.1), (t(4), IDS), (t(9), t(9).float()))
    ],
    "not_finite": lambda t: [
        f(torch.tensor([1, math.nan, math.inf, -math.inf], dtype=t.dtype))
        for f in named(torch, "isnan isinf isposinf isneginf isfinite nan_to_num")
    ],
    "choices": lambda t: [
        torch.where(MASK, t(4, 5), t(5)),
        torch.where(MASK, t(5), 0.1),
        t(4, 5).masked_fill(MASK, -math.inf),
        t(4, 5).masked_fill(MASK[0], t()),
        t(4, 5).masked_fill(MASK, torch.finfo(t.dtype).min),
    ],
    "dropout": lambda t: [
        torch.native_dropout(t(4, 9), 0.3, True)[0],
        F.dropout(t(4, 9), 0.3),
        torch.native_dropout(t(9), 0.3, False)[0],
    ],
    "factories": lambda t: [
        x := t(3),
        torch.zeros_like(x),
        torch.ones_like(x),
        torch.full_like(x, 0.1),
        x.new_ones(2),
        x.new_zeros(2),
        x.new_full([2], -math.inf),
        torch.zeros(2),
        torch.ones(2),
        torch.full([2], 3),
        torch.eye(3, 4),
        x.clone(),
        x.half(),
        aten.lift_fresh_copy(x.detach()),
    ],
    "ranges": lambda t: [
        torch.arange(9),
        torch.arange(0, 40, 2, dtype=t.dtype),
        torch.arange(-1, 1, 0.03),
        torch.linspace(-1, 1, 33),
        torch.linspace(0, 0.1, 1),
    ],
    "reductions": lambda t: [
        f(t(3, 4, 5), *over)
        for f in named(torch, "amax amin logsumexp mean prod sum std var")
        for over in ([1], [-1, True])
    ],
    "whole_reductions": each(named(torch, "amax max min mean prod sum norm argmax argmin"), (3, 5)),
    "wider_reductions": lambda t: [
        t(4, 5).sum((0, 1), dtype=torch.float32),
        t(4, 5).mean(0, dtype=torch.float64),
        t(4, 5).softmax(0, torch.float32),
        t(5, 4).t().cumsum(1, dtype=torch.float32),
    ],
    "norms": lambda t: [
        *(torch.linalg.vector_norm(t(4, 5), order, 1) for order in (0, 1, 2, 3, math.inf)),
        aten.norm(t(4, 5), 2, [0]),
        F.normalize(t(4, 5)),
    ],
    "two_results": lambda t: [
        *torch.var_mean(t(4, 5), 1, correction=0),
        *torch.std_mean(t(4, 5)),
        *plain(t, 4, 5).aminmax(dim=0),
        t(4, 5).max(1)[0],
        t(4, 5).min(0, True)[0],
        t(4, 5).argmax(1),
    ],
    "scans": lambda t: [t(4, 5).cumsum(0), t(4, 5).cumprod(1)],
    "ranking": lambda t: [
        t(4, 9).topk(3)[0],
        t(4, 9).topk(3, 0, False)[0],
        t(40).topk(9, sorted=False)[0],
        t(4, 40).floor().topk(5)[0],
        t(60).floor().sort(descending=True)[0],
        t(60).floor().sort(stable=True)[0],
    ],
    "histogram": lambda t: [torch.histc(IDS.float(), 4, 0, 3), torch.histc(plain(t, 30).float(), 5, -1.01, 1)],
    "empty": lambda t: [
        t(0, 3).sum(0),
        t(3, 0) @ t(0, 2),
        F.linear(t(2, 0), t(3, 0), t(3)),
        torch.cat([t(0), t(2, 3)]),
        t(4, 5).index_add(0, NOTHING, t(0, 5)),
        t(4, 5)[NOTHING],
        t(4, 5)[2:2],
        F.embedding(NOTHING, t(3, 2)),
        t(0, 3) * t(3),
    ],
    "reading": lambda t: [
        t(4, 5)[IDS],
        t(4, 5)[:, -IDS],
        t(4, 5)[MASK],
        t(3, 4, 5)[IDS, :, IDS],
        t(4, 5).gather(1, PLACES),
        t(4, 5).index_select(1, IDS.int()),
        t(4, 5).take(PLACES),
        t(5).masked_select(MASK),
        aten._unsafe_index(t(4), [IDS]),
    ],
    "views": lambda t: [
        t(4, 5)[1],
        t(4, 9)[:, 1:-1:2],
        t(4, 9).unfold(1, 4, 2),
        t(4, 5).diagonal(1),
        t(4, 6).chunk(2, 1)[0],
        t(4, 5).unbind()[1],
    ],
    "writing": lambda t: [
        t(4, 5).index_put([IDS], t(5)),
        t(4, 5).index_put([MASK], t()),
        t(4, 5).index_put([IDS], t(4, 5), True),
        aten._unsafe_index_put(t(4), [IDS], t(4)),
        aten._index_put_impl_(t(4) * 1, [IDS], t(4), True),
        t(4, 5).scatter(1, PLACES, t(3, 3)),
        t(4, 5).scatter(1, PLACES, 0.1),
        t(4, 5).scatter_add(1, PLACES, plain(t, 4, 4)),
        t(4, 5).index_add(0, IDS, t(4, 5), alpha=2),
        t(4, 5).scatter_reduce(1, PLACES, t(3, 3), "sum"),
    ],
    "overwriting": lambda t: [
        t(4, 5).index_copy(1, IDS[1:], t(4, 3)),
        t(4, 5).index_fill(0, IDS, 0.1),
        t(4, 5).select_scatter(t(5), 0, 1),
        t(4, 5).slice_scatter(t(4, 2), 1, 1, None, 2),
        t(4, 5).masked_scatter(MASK, t(9)),
    ],
    "embedding": lambda t: [
        F.embedding(PLACES, t(6, 4), 3),
        F.embedding(IDS[0], t(6, 4)),
        F.embedding(PLACES * 700, t(3000, 44), 700),
    ],
    "joining": lambda t: [
        torch.cat([t(2, 3), t(2, 1).float()], -1),
        torch.stack([x := t(3), x], 1),
        t(2, 3).repeat(2, 1, 2),
        t(3, 4).flip(0, 1),
        t(3, 4).roll(1),
        t(3, 4).roll((1, -1), (0, 1)),
        t(4, 4).tril(-1),
        t(4, 4).triu(),
        F.pixel_shuffle(t(1, 4, 2, 2), 2),
        F.pixel_unshuffle(t(1, 1, 4, 4), 2),
    ],
    "padding": lambda t: [
        F.pad(t(3, 4), (1, -1, 2, 0), value=0.1),
        F.pad(t(3, 4), (1, 1), value=-math.inf),
        F.pad(PLACES, (0, 1), value=-100),
        *(F.pad(t(2, *[4] * rank), [1, 2] * rank, mode) for mode in ("reflect", "replicate") for rank in (1, 2, 3)),
    ],
    "products": lambda t: [
        t(4, 5) @ t(3, 5).t(),
        (x := t(4, 4)) @ x,
        t(2, 4, 5) @ t(2, 5, 3),
        t(5) @ t(5),
        t(4, 5) @ t(5),
        F.linear(t(2, 4, 5), t(3, 5), t(3)),
    ],
    "added_products": lambda t: [
        torch.addmm(t(4, 1), t(4, 5), t(5, 3), beta=0.5, alpha=2),
        torch.baddbmm(t(1) * math.nan, t(2, 4, 5), t(2, 5, 3), beta=0, alpha=0.25),
        torch.addmv(t(4), t(4, 5), t(5)),
        torch.addr(t(4, 5), t(4), t(5)),
    ],
    "grouped_products": grouped,
    "convolution": lambda t: [
        F.conv1d(t(2, 4, 9), t(4, 1, 3), t(4), 2, 1, groups=4),
        F.conv2d(t(2, 3, 6, 6).to(memory_format=torch.channels_last), t(4, 3, 3, 2), None, 1, (1, 0), 2),
        F.conv2d(plain(t, 2, 5, 5), t(3, 2, 2, 2), t(3), padding="same"),
        torch._convolution(t(1, 2, 5), t(2, 2, 2), None, [1], [0], [1], False, [0], 1, *[False] * 4),
        F.conv3d(t(1, 2, 4, 4, 4), t(2, 2, 2, 2, 2), t(2)),
    ],
    "transposed_convolution": lambda t: [
        F.conv_transpose1d(t(2, 4, 5), t(4, 3, 3), t(6), 2, 1, 1, 2),
        F.conv_transpose2d(t(2, 2, 3, 3), t(2, 3, 2, 2), t(3), 2),
    ],
    "max_pooling": lambda t: [
        F.max_pool1d(t(2, 2, 9), 2),
        F.max_pool2d(t(2, 2, 7, 7).relu(), 3, 2, 1, ceil_mode=True),
        F.max_pool2d(t(2, 4, 4), 2),
        F.max_pool3d(t(1, 2, 4, 4, 4), 2),
        F.adaptive_max_pool2d(t(1, 2, 5, 7), 3),
        F.adaptive_max_pool3d(t(1, 2, 3, 4, 5), 2),
    ],
    "average_pooling": lambda t: [
        F.avg_pool1d(t(2, 2, 9), 2),
        F.avg_pool2d(t(2, 7, 7), 3, 2, 1, True, False),
        F.avg_pool3d(t(1, 2, 4, 4, 4).float(), 2),
        F.adaptive_avg_pool2d(t(1, 2, 5, 7), 3),
        F.adaptive_avg_pool3d(t(1, 2, 3, 4, 5), 2),
    ],
    "nearest": lambda t: [
        F.interpolate(t(1, 2, *[3] * rank), scale_factor=factor) for rank, factor in ((1, 1.7), (2, 2), (3, 2))
    ],
    "linear": resize((1, 2, 5), size=8, mode="linear"),
    "bilinear": resize((1, 2, 5, 4), scale_factor=1.5, mode="bilinear"),
    "bicubic": resize((1, 2, 5, 4), size=(7, 3), mode="bicubic", align_corners=True),
    "trilinear": resize((1, 2, 3, 3, 3), scale_factor=2, mode="trilinear"),
    "class_losses": lambda t: [
        *(
            F.cross_entropy(t(4, 5), IDS, weight, reduction=how, ignore_index=0)
            for how in ("none", "mean", "sum")
            for weight in (None, plain(t, 5).abs())
        ),
        F.nll_loss(t(5), IDS[0]),
        F.nll_loss(t(1, 5, 3, 3), PLACES[None], plain(t, 5).abs()),
        F.nll_loss(t(4, 33000), IDS * 9000),
    ],
    "pointwise_losses": lambda t: [
        f(t(4, 5), t(4, 5), reduction=how)
        for f in named(F, "huber_loss mse_loss smooth_l1_loss")
        for how in ("none", "mean")
    ],
    "binary_losses": lambda t: [
        F.soft_margin_loss(t(9), plain(t, 9).sign()),
        *(
            F.binary_cross_entropy(t(4, 5).sigmoid(), MASK.to(t.dtype), weight)
            for weight in (None, plain(t, 4, 1).abs())
        ),
        *(
            F.binary_cross_entropy_with_logits(t(4, 5), MASK.to(t.dtype), pos_weight=weight)
            for weight in (None, plain(t, 5).abs())
        ),
    ],
    "softmax": lambda t: [f(t(3, 4, 9), dim) for f in (F.softmax, F.log_softmax) for dim in (1, -1)],
    "attention": attention,
    "layer_norm": lambda t: [
        F.layer_norm(t(3, 4, 5), [4, 5], t(4, 5), t(4, 5)),
        F.layer_norm(t(9, 4).t(), [9]),
        F.layer_norm(plain(t, 4, 9), [9], None, t(9)),
        F.layer_norm(t(4, 9), [9], t(9).float(), t(9).float()),
    ],
    "group_norm": lambda t: [
        F.group_norm(t(2, 4, 5), 2, t(4), t(4)),
        F.group_norm(t(2, 4, 3, 3), 4),
        F.instance_norm(t(2, 3, 9)),
    ],
    "batch_norm": lambda t: [
        batch_norm(t),
        batch_norm(t, training=False),
        batch_norm(t, affine=False, tracks=False),
        batch_norm(t, wide=True),
    ],
    "other_batch_norms": other_batch_norms,
    "weight_norm": lambda t: [
        torch._weight_norm(t(4, 3, 5), t(4, 1, 1), 0),
        torch._weight_norm(t(4, 3, 5), t(1, 1, 5), 2),
    ],
    "lstm": lstm(bidirectional=True),
    "lstm_without_bias": lstm(bias=False),
    "fused_adamw": fused(torch.optim.AdamW),
    "fused_adam": fused(torch.optim.Adam, 4.0, amsgrad=True, maximize=True, weight_decay=0.1),
    "fused_skipped": fused(torch.optim.AdamW, 4.0, found=1.0),
    "fused_sgd": fused(torch.optim.SGD, momentum=0.9, dampening=0.1),
    "fused_plain_sgd": fused(torch.optim.SGD, 4.0, weight_decay=0.1),
    "fused_adagrad": fused(torch.optim.Adagrad, lr_decay=0.1),
    "loss_scaling": scaling,
}
