"""The catalogue, as an adapter reads it.

`OPS`, `RULES`, `SCHEDULES` and `CLIPS` hold every definition by its name in a case. A definition's fields are its
arguments. The classes that are named here serve `isinstance` and type annotations.
"""

from harness.ops import CLIPS, OPS, RULES, SCHEDULES, Clip, Op, Rule, Schedule, Spec
from harness.ops.activations import Gelu
from harness.ops.arithmetic import Additive, Choice
from harness.ops.attention import ScaledDotProductAttention
from harness.ops.broadcasting import Binary
from harness.ops.class_losses import CrossEntropy, NllLoss
from harness.ops.convolution import Conv, ConvTranspose
from harness.ops.distances import CosineSimilarity
from harness.ops.dropout import Dropout
from harness.ops.indexing import Gather, Index, Lookup, Narrow, Select
from harness.ops.interpolation import Interpolate
from harness.ops.joining import Cat, RepeatInterleave, Stack
from harness.ops.layer_norm import LayerNorm, RMSNorm, TrailingNorm
from harness.ops.linear import Linear
from harness.ops.multi_head import MultiHeadAttention
from harness.ops.normalization import BatchNorm, GroupNorm, InstanceNorm, TrackingNorm
from harness.ops.ordering import ArgExtreme, Sorting, TopK, WholeSort
from harness.ops.padding import Pad
from harness.ops.pixels import PixelShuffle, PixelUnshuffle
from harness.ops.pointwise_losses import HuberLoss, SmoothL1Loss
from harness.ops.pooling import Pool
from harness.ops.recurrent import Recurrent
from harness.ops.recurrent_cells import Rnn
from harness.ops.reductions import LogSumExp, Reduction, Std, Var
from harness.ops.reshaping import Permute, Transpose, Unflatten
from harness.ops.rotary import RotaryEmbedding
from harness.ops.scattering import IndexAdd, OneHot, Scatter, Writing
from harness.ops.schedules import OneCycle
from harness.ops.softmax import Softmin
from harness.ops.splitting import Chunk, Split, Splitting

__all__ = [
    "CLIPS",
    "OPS",
    "RULES",
    "SCHEDULES",
    "Additive",
    "ArgExtreme",
    "BatchNorm",
    "Binary",
    "Cat",
    "Choice",
    "Chunk",
    "Clip",
    "Conv",
    "ConvTranspose",
    "CosineSimilarity",
    "CrossEntropy",
    "Dropout",
    "Gather",
    "Gelu",
    "GroupNorm",
    "HuberLoss",
    "Index",
    "IndexAdd",
    "InstanceNorm",
    "Interpolate",
    "LayerNorm",
    "Linear",
    "LogSumExp",
    "Lookup",
    "MultiHeadAttention",
    "Narrow",
    "NllLoss",
    "OneCycle",
    "OneHot",
    "Op",
    "Pad",
    "Permute",
    "PixelShuffle",
    "PixelUnshuffle",
    "Pool",
    "RMSNorm",
    "Recurrent",
    "Reduction",
    "RepeatInterleave",
    "Rnn",
    "RotaryEmbedding",
    "Rule",
    "ScaledDotProductAttention",
    "Scatter",
    "Schedule",
    "Select",
    "SmoothL1Loss",
    "Softmin",
    "Sorting",
    "Spec",
    "Split",
    "Splitting",
    "Stack",
    "Std",
    "TopK",
    "TrackingNorm",
    "TrailingNorm",
    "Transpose",
    "Unflatten",
    "Var",
    "WholeSort",
    "Writing",
]
