"""The aten kernels that PyTorch's dispatcher shows, read as the catalogue's ops. It does not import PyTorch.

A kernel's in-place, `out=` and `_foreach_` forms have the same reader.
"""

from harness.adapter.calls import collect_kernels

KERNELS = collect_kernels(__name__, __path__)
