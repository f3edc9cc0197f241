description: The unreduced loss of two scalars is a scalar.
tags: [differences]
inputs:
  a: {values: 1}
  b: {values: 2}
  sign: {values: 1}
model:
  - {op: margin_ranking_loss, name: loss, inputs: [a, b, sign], margin: 0.5, reduction: none}
expect:
  loss: 1.5
