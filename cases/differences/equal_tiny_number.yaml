description: A tiny number is not zero.
tags: [differences]
inputs:
  x: {values: [0, 1.0e-20, 1]}
  same: {values: [1, 1, 1]}
  different: {values: [0, 0, 0]}
model:
  - {op: eq, name: is_zero, inputs: [x], other: 0.0}
  - {op: where, name: y, inputs: [is_zero, same, different]}
expect:
  y: [1, 0, 0]
