description: Every weight is frozen before the second step, which should then change nothing.
tags: [differences]
inputs:
  x: {shape: [2, 3]}
model: [{op: linear, name: layer, out_features: 1}, mean]
train:
  steps: 2
  optimizer: {type: sgd, foreach: true, momentum: 0.9}
  events: [{step: 1, freeze: [layer]}]
