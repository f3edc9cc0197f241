description: A negative width crops.
tags: [ops]
inputs:
  x: {shape: [4, 5], requires_grad: true}
model:
  - {op: pad, pad: [-1, 2, 1, -2], value: 0.3}
