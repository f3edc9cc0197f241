description: A masked value lies below any threshold, and is replaced.
tags: [differences]
inputs:
  x: {values: [-.inf, 2]}
model:
  - {op: threshold, name: y, threshold: 1, value: 0.5}
expect:
  y: [0.5, 2]
