description: >-
  ptb_rnn with two layers, text in which ids repeat, state carried between batches, dropout and gradient clipping.
tags: [scenario]
seed: 90
matrix:
  gradient: {sparse: true, dense: false}
inputs:
  ids: {shape: [4, 3], text: ptb/ptb.valid.txt, generate: tokens, high: 1000}
  labels: {shape: [4, 3], text: ptb/ptb.valid.txt, generate: tokens, high: 1000, shift: 1}
  last_h1: {shape: [4, 10], carry: lstm.h1}
  last_c1: {shape: [4, 10], carry: lstm.c1}
  last_h2: {shape: [4, 10], carry: lstm.h2}
  last_c2: {shape: [4, 10], carry: lstm.c2}
model:
  - op: embedding
    name: embed
    num_embeddings: 1000
    embedding_dim: 10
    sparse: $gradient
    init: {weight: &range {uniform: [-0.1, 0.1]}}
  - {op: dropout, p: 0.2}
  - op: unroll
    name: lstm
    state:
      h1: {start: last_h1, next: new_h1}
      c1: {start: last_c1, next: new_c1}
      h2: {start: last_h2, next: new_h2}
      c2: {start: last_c2, next: new_c2}
    layers:
      - {op: cat, inputs: [item, h1], dim: 1}
      - {op: linear, name: gates1, out_features: 40, init: &small {weight: *range, bias: *range}}
      - {op: narrow, inputs: [gates1], dim: 1, start: 0, length: 10}
      - {op: sigmoid, name: input_gate1}
      - {op: narrow, inputs: [gates1], dim: 1, start: 10, length: 10}
      - {op: tanh, name: candidate1}
      - {op: narrow, inputs: [gates1], dim: 1, start: 20, length: 10}
      - {op: sigmoid, name: forget_gate1}
      - {op: narrow, inputs: [gates1], dim: 1, start: 30, length: 10}
      - {op: sigmoid, name: output_gate1}
      - {op: mul, name: kept1, inputs: [c1, forget_gate1]}
      - {op: mul, name: added1, inputs: [input_gate1, candidate1]}
      - {op: add, name: new_c1, inputs: [kept1, added1]}
      - {op: tanh, name: squashed1}
      - {op: mul, name: new_h1, inputs: [squashed1, output_gate1]}
      - {op: dropout, name: between, p: 0.2}
      - {op: cat, inputs: [between, h2], dim: 1}
      - {op: linear, name: gates2, out_features: 40, init: *small}
      - {op: narrow, inputs: [gates2], dim: 1, start: 0, length: 10}
      - {op: sigmoid, name: input_gate2}
      - {op: narrow, inputs: [gates2], dim: 1, start: 10, length: 10}
      - {op: tanh, name: candidate2}
      - {op: narrow, inputs: [gates2], dim: 1, start: 20, length: 10}
      - {op: sigmoid, name: forget_gate2}
      - {op: narrow, inputs: [gates2], dim: 1, start: 30, length: 10}
      - {op: sigmoid, name: output_gate2}
      - {op: mul, name: kept2, inputs: [c2, forget_gate2]}
      - {op: mul, name: added2, inputs: [input_gate2, candidate2]}
      - {op: add, name: new_c2, inputs: [kept2, added2]}
      - {op: tanh, name: squashed2}
      - {op: mul, name: new_h2, inputs: [squashed2, output_gate2]}
  - {op: linear, name: logits, out_features: 1000, init: *small}
  - {op: transpose, name: by_class, dim0: 1, dim1: 2}
  - {op: cross_entropy, inputs: [by_class, labels], reduction: none}
  - {op: mean, dim: 0}
  - {op: sum, name: loss}
train:
  steps: 40
  optimizer: {type: sgd, lr: 0.5, clip: {type: norm, max_norm: 0.5}}
  sorted_gradients: true
compare:
  - {tensors: [parameters], at: start, against: {adapter: dygraph}}
  - {tensors: [parameters, loss, lstm.h1, lstm.c1, lstm.h2, lstm.c2], against: {adapter: dygraph}}
