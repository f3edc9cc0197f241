description: An index may be smaller than its input along the other axes, and then reads their first elements.
tags: [differences]
inputs:
  x: {values: [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]}
  index: {values: [[[1]], [[0]]], dtype: int64}
model:
  - {op: gather, name: picked, inputs: [x, index], dim: 2}
expect:
  picked: [[[2]], [[5]]]
