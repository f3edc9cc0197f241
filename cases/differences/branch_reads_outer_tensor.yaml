description: The gradient of a branch that is taken can use a tensor from before the branch.
tags: [differences]
inputs:
  x: {values: [-1, -2], requires_grad: true}
model:
  - {op: mul, name: doubled, other: 2}
  - {op: mean, name: m}
  - {op: lt, name: negative, other: 0}
  - {op: cond, name: gate, inputs: [doubled], if: negative, then: [{op: mul, inputs: [doubled, doubled]}]}
  - {op: sub, inputs: [gate, m]}
  - {op: sum, name: loss}
expect:
  loss: 26
  x.grad: [-10, -18]
