description: >-
  A language model with an LSTM unrolled from small ops, with a sparse and with a dense embedding gradient. Static and
  dygraph agree bit for bit.
tags: [scenario, nightly]
seed: 90
matrix:
  gradient: {sparse: true, dense: false}
inputs:
  ids: {values: [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]], dtype: int64}
  labels: {values: [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]], dtype: int64}
  zeros: {shape: [4, 10], values: 0}
model:
  - op: embedding
    name: embed
    num_embeddings: 1000
    embedding_dim: 10
    sparse: $gradient
    init: {weight: &range {uniform: [-0.1, 0.1]}}
  - op: unroll
    name: lstm
    state:
      h: {start: zeros, next: new_h}
      c: {start: zeros, next: new_c}
    layers:
      - {op: cat, inputs: [item, h], dim: 1}
      - {op: linear, name: gates, out_features: 40, init: &small {weight: *range, bias: *range}}
      - {op: narrow, inputs: [gates], dim: 1, start: 0, length: 10}
      - {op: sigmoid, name: input_gate}
      - {op: narrow, inputs: [gates], dim: 1, start: 10, length: 10}
      - {op: tanh, name: candidate}
      - {op: narrow, inputs: [gates], dim: 1, start: 20, length: 10}
      - {op: sigmoid, name: forget_gate}
      - {op: narrow, inputs: [gates], dim: 1, start: 30, length: 10}
      - {op: sigmoid, name: output_gate}
      - {op: mul, name: kept, inputs: [c, forget_gate]}
      - {op: mul, name: added, inputs: [input_gate, candidate]}
      - {op: add, name: new_c, inputs: [kept, added]}
      - {op: tanh, name: squashed}
      - {op: mul, name: new_h, inputs: [squashed, output_gate]}
  - {op: linear, name: logits, out_features: 1000, init: *small}
  - {op: transpose, name: by_class, dim0: 1, dim1: 2}
  - {op: cross_entropy, inputs: [by_class, labels], reduction: none}
  - {op: mean, dim: 0}
  - {op: sum, name: loss}
train:
  steps: 200
  optimizer: {type: sgd, lr: 0.001}
  sorted_gradients: true
compare:
  - {tensors: [parameters], at: start, against: {adapter: dygraph}}
  - {tensors: [parameters, loss, lstm.h, lstm.c], against: {adapter: dygraph}}
