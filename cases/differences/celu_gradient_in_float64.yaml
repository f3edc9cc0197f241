description: CELU's gradient is e^(x / alpha) to all the digits of float64, with an alpha that float32 cannot hold.
tags: [differences]
dtype: float64
inputs:
  x: {values: [-0.3, -0.03], requires_grad: true}
model:
  - {op: celu, alpha: 0.3}
  - {op: sum, name: loss}
expect:
  x.grad: [0.36787944117144233, 0.9048374180359595]
