description: A sum over a map whose labels are all ignored is 0.
tags: [differences]
inputs:
  x: {shape: [4, 2, 256, 256], values: -1}
  label: {shape: [4, 256, 256], dtype: int64, values: 0}
model:
  - {op: nll_loss, name: loss, inputs: [x, label], ignore_index: 0, reduction: sum}
expect:
  loss: 0
