description: The activations built on the exponential, side by side.
tags: [ops]
matrix:
  dtype: [float32, float64]
dtype: $dtype
inputs:
  x: {shape: [4, 6], scale: 3, requires_grad: true}
model:
  - {op: sigmoid, name: sigmoid, inputs: [x]}
  - {op: logsigmoid, name: logsigmoid, inputs: [x]}
  - {op: tanh, name: tanh, inputs: [x]}
  - {op: tanhshrink, name: tanhshrink, inputs: [x]}
  - {op: softsign, name: softsign, inputs: [x]}
  - {op: softplus, name: softplus, inputs: [x], beta: 2, threshold: 5}
  - {op: silu, name: silu, inputs: [x]}
  - {op: mish, name: mish, inputs: [x]}
  - {op: gelu, name: gelu, inputs: [x]}
  - {op: gelu, name: gelu_tanh, inputs: [x], approximate: tanh}
  - {op: elu, name: elu, inputs: [x], alpha: 0.3}
  - {op: celu, name: celu, inputs: [x], alpha: 2}
  - {op: selu, name: selu, inputs: [x]}
  - op: stack
    inputs: [sigmoid, logsigmoid, tanh, tanhshrink, softsign, softplus, silu, mish, gelu, gelu_tanh, elu, celu, selu]
