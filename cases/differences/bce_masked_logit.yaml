description: A logit of -inf is certain of a target of 0, and costs nothing.
tags: [differences]
inputs:
  x: {values: [-.inf, 1]}
  target: {values: [0, 1]}
model:
  - {op: binary_cross_entropy_with_logits, name: y, inputs: [x, target], reduction: none}
expect:
  y: [0, 0.31326168751822286]
