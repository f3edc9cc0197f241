description: Weight decay added to the gradient, and taken from the parameter.
tags: [optimizers]
matrix:
  optimizer:
    sgd: {type: sgd, lr: 0.1, weight_decay: 0.2}
    momentum: {type: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.2}
    adam: {type: adam, lr: 0.01, weight_decay: 0.2}
    adamw: {type: adamw, lr: 0.01, weight_decay: 0.2}
    adagrad: {type: adagrad, weight_decay: 0.2}
inputs:
  x: {shape: [6, 4]}
  target: {shape: [6, 2]}
model:
  - {op: linear, name: hidden, out_features: 5}
  - tanh
  - {op: linear, name: head, out_features: 2}
  - {op: mse_loss, name: loss, inputs: [head, target]}
train: {steps: 3, optimizer: $optimizer}
