description: Functions of numbers between 0 and 1, side by side.
tags: [ops]
matrix:
  dtype: [float32, float64]
dtype: $dtype
inputs:
  x: {shape: [4, 6], uniform: [0.01, 0.99], requires_grad: true}
model:
  - {op: log, name: log, inputs: [x]}
  - {op: log1p, name: log1p, inputs: [x]}
  - {op: sqrt, name: sqrt, inputs: [x]}
  - {op: rsqrt, name: rsqrt, inputs: [x]}
  - {op: reciprocal, name: reciprocal, inputs: [x]}
  - {op: logit, name: logit, inputs: [x]}
  - {op: logit, name: limited_logit, inputs: [x], eps: 0.2}
  - op: stack
    inputs: [log, log1p, sqrt, rsqrt, reciprocal, logit, limited_logit]
