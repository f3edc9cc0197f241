description: PReLU as the first layer, on an input that needs no gradient.
tags: [differences]
inputs:
  x: {values: [[-1, 2]]}
model:
  - {op: prelu, name: act, init: {weight: 0.25}}
  - {op: sum, name: loss}
expect:
  act.weight.grad: [-1]
