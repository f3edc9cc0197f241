description: A row that is masked throughout has the logsumexp -inf, which e^x turns back into 0.
tags: [differences]
inputs:
  x: {values: [[0, 0], [1, 2]]}
  mask: {values: [[false], [true]], dtype: bool}
model:
  - {op: masked_fill, inputs: [x, mask], value: -.inf}
  - {op: logsumexp, dim: 1}
  - {op: exp, name: total}
expect:
  total: [2, 0]
