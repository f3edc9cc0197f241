description: With a soft label, each class's term has that class's weight.
tags: [differences]
inputs:
  x: {values: [[1, 2, 3]], requires_grad: true}
  target: {values: [[0.5, 0.25, 0.25]]}
model:
  - {op: cross_entropy, name: loss, inputs: [x, target], weight: [1, 2, 4]}
expect:
  loss: 2.315212
