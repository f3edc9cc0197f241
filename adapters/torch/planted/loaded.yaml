inputs:
  x: {shape: [8, 6]}
  target: {shape: [8, 3]}
model:
  - {op: linear, name: fc1, out_features: 8}
  - {op: batch_norm, name: bn}
  - {op: tanh, name: tanh}
  - {op: linear, name: fc2, out_features: 3}
  - {op: mse_loss, name: loss, inputs: [fc2, target]}
train:
  optimizer: {type: adam, lr: 0.01}
  loader: {samples: 28, shuffle: true, drop_last: true}
phases:
  - {name: first, epochs: 2, save: {as: checkpoint}}
  - {name: resumed, epochs: 1, load: {from: first}}
