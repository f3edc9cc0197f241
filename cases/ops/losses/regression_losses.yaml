description: The losses of a difference, with a gradient for the target too.
tags: [ops]
matrix:
  reduction: [mean, sum, none]
inputs:
  x: {shape: [4, 5], requires_grad: true}
  target: {shape: [4, 5], requires_grad: true}
model:
  - {op: mse_loss, name: squared, inputs: [x, target], reduction: $reduction}
  - {op: l1_loss, name: absolute, inputs: [x, target], reduction: $reduction}
  - {op: smooth_l1_loss, name: smooth, inputs: [x, target], beta: 0.4, reduction: $reduction}
  - {op: huber_loss, name: huber, inputs: [x, target], delta: 1.5, reduction: $reduction}
  - {op: stack, inputs: [squared, absolute, smooth, huber]}
