description: >-
  An FC net fed by a loader with and without worker processes, on one place and on two. Every step's loss is the same
  with and without workers.
tags: [scenario, nightly]
seed: 90
matrix:
  workers: [0, 2]
  places: [1, 2]
inputs:
  image: {shape: [16, 784], uniform: [0, 1]}
  label: {shape: [16], dtype: int64, high: 10}
model:
  - {op: linear, name: fc1, out_features: 10, init: &constant {weight: 0.8, bias: 0.5}}
  - tanh
  - {op: linear, name: fc2, out_features: 20, init: *constant}
  - tanh
  - {op: linear, name: fc3, out_features: 30, init: *constant}
  - tanh
  - {op: linear, name: fc4, out_features: 10, init: *constant}
  - {op: softmax, name: prediction}
  - {op: log, name: log_p}
  - {op: nll_loss, name: loss, inputs: [log_p, label]}
train:
  epochs: 5
  optimizer: adam
  places: $places
  loader: {samples: 400, drop_last: true, workers: $workers}
compare:
  - {tensors: [loss], at: all, against: {variant: {workers: 0}}}
