description: The activations made of straight or quadratic pieces, side by side.
tags: [ops]
inputs:
  x: {shape: [4, 3, 5], scale: 4, requires_grad: true}
model:
  - {op: relu, name: relu, inputs: [x]}
  - {op: relu6, name: relu6, inputs: [x]}
  - {op: leaky_relu, name: leaky_relu, inputs: [x], negative_slope: 0.2}
  - {op: prelu, name: prelu, inputs: [x]}
  - {op: prelu, name: per_channel, inputs: [x], num_parameters: 3}
  - {op: hardtanh, name: hardtanh, inputs: [x], min_val: -0.3, max_val: 2}
  - {op: hardsigmoid, name: hardsigmoid, inputs: [x]}
  - {op: hardswish, name: hardswish, inputs: [x]}
  - {op: hardshrink, name: hardshrink, inputs: [x], lambd: 1.5}
  - {op: softshrink, name: softshrink, inputs: [x], lambd: 0.7}
  - {op: threshold, name: threshold, inputs: [x], threshold: 0.3, value: -2}
  - op: stack
    inputs: [relu, relu6, leaky_relu, prelu, per_channel, hardtanh, hardsigmoid, hardswish, hardshrink, softshrink, threshold]
