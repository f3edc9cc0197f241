description: The norms that keep no running statistics.
tags: [ops]
inputs:
  x: {shape: [3, 4, 3, 5], scale: 2, offset: 0.5, requires_grad: true}
model:
  - {op: group_norm, name: group, num_groups: 2, eps: 1e-3}
  - {op: instance_norm, name: instance, affine: true}
  - {op: layer_norm, name: layer, normalized_shape: [3, 5], eps: 1e-4}
  - {op: rms_norm, name: rms}
  - {op: instance_norm, eps: 0.01}
  - {op: layer_norm, elementwise_affine: false}
  - {op: layer_norm, name: unshifted, bias: false}
  - {op: rms_norm, normalized_shape: [4, 3, 5], eps: 0.1, elementwise_affine: false}
  - {op: batch_norm, name: untracked, track_running_stats: false}
  - {op: normalize, p: 3, dim: -1}
  - normalize
