description: The reductions that take a list of axes, also on values with a large mean.
tags: [ops]
matrix:
  over:
    all: {dim: null, keepdim: false, offset: 0}
    last: {dim: -1, keepdim: false, offset: 1000}
    outer: {dim: [2, 0], keepdim: true, offset: 0}
inputs:
  x: {shape: [3, 4, 5], offset: $over.offset, requires_grad: true}
model:
  - {op: sum, name: sum, inputs: [x], dim: $over.dim, keepdim: $over.keepdim}
  - {op: mean, name: mean, inputs: [x], dim: $over.dim, keepdim: $over.keepdim}
  - {op: amax, name: amax, inputs: [x], dim: $over.dim, keepdim: $over.keepdim}
  - {op: amin, name: amin, inputs: [x], dim: $over.dim, keepdim: $over.keepdim}
  - {op: var, name: var, inputs: [x], dim: $over.dim, keepdim: $over.keepdim, correction: 2}
  - {op: std, name: std, inputs: [x], dim: $over.dim, keepdim: $over.keepdim, correction: 0}
  - {op: logsumexp, name: logsumexp, inputs: [x], dim: $over.dim, keepdim: $over.keepdim}
  - {op: norm, name: norm, inputs: [x], dim: $over.dim, keepdim: $over.keepdim, p: 3}
  - {op: stack, inputs: [sum, mean, amax, amin, var, std, logsumexp, norm]}
