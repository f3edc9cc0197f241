description: For a target that sums to 2, the gradient is 2 * softmax(x) - target.
tags: [differences]
inputs:
  x: {values: [[1, 2, 3]], requires_grad: true}
  target: {values: [[1, 1, 0]]}
model:
  - {op: cross_entropy, name: loss, inputs: [x, target]}
expect:
  loss: 3.815212
  x.grad: [[-0.819939, -0.510543, 1.330482]]
