description: Softmax and its relatives along the last, the first and a middle axis.
tags: [ops]
matrix:
  dtype: [float32, float64]
dtype: $dtype
inputs:
  x: {shape: [3, 4, 5], scale: 3, offset: 100, requires_grad: true}
model:
  - {op: softmax, name: softmax, inputs: [x]}
  - {op: softmax, name: over_channels, inputs: [x], dim: 1}
  - {op: log_softmax, name: log_softmax, inputs: [x]}
  - {op: log_softmax, name: over_batch, inputs: [x], dim: 0}
  - {op: softmin, name: softmin, inputs: [x], dim: -2}
  - op: stack
    inputs: [softmax, over_channels, log_softmax, over_batch, softmin]
