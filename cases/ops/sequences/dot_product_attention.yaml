description: Attention with no mask, a causal one, a bool one and a learned bias.
tags: [ops]
matrix:
  mask:
    none: {inputs: [query, key, value], is_causal: false}
    causal: {inputs: [query, key, value], is_causal: true}
    bool: {inputs: [query, key, value, seen], is_causal: false}
    float: {inputs: [query, key, value, bias], is_causal: false}
inputs:
  query: {shape: [2, 2, 3, 4], requires_grad: true}
  key: {shape: [2, 2, 3, 4], requires_grad: true}
  value: {shape: [2, 2, 3, 5], requires_grad: true}
  seen: {values: [[true, false, true], [true, true, false], [false, true, true]], dtype: bool}
  bias: {shape: [2, 1, 3, 3], requires_grad: true}
model:
  - {op: scaled_dot_product_attention, inputs: $mask.inputs, is_causal: $mask.is_causal, scale: 0.7}
