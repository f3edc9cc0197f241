description: A target that needs a gradient gets one, as when a teacher is trained with its student.
tags: [differences]
matrix:
  loss:
    cross_entropy: {op: cross_entropy, gradient: [[0.854355, 0.554355]]}
    binary: {op: binary_cross_entropy, gradient: [[1.386294, 0.0]]}
    logits: {op: binary_cross_entropy_with_logits, gradient: [[-0.2, -0.5]]}
    kl_div: {op: kl_div, gradient: [[-0.586294, 0.212318]]}
inputs:
  x: {values: [[0.2, 0.5]], requires_grad: true}
  target: {values: [[0.25, 0.75]], requires_grad: true}
model:
  - {op: $loss.op, name: loss, inputs: [x, target], reduction: sum}
expect:
  target.grad: $loss.gradient
