description: optimizer_switch with random weights, so that the ReLU and the SGD steps matter.
tags: [scenario]
seed: 90
matrix:
  losses: [inside, outside]
inputs:
  image: {shape: [1, 784], uniform: [0, 1]}
  label: {shape: [1], dtype: int64, high: 10}
model:
  - {op: linear, name: fc1, out_features: 40}
  - {op: relu, name: hidden}
  - {op: linear, name: fc2, out_features: 10}
  - {op: softmax, name: prediction}
  - {op: log, name: log_p}
  - {op: nll_loss, name: even_loss, inputs: [log_p, label]}
  - {op: cross_entropy, name: odd_loss, inputs: [prediction, label]}
train:
  steps: 5
  losses: $losses
  alternate:
    - {loss: even_loss, optimizer: {type: adam, lr: 0.001}}
    - {loss: odd_loss, optimizer: {type: sgd, lr: 0.001}}
compare:
  - {tensors: [hidden, prediction, even_loss], against: {adapter: dygraph}, rtol: 1e-5}
