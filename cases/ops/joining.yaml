description: Copies and joins, whose gradients add up or are cut apart. A detached copy passes none.
tags: [ops]
inputs:
  x: {shape: [2, 1, 3], requires_grad: true}
model:
  - {op: expand, name: expanded, size: [-1, 4, -1]}
  - {op: tile, name: tiled, inputs: [x], dims: [2, 1]}
  - {op: detach, name: constant, inputs: [x]}
  - {op: cat, inputs: [expanded, constant, tiled], dim: -2}
  - {op: repeat, name: repeated, repeats: [2, 1, 1, 2]}
  - {op: stack, inputs: [repeated, repeated], dim: -1}
