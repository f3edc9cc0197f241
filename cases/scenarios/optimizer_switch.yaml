description: >-
  Adam on even steps and SGD on odd ones, chosen inside the program. The constant weights make it ill-conditioned:
  correct frameworks drift far apart in float32, and must still pass.
tags: [scenario]
seed: 90
matrix:
  losses: [inside, outside]
inputs:
  image: {shape: [1, 784], uniform: [0, 1]}
  label: {shape: [1], dtype: int64, high: 10}
model:
  - {op: linear, name: fc1, out_features: 40, init: {weight: 0.99, bias: 0.5}}
  - {op: relu, name: hidden}
  - {op: linear, name: fc2, out_features: 10, init: {weight: 1.2, bias: 0.8}}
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
