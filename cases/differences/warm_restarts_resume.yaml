description: A schedule with warm restarts goes on from where its checkpoint left it.
tags: [differences]
inputs:
  x: {values: [[1]]}
model:
  - {op: linear, name: fc, out_features: 1, bias: false, init: {weight: 1}}
  - {op: sum, name: loss}
train:
  optimizer: {type: sgd, lr: 0.1, schedule: {type: cosine_annealing_warm_restarts, T_0: 4}}
phases:
  - {name: before, steps: 2, save: {as: checkpoint}}
  - {name: resumed, steps: 2, load: {from: before}}
expect:
  fc.weight: [[0.9]]
