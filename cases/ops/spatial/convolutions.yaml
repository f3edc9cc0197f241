description: A convolution and a transposed one of each rank, with stride, padding, dilation and groups.
tags: [ops]
matrix:
  rank:
    1d: {shape: [2, 4, 11], conv: conv1d, back: conv_transpose1d, kernel: 3, stride: 2, extra: 1}
    2d: {shape: [2, 4, 9, 8], conv: conv2d, back: conv_transpose2d, kernel: [3, 2], stride: [2, 3], extra: [0, 2]}
    3d: {shape: [2, 4, 5, 4, 6], conv: conv3d, back: conv_transpose3d, kernel: [2, 1, 3], stride: 2, extra: [1, 0, 1]}
inputs:
  x: {shape: $rank.shape, requires_grad: true}
model:
  - {op: $rank.conv, name: down, out_channels: 6, kernel_size: $rank.kernel, stride: $rank.stride, padding: 1, dilation: 2, groups: 2}
  - {op: $rank.conv, name: depthwise, out_channels: 12, kernel_size: 2, padding: same, groups: 6, bias: false}
  - op: $rank.back
    name: up
    out_channels: 3
    kernel_size: $rank.kernel
    stride: $rank.stride
    padding: 1
    output_padding: $rank.extra
    dilation: 2
    groups: 3
  - {op: $rank.conv, name: mix, out_channels: 2, kernel_size: 2, padding: valid}
