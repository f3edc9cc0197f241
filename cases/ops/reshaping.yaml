description: A chain of ops that only lay elements out anew.
tags: [ops]
inputs:
  x: {shape: [2, 3, 4, 2], requires_grad: true}
model:
  - identity
  - {op: permute, dims: [0, -1, 1, 2]}
  - {op: flatten, start_dim: 1, end_dim: 2}
  - {op: flip, dims: [1, -1]}
  - {op: unflatten, dim: 1, unflattened_size: [3, -1]}
  - {op: transpose, dim0: -1, dim1: 1}
  - {op: roll, shifts: [1, -4], dims: [1, 3]}
  - {op: unsqueeze, dim: -2}
  - {op: reshape, shape: [-1, 1, 6, 4]}
  - {op: squeeze, dim: 1}
  - {op: roll, shifts: 5}
  - flatten
