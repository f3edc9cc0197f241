description: A two-layer classifier of flattened digits, under each of two optimizers.
tags: [basics]
matrix:
  optimizer:
    sgd: {type: sgd, lr: 0.1}
    adam: {type: adam, lr: 0.003}
inputs:
  image: {shape: [32, 196], generate: digits, scale: 0.00392156863}
  label: {shape: [32], dtype: int64, generate: digit_labels}
model:
  - {op: linear, name: hidden, out_features: 48}
  - relu
  - {op: linear, name: logits, out_features: 10}
  - {op: cross_entropy, name: loss, inputs: [logits, label]}
train: {steps: 30, optimizer: $optimizer}
