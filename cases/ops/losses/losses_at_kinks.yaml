description: Exact ties in the L1 and margin losses, where any subgradient is right.
tags: [ops]
inputs:
  x: {values: [1, 0, -2, 3], requires_grad: true}
  other: {values: [1, 0, 1, 3], requires_grad: true}
  sign: {values: [-1, 1, -1, 1]}
model:
  - {op: l1_loss, name: absolute, inputs: [x, other]}
  - {op: margin_ranking_loss, name: ranking, inputs: [x, other, sign]}
  - {op: hinge_embedding_loss, name: hinge, inputs: [x, sign]}
  - {op: stack, inputs: [absolute, ranking, hinge]}
