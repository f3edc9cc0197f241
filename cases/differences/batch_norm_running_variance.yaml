description: The running variance follows the unbiased variance of the batch, here 5/3.
tags: [differences]
inputs:
  x: {values: [[1], [2], [3], [4]]}
model:
  - {op: batch_norm, name: bn, init: {running_mean: 0, running_var: 1}}
expect:
  bn.running_mean: [0.25]
  bn.running_var: [1.066667]
