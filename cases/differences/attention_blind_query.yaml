description: A query whose keys are all masked, as in a padded row, gives zeros.
tags: [differences]
inputs:
  query: {values: [[1], [1]]}
  key: {values: [[1], [1]]}
  value: {values: [[2], [4]]}
  seen: {values: [[true, true], [false, false]], dtype: bool}
model:
  - {op: scaled_dot_product_attention, name: attention, inputs: [query, key, value, seen]}
expect:
  attention: [[3], [0]]
