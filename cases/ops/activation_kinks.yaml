description: Inputs exactly at each kink, where any slope between the two sides is right.
tags: [ops]
inputs:
  x: {values: [[-3, -1, -0.5, 0, 0.1, 0.5, 1, 3, 6]], requires_grad: true}
model:
  - {op: relu, name: relu, inputs: [x]}
  - {op: relu6, name: relu6, inputs: [x]}
  - {op: leaky_relu, name: leaky_relu, inputs: [x]}
  - {op: prelu, name: prelu, inputs: [x]}
  - {op: elu, name: elu, inputs: [x], alpha: 2}
  - {op: selu, name: selu, inputs: [x]}
  - {op: hardtanh, name: hardtanh, inputs: [x]}
  - {op: hardsigmoid, name: hardsigmoid, inputs: [x]}
  - {op: hardswish, name: hardswish, inputs: [x]}
  - {op: softshrink, name: softshrink, inputs: [x]}
  - {op: threshold, name: threshold, inputs: [x], threshold: 0.1, value: 2}
  - {op: abs, name: abs, inputs: [x]}
  - {op: clamp, name: clamp, inputs: [x], min: -1, max: 0.1}
  - {op: maximum, name: maximum, inputs: [x], other: 0.5}
  - {op: minimum, name: minimum, inputs: [x], other: 0}
  - op: stack
    inputs: [relu, relu6, leaky_relu, prelu, elu, selu, hardtanh, hardsigmoid, hardswish, softshrink, threshold, abs, clamp, maximum, minimum]
