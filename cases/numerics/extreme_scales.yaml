description: Huge and tiny inputs. The tiniest make gradients whose squares fall below the smallest float32.
tags: [numerics]
matrix:
  scale: {tiniest: 1e-25, tiny: 1e-3, huge: 1e12}
inputs:
  x: {shape: [6, 10], scale: $scale, requires_grad: true}
model:
  - {op: linear, out_features: 10, bias: false}
  - elu
  - {op: linear, out_features: 5, bias: false}
  - {op: mean, name: loss}
train:
  steps: 4
  optimizer: {type: adam, lr: 0.001}
