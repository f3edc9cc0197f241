description: A NaN among eight logits makes the whole softmax NaN.
tags: [differences]
inputs:
  x: {values: [[.nan, 1, 2, 3, 4, 5, 6, 7]]}
model:
  - {op: softmax, name: y, dim: 1}
expect:
  y: [[.nan, .nan, .nan, .nan, .nan, .nan, .nan, .nan]]
