description: 3,000 ones are added to one element.
tags: [differences]
dtype: float16
inputs:
  x: {values: [0, 0]}
  ids: {shape: [3000], dtype: int64, high: 1}
  ones: {shape: [3000], scale: 0, offset: 1}
model: [{op: index_add, name: total, inputs: [x, ids, ones], dim: 0}]
expect:
  total: [3000, 0]
