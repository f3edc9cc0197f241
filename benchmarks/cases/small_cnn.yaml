description: The model that `padiff_job.py` gives to PaDiff.
inputs:
  image: {shape: [32, 1, 28, 28]}
  label: {shape: [32], dtype: int64, high: 10}
model:
  - {op: conv2d, name: conv1, out_channels: 20, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - {op: conv2d, name: conv2, out_channels: 50, kernel_size: 5}
  - relu
  - {op: max_pool2d, kernel_size: 2}
  - flatten
  - {op: linear, name: out, out_features: 10}
  - {op: cross_entropy, name: loss, inputs: [out, label]}
train:
  steps: 10
  optimizer: {type: adam, lr: 0.001}
