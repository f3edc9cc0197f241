description: Each mode of padding, and the two pixel shuffles.
tags: [ops]
inputs:
  x: {shape: [2, 2, 3, 4], requires_grad: true}
model:
  - {op: pad, pad: [2, 1, 0, 2], mode: reflect}
  - {op: pad, pad: [0, 2, 1, 0], mode: replicate}
  - {op: pad, pad: [1, 2, 2, 0], mode: circular}
  - {op: pad, pad: [0, 0, 1, 0, 1, 0], value: -1.5}
  - {op: pixel_unshuffle, downscale_factor: 3}
  - {op: pad, pad: [0, 0, 0, 0, 0, 1]}
  - {op: pixel_shuffle, upscale_factor: 2}
