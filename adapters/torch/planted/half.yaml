# Every tensor that a fault is planted in has 16,384 values.
inputs:
  x: {shape: [128, 128], requires_grad: true}
  target: {shape: [128, 128]}
model:
  - {op: layer_norm, name: norm, elementwise_affine: false}
  - {op: linear, name: fc, out_features: 128}
  - {op: gelu, name: act}
  - {op: mse_loss, name: loss, inputs: [act, target], reduction: sum}
train:
  steps: 1
  optimizer: {type: sgd, lr: 0.0001}
