inputs:
  x: {shape: [4, 6]}
  target: {shape: [4, 5]}
  coin: {shape: [1]}
model:
  - {op: linear, name: fc, out_features: 5}
  - {op: gt, name: heads, inputs: [coin], other: 0}
  - {op: cond, name: gate, inputs: [fc], if: heads, then: [{op: tanh, name: squash}], else: [{op: sigmoid, name: squash}]}
  - {op: mse_loss, name: loss, inputs: [gate, target]}
train:
  steps: 6
  optimizer: {type: sgd, lr: 0.1}
  accumulate: 2
