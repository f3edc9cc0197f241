description: Every optimizer, with its defaults left behind, for long enough that RAdam starts to adapt.
tags: [optimizers]
matrix:
  optimizer:
    momentum: {type: sgd, lr: 0.05, momentum: 0.9}
    nesterov: {type: sgd, lr: 0.05, momentum: 0.8, nesterov: true}
    dampened: {type: sgd, lr: 0.05, momentum: 0.8, dampening: 0.3}
    adam: {type: adam, lr: 0.01, betas: [0.8, 0.95], eps: 1e-4}
    amsgrad: {type: adam, lr: 0.01, betas: [0.9, 0.6], amsgrad: true}
    adamw: {type: adamw, lr: 0.01, amsgrad: true}
    adamax: {type: adamax, lr: 0.01, betas: [0.8, 0.9]}
    adagrad: {type: adagrad, lr: 0.1, initial_accumulator_value: 0.01}
    adadelta: {type: adadelta, lr: 0.5, rho: 0.8, eps: 1e-4}
    rmsprop: {type: rmsprop, alpha: 0.9, momentum: 0.5, centered: true}
    nadam: {type: nadam, lr: 0.01, momentum_decay: 0.1}
    radam: {type: radam, lr: 0.01, betas: [0.9, 0.99]}
inputs:
  x: {shape: [6, 4]}
  target: {shape: [6, 2]}
model:
  - {op: linear, name: hidden, out_features: 5}
  - tanh
  - {op: linear, name: head, out_features: 2}
  - {op: mse_loss, name: loss, inputs: [head, target]}
train: {steps: 8, optimizer: $optimizer}
