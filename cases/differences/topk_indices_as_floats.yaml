description: The indices of a top-k pass no gradient on, also after they become floats.
tags: [differences]
inputs:
  x: {values: [1, 3, 2], requires_grad: true}
  w: {values: [4, 5], requires_grad: true}
model:
  - {op: topk, inputs: [x], k: 2, output: indices}
  - {op: cast, name: places, dtype: float32}
  - {op: mul, name: weighted, inputs: [places, w]}
  - {op: cat, inputs: [weighted, x]}
  - {op: sum, name: loss}
expect:
  w.grad: [1, 2]
  x.grad: [1, 1, 1]
