description: A query that holds a NaN gives NaN.
tags: [differences]
inputs:
  x: {values: [[[[2, -1], [3, 4]]]]}
  key: {values: [[[[1, 0], [0, 1]]]]}
model:
  - {op: log, name: query}
  - {op: scaled_dot_product_attention, inputs: [query, key, key]}
