inputs:
  x: {shape: [8, 2, 10, 10], requires_grad: true}
  label: {shape: [8], dtype: int64, high: 5}
model:
  - {op: conv2d, name: conv1, out_channels: 4, kernel_size: 3, padding: 1}
  - {op: batch_norm, name: bn}
  - {op: relu, name: relu}
  - {op: max_pool2d, name: pool, kernel_size: 2}
  - {op: conv2d, name: conv2, out_channels: 6, kernel_size: 2}
  - {op: gelu, name: gelu}
  - {op: avg_pool2d, name: average, kernel_size: 3, stride: 2, padding: 1}
  - flatten
  - {op: linear, name: hidden, out_features: 16}
  - {op: layer_norm, name: norm}
  - {op: linear, name: square, out_features: 16}
  - {op: leaky_relu, name: leaky}
  - {op: add, name: residual, inputs: [leaky, norm]}
  - {op: linear, name: logits, out_features: 5}
  - {op: cross_entropy, name: loss, inputs: [logits, label]}
train:
  steps: 5
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9, weight_decay: 0.01}
