description: Self-attention and cross-attention, with each kind of mask.
tags: [ops]
matrix:
  layer:
    self: {op: multi_head_attention, inputs: [x], num_heads: 3, is_causal: true}
    cross: {op: multi_head_attention, inputs: [x, memory], num_heads: 2, bias: false}
    padded: {op: multi_head_attention, inputs: [x, x, x, padding], num_heads: 2, mask_type: key_padding, is_causal: true}
    biased: {op: multi_head_attention, inputs: [x, memory, memory, bias], num_heads: 2}
inputs:
  x: {shape: [2, 3, 6], requires_grad: true}
  memory: {shape: [2, 4, 5], requires_grad: true}
  padding: {values: [[false, false, true], [false, false, false]], dtype: bool}
  bias: {shape: [4, 3, 4]}
model: [$layer]
