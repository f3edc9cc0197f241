description: The first query sees only the first key, however large its score for the second.
tags: [differences]
inputs:
  query: {values: [[200], [200]]}
  key: {values: [[1], [200]]}
  value: {values: [[2], [4]]}
model:
  - {op: scaled_dot_product_attention, name: attention, inputs: [query, key, value], is_causal: true}
expect:
  attention: [[2], [4]]
