description: Each of 400 time steps adds the same amount to the weight's gradient.
tags: [differences, nightly]
dtype: bfloat16
inputs:
  x: {shape: [1, 400, 1], scale: 0, offset: 1}
model: [{op: rnn, name: rnn, hidden_size: 1, nonlinearity: relu, bias: false, init: {weight_ih_l0: 1, weight_hh_l0: 0}}, sum]
