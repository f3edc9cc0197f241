description: The binary cross-entropy of a NaN is NaN, and the other elements keep their values.
tags: [differences]
inputs:
  x: {values: [.nan, 0.5]}
  target: {values: [1, 0]}
model:
  - {op: binary_cross_entropy, inputs: [x, target], reduction: none}
