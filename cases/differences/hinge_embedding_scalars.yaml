description: The unreduced loss of a scalar is a scalar.
tags: [differences]
inputs:
  x: {values: 0.25}
  sign: {values: -1}
model:
  - {op: hinge_embedding_loss, name: loss, inputs: [x, sign], reduction: none}
expect:
  loss: 0.75
