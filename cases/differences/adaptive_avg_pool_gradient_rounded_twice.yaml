description: Each window is 7 by 7, so each element is due a 49th of its gradient, rounded once.
tags: [differences]
dtype: bfloat16
inputs:
  x: {shape: [1, 64, 21, 7], requires_grad: true}
model: [{op: adaptive_avg_pool2d, output_size: [3, 1]}]
