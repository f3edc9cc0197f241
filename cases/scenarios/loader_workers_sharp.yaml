description: loader_workers with random weights and shuffling, so that every sample's values and place matter.
tags: [scenario, nightly]
seed: 90
matrix:
  workers: [0, 2]
  places: [1, 2]
inputs:
  image: {shape: [16, 784], uniform: [0, 1]}
  label: {shape: [16], dtype: int64, high: 10}
model:
  - {op: linear, name: fc1, out_features: 10}
  - tanh
  - {op: linear, name: fc2, out_features: 20}
  - tanh
  - {op: linear, name: fc3, out_features: 30}
  - tanh
  - {op: linear, name: fc4, out_features: 10}
  - {op: softmax, name: prediction}
  - {op: log, name: log_p}
  - {op: nll_loss, name: loss, inputs: [log_p, label]}
train:
  epochs: 5
  optimizer: adam
  places: $places
  loader: {samples: 400, drop_last: true, workers: $workers, shuffle: true}
compare:
  - {tensors: [loss], at: all, against: {variant: {workers: 0}}}
