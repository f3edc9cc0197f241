description: A model that was saved and loaded can be trained as a part of another, in every mode.
tags: [differences]
inputs:
  x: {values: [[1, 2]]}
model:
  - {op: linear, name: fc, out_features: 1, init: {weight: 1, bias: 0}}
  - {op: sum, name: loss}
train: {steps: 1, optimizer: {type: sgd, lr: 0.1}}
phases:
  - {name: saved, save: {as: model, output: fc}}
  - {name: loaded, load: {from: saved}}
expect:
  fc.weight: [[0.9, 0.8]]
