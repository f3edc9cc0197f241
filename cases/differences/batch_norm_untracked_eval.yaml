description: Without running statistics, eval mode uses the batch's, in the gradient too.
tags: [differences]
inputs:
  x: {values: [[1], [2], [4]], requires_grad: true}
model:
  - {op: batch_norm, name: bn, track_running_stats: false, init: {weight: 1}}
  - {op: select, dim: 0, index: 0}
  - {op: sum, name: loss}
train:
  steps: 1
  optimizer: sgd
  events: [{step: 0, layers: eval}]
expect:
  x.grad: [[0.229082], [-0.34362], [0.114538]]
