description: Inputs far out on both sides, where a careless formula overflows.
tags: [ops]
matrix:
  dtype: [float32, float64]
dtype: $dtype
inputs:
  x: {values: [[-100, -30, -12, 12, 30, 100]], requires_grad: true}
model:
  - {op: sigmoid, name: sigmoid, inputs: [x]}
  - {op: logsigmoid, name: logsigmoid, inputs: [x]}
  - {op: tanh, name: tanh, inputs: [x]}
  - {op: softplus, name: softplus, inputs: [x]}
  - {op: mish, name: mish, inputs: [x]}
  - {op: gelu, name: gelu, inputs: [x]}
  - {op: gelu, name: gelu_tanh, inputs: [x], approximate: tanh}
  - {op: elu, name: elu, inputs: [x]}
  - {op: selu, name: selu, inputs: [x]}
  - {op: softsign, name: softsign, inputs: [x]}
  - {op: erf, name: erf, inputs: [x]}
  - op: stack
    inputs: [sigmoid, logsigmoid, tanh, softplus, mish, gelu, gelu_tanh, elu, selu, softsign, erf]
