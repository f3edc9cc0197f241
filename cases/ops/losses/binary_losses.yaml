description: Both binary cross-entropies with weights, and the margin losses.
tags: [ops]
matrix:
  reduction: [mean, sum, none]
inputs:
  x: {shape: [2, 3], scale: 2, requires_grad: true}
  other: {shape: [2, 3], requires_grad: true}
  target: {shape: [2, 3], uniform: [0, 1]}
  sign: {values: [[1, -1, 1], [-1, -1, 1]]}
model:
  - {op: sigmoid, name: p, inputs: [x]}
  - {op: binary_cross_entropy, name: of_p, inputs: [p, target], weight: [0.5, 1, 2], reduction: $reduction}
  - op: binary_cross_entropy_with_logits
    name: of_logits
    inputs: [x, target]
    weight: [2, 1, 0.5]
    pos_weight: [3, 0.25, 1]
    reduction: $reduction
  - {op: soft_margin_loss, name: soft, inputs: [x, sign], reduction: $reduction}
  - {op: margin_ranking_loss, name: ranking, inputs: [x, other, sign], margin: 0.3, reduction: $reduction}
  - {op: hinge_embedding_loss, name: hinge, inputs: [x, sign], margin: 2, reduction: $reduction}
  - {op: stack, inputs: [of_p, of_logits, soft, ranking, hinge]}
