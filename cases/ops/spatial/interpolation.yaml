description: Each mode of interpolation, up by a factor and down to a size.
tags: [ops]
matrix:
  mode:
    linear: {name: linear, shape: [2, 2, 5], size: 4}
    bilinear: {name: bilinear, shape: [2, 2, 5, 4], size: [4, 7]}
    bicubic: {name: bicubic, shape: [2, 2, 5, 4], size: [4, 7]}
    trilinear: {name: trilinear, shape: [1, 2, 3, 2, 4], size: [2, 5, 3]}
inputs:
  x: {shape: $mode.shape, requires_grad: true}
model:
  - {op: interpolate, scale_factor: 1.7, mode: $mode.name}
  - {op: interpolate, scale_factor: 1.5}
  - {op: interpolate, size: $mode.size, mode: $mode.name, align_corners: true}
  - {op: interpolate, scale_factor: 1.5, mode: $mode.name, recompute_scale_factor: true}
  - {op: interpolate, size: 2}
