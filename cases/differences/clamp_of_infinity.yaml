description: With only an upper limit, a mask of -inf stays -inf.
tags: [differences]
inputs:
  x: {values: [3, 1]}
  mask: {values: [false, true], dtype: bool}
model:
  - {op: masked_fill, inputs: [x, mask], value: -.inf}
  - {op: clamp, max: 2}
  - {op: mul, other: 1.0e-38}
  - {op: exp, name: y}
expect:
  y: [1, 0]
