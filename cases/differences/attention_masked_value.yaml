description: A masked value has no weight at all, however large it is.
tags: [differences]
inputs:
  query: {values: [[1]]}
  key: {values: [[1], [1]]}
  value: {values: [[2], [1e30]]}
  seen: {values: [[true, false]], dtype: bool}
model:
  - {op: scaled_dot_product_attention, name: attention, inputs: [query, key, value, seen]}
expect:
  attention: [[2]]
