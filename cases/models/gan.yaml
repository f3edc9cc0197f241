description: >-
  A generator and a critic, each with its own Adam, take steps in turn. The critic judges real and generated
  samples in one batch.
tags: [models]
seed: 3
inputs:
  noise: {shape: [4, 3]}
  real: {shape: [4, 6], uniform: [-1, 1]}
  truth: {values: [[0.9], [0.9], [0.9], [0.9], [0], [0], [0], [0]]}
  wish: {values: [[1], [1], [1], [1]]}
model:
  - op: sequential
    name: generator
    layers: [{op: linear, name: hidden, out_features: 8}, relu, {op: linear, name: out, out_features: 6}, tanh]
  - {op: cat, inputs: [real, generator]}
  - op: sequential
    name: critic
    layers:
      - {op: linear, name: hidden, out_features: 8}
      - {op: leaky_relu, negative_slope: 0.2}
      - {op: linear, name: out, out_features: 1}
  - {op: binary_cross_entropy_with_logits, name: critic_loss, inputs: [critic, truth]}
  - {op: narrow, name: on_generated, inputs: [critic], dim: 0, start: 4, length: 4}
  - {op: binary_cross_entropy_with_logits, name: generator_loss, inputs: [on_generated, wish]}
train:
  steps: 6
  alternate:
    - {loss: critic_loss, optimizer: {type: adam, lr: 4e-3, betas: [0.5, 0.999], params: [critic]}}
    - {loss: generator_loss, optimizer: {type: adam, lr: 1e-3, betas: [0.5, 0.999], params: [generator]}}
