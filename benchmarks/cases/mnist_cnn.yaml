description: The CNN of `trainings/`, on generated digits.
seed: 90
inputs:
  image: {shape: [128, 1, 28, 28], generate: digits, scale: 0.00784313725, offset: -1}
  label: {shape: [128], dtype: int64, generate: digit_labels}
model:
  - {op: conv2d, name: conv1, out_channels: 20, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - {op: batch_norm, name: norm}
  - {op: conv2d, name: conv2, out_channels: 50, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - flatten
  - {op: linear, name: out, out_features: 10}
  - {op: cross_entropy, name: loss, inputs: [out, label]}
train:
  steps: 51
  optimizer: {type: sgd, lr: 0.001}
