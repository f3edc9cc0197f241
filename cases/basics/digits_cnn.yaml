description: An MNIST-sized CNN with batch norm, on generated digits.
tags: [basics]
seed: 3
inputs:
  image: {shape: [16, 1, 28, 28], generate: digits, scale: 0.00784313725, offset: -1}
  label: {shape: [16], dtype: int64, generate: digit_labels}
model:
  - {op: conv2d, name: conv1, out_channels: 8, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - {op: batch_norm, name: bn}
  - {op: conv2d, name: conv2, out_channels: 16, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - flatten
  - {op: linear, name: logits, out_features: 10}
  - {op: cross_entropy, name: loss, inputs: [logits, label]}
train:
  steps: 20
  optimizer: {type: sgd, lr: 0.03, momentum: 0.9}
