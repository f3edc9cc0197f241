description: The largest and the smallest elements, their order and their places.
tags: [ops]
inputs:
  x: {shape: [3, 5, 6], requires_grad: true}
  table: {shape: [6], requires_grad: true}
model:
  - {op: sort, name: sorted, inputs: [x], dim: 1, descending: true}
  - {op: argsort, name: order, inputs: [x]}
  - {op: gather, name: shuffled, inputs: [sorted, order], dim: -1}
  - {op: topk, name: least, k: 3, dim: 1, largest: false}
  - {op: topk, name: places, k: 2, output: indices}
  - {op: gather, name: most, inputs: [least, places], dim: -1}
  - {op: argmax, name: best, inputs: [least], dim: -1, keepdim: true}
  - {op: argmin, name: worst, inputs: [least], dim: -1, keepdim: true}
  - {op: maximum, name: later, inputs: [best, worst]}
  - {op: index, name: scale, inputs: [table, later]}
  - {op: mul, inputs: [most, scale]}
