description: A ResNet block that halves the image, with a projected shortcut, between a stem and a classifier.
tags: [models]
seed: 4
inputs:
  image: {shape: [4, 3, 16, 16]}
  label: {shape: [4], dtype: int64, high: 5}
model:
  - op: sequential
    name: stem
    layers:
      - {op: conv2d, name: conv, out_channels: 8, kernel_size: 3, padding: 1}
      - relu
      - {op: max_pool2d, kernel_size: 3, stride: 2, padding: 1}
  - op: sequential
    name: block
    layers:
      - {op: conv2d, name: conv1, out_channels: 8, kernel_size: 3, stride: 2, padding: 1, bias: false}
      - {op: batch_norm, name: bn1}
      - relu
      - {op: conv2d, name: conv2, out_channels: 8, kernel_size: 3, padding: 1, bias: false}
      - {op: batch_norm, name: bn2}
  - {op: conv2d, name: projection, inputs: [stem], out_channels: 8, kernel_size: 1, stride: 2, bias: false}
  - {op: batch_norm, name: shortcut}
  - {op: add, inputs: [block, shortcut]}
  - relu
  - {op: adaptive_avg_pool2d, output_size: 1}
  - flatten
  - {op: linear, name: logits, out_features: 5}
  - {op: cross_entropy, name: loss, inputs: [logits, label]}
train:
  steps: 4
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9, weight_decay: 1e-4}
  events: [{step: 3, layers: eval}]
