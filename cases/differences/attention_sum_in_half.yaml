description: 100,000 queries read one value, whose gradient is their number. Added up in bfloat16, it falls short.
tags: [differences, nightly]
dtype: bfloat16
inputs:
  query: {shape: [1, 1, 100000, 1], scale: 0, offset: 1}
  key: {values: [[[[0.5]]]]}
  value: {values: [[[[0.25]]]], requires_grad: true}
model:
  - {op: scaled_dot_product_attention, inputs: [query, key, value]}
  - sum
