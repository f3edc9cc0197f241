description: sequential with training, on inputs that send one converted and one saved program down both branches.
tags: [scenario]
seed: 90
matrix:
  layers:
    named:
      op: sequential
      name: net
      layers:
        - {op: linear, name: fc1, out_features: 10, init: {bias: 0}}
        - {op: linear, name: fc2, out_features: 3, init: {bias: 0}}
        - {op: mean, name: m}
        - {op: lt, name: negative, other: 0}
        - {op: cond, name: masked, inputs: [fc2], if: negative, then: [{op: mul, inputs: [fc2, mask]}]}
        - {op: sub, name: centred, inputs: [masked, m]}
    nested:
      op: sequential
      name: net
      layers:
        - {op: sequential, name: first, layers: [{op: linear, name: fc, out_features: 10}, sigmoid]}
        - {op: sequential, name: second, layers: [{op: linear, name: fc, out_features: 3}, relu]}
inputs:
  x: {shape: [16, 10], uniform: [-1, 1], requires_grad: true}
  mask: {values: [0, 0, 0]}
  target: {shape: [16, 3]}
model:
  - $layers
  - {op: mse_loss, name: loss, inputs: [net, target]}
train:
  steps: 8
  optimizer: {type: sgd, lr: 0.01, momentum: 0.5}
phases:
  - {name: eager}
  - {name: converted, mode: to_static, first_batch: 0, save: {as: model, output: net}}
  - {name: loaded, mode: dygraph, first_batch: 8, load: {from: converted, as: model}}
  - {name: rebuilt, first_batch: 8, load: {from: converted, as: parameters}}
compare:
  - {phase: converted, against: {phase: eager}, tensors: [net, loss, parameters], at: all, rtol: 1e-5, atol: 1e-7}
  - {phase: loaded, against: {phase: rebuilt}, tensors: [net, loss, parameters], at: all, rtol: 1e-5, atol: 1e-7}
