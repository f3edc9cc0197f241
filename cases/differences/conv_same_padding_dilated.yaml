description: Padding 'same' keeps the dilation, so each output adds elements two apart.
tags: [differences]
inputs:
  x: {values: [[[1, 2, 3, 4, 5]]]}
model:
  - {op: conv1d, name: conv, out_channels: 1, kernel_size: 3, padding: same, dilation: 2, bias: false, init: {weight: 1}}
expect:
  conv: [[[4, 6, 9, 6, 8]]]
