description: At a probability of 0, the gradient is (x - target) / 1e-12, to every digit of float64.
tags: [differences]
dtype: float64
inputs:
  x: {values: [0], requires_grad: true}
  target: {values: [1]}
model:
  - {op: binary_cross_entropy, name: loss, inputs: [x, target]}
expect:
  loss: 100
  x.grad: [-1e12]
