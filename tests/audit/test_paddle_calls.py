"""Each way to call Paddle that has a reader is judged by a definition, forward and backward, and raises no alarm."""

import pytest

import harness

paddle = pytest.importorskip("paddle")
pytestmark = [pytest.mark.nightly, pytest.mark.skipif(paddle.__version__ < "3.3", reason="some arguments are new")]

CALLS = """
x+leaf(4); 2-x; 2/(x*x+1); 2**x; x**2; x**3; (x*x+1)**.5; x/3; -x; abs(x); x%2; x*leaf(); leaf()*x; x@leaf(4, 2)
x@leaf(4); leaf(3)@x; x.T; x.T.contiguous(); x.clone(); x.astype('float64'); x.astype('float16').astype('float32')
x*ids(3, 3, 4).astype('float32'); x+(ids(3, 4)/2); x*(ids(3, 4)*.5); x+leaf(4).astype('float64')
paddle.add(x, leaf(4), alpha=2); paddle.subtract(x, leaf(4)); paddle.divide(x, leaf(4)); paddle.maximum(x, leaf(4))
paddle.pow(x, 2); paddle.scale(x, 2, 1, False); paddle.add_n([x, x, leaf(3, 4)]); x.clip(-.5)
paddle.clip(x, -.5, paddle.to_tensor(.5)); paddle.where(x>0, x, 0.); paddle.where(x>0, x, leaf(4))
x.masked_fill(x>0, -1e4); x.exp().rsqrt(); x.tanh(); x.sin(); x.erf(); x.square(); x.floor()+x; x.sign()*x
x.sigmoid(); paddle.logit(x.sigmoid()); (x*1).add_(leaf(4)); (x*1).scale_(3.); (x*1).exp_(); F.relu_(x*1)
(x*1).tanh_(); (x*1).clip_(0, 1); (x*1).reshape_([12]); (x*1).unsqueeze_(0); (x*1).multiply_(leaf(3, 4))
(x*1).subtract_(x); (x*1).flatten_(); (x*1).masked_fill_(x>0, 1.); (x*1).tril_()
paddle.assign(x, paddle.zeros([3, 4])); paddle.assign(x); F.gelu(x); F.gelu(x, True); F.gelu(x, approximate='tanh')
F.silu(x); F.swish(x); F.elu(x); F.celu(x); F.selu(x); F.glu(x); F.hardshrink(x); F.hardswish(x); F.hardsigmoid(x)
F.hardtanh(x); F.leaky_relu(x, .2); F.mish(x); F.relu6(x); F.softplus(x); F.softplus(x, 2, 5); F.softshrink(x)
F.softsign(x); F.tanhshrink(x); F.log_sigmoid(x); F.thresholded_relu(x); F.prelu(x, leaf(4)); F.prelu(x, leaf(1))
F.softmax(x); F.softmax(x, 0); F.softmax(x, dim=0); F.log_softmax(x); F.softmax(x, dtype='float64'); F.normalize(x)
F.layer_norm(x, 4, leaf(4), leaf(4)); F.layer_norm(x, [4]); nn.LayerNorm([3, 4])(leaf(2, 3, 4))
nn.GroupNorm(2, 4)(leaf(2, 4, 3, 3)); nn.InstanceNorm2D(4)(leaf(2, 4, 3, 3)); nn.BatchNorm1D(4)(x)
nn.BatchNorm2D(4, data_format='NHWC')(leaf(2, 3, 3, 4)); nn.BatchNorm1D(4, use_global_stats=True)(x)
F.local_response_norm(leaf(2, 4, 3, 3), 3); F.dropout(x); F.dropout(F.relu(x), .3); F.dropout(x, axis=0)
F.dropout(x, training=False); F.dropout(x, 1.)+x; F.dropout(x, 0.); F.dropout(x, mode='downscale_in_infer')
F.dropout(x, training=False, mode='downscale_in_infer'); F.dropout2d(leaf(2, 3, 2, 2)); F.alpha_dropout(x)
F.dropout(x*1, inplace=True); x.sum(); x.sum(1); x.sum(dim=1, keepdim=True); paddle.sum(x, [0, 1]); x.sum(1, True)
x.mean(); x.mean(-1, keepdim=True); x.max(); x.max(1); x.floor().add(x*0).max(1); x.min(0); x.amax(1); x.prod(1)
x.logsumexp(1); x.var(1); x.std(); x.var(1, unbiased=False); x.norm(); x.norm(p=2, axis=1); x.norm(p=1)
paddle.linalg.vector_norm(x, axis=1); x.cumsum(1); x.cumsum(); x.cumprod(1); x*x.argmax(); x.topk(2)[0]; x.sort()
x*(x>0).sum(); paddle.cdist(x, leaf(2, 4)); x[0]; x[1, 2]; x[:, 1:3]; x[..., None]; x[::-1]; x[:, ::2]; x[ids(3, 5)]
x[x>0]; x[[0, 2]]; x[ids(3, 2), ids(4, 2)]; x[:, ids(4, 2, 2)]; x[ids(3)]; x[:paddle.to_tensor(2)]; x[...]
x.reshape([2, -1]); x.reshape([0, 2, 2]); x.reshape([paddle.to_tensor(2), 6]); x.view([12]); x.flatten()
x.unsqueeze([0, 2]); x[None].squeeze(); x.squeeze(0); x.expand([2, -1, -1]); x.tile([2, 1])
paddle.concat([x, x*2], 1); paddle.concat((x, paddle.ones([3, 4]))); paddle.stack([x, leaf(3, 4)]); x.split(2, 1)[1]
paddle.multiply(*x.chunk(2, 1)); x.split([1, -1], 1)[1]; sum(x.unbind(1)); sum(x); x.flip(0); x.roll(1, 0); x.roll(1)
x.tril(); x.triu(1); paddle.gather(x, ids(3, 5)); paddle.gather_nd(x, ids(3, 5, 2)); x.index_select(ids(4, 3), 1)
x.take_along_axis(ids(4, 3, 2), 1); x.repeat_interleave(2, 0); paddle.slice(x, [1], [1], [3])
x*F.one_hot(ids(4, 3), 4); x.moveaxis(0, 1); paddle.broadcast_to(x, [2, 3, 4]); x.t(); x.to('float64'); x.cpu()
x.unflatten(1, [2, 2]); x.reshape([3, 2, 2]).transpose([2, 0, 1])[1]; paddle.matmul(x, leaf(5, 4), transpose_y=True)
paddle.matmul(x, x, True); paddle.bmm(leaf(2, 3, 4), leaf(2, 4, 2)); paddle.matmul(leaf(2, 2, 3, 4), leaf(4, 2))
paddle.mm(x, leaf(4, 2)); paddle.addmm(leaf(3, 2), x, leaf(4, 2)); paddle.outer(x[0], x[1]); F.linear(x, leaf(4, 2))
F.linear(x[0], leaf(4, 2), leaf(2)); nn.Embedding(9, 4, padding_idx=0)(ids(9, 20))
nn.Embedding(9, 4, sparse=True)(ids(9, 2, 3))
F.scaled_dot_product_attention(leaf(2, 3, 2, 4), leaf(2, 3, 2, 4), leaf(2, 3, 2, 4))
F.scaled_dot_product_attention(leaf(2, 3, 2, 4), leaf(2, 3, 2, 4), leaf(2, 3, 2, 4), is_causal=True)
F.scaled_dot_product_attention(leaf(2, 3, 2, 4), leaf(2, 3, 2, 4), leaf(2, 3, 2, 4), paddle.randn([2, 1, 3, 3]))
F.scaled_dot_product_attention(leaf(2, 3, 2, 4), leaf(2, 3, 2, 4), leaf(2, 3, 2, 4), dropout_p=.2)
F.scaled_dot_product_attention(leaf(2, 3, 4, 4), leaf(2, 3, 2, 4), leaf(2, 3, 2, 4))
nn.LSTM(4, 8, 2)(leaf(2, 9, 4))[0]; nn.GRU(4, 8, direction='bidirect')(leaf(2, 9, 4))[1]
nn.SimpleRNN(4, 3)(leaf(2, 5, 4))[0]; nn.LSTMCell(4, 3)(x)[0]; nn.RNN(nn.GRUCell(4, 3))(leaf(2, 3, 4))[0]
nn.Conv1D(3, 2, 3, padding=1)(leaf(2, 3, 7)); nn.Conv2D(4, 4, 3, 2, 'SAME', groups=4)(leaf(2, 4, 6, 6))
nn.Conv2D(2, 3, 2, padding='same')(leaf(2, 2, 5, 5)); nn.Conv2D(2, 3, 3, padding=[1, 0, 2, 1])(leaf(2, 2, 5, 5))
nn.Conv2D(2, 3, 3, padding=1, padding_mode='reflect')(leaf(2, 2, 5, 5))
nn.Conv2D(2, 3, 3, padding=1, data_format='NHWC')(leaf(2, 5, 5, 2))
F.conv2d(leaf(1, 2, 5, 5), leaf(3, 2, 3, 3), padding=[[0, 0], [0, 0], [1, 1], [2, 2]], dilation=2)
nn.Conv3D(2, 2, 2)(leaf(1, 2, 3, 3, 3)); nn.Conv2DTranspose(2, 4, 3, 2, 1, 1)(leaf(2, 2, 3, 3))
nn.Conv1DTranspose(2, 4, 3, groups=2)(leaf(2, 2, 3)); F.max_pool2d(leaf(2, 2, 5, 5), 3, 2, 1)
F.max_pool2d(leaf(2, 2, 5, 5), 2, return_mask=True)[0]; F.avg_pool2d(leaf(2, 2, 5, 5), 3, 2, 1)
F.avg_pool1d(leaf(2, 2, 5), 3, 1, 1, exclusive=False); F.max_pool1d(leaf(2, 2, 5), 2)
F.adaptive_avg_pool2d(leaf(2, 2, 5, 5), [2, None]); F.adaptive_max_pool1d(leaf(2, 2, 5), 2)
F.pad(leaf(2, 2, 3, 3), [1, 0, 2, 1]); F.pad(x, [1, 0, 2, 1], value=1.)
F.pad(leaf(2, 2, 3), [1, 1], mode='replicate'); F.pad(leaf(2, 3, 4), [1, 1])
F.interpolate(leaf(1, 2, 3, 3), scale_factor=2); F.interpolate(leaf(1, 2, 3, 3), [5, 4], mode='bilinear')
F.interpolate(leaf(1, 2, 3, 3), [5, 4], mode='bilinear', align_corners=True)
F.interpolate(leaf(1, 2, 3, 3), [5, 4], mode='bicubic'); F.interpolate(leaf(1, 2, 3), [5], mode='linear')
F.pixel_shuffle(leaf(1, 4, 2, 2), 2); F.cross_entropy(x, ids(4, 3))
F.cross_entropy(x, ids(4, 3, 1), reduction='none'); F.cross_entropy(leaf(2, 4, 3), ids(4, 2, 3), axis=1)
F.cross_entropy(x, ids(4, 3), label_smoothing=.1)
F.cross_entropy(x, F.softmax(paddle.randn([3, 4])), soft_label=True); F.cross_entropy(x, ids(4, 3), paddle.rand([4]))
F.cross_entropy(F.softmax(x), ids(4, 3), use_softmax=False)
F.cross_entropy(x, paddle.to_tensor([0, 1, 2]), ignore_index=0); F.nll_loss(x, ids(4, 3))
F.softmax_with_cross_entropy(x, ids(4, 3, 1)); F.mse_loss(x, leaf(3, 4)); F.l1_loss(x, leaf(3, 4))
F.smooth_l1_loss(x, leaf(3, 4)); F.kl_div(x, paddle.rand([3, 4]), 'batchmean'); F.kl_div(x, paddle.rand([3, 4]))
F.binary_cross_entropy(x.sigmoid(), paddle.rand([3, 4]))
F.binary_cross_entropy_with_logits(x, paddle.rand([3, 4]), pos_weight=paddle.rand([4]))
F.cosine_similarity(x, leaf(3, 4)); F.pairwise_distance(x, leaf(3, 4))
F.margin_ranking_loss(x, leaf(3, 4), paddle.ones([3, 4])); F.triplet_margin_loss(x, leaf(3, 4), leaf(3, 4))
F.square_error_cost(x, leaf(3, 4))
"""


def leaf(*shape):
    tensor = paddle.randn(shape)
    tensor.stop_gradient = False
    return tensor


def ids(count, *shape):
    return paddle.randint(0, count, shape)


@pytest.mark.parametrize("call", [call for line in CALLS.strip().splitlines() for call in line.split("; ")])
def test_call_is_judged_by_a_definition(call):
    paddle.seed(1)
    names = {"paddle": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "leaf": leaf, "ids": ids, "x": leaf(3, 4)}
    with harness.audited() as audit:
        result = eval(call, names)
        (result * paddle.randn(result.shape).astype(result.dtype)).sum().backward()
    assert audit.result.scope["Arithmetic calls"].endswith(" 0 by a replay in float64, 0 not judged")
