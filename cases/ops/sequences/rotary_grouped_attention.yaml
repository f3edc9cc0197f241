description: Rotary embedding in both layouts, then four query heads on two heads of keys and values.
tags: [ops]
matrix:
  interleaved: [false, true]
inputs:
  query: {shape: [2, 4, 3, 6], requires_grad: true}
  key: {shape: [2, 2, 3, 6], requires_grad: true}
  value: {shape: [2, 2, 3, 5], requires_grad: true}
  positions: {values: [[[0, 1, 2]], [[7, 40, 900]]], dtype: int64}
model:
  - {op: rotary_embedding, name: q, inputs: [query, positions], interleaved: $interleaved}
  - {op: rotary_embedding, name: k, inputs: [key], interleaved: $interleaved, base: 500000}
  - {op: scaled_dot_product_attention, inputs: [q, k, value], is_causal: true, enable_gqa: true}
