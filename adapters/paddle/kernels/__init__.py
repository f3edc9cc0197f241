"""The calls of Paddle's API, read as the catalogue's ops by what Paddle documents. It does not import Paddle.

One reader serves a function, its in-place form, its `Tensor` method, and the backward pass of each.
"""

from harness.adapter.calls import collect_kernels

KERNELS = collect_kernels(__name__, __path__)
