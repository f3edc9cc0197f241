"""Kernels that only a GPU has, written for the CPU under their own schemas and conventions."""

import contextlib
import math

import torch

aten = torch.ops.aten
_NOTHING = torch.zeros(0, dtype=torch.uint8)


def _autograd():
    """A kernel runs below autograd."""
    kept = torch._C._dispatch_tls_local_exclude_set()
    for key in ("AutogradFunctionality", "ADInplaceOrView"):
        kept = kept.remove(getattr(torch._C.DispatchKey, key))
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), kept)


def _gradients(function, operands, upstream):
    with _autograd(), torch.enable_grad():
        wide = [each.detach().double().requires_grad_() for each in operands]
        pairs = [pair for pair in zip(function(*wide), upstream, strict=False) if pair[1] is not None]
        grads = torch.autograd.grad([output for output, _ in pairs], wide, [grad.double() for _, grad in pairs])
    return [grad.to(each.dtype) for grad, each in zip(grads, operands, strict=True)]


def _attend(query, key, value, bias=None, is_causal=False, ahead=0):
    scores = query.double() @ key.double().mT / math.sqrt(query.shape[-1]) + (0 if bias is None else bias)
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1 + ahead), -math.inf)
    return (scores.softmax(-1) @ value.double()).to(query.dtype), scores.logsumexp(-1).float()


def _flash(query, key, value, dropout_p=0.0, is_causal=False, *unused, **options):
    ahead = key.shape[2] - query.shape[2]
    return *_attend(query, key, value, None, is_causal, ahead), _NOTHING, _NOTHING, 0, 0, _NOTHING, _NOTHING, _NOTHING


def _flash_backward(grad, query, key, value, *others, **options):
    ahead = key.shape[2] - query.shape[2]
    return tuple(_gradients(lambda *qkv: _attend(*qkv, None, others[7], ahead), (query, key, value), [grad]))


def _efficient(query, key, value, bias, saves, dropout_p=0.0, is_causal=False, **options):
    output, saved = _attend(query, key, value, bias, is_causal)
    return output, torch.nn.functional.pad(saved, (0, -saved.shape[-1] % 32), value=math.inf), _NOTHING, _NOTHING


def _efficient_backward(grad, query, key, value, bias, *others, **options):
    return tuple(_gradients(_attend, (query, key, value, bias), [grad]))


def _cudnn_attention(query, key, value, bias, saves, dropout_p=0.0, is_causal=False, *unused, **options):
    output, saved = _attend(query, key, value, bias, is_causal)
    return output, saved[..., None], _NOTHING, _NOTHING, 0, 0, _NOTHING, _NOTHING, _NOTHING


def _cudnn_attention_backward(grad, query, key, value, *others, **options):
    return tuple(_gradients(lambda *qkv: _attend(*qkv, others[4], others[10]), (query, key, value), [grad]))


def _batch_norm_backward(x, grad, weight, running_mean, running_var, mean, inverse, eps, *unused):
    return aten.native_batch_norm_backward(grad, x, weight, None, None, mean, inverse, True, eps, [True] * 3)


def _rms_norm(x, shape, weight, eps):
    inverse = (x.double().square().mean(-1, keepdim=True) + eps).rsqrt()
    return (x * inverse * weight).to(x.dtype), inverse.float()


def _rms_norm_backward(grad, x, shape, inverse, weight, mask):
    values, scaled = x.double() * inverse, grad.double() * weight
    of_x = (scaled - values * (scaled * values).mean(-1, keepdim=True)) * inverse
    return of_x.to(x.dtype), (grad * values).sum(0).to(x.dtype)


def _recur(x, weights, states, mode, layers, is_batch_first, has_two_ways):
    kernel = (torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru)[mode]
    states, weights = [each.double() for each in states], [each.double() for each in weights]
    start = states if mode == 2 else states[0]
    return kernel(x.double(), start, weights, True, layers, 0.0, True, has_two_ways, is_batch_first)


def _rnn(x, weights, count, buffer, hx, cx, mode, size, projection, layers, is_batch_first, *others):
    outputs = _recur(x, weights, [hx, cx][: 1 + (mode == 2)], mode, layers, is_batch_first, others[2])
    return *(each.to(x.dtype) for each in (*outputs, _NOTHING)[:3]), _NOTHING, torch.zeros(0)


def _rnn_backward(x, weights, count, buffer, hx, cx, output, *others):
    upstream, (mode, _, _, layers, is_batch_first, _, _, has_two_ways) = others[:3], others[3:11]
    states = [hx, cx][: 1 + (mode == 2)]

    def recur(x, *rest):
        return _recur(x, rest[len(states) :], rest[: len(states)], mode, layers, is_batch_first, has_two_ways)

    of_x, *rest = _gradients(recur, [x, *states, *weights], upstream)
    return of_x, rest[0], rest[1] if mode == 2 else None, rest[len(states) :]


_KERNELS = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "_scaled_dot_product_cudnn_attention": _cudnn_attention,
    "_scaled_dot_product_cudnn_attention_backward": _cudnn_attention_backward,
    "cudnn_batch_norm": lambda *given: (*aten.native_batch_norm(*given), _NOTHING),
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "miopen_batch_norm": aten.native_batch_norm.default,
    "miopen_batch_norm_backward": _batch_norm_backward,
    "_fused_rms_norm": _rms_norm,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "_cudnn_rnn": _rnn,
    "_cudnn_rnn_backward": _rnn_backward,
}


@contextlib.contextmanager
def on_the_cpu():
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, kernel in _KERNELS.items():
            library.impl(name, kernel, "CPU")
        yield


def attention(t):
    def operands():
        return t(2, 2, 5, 8), t(2, 2, 7, 8), t(2, 2, 7, 8)

    return [
        aten._scaled_dot_product_flash_attention(*operands(), 0.0, True)[0],
        aten._scaled_dot_product_efficient_attention(*operands(), t(2, 2, 5, 7), True)[0],
        aten._scaled_dot_product_cudnn_attention(*operands(), None, True, 0.0, True)[0],
    ]


def norms(t):
    def operands():
        weight, bias, mean, variance = (t(3, dtype=torch.float32) for _ in range(4))
        return t(4, 3, 5), weight, bias, mean.detach(), variance.detach().abs(), True, 0.1, 1e-5

    rms = aten._fused_rms_norm(t(4, 9), [9], t(9), 1e-5)
    return [aten.cudnn_batch_norm(*operands())[0], aten.miopen_batch_norm(*operands())[0], rms[0]]


def recurrent(t):
    """Called by hand, since autograd's formula asks cuDNN for its layout."""
    for mode, gates, layers, ways in ((2, 4, 1, 2), (3, 3, 2, 1)):
        shapes = [(gates * 3, 3), (gates * 3, 3), (gates * 3,), (gates * 3,)] * 2
        x, hx, cx, *weights = (t(*shape).detach() for shape in [(2, 4, 3), (2, 2, 3), (2, 2, 3), *shapes])
        given = x, weights, 4, torch.zeros(0), hx, cx if mode == 2 else None
        options = mode, 3, 0, layers, True, 0.0, True, ways == 2, [], None
        output = aten._cudnn_rnn(*given, *options)[0]
        aten._cudnn_rnn_backward(*given, output, t(*output.shape).detach(), hx, None, *options, _NOTHING, [True] * 4)


CALLS = {"device_attention": attention, "device_norms": norms, "device_recurrent": recurrent}
