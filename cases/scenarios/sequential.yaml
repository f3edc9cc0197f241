description: >-
  A Sequential as a dygraph layer, through to_static, and saved and loaded. One has a Python `if` on a tensor.
tags: [scenario]
seed: 90
matrix:
  layers:
    named:
      op: sequential
      name: net
      layers:
        - {op: linear, name: fc1, out_features: 10}
        - {op: linear, name: fc2, out_features: 3}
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
  x: {shape: [16, 10], uniform: [0, 1]}
  mask: {values: [0, 0, 0]}
model: [$layers]
phases:
  - {name: eager, steps: 1}
  - {name: converted, mode: to_static, steps: 1, first_batch: 0, save: {as: model}}
  - {name: loaded, mode: dygraph, steps: 1, first_batch: 0, load: {from: converted}}
compare:
  - {phase: converted, against: {phase: eager}, tensors: [net], rtol: 1e-5}
  - {phase: loaded, against: {phase: eager}, tensors: [net], rtol: 1e-5}
