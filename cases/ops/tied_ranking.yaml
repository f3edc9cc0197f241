description: >-
  Equal elements, and two writes to one place. Any choice among them is right, but a stable sort keeps their order.
tags: [ops]
inputs:
  x: {shape: [3, 40], requires_grad: true}
  offsets: {shape: [3, 40], requires_grad: true}
model:
  - {op: sign, name: signs, inputs: [x]}
  - {op: relu, inputs: [x]}
  - {op: mul, name: tied, inputs: [signs, relu_1]}
  - {op: topk, name: least, inputs: [tied], k: 5, largest: false}
  - {op: topk, name: places, inputs: [signs], k: 5, output: indices}
  - {op: argsort, name: order, inputs: [signs], descending: true}
  - {op: argsort, name: kept_order, inputs: [signs], descending: true, stable: true}
  - {op: gather, name: shuffled, inputs: [offsets, order], dim: 1}
  - {op: gather, name: twice_shuffled, inputs: [shuffled, kept_order], dim: 1}
  - {op: argmin, name: first, inputs: [signs], dim: 1, keepdim: true}
  - {op: minimum, name: repeated, inputs: [places, first]}
  - {op: gather, name: source, inputs: [x, places], dim: 1}
  - {op: add, name: terms, inputs: [least, source]}
  - {op: scatter, inputs: [twice_shuffled, repeated, terms], dim: 1}
