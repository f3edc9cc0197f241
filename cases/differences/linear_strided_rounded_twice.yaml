description: 1 + 1/256 lies halfway between two bfloat16 numbers. Rounded before the bias is added, it is lost.
tags: [differences]
dtype: bfloat16
layout: strided
inputs:
  x: {values: [[[1, 0.00390625], [1, 0.00390625]], [[1, 0.00390625], [1, 0.00390625]]]}
model: [{op: linear, name: fc, out_features: 1, init: {weight: 1, bias: -0.75}}]
expect:
  fc: [[[0.25390625], [0.25390625]], [[0.25390625], [0.25390625]]]
