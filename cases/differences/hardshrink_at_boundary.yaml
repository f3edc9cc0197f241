description: Hardshrink zeroes an element of exactly lambd.
tags: [differences]
inputs:
  x: {values: [-0.5, 0.5, 2], requires_grad: true}
model:
  - {op: hardshrink, name: y}
  - {op: sum, name: loss}
expect:
  y: [0, 0, 2]
