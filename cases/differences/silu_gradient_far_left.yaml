description: SiLU's gradient at -100, where e^-x overflows float32.
tags: [differences]
inputs:
  x: {values: [-100, 0], requires_grad: true}
model:
  - silu
  - {op: sum, name: loss}
expect:
  x.grad: [0, 0.5]
