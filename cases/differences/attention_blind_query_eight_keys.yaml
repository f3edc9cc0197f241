description: A query whose keys are all masked gives zeros, however many keys there are.
tags: [differences]
inputs:
  query: {values: [[1]]}
  key: {values: [[1], [1], [1], [1], [1], [1], [1], [1]]}
  value: {values: [[1], [2], [3], [4], [5], [6], [7], [8]]}
  seen: {values: [[false, false, false, false, false, false, false, false]], dtype: bool}
model:
  - {op: scaled_dot_product_attention, name: attention, inputs: [query, key, value, seen]}
expect:
  attention: [[0]]
