description: A reset gate that is fully closed has a gradient of 0.
tags: [differences]
inputs:
  x: {values: [[[-100]]]}
model:
  - op: gru
    name: gru
    hidden_size: 1
    init: {weight_ih_l0: [[1], [0], [0]], weight_hh_l0: 1, bias_ih_l0: 0, bias_hh_l0: 0}
  - {op: sum, name: loss}
expect:
  gru.bias_ih_l0.grad: [0, 0, 0.5]
