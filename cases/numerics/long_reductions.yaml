description: Sums of many terms, of mixed sign, of one sign, and all alike, where the order of adding shows most.
tags: [numerics]
matrix:
  terms:
    mixed: {shape: [3, 60000], requires_grad: true}
    positive: {shape: [3, 60000], uniform: [0.5, 1], requires_grad: true}
    alike: {shape: [3, 60000], values: 0.1, requires_grad: true}
inputs:
  x: $terms
model:
  - {op: linear, name: product, out_features: 1, init: {weight: 0.3}}
  - {op: sum, name: total, inputs: [x], dim: 1, keepdim: true}
  - {op: transpose, inputs: [x], dim0: 0, dim1: 1}
  - {op: linear, name: tall, out_features: 2}
  - {op: mean, name: average}
  - {op: add, inputs: [product, total]}
  - {op: add, inputs: [add_5, average]}
  - {op: mean, name: loss}
