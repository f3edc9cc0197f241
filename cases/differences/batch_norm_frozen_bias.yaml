description: The weight gets its gradient although the bias is frozen.
tags: [differences]
inputs:
  x: {values: [[1], [2], [4]], requires_grad: true}
model:
  - {op: batch_norm, name: bn, frozen: [bias]}
  - {op: select, dim: 0, index: 0}
  - {op: sum, name: loss}
expect:
  bn.weight.grad: [-1.069042]
