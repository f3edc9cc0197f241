"""How a Paddle model is written, for dygraph mode or for a static program."""

from harness.adapter.source import Dialect

from .rows import ROWS

DYGRAPH = Dialect("paddle.nn.Layer", ROWS)
STATIC = Dialect("paddle.nn.Layer", ROWS, "paddle.static.nn.cond({condition}, {then}, {otherwise})")
