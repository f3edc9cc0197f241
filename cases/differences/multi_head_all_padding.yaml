description: In a sequence that is all padding, no key is attended to.
tags: [differences]
inputs:
  x: {values: [[[2], [4]]]}
  padding: {values: [[true, true]], dtype: bool}
model:
  - op: multi_head_attention
    name: attention
    inputs: [x, x, x, padding]
    num_heads: 1
    bias: false
    mask_type: key_padding
    init: {in_proj_weight: [[0], [0], [1]], out_proj.weight: 1}
expect:
  attention: [[[0], [0]]]
